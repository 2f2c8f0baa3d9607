"""Execution providers by name, and opening a model on them with no silent fallback."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from sensorline.data._ort import ort
from sensorline.data.devices import CUDA, WEBGPU, device_name, plugin_devices
from sensorline.data.errors import InputError, SettingError, suggest
from sensorline.models.source import Source

Providers: TypeAlias = str | Sequence[str | tuple[str, Mapping[str, Any]] | Mapping[str, Mapping[str, Any] | None]]

_SUFFIX = "ExecutionProvider"
_REMEDIES = {
    "cuda": "Install onnxruntime-gpu in place of onnxruntime, with its CUDA and cuDNN libraries",
    "tensorrt": "Install onnxruntime-gpu in place of onnxruntime, with TensorRT",
    "openvino": "Install onnxruntime-openvino in place of onnxruntime",
    "coreml": "Run on macOS",
    "webgpu": "Install the 'webgpu' extra and a GPU driver (Vulkan, Metal or Direct3D)",
}
_SIGNATURE = r"[\w:<>*&, ]*::[\w<>~]+\((?:[^()]|\([^()]*\))*\)(?: const)?(?: \[with [^\]]*\])? "
_LOCATION = re.compile(rf"(?<!\S)\S+\.(?:cc|h|cpp):\d+ (?:{_SIGNATURE})?")
_REPLAYING = ("enable_cuda_graph", "trt_cuda_graph_enable", "enableGraphCapture")


@dataclass(frozen=True)
class Provider:
    """`name` is the short one that users write, and `full_name` the runtime's."""

    name: str
    full_name: str
    options: Mapping[str, str] = field(default_factory=dict)

    @property
    def device(self) -> str:
        """Where its tensors lie. The providers that are not named here take and give host memory."""
        if self.full_name == CUDA or "tensorrt" in self.name:
            index = self.options.get("device_id", "0")
            return device_name("cuda", int(index) if index.isdigit() else 0)
        return "webgpu" if self.full_name == WEBGPU else "cpu"


CPU = Provider("cpu", "CPUExecutionProvider")


def short_name(name: object) -> str:
    """`CUDAExecutionProvider` and `CUDA` as `cuda`."""
    return str(name).lower().removesuffix(_SUFFIX.lower())


def _parse(entry: Any) -> Provider:
    if isinstance(entry, Mapping) and len(entry) == 1:
        entry = next(iter(entry.items()))
    name, options = entry if isinstance(entry, tuple | list) and len(entry) == 2 else (entry, None)
    if not isinstance(name, str) or not isinstance(options, Mapping | None):
        raise SettingError("providers", f"{entry!r} is not a provider", "Write a name, or {name: {option: value}}")
    known = {short_name(full): full for full in (*ort.get_all_providers(), *ort.get_available_providers(), WEBGPU)}
    name = short_name(name)
    if name not in known:
        raise SettingError("providers", f"unknown provider '{name}'", suggest(name, known))
    texts = {str(key): str(int(value) if isinstance(value, bool) else value) for key, value in (options or {}).items()}
    for key, value in texts.items():
        if key.endswith(_REPLAYING) and value.lower() not in ("0", "false"):
            cause = f"'{key}' replays the first call's buffers, and every call here has buffers of its own"
            raise SettingError("providers", cause, "Leave it out")
    return Provider(name, known[name], texts)


def _is_here(provider: Provider) -> bool:
    if provider.full_name != WEBGPU:
        return provider.full_name in ort.get_available_providers()
    try:
        plugin_devices(WEBGPU)
    except InputError:
        return False
    return any(device.ep_name == WEBGPU for device in ort.get_ep_devices())


def resolve(providers: Providers, fallback: bool) -> tuple[list[Provider], list[str]]:
    """The providers that this machine has, in order, and a warning for each that `fallback` passed over."""
    entries = [providers] if isinstance(providers, str | Mapping) else providers
    if not isinstance(entries, Sequence) or not entries:
        raise SettingError("providers", f"{providers!r} names no provider", "Write a list, such as [cuda, cpu]")
    wanted = [_parse(entry) for entry in entries]
    if len({provider.name for provider in wanted}) < len(wanted):
        raise SettingError("providers", "a provider is listed twice", "List each once")
    if any(provider.name == "cpu" for provider in wanted[:-1]):
        raise SettingError("providers", "cpu takes every operator, so nothing after it would run", "Put cpu last")
    here, notes = [], []
    for provider in wanted:
        if _is_here(provider):
            here.append(provider)
        elif fallback:
            notes.append(f"the provider '{provider.name}' is not available here, so the next one takes its work")
        else:
            remedy = _REMEDIES.get(provider.name, "Install a build of ONNX Runtime that has it")
            cause = f"the provider '{provider.name}' is not available here"
            raise SettingError("providers", cause, f"{remedy}, or set fallback to true to go on without it")
    return here or [CPU], notes


def explain(error: Exception) -> str:
    """The runtime's message without its status codes, source paths and C++ signatures."""
    text = re.sub(
        r"\[ONNXRuntimeError\] : \d+ : \w+ : |Error in execution: |Non-zero status code returned ", "", str(error)
    )
    text = _LOCATION.sub("", text)
    return " ".join(text.split()).rstrip(".")


def open_runtime(source: Source, providers: Sequence[Provider], options: Any, **extra: Any) -> Any:
    """An `InferenceSession`. The caller must compare its providers with those asked for."""
    if len(source.files) > 1 and isinstance(source.content, bytes):
        folder = str(source.files[0].parent)
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    try:
        # The runtime takes plugins only through the options, and then wants every provider to come that way.
        plugins = {p.name: plugin_devices(p.full_name) for p in providers if p.name != "cpu"}
        if any(plugins.values()):
            for provider in (p for p in providers if p.name != "cpu"):
                if plugins[provider.name]:
                    options.add_provider_for_devices(plugins[provider.name][:1], dict(provider.options))
                else:
                    options.add_provider(provider.full_name, dict(provider.options))
        else:
            extra["providers"] = [(provider.full_name, dict(provider.options)) for provider in providers]
        return ort.InferenceSession(source.content, options, enable_fallback=False, **extra)
    except Exception as error:  # the runtime's errors share no base class
        raise refusal(source, error) from None


def refusal(source: Source, error: Exception) -> SettingError:
    """Why the runtime would not load a model, and what to do."""
    text, version = explain(error), f"ONNX Runtime {ort.__version__}"
    if found := re.search(r"Opset (\d+) is under development.*domain (\S+) is till opset (\d+)", text):
        cause = f"{source.name} uses opset {found[1]} of {found[2]}, and {version} runs up to opset {found[3]}"
        return SettingError("model", cause, f"Export it with opset {found[3]} or lower, or upgrade onnxruntime")
    if "IR version" in text:
        remedy = "Export it with a lower ir_version, or upgrade onnxruntime"
    elif re.search("not a registered function|No Op registered|not find an implementation|Kernel not found", text):
        remedy = "Export the model without that operator, or with another opset or dtype"
    else:
        remedy = "Check it with onnx.checker, and export it again"
    return SettingError("model", f"{version} cannot load {source.name}: {text}", remedy)
