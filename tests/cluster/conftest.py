"""For the files whose tests take turns on one cluster, which they give as the fixture `shared`."""

import pytest

from rig.programs import wait_for


@pytest.fixture
def cluster(shared):
    """Idle before and after each test, by Slurm's own accounting."""
    yield shared
    shared.cancel()
    wait_for(lambda: not shared.planned_nodes(), "backfill to drop its plans")
    assert shared.gpus_in_use() == 0
    assert "underflow" not in shared.log()
    assert "error: gres" not in shared.log()
    assert "the engine failed" not in shared.log()
