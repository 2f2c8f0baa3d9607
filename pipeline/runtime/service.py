"""The supervisor's side of watching a run from outside."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sensorline.runtime.run import Run


class Service:
    def __init__(self, run: "Run", trace: str | os.PathLike[str] | None, metrics: str | None) -> None:
        pass

    def close(self) -> None:
        pass
