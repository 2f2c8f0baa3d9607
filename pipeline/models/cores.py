"""How many cores this process may really use. ONNX Runtime's own default heeds neither affinity nor quota."""

import os
from pathlib import Path


def usable_cores() -> int:
    """The cores in this process's affinity mask, or its control group's CPU quota rounded down if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(min(cores, cgroup_quota(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")))))


def cgroup_quota(membership: Path, root: Path) -> float:
    """The tightest quota in cores on the way from a process's groups to the root, in either version of cgroups."""
    quota = float("inf")
    for line in _read(membership).splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        own = Path(group.lstrip("/"))
        # A container sees its own group at the root, whatever name the membership gives it.
        for folder in (root / ("cpu" if controllers else "") / part for part in (own, *own.parents)):
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            words = [word for name in files for word in _read(folder / name).split()]
            if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
                quota = min(quota, int(words[0]) / int(words[1]))
    return quota


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except (OSError, UnicodeError):
        return ""
