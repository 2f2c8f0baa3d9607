import stat

import pytest
import zmq
import zmq.auth

from sensorline.cli.main import main


def test_it_writes_a_pair_that_zeromq_reads_and_prints_no_secret(cli, tmp_path):
    result = cli("keys", "new/robot.v2", cwd=tmp_path, umask=0)
    assert result.returncode == 0, result.stderr
    public, secret = zmq.auth.load_certificate(tmp_path / "new/robot.v2.key")
    assert zmq.curve_public(secret) == public
    assert zmq.auth.load_certificate(tmp_path / "new/robot.v2.pub") == (public, None)
    assert stat.S_IMODE((tmp_path / "new/robot.v2.key").stat().st_mode) == 0o600
    assert "robot.v2.pub" in result.stdout and secret.decode() not in result.stdout


@pytest.mark.parametrize("taken", ["robot.key", "robot.pub"])
def test_it_never_overwrites_and_leaves_no_half_pair(tmp_path, capsys, taken):
    (tmp_path / taken).write_text("precious")
    assert main(["keys", str(tmp_path / "robot")]) == 2
    assert "never overwritten" in capsys.readouterr().err
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {taken: "precious"}


def test_it_does_not_write_through_a_link(tmp_path):
    (tmp_path / "robot.key").symlink_to(tmp_path / "elsewhere")
    assert main(["keys", str(tmp_path / "robot")]) == 2
    assert not (tmp_path / "elsewhere").exists()


def test_a_folder_or_an_impossible_path_is_a_bad_argument(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert main(["keys", str(tmp_path)]) == main(["keys", str(tmp_path / "file/robot")]) == 2
    assert "Traceback" not in capsys.readouterr().err
