"""A live 1080p camera at 30 fps, a 100 ms consumer in its own process, and a fast consumer beside it.

The slow one should start on frames no older than about one period, and the fast one should lose none. Every queue has
its default settings.
"""

import numpy as np
from processes import PARTS
from targets import Row

import sensorline as sl

FRAMES, PERIOD = 300, 1 / 30
OLDEST = 1.15 * PERIOD  # one period, and the time to ask for the frame


def main() -> list[Row]:
    consumer = {"uses": f"{PARTS}/live.py:Consumer", "inputs": "camera"}
    nodes = {
        "camera": {"uses": f"{PARTS}/live.py:camera", "with": {"frames": FRAMES, "period": PERIOD}, "live": True},
        "slow": consumer | {"with": {"seconds": 0.1}, "process": "slow"},
        "fast": consumer | {"with": {"seconds": 0.001}},
    }
    out = sl.run({"version": 1, "nodes": nodes, "outputs": {"slow": "slow", "fast": "fast"}})
    ages = {name: np.array(out[name][0].value) * 1e3 for name in ("slow", "fast")}
    ages["slow"] = ages["slow"][:-1]  # its last call may come after the camera has ended, with nothing newer to take
    print(f"{'Age at the start of a call, ms':32}{'median':>8}{'p99':>8}{'most':>8}{f'calls, of {FRAMES} frames':>22}")
    for name, each in ages.items():
        print(f"  {name:30}{np.median(each):8.1f}{np.percentile(each, 99):8.1f}{each.max():8.1f}{len(each):22}")
    slow, lost = ages["slow"], FRAMES - len(ages["fast"])
    return [
        Row(
            "A 100 ms consumer of a 30 fps camera: its frames' age",
            f"**{slow.max():.0f} ms** at most, median {np.median(slow):.0f} ms",
            f"About one period ({OLDEST * 1e3:.0f} ms)",
            bool(slow.max() <= OLDEST * 1e3),
        ),
        Row("A fast consumer beside it", f"**{lost}** of {FRAMES} frames lost", "None lost", lost == 0),
    ]


if __name__ == "__main__":
    main()
