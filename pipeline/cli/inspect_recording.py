"""`sensorline inspect` for a recording."""

from sensorline.formats.recording_reader import RecordingReader


def hertz(rate: float | None) -> str:
    return "" if not rate else f"{rate:.3g} Hz" if rate < 999 else f"{rate:.0f} Hz"


def describe(recording: RecordingReader) -> None:
    print(recording.header)
