import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parent))  # for the nodes and graphs beside the tests


@pytest.fixture(scope="session")
def chain_recording(tmp_path_factory):
    """A run of `rig.chain()`. Tests that change the file work on a copy."""
    import rig

    import sensorline as sl

    path = tmp_path_factory.mktemp("chain") / "chain.mcap"
    sl.run(rig.chain(), placement="single", record=path)
    return path


@pytest.fixture(scope="session")
def live_recording(tmp_path_factory):
    """A run of `rig.live()`, which has drops and timeouts."""
    import rig

    import sensorline as sl

    path = tmp_path_factory.mktemp("live") / "live.mcap"
    rig.assert_eventful(sl.run(rig.live(), placement="single", record=path).stats)
    return path
