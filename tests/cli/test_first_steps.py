"""What a newcomer types before reading the manual."""

import pytest

from sensorline.cli.main import COMMANDS, main


def test_with_no_command_they_are_listed(capsys):
    with pytest.raises(SystemExit):
        main([])
    assert COMMANDS["replay"] in capsys.readouterr().out


def test_a_replay_with_its_arguments_swapped(capsys):
    assert main(["replay", "run.mcap", "graph.yaml"]) == 2
    assert "the graph comes first" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "expected"), [("graph.yaml", "sensorline check"), ("model.onnx", "download it")])
def test_inspecting_another_kind_of_file(tmp_path, capsys, name, expected):
    (tmp_path / name).write_text("version: 1\n")
    assert main(["inspect", str(tmp_path / name)]) == 2
    assert expected in capsys.readouterr().err
