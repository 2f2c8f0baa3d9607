"""Sinks: files and the viewer."""

from sensorline.nodes.sinks.json_lines import WriteJsonl
from sensorline.nodes.sinks.movie import WriteVideo

write_jsonl = WriteJsonl
write_video = WriteVideo

__all__ = ["write_jsonl", "write_video"]
