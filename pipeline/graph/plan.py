"""A checked graph with every default filled in: all that the runtime needs, as plain data.

Times are integer nanoseconds. A graph's own inputs and outputs appear on edges as the nodes `inputs` and `outputs`,
which are not in `Plan.nodes`. A node inside a graph that is used as a node is called `outer.inner`.
"""

from typing import Any, Literal, TypeAlias

from msgspec import Struct

Match: TypeAlias = Literal["trigger", "exact", "latest", "nearest", "window", "previous"]
Placement: TypeAlias = Literal["declared", "single", "per-node"]

INPUTS, OUTPUTS = "inputs", "outputs"
TAPS = "#taps"  # the target of edges that a recorder or a replay adds, to see a port from the application's process
APPLICATION = "app"  # the process that started the run. It holds `inputs` and `outputs`, and all nodes under `single`


class PortPlan(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One port. The fields that `sl.Port` has too mean the same."""

    type: str = "Any"  # `ndarray`, `Tensor`, `Image`, `float`, `list`, `module:Class`, ...; of one item, for a window
    dtype: str | None = None
    shape: tuple[int | str | None, ...] | None = None
    optional: bool = False  # an input that takes None where nothing matches
    setting: bool = False  # an input that is a setting: left as it is where nothing matches
    envelope: bool = False  # an input that takes `sl.Message`
    device: str = "cpu"
    memory: Literal["shared", "adopted", "private"] | None = None
    facts: dict[str, Any] = {}
    count: int | None = None
    live: bool = False  # a graph input that is never blocked


class Restart(Struct, frozen=True, kw_only=True):
    """A process is started again at most `times` times, after `backoff`, which doubles each time."""

    times: int
    backoff: int = 100_000_000

    def wait(self, number: int) -> int:
        """Before restart `number`, which counts from 1."""
        return self.backoff << min(number - 1, 10)


class Restarted(Struct, frozen=True):
    """A restart to repeat in a replay: after the trigger stamped `after`, each input resumes at its stamp."""

    after: int
    resume: dict[str, int]


class NodePlan(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One node."""

    name: str
    uses: str  # as it was written
    target: str  # `package.module:name`, `/absolute/file.py:name`, or `object:KEY` for one that only this process has
    kind: Literal["source", "function", "generator", "merge"]  # a sink is a function with no outputs
    process: str
    settings: dict[str, Any] = {}  # JSON values: parameters substituted, paths absolute, defaults left out
    inputs: dict[str, PortPlan] = {}  # the wired ones, in signature or model order
    outputs: dict[str, PortPlan] = {}
    keyed: bool = False  # a result is a NamedTuple or dict with an entry per output, and not the one output's value
    live: bool = False
    speed: float | None = None
    on_error: Literal["fail", "skip", "end"] = "fail"
    deadline: int | None = None
    restart: Restart | None = None
    replicas: int = 1
    files: tuple[str, ...] = ()  # `sl.Ports.files`
    where: str = ""  # `file:line`
    restarted: tuple[Restarted, ...] = ()  # set for a replay


class EdgePlan(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One queue, from `source/output` to `target/input`. An edge into `outputs` is a trigger."""

    source: str
    output: str
    target: str
    input: str
    match: Match = "trigger"
    within: int | None = None
    offset: int = 0
    timeout: int | None = None
    queue: int = 4
    overflow: Literal["block", "drop_oldest"] = "block"
    forbid_copy: bool = False
    closes_cycle: bool = False  # a `previous` edge that lies on a cycle
    explicit: bool = False  # `queue` or `overflow` was written, and is not a default
    where: str = ""
    share: tuple[int, int] | None = None  # (i, n): it leads to a replica, and carries every nth message from the ith
    digest: bool = False  # a tap that carries each message's digest in place of its value
    lost: tuple[tuple[int, int, str], ...] = ()  # set for a replay: first stamp, last stamp and reason of each drop
    timed_out: tuple[tuple[int, int], ...] = ()  # set for a replay: each trigger's stamp, and the newest stamp received

    @property
    def tail(self) -> str:
        return f"{self.source}/{self.output}"

    @property
    def head(self) -> str:
        return f"{self.target}/{self.input}"

    def __str__(self) -> str:
        return f"{self.tail} -> {self.head}"


class ProcessPlan(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The options of one process."""

    cpus: tuple[int, ...] = ()  # its affinity; empty inherits
    busy_wait: int = 0  # how long it polls before it sleeps


class Plan(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A whole graph."""

    name: str  # the file's path, or `<dict>`
    nodes: dict[str, NodePlan]  # producers first, not counting edges that close a cycle; otherwise by name
    edges: tuple[EdgePlan, ...]  # by target in that order, then by input in the target's order; `outputs` last
    inputs: dict[str, PortPlan] = {}
    outputs: dict[str, PortPlan] = {}
    params: dict[str, Any] = {}
    given: tuple[str, ...] = ()  # the parameters that the caller set
    placement: Placement = "declared"
    processes: dict[str, ProcessPlan] = {}
    memory: int = 2**31  # bytes that the messages of the whole run may hold
    startup: int = 300 * 10**9  # how long a process may take to build and warm its nodes
    warnings: tuple[str, ...] = ()
