"""Real NCCL never plans worse with the hints. It needs micromamba, and runs only when named."""

import pytest

from nccl import model, ranks
from nccl.judge import judge

CASES = model.load()

pytestmark = pytest.mark.skipif(bool(ranks.obstacle()), reason=ranks.obstacle())


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nccl")
    ranks.build(folder)
    return folder


@pytest.mark.parametrize("name", CASES)
def test_no_version_plans_worse_and_bad_ports_are_avoided(built, name):
    wanted = {"better"} if CASES[name].better else {"better", "same"}
    judgments = list(judge(CASES[name], built))
    assert judgments
    assert [each for each in judgments if each.verdict not in wanted] == []
