import json

import numpy as np
import pytest
from scipy.special import expit, softmax

import sensorline as sl
from sensorline.nodes.vision import classify, decode_boxes

NAMES = ["traffic light", "café, bar", "3 wheeler"]
SCORES = np.array([[3.0, 2, 1]])


def test_each_row_gets_its_best_classes():
    logits = np.random.default_rng(0).normal(0, 3, (4, 50)).astype(np.float32)
    best = classify(logits[..., None, None], top=3)
    expected = [sorted(range(50), key=lambda number: -row[number])[:3] for row in logits]
    assert best.classes.tolist() == expected
    assert best.labels.tolist() == [[str(number) for number in row] for row in expected]
    np.testing.assert_allclose(best.scores, np.take_along_axis(softmax(logits, 1), best.classes, 1), rtol=1e-5)


def test_probabilities_are_not_flattened_by_a_second_softmax():
    np.testing.assert_allclose(classify(np.array([0.1, 0.7, 0.2])).scores, [[0.7, 0.2, 0.1]], rtol=1e-6)


def test_large_logits_keep_their_order_through_the_sigmoid():
    best = classify(np.array([[40.0, np.nan, 900, -900, 1]]), activation="sigmoid")
    assert best.classes.tolist() == [[2, 0, 4, 3, 1]]
    np.testing.assert_allclose(best.scores, expit([[900, 40, 1, -900, np.nan]]), rtol=1e-6)


def test_no_rows_give_no_rows():
    best = classify(np.zeros((0, 3), np.float16), labels=NAMES, top=2)
    assert best.classes.shape == best.scores.shape == best.labels.shape == (0, 2)


def test_a_feature_map_is_refused():
    with pytest.raises(sl.InputError, match=r"\[N, classes\], not \[1, 512, 7, 7\]"):
        classify(np.zeros((1, 512, 7, 7)))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.txt", "\n".join(NAMES).encode()),
        ("windows.txt", ("\r\n".join(NAMES) + "\r\n\r\n").encode("utf-8-sig")),
        ("wide.txt", "\n".join(NAMES).encode("utf-16")),
        ("spaced.names", "\n \n".join(NAMES).encode()),
        ("numbered.txt", "".join(f"{number}: {name}\n" for number, name in enumerate(NAMES)).encode()),
        ("list.JSON", json.dumps(NAMES).encode()),
        ("config.json", json.dumps({"id2label": dict(reversed(list(enumerate(NAMES))))}).encode()),
    ],
)
def test_label_files_saved_in_different_ways_agree(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert classify(SCORES, labels=tmp_path / name).labels.tolist() == [NAMES]


def test_a_synset_file_gives_each_first_name(data):
    best = classify(np.eye(1000)[[0, 898]], labels=data / "models/shufflenet/synset.txt", top=1)
    assert best.labels.tolist() == [["tench"], ["water bottle"]]


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("heading.txt", b"name\na\nb\nc\n", "4 names, from 'name' to 'c', for 3 classes"),
        ("latin.txt", b"a\ncaf\xe9\nc", "not UTF-8"),
        ("empty.txt", b"", "no names"),
        ("gap.json", b'{"0": "a", "1": "b", "3": "c"}', "a name for every class"),
        ("cut.json", b'["a", "b', "not valid JSON"),
        ("missing.txt", None, "No such file"),
    ],
)
def test_a_wrong_label_file_is_refused(tmp_path, name, content, complaint):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(sl.SettingError, match=complaint):
        classify(SCORES, labels=tmp_path / name)


def test_a_blank_line_is_ambiguous_where_the_number_of_classes_is_unknown(tmp_path):
    (tmp_path / "names").write_text("a\n\nc\n")
    with pytest.raises(sl.SettingError, match="line 2"):
        decode_boxes(np.array([[0, 0, 1, 1, 0.9, 1]]), format="corners", labels=tmp_path / "names")
