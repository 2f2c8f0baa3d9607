import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parent))  # for the helpers and nodes beside the tests, in workers too


@pytest.fixture(scope="session")
def edge_of():
    """An edge's statistics by its consumer, once every edge is seen to balance."""

    def find(stats, head):
        for edge in stats["edges"]:
            assert edge["sent"] == edge["delivered"] + sum(edge["dropped"].values()), edge
            assert all(count > 0 for count in edge["dropped"].values()), edge
        (found,) = [edge for edge in stats["edges"] if edge["to"] == head]
        return found

    return find
