"""One model, ready to run, with every copy and fallback either refused or counted."""

import logging
import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np

from sensorline.data._ort import core, core_session, ort
from sensorline.data.devices import borrow, device_of_memory, host_array, runtime_device
from sensorline.data.elements import PACKED_BITS, STRING, pack_bits
from sensorline.data.errors import InputError, SensorlineError, SettingError, suggest
from sensorline.data.memory import Array, address_of
from sensorline.data.tensor import Tensor
from sensorline.models import placement
from sensorline.models.binding import READABLE, WRITABLE, Slot, as_input, check_apart, check_buffer, text_bytes
from sensorline.models.cores import usable_cores
from sensorline.models.info import ModelInfo, TensorSpec, describe_source
from sensorline.models.placement import THRESHOLD, Operator, OpPlacement
from sensorline.models.providers import Providers, explain, open_runtime, short_name
from sensorline.models.source import ModelLike, load_source

log = logging.getLogger("sensorline.models")

_LEVELS = {"none": "DISABLE_ALL", "basic": "ENABLE_BASIC", "extended": "ENABLE_EXTENDED", "all": "ENABLE_ALL"}
_FATAL = 4  # a log level. Every error arrives as an exception, so the runtime need not print it too
_REMEMBERED = 1024  # sets of input shapes that are known to fit
_NOTHING: Mapping[str, Any] = {}


class Session:
    """Runs an ONNX model through I/O binding: inputs are read where they lie, and each result has memory of its own.

    Several threads may call `run` at once. Building one blocks, and may download the model.

    Args:
        model: A path (`.onnx`, `.ort` or a text format), `hf://owner/repo@revision/file`, bytes or a `ModelProto`.
        threads: Threads that share one operator. 1 makes no pool; `auto` is every core that this process may use.
        inter_threads: Threads that run independent branches side by side.
        optimization: How far the runtime rewrites the graph: `none`, `basic`, `extended` or `all`.
        deterministic: Prefer kernels that give the same bits on every run.
        providers: Names in order of preference (`cpu` by default), each alone or as `{name: options}`.
        fallback: Go on, with a warning, where a provider is missing or an operator cannot go where it was placed.
        op_placement: `cpu`, `auto`, or a map from operator type to provider. By default the runtime decides.
        op_threshold: For `auto`, the bytes that an operator's largest tensor must reach for it to leave the CPU.
        convert: Copy, and count, an input that is strided, misaligned or of another dtype, instead of refusing it.

    Attributes:
        inputs: Name to `TensorSpec`, in the model's order.
        outputs: The same for outputs.
        info: The whole `ModelInfo`.
        providers: The short names of the providers in use.
        devices: Where the runtime wants each input and makes each output.
        bytes_copied: The total of conversions, strings, and transfers of inputs and outputs between devices.
    """

    def __init__(
        self,
        model: ModelLike,
        *,
        threads: int | Literal["auto"] = 1,
        inter_threads: int = 1,
        optimization: Literal["none", "basic", "extended", "all"] = "all",
        deterministic: bool = False,
        providers: Providers | None = None,
        fallback: bool = False,
        op_placement: OpPlacement = None,
        op_threshold: int | str = THRESHOLD,
        convert: bool = False,
    ) -> None:
        options = _options(usable_cores() if threads == "auto" else threads, inter_threads, optimization, deterministic)
        chosen, notes = placement.choose_providers(providers, op_placement, fallback)
        source = load_source(model)
        if op_placement is None or chosen[0].name == "cpu":
            self._runtime = open_runtime(source, chosen, options)
            self.info = ModelInfo(source, core_session(self._runtime))
            plan = placement.plan(self.info, chosen, op_placement, op_threshold, notes)
        else:
            self.info = describe_source(source)
            plan = placement.plan(self.info, chosen, op_placement, op_threshold, notes)
            # That fusion would carry an Add, and Reshapes of its own making, to the provider of the MatMul.
            source = placement.impose(source, plan, options)
            self._runtime = open_runtime(source, chosen, options, disabled_optimizers=["MatMulAddFusion"])
        self.inputs, self.outputs = self.info.inputs, self.info.outputs
        self.providers = tuple(map(short_name, self._runtime.get_providers()))
        self.bytes_copied = 0
        self._check_placement(plan, fallback)

        self._core, self._convert = core_session(self._runtime), convert
        wanted = dict(zip(self.inputs, self._core.input_meminfos, strict=True))
        made = dict(zip((item.name for item in self._core.outputs_meta), self._core.output_meminfos, strict=True))
        self._inputs = {name: _slot(s, wanted.get(name)) for name, s in (self.inputs | self.info.overridable).items()}
        self._outputs = {name: _slot(spec, made[name]) for name, spec in self.outputs.items()}
        self.devices = {name: slot.device for name, slot in (self._outputs | self._inputs).items()}
        self._echoes = [name for name in self.outputs if name in self._inputs]
        self._takes_text = any(slot.code == STRING for slot in self._inputs.values())
        self._fitting: set[tuple[Any, ...]] = set()
        self._idle: list[Any] = []  # bindings that no thread is using
        self._quiet = core.RunOptions()
        self._quiet.log_severity_level = _FATAL

    @property
    def assignment(self) -> tuple[Operator, ...]:
        """Where each operator really runs, from the runtime's own report. It lacks folded and fused nodes."""
        return placement.assignment(self._runtime)

    def _check_placement(self, plan: placement.Placement, fallback: bool) -> None:
        notes = list(plan.warnings)
        if lost := [name for name in plan.providers if name not in self.providers]:
            cause = f"the provider '{lost[0]}' is installed but did not start"
            if not fallback:
                raise SettingError("providers", cause, "Check its driver and libraries, or set fallback to true")
            notes.append(cause)
        elif plan.providers != ("cpu",) and (strays := placement.strays(plan, self.assignment)):
            if plan.operators and not fallback:
                remedy = "The provider may lack that operator or dtype. Leave it on the cpu, or set fallback to true"
                raise SettingError("op_placement", f"the runtime put {strays}", remedy)
            notes.append(f"the runtime put {strays}")
        for note in notes:
            log.warning("%s: %s", self.info.name, note)

    def run(
        self,
        inputs: Mapping[str, Any],
        outputs: Iterable[str] | None = None,
        *,
        out: Mapping[str, Array | Tensor] | None = None,
    ) -> dict[str, Tensor]:
        """Runs the model once, without holding the GIL, and keeps no reference to any input or result.

        Args:
            inputs: An array or Tensor for each input, and for any overridable initializer.
            outputs: The names wanted; by default all. Those in `out` are always included.
            out: Buffers to write outputs into, of exactly the right dtype and shape. A run that fails may leave them
                partly written. Other outputs are allocated by the runtime, on the device that makes them.

        Returns:
            Name to Tensor. A result outlives the session, and no later run writes to it.
        """
        if type(inputs) is not dict and not isinstance(inputs, Mapping):
            example = _example(self.inputs)
            raise InputError(f"the inputs must come first, by name, not as a {type(inputs).__name__}: {example}")
        try:
            binding = self._idle.pop()
        except IndexError:
            binding = core.SessionIOBinding(self._core)
        # Binding a pointer costs less than finding out whether it has changed, so each call binds everything.
        try:
            held: dict[str, Any] = {}  # the binding does not keep its memory alive
            shapes: tuple[Any, ...] = ()
            for name, value in inputs.items():
                slot = self._inputs.get(name) or self._inputs[self.info.input(name).name]  # the lookup lists the names
                if type(value) is Tensor and value._array is not None:
                    value = value._array
                if type(value) is np.ndarray and value.dtype is slot.direct and value.flags.num & READABLE == READABLE:
                    binding.bind_ortvalue_input(name, borrow(value, slot.code))
                else:
                    value = self._bind_input(binding, slot, value, held)
                held[name] = value
                shapes += name, value.shape
            if shapes not in self._fitting:
                self._check_shapes(shapes)
            slots = self._outputs if outputs is None else self._select(outputs)
            if out is None and not self._echoes and not self._takes_text:
                for name, slot in slots.items():
                    binding.bind_output(name, slot.handle)
                self._execute(binding, slots, _NOTHING)
                values, results = binding.get_outputs(), {}
                for index, (name, slot) in enumerate(slots.items()):
                    results[name] = Tensor(values[index].numpy()) if slot.simple else self._result(values[index], slot)
                return results
            if type(out) is not dict and not isinstance(out, Mapping | None):
                raise InputError(f"out takes buffers by name, not a {type(out).__name__}: {_example(self.outputs)}")
            if out and not out.keys() <= slots.keys():
                slots = self._select([*slots, *out])
            return self._run_into(binding, held, slots, out or _NOTHING)
        finally:
            # An output left bound would be overwritten by the next run.
            binding.clear_binding_outputs()
            binding.clear_binding_inputs()
            self._idle.append(binding)

    def _bind_input(self, binding: Any, slot: Slot, value: Any, held: dict[Any, Any]) -> Any:
        """Binds what cannot simply be pointed at. Returns the array, or the Tensor on a device, that stands for it."""
        name = slot.spec.name
        if isinstance(value, Tensor) and value.device != "cpu":
            if value.device == slot.device and value.dtype == slot.spec.dtype and not self._takes_text:
                binding.bind_ortvalue_input(name, value._value)
                return value
            self.bytes_copied += value.nbytes
            value = value.to("cpu")
        array, copied = as_input(value, slot.spec, self._convert)
        if slot.code in PACKED_BITS:
            packed = held[name, "packed"] = pack_bits(array, PACKED_BITS[slot.code])
            binding.bind_input(name, runtime_device("cpu"), slot.code, array.shape, address_of(packed))
            copied += packed.nbytes
        elif slot.code != STRING:
            binding.bind_ortvalue_input(name, borrow(array, slot.code))
        self.bytes_copied += copied + (array.nbytes if slot.device != "cpu" else 0)
        return array

    def _check_shapes(self, shapes: tuple[Any, ...]) -> None:
        given = dict(zip(shapes[::2], shapes[1::2], strict=True))
        if missing := [f"'{name}' ({spec})" for name, spec in self.inputs.items() if name not in given]:
            raise InputError(f"{self.info.name} is missing input {', '.join(missing)}. Give every input")
        self.info.check_shapes(given)
        if len(self._fitting) >= _REMEMBERED:
            self._fitting.clear()
        self._fitting.add(shapes)

    def _select(self, names: Iterable[str]) -> dict[str, Slot]:
        # A mapping of buffers would pass for its names, and the buffers would stay unwritten.
        buffers = isinstance(names, Mapping) and any(isinstance(item, np.ndarray | Tensor) for item in names.values())
        if buffers or not isinstance(names, Iterable):
            raise InputError(f"outputs takes a list of names. For buffers, write out={_example(self.outputs)}")
        try:
            return {name: self._outputs[name] for name in ([names] if isinstance(names, str) else names)}
        except KeyError as error:
            name = error.args[0]
            raise InputError(f"{self.info.name} has no output {name!r}. {suggest(str(name), self.outputs)}") from None

    def _execute(self, binding: Any, slots: Mapping[str, Slot], buffers: Mapping[str, Any]) -> None:
        if not slots:
            raise InputError(f"no output was asked for. {suggest('', self.outputs)}")
        try:
            self._core.run_with_iobinding(binding, self._quiet)
        except Exception as error:  # the runtime's errors share no base class
            text = explain(error)
            if buffers and any(
                sign in text for sign in ("for output", "OrtValue shape verif", "computed output shape")
            ):
                given = ", ".join(f"out['{name}'] is {list(buffer.shape)}" for name, buffer in buffers.items())
                if found := re.search(r"for output ('.*?') of node .* for this run is \{([0-9,]*)\}", text):
                    text = f"{found[1]} is [{found[2].replace(',', ', ')}]"
                raise InputError(
                    f"an output buffer must have exactly the result's shape, but {given}: {text}"
                ) from None
            raise SensorlineError(f"{self.info.name} failed: {text}") from None

    def _result(self, value: Any, slot: Slot) -> Tensor:
        if slot.device != "cpu":
            return Tensor._on(slot.device, value)
        if slot.simple:
            return Tensor(value.numpy())
        array = value.numpy() if slot.code == STRING else host_array(value)
        if slot.direct is None:
            self.bytes_copied += text_bytes(array) if slot.code == STRING else array.nbytes
        return Tensor(array)

    def _run_into(
        self, binding: Any, held: dict[str, Any], slots: Mapping[str, Slot], out: Mapping[str, Any]
    ) -> dict[str, Tensor]:
        """A run with the caller's buffers, or one of the kinds that the runtime cannot bind."""
        buffers: dict[str, Any] = {}
        results: dict[str, Tensor] = {}
        for name, slot in slots.items():
            buffer = out.get(name)
            if buffer is not None:
                if type(buffer) is Tensor and buffer._array is not None:
                    buffer = buffer._array
                direct = type(buffer) is np.ndarray and buffer.dtype is slot.direct
                if not direct or buffer.flags.num & WRITABLE != WRITABLE:
                    check_buffer(buffer, slot.spec)
                check_apart(name, buffer, held.items())
                held[slot.label] = buffers[name] = buffer
                if not self._takes_text and name not in self._echoes and self._bind_buffer(binding, slot, buffer):
                    results[name] = Tensor(buffer)
                    continue
            binding.bind_output(name, slot.handle)
        if self._takes_text:
            fresh = self._run_with_text(held, slots)
        else:
            self._execute(binding, slots, buffers)
            if len(results) == len(slots):
                return results
            values = binding.get_outputs()
            # An output that is itself an input comes back as a bare pointer to it.
            fresh = {
                name: self._echo(held[name]) if name in held else self._result(values[index], slot)
                for index, (name, slot) in enumerate(slots.items())
                if name not in results
            }
        for name, tensor in fresh.items():
            results[name] = self._fill(name, buffers[name], tensor) if name in buffers else tensor
        return {name: results[name] for name in slots}

    def _bind_buffer(self, binding: Any, slot: Slot, buffer: Any) -> bool:
        if type(buffer) is Tensor:
            if buffer.device != slot.device and buffer.device not in self.providers:
                raise InputError(f"out['{slot.spec.name}'] is on {buffer.device}, which this session does not use")
            device, value = buffer.device, buffer._value
        elif slot.code == STRING or slot.code in PACKED_BITS or not slot.admits(buffer.shape):
            return False
        else:
            device, value = "cpu", borrow(buffer, slot.code)
        binding.bind_ortvalue_output(slot.spec.name, value)
        if device != slot.device:
            self.bytes_copied += buffer.nbytes
        return True

    def _echo(self, value: Any) -> Tensor:
        self.bytes_copied += value.nbytes
        return Tensor(value).clone()

    def _fill(self, name: str, buffer: Any, tensor: Tensor) -> Tensor:
        if buffer.shape != tensor.shape:
            raise InputError(
                f"out['{name}'] must have exactly the result's shape, {list(tensor.shape)}, not {list(buffer.shape)}"
            )
        Tensor(buffer)[...] = tensor.to("cpu").numpy()
        self.bytes_copied += buffer.nbytes
        return Tensor(buffer)

    def _run_with_text(self, held: Mapping[str, Any], slots: Mapping[str, Slot]) -> dict[str, Tensor]:
        """String inputs cannot be bound, so they and the others go through the runtime's plain call."""
        feed = {name: held[name] for name in self._inputs if name in held}
        try:
            arrays = self._core.run(list(slots), feed, self._quiet)
        except Exception as error:
            raise SensorlineError(f"{self.info.name} failed: {explain(error)}") from None
        results = {}
        for (name, slot), array in zip(slots.items(), arrays, strict=True):
            if slot.code == STRING:
                self.bytes_copied += text_bytes(array)
            results[name] = self._echo(held[name]) if name in held else Tensor(array.view(slot.spec.dtype))
        return results

    def __repr__(self) -> str:
        return f"Session({self.info.name!r}, providers={list(self.providers)})"


def _example(names: Iterable[str]) -> str:
    return "{" + ", ".join(f"{name!r}: array" for name in names) + "}"


def _slot(spec: TensorSpec, memory: Any) -> Slot:
    device = device_of_memory(memory)
    return Slot(spec, device, runtime_device(device))


def _options(threads: int, inter_threads: int, optimization: str, deterministic: bool) -> Any:
    for name, count in (("threads", threads), ("inter_threads", inter_threads)):
        if not isinstance(count, int | np.integer) or isinstance(count, bool) or not 1 <= count <= 1024:
            raise SettingError(name, f"{count!r} is not a number of threads", "Write a whole number from 1 to 1024")
    if not isinstance(optimization, str) or optimization not in _LEVELS:
        raise SettingError("optimization", f"unknown level {optimization!r}", suggest(str(optimization), _LEVELS))
    options = core.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = int(threads), int(inter_threads)
    options.execution_mode = ort.ExecutionMode.ORT_PARALLEL if inter_threads > 1 else ort.ExecutionMode.ORT_SEQUENTIAL
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, f"ORT_{_LEVELS[optimization]}")
    options.use_deterministic_compute = bool(deterministic)
    options.log_severity_level = _FATAL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.inter_op.allow_spinning", "0")
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    return options
