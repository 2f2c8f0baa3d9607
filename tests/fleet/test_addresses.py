import socket

import pytest

from sensorline.data.errors import InputError
from sensorline.fleet.cluster import knock


def test_a_dead_cluster_is_reported_at_once_also_where_auto_leads_to_it(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{server.getsockname()[1]}"
        (tmp_path / "ray").mkdir()
        (tmp_path / "ray/ray_current_cluster").write_text(address)
        for asked in (address, "auto"):
            with pytest.raises(InputError, match=f"no Ray cluster answers at {address}"):
                knock(asked)
        server.listen()
        knock("auto")


def test_an_address_needs_a_port():
    with pytest.raises(InputError, match="HOST:PORT"):
        knock("locl")
