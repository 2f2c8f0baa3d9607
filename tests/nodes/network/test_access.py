"""Addresses and key files. Nothing here opens a socket."""

import codecs

import pytest

import sensorline as sl
from sensorline.nodes.network import subscribe
from sensorline.nodes.network.access import check_access


@pytest.mark.parametrize("address", ["127.0.0.1:1", "tcp://127.9.9.9:65535", "localhost:5870", "[::1]:5870"])
def test_loopback_needs_no_keys(address):
    assert check_access(address, None, "clients", [], False).address.loopback


@pytest.mark.parametrize(
    "host", ["*", "0.0.0.0", "[::]", "192.0.2.1", "eth0", "127.0.0.1.example", "localhost.example"]
)
def test_any_other_address_needs_keys_or_consent(host, keys):
    with pytest.raises(sl.SettingError, match="insecure: true"):
        check_access(f"{host}:5870", None, "clients", [], False)
    assert not check_access(f"{host}:5870", None, "clients", [], True).secret
    assert check_access(f"{host}:5870", keys / "robot.key", "clients", [keys / "desk.pub"], False).secret


@pytest.mark.parametrize("address", ["5870", "a:0", "a:70000", "ipc://a:1", "127.0.0.1:1;192.0.2.1:1", "a:*", 5870])
def test_a_malformed_address_shows_the_form(address):
    with pytest.raises(sl.SettingError, match="HOST:PORT"):
        check_access(address, None, "clients", [], True)


def test_a_subscriber_needs_a_real_host():
    with pytest.raises(sl.SettingError, match="names no host"):
        subscribe(address="*:5870", insecure=True)


@pytest.mark.parametrize(
    ("key", "clients", "insecure", "complaint"),
    [
        ("robot.key", [], False, "needs 'clients'"),
        (None, ["desk.pub"], False, "needs 'key'"),
        ("robot.key", ["desk.pub"], True, "keys are given too"),
        ("robot.pub", ["desk.pub"], False, "holds no secret key"),
        ("robot.key", ["desk.key"], False, "holds a secret key"),
        ("robot.key", ["absent.pub"], False, "cannot read"),
        ("robot.key", ["empty"], False, "has no .pub file"),
        ("robot.key", ["short.pub"], False, "is not a key file"),
        ("robot.key", ["joined.pub"], False, "several hosts"),
        ("mixed.key", ["desk.pub"], False, "not a pair"),
    ],
)
def test_a_mistake_with_keys_is_named(keys, key, clients, insecure, complaint):
    public = (keys / "desk.pub").read_text()
    (keys / "empty").mkdir()
    (keys / "short.pub").write_text(public[:-8] + '"')
    (keys / "joined.pub").write_text(public + (keys / "stranger.pub").read_text())
    (keys / "mixed.key").write_text(public + (keys / "robot.key").read_text().splitlines()[-1])
    with pytest.raises(sl.SettingError, match=complaint):
        check_access("127.0.0.1:1", key and keys / key, "clients", [keys / name for name in clients], insecure)


@pytest.mark.parametrize(("mark", "encoding"), [(codecs.BOM_UTF8, "utf-8"), (b"", "utf-16")])
def test_a_key_saved_on_windows_is_the_same_key(keys, mark, encoding):
    (keys / "saved.pub").write_bytes(mark + (keys / "desk.pub").read_text().replace("\n", "\r\n").encode(encoding))
    access = check_access("127.0.0.1:1", keys / "robot.key", "clients", [keys / "desk.pub", keys / "saved.pub"], False)
    assert len(access.trusted) == 1


def test_a_secret_that_everyone_can_read_is_warned_of_and_never_shown(keys):
    (keys / "robot.key").chmod(0o644)
    access = check_access("127.0.0.1:1", keys / "robot.key", "clients", [keys], False)
    assert "chmod 600" in access.warnings[0]
    assert access.secret.decode() not in repr(access)
