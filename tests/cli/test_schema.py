import json
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

from sensorline.graph.outline import EDGE_KEYS, GRAPH_KEYS, NODE_KEYS

ROOT = Path(__file__).parents[2]
parse = YAML(typ="safe", pure=True).load


@pytest.fixture(scope="module")
def validator(cli):
    return jsonschema.Draft7Validator(json.loads(cli("schema").stdout))


def test_it_is_a_schema_with_the_keys_that_the_check_knows(validator):
    schema = validator.schema
    validator.check_schema(schema)
    assert set(schema["properties"]) == set(GRAPH_KEYS)
    assert set(schema["definitions"]["node"]["properties"]) == set(NODE_KEYS)
    assert set(schema["definitions"]["edge"]["anyOf"][1]["properties"]) == set(EDGE_KEYS)


def test_the_shipped_and_documented_graphs_pass(validator, doc_blocks):
    texts = [path.read_text("utf-8") for path in (ROOT / "graphs").rglob("*.yaml")]
    assert len(texts) > 3
    for text in texts + doc_blocks("docs/graph-file.md", "yaml"):
        validator.validate(parse(text))


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ("uses: clock", "uses: clok"),
        ("rate: 5", "rat: 5"),
        ("rate: 5", "rate: 0"),
        ("size: [4, 4]", "size: [4]"),
        ("fit: crop", "fit: cut"),
        ("match: latest", "match: last"),
        ("within: 2ms", "within: 2"),
        (", with: {path: a.mp4}", ""),
    ],
)
def test_mistakes_fail(validator, good, bad):
    text = """
        nodes:
          t: {uses: clock, with: {rate: 5, count: "${n}"}}
          v: {uses: video, with: {path: a.mp4}}
          p: {uses: image_to_tensor, inputs: v, with: {size: [4, 4], fit: crop}}
          m: {uses: my.py:f, inputs: {a: t, b: {from: p, match: latest, within: 2ms}}, with: {anything: 1}}
    """
    validator.validate(parse(text))
    assert not validator.is_valid(parse(text.replace(good, bad)))
