"""Recording live 1080p at 30 fps, and the time of a replay against the plain unpaced run of the same graph."""

import argparse
import itertools
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import av
from timing import data_folder

import sensorline as sl


def make_clip(path: Path, frames: int) -> None:
    """Real footage, scaled to 1080p."""
    with av.open(str(data_folder() / "video/intel/person.mp4")) as source, av.open(str(path), "w") as clip:
        stream = clip.add_stream("libx264", rate=30, options={"preset": "ultrafast"})
        stream.width, stream.height = 1920, 1080
        footage = [frame.reformat(1920, 1080) for frame in itertools.islice(source.decode(video=0), 30, 60)]
        for number, frame in zip(range(frames), itertools.cycle(footage)):
            frame.pts, frame.time_base = number, 1 / stream.codec_context.framerate
            clip.mux(stream.encode(frame))
        clip.mux(stream.encode(None))


def graph(clip: Path, model: bool, speed: float | None = None) -> dict[str, Any]:
    nodes: dict[str, Any] = {
        "camera": {"uses": "video", "with": {"path": clip, "speed": speed}},
        "prep": {"uses": "image_to_tensor", "inputs": "camera", "with": {"size": [352, 352]}},
    }
    if model:
        path = data_folder() / "models/fastestdet/FastestDet.onnx"
        nodes["model"] = {"uses": "onnx", "inputs": "prep", "with": {"model": path}}
        nodes["boxes"] = {"uses": "decode_boxes", "inputs": "model", "with": {"format": "fastestdet"}}
    return {"version": 1, "nodes": nodes, "outputs": {"boxes": "boxes"} if model else {}}


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """Wall and CPU seconds, start-up and workers included."""

    def cpu() -> float:
        return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))

    start, used = time.perf_counter(), cpu()
    work()
    return time.perf_counter() - start, cpu() - used


def record_live(clip: Path, path: Path, frames: int) -> None:
    for record in (None, path):
        stats = sl.run(graph(clip, model=False, speed=1), record=record, overwrite=True).stats
        dropped = sum(sum(edge["dropped"].values()) for edge in stats["edges"])
        print(f"live, {'recorded' if record else 'plain   '}: the graph dropped {dropped} of {frames} frames")
    with sl.read(path) as recording:
        kept, rate = len(recording["camera/out"]), path.stat().st_size / stats["seconds"] / 1e6
        print(f"the file holds {kept} of {frames} frames, written at {rate:.0f} MB/s")


def compare_replay(clip: Path, path: Path, model: bool, rounds: int) -> None:
    def replay() -> None:
        report = sl.replay(graph(clip, model), path)
        assert report.ok, str(report)

    sl.run(graph(clip, model), record=path, overwrite=True)
    pairs = [(timed(lambda: sl.run(graph(clip, model))), timed(replay)) for _ in range(rounds)]
    for index, what in enumerate(("wall", "CPU")):
        plain, again = (statistics.median(pair[side][index] for pair in pairs) for side in (0, 1))
        name = "detector" if model else "preprocessing only"
        print(f"{name}, {what}: plain {plain:.2f} s, replay {again:.2f} s, ratio {again / plain:.2f} (target 1.2)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=300, help="each takes 6.2 MB of disk")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", help="on the disk to measure")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        clip, path = Path(folder, "clip.mp4"), Path(folder, "run.mcap")
        make_clip(clip, arguments.frames)
        record_live(clip, path, arguments.frames)
        for model in (True, False):
            compare_replay(clip, path, model, arguments.rounds)


if __name__ == "__main__":
    main()
