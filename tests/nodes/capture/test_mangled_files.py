"""Whatever is done to a file, its reader gives a result or one of our errors.

SENSORLINE_FUZZ_SECONDS makes each case go on for that long.
"""

import contextlib
import itertools
import os
import random
import re
import struct
import time

import PIL.Image
import pytest

import sensorline as sl
from sensorline.nodes.capture import calibration, clouds, csv, images

PCD = b"FIELDS x y z rgb _\nSIZE 4 4 8 4 1\nTYPE F F F F U\nCOUNT 1 1 1 1 2\nWIDTH 2\nHEIGHT 1\nPOINTS 2\nDATA "
PLY = (
    b"ply\nformat %s 1.0\nelement a 1\nproperty int b\nelement vertex 2\nproperty float x\nproperty double y\n"
    b"property short z\nproperty uchar red\nproperty uchar green\nproperty uchar blue\n"
    b"element face 1\nproperty list uchar int i\nend_header\n"
)
CASES = {
    "a.pcd": (
        clouds,
        PCD + b"ascii\n1 2.5 3 4e-39 0 0\nnan 5 6 255 1 1\n",
        PCD + b"binary\n" + bytes(44),
        PCD + b"binary_compressed\n" + struct.pack("<II", 8, 44) + b"\x01\0\0\x40\x01\xe0\x1d\x00",
    ),
    "a.ply": (clouds, PLY % b"ascii" + b"7\n1 2.5 3 1 2 3\n4 5 6 1 2 3\n0\n", PLY % b"binary_big_endian" + bytes(39)),
    "a.csv": (
        csv,
        b'Title\ntime (ms),a,"b, c"\n0,1.5,\n1e3,-2,"1,234.5"\n# note\n2000,nan,3\n',
        b"t;a\r\n2024-03-21T19:18:00,25+01:00;1,5\r\n2024-03-21 19:18:01;2\r\n",
        b"# t a\n0 1\n1 2\n",
    ),
    "a.txt": (images, b"# t file\n1.5 a.png\n2.5 a.png\n", b"#timestamp [ns],filename\n1,a.png\n", b"10:00:01.5\n"),
    "a.yaml": (
        calibration,
        b"%YAML:1.0\n---\nimage_width: 6\nimage_height: 4\nK: !!opencv-matrix\n  rows: 3\n  cols: 3\n"
        b"  data: &a [5., 0, 3, 0, 5e0, 2, 0, 0, 1]\nD: [[0, 0, 0, 0, 0]]\ndistortion_model: plumb_bob\n",
        b"cam0: {intrinsics: [5, 5, 3, 2], resolution: [6, 4], distortion_model: none}\n",
    ),
}
WORDS = [
    *b"0 -1 2 8 4294967295 99999999 99999999999999999999999 1e999 1e-999 nan inf x _ rgb rgba X *a ? [] {} <<:".split(),
    *(b"", b"\0", b"\xff\xfe", b'"', b"\n", b"\r", b",", b";", b"\t", b" ", b"#", b":", b"9" * 5000, "²٣\x85".encode()),
]


def mangle(raw, r):
    for _ in range(r.choice([1, 1, 2, 3, 6])):
        parts = r.choice([re.split(rb"([\w.]+)", raw), raw.splitlines(True), [bytes([byte]) for byte in raw]]) or [b""]
        at = r.randrange(len(parts))
        parts[at : at + r.choice([0, 1, 1, 1, 1, 1, 3, 999])] = [
            r.choice([r.choice(WORDS), r.choice(parts), r.randbytes(1)])
        ]
        raw = b"".join(parts)
    return raw


@pytest.mark.parametrize("name", CASES)
def test_only_our_errors_come_out(tmp_path, name):
    source, *samples = CASES[name]
    PIL.Image.new("L", (1, 1)).save(tmp_path / "a.png")
    path, end = tmp_path / name, time.monotonic() + float(os.environ.get("SENSORLINE_FUZZ_SECONDS", 0))
    for sample in samples:
        path.write_bytes(sample)
        assert list(source(path=path))
    for seed in itertools.takewhile(lambda seed: seed < 400 or time.monotonic() < end, itertools.count()):
        r = random.Random(seed)
        path.write_bytes(mangled := mangle(r.choice(samples), r))
        try:
            with contextlib.suppress(sl.SensorlineError):
                assert all(type(m.stamp) is int and abs(m.stamp) < 2**63 for m in source(path=path))
        except Exception as error:
            error.add_note(f"seed {seed}: {mangled[:600]!r}")
            raise
    print(f"{name}: {seed + 1} files")
