"""railyard-probe where it has nothing to test with."""

import json
from pathlib import Path

import pytest

from rig.programs import BIN, run

OUTSIDE_SLURM = ("env", "-u", "SLURM_JOB_ID", "-u", "PMI_FD", "SLURM_CONF=/nowhere/slurm.conf")


def probe(*arguments, **options):
    return run(*OUTSIDE_SLURM, BIN / "railyard-probe", *arguments, **options)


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


def test_a_bad_setting_of_nccls_is_named_with_its_file(tmp_path):
    conf = tmp_path / "nccl.conf"
    conf.write_text("NCCL_IB_SL=106\n")
    said = probe("--local", env={"NCCL_CONF_FILE": str(conf)}, status=2).stderr
    assert f"{conf}: NCCL_IB_SL=106: expected a number from 0 to 15" in said
