"""railyard-probe where it has nothing to test with."""

import json
from pathlib import Path

import pytest

from rig.programs import BIN, run

OUTSIDE_SLURM = ("env", "-u", "SLURM_JOB_ID", "-u", "PMI_FD", "SLURM_CONF=/nowhere/slurm.conf")


def probe(*arguments, status):
    return run(*OUTSIDE_SLURM, BIN / "railyard-probe", *arguments, status=status)


@pytest.mark.skipif(Path("/dev/infiniband").exists(), reason="this machine has verbs devices")
def test_no_device_is_a_clear_verdict():
    (port,) = json.loads(probe("--local", "--json", status=1).stdout)["ports"]
    assert (port["hca"], port["verdict"]) == (None, "inconclusive")
    assert "no verbs device" in port["note"]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ([], "srun --mpi=pmi2"),
        (["--local", "--hca=mlx5_0:first"], "such as mlx5_0 or mlx5_0:1"),
        (["--local", "--port=n1,mlx5_0"], "NODE,RAIL,HCA"),
        (["--local", "--gid-index=300"], "from 0 to 255"),
        (["--local", "--deadline=0"], "--deadline"),
    ],
)
def test_bad_usage_says_what_to_do(arguments, advice):
    assert advice in probe(*arguments, status=2).stderr
