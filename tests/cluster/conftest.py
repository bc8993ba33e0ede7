"""For the files whose tests take turns on one cluster, which they give as the fixture `shared`."""

import pytest


@pytest.fixture
def cluster(shared):
    """Idle before and after each test, by Slurm's own accounting."""
    yield shared
    shared.cancel()
    assert shared.gpus_in_use() == 0
    assert "underflow" not in shared.log()
    assert "error: gres" not in shared.log()
    assert "the engine failed" not in shared.log()
