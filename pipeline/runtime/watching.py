"""A process's side of watching a run from outside."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sensorline.runtime.host import Host


class Watcher:
    def __init__(self, host: "Host") -> None:
        pass

    def close(self) -> None:
        pass
