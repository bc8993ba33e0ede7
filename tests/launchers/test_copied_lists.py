"""Real launchers that copy the batch host's variables leave no rank with another node's list."""

import re
import shutil

import pytest
from test_recipes import ONE_MACHINE

from rig.guide import run_script
from rig.nodes import make_nodes
from rig.programs import wait_for

#: Two rails and then a storage HCA. n3 has other names for them than the rest.
RENAMED = {"n3": ["mlx5_2", "mlx5_1", "mlx5_0"]}
RANK = "sh -c 'echo rank ${NCCL_IB_HCA:-unset} ${UCX_NET_DEVICES:-unset}'"
LAUNCHERS = {
    "hydra": "mpiexec.mpich -n 3 -ppn 1",
    "mpirun": "mpirun.openmpi --map-by ppr:1:node",
    "mpirun -x": "mpirun.openmpi --map-by ppr:1:node -x NCCL_IB_HCA -x UCX_NET_DEVICES",
}
USUAL = ("=mlx5_0:1,mlx5_1:1", "mlx5_0:1,mlx5_1:1,lo")


@pytest.fixture(scope="module")
def cluster(module_cluster):
    cluster = module_cluster("n[1-4]", gpus=2)
    shape = ("--groups=1", "--nodes-per-group=4", "--rails=2", "--gpus=2", "--storage-hcas=1")
    cluster.append("railyard.conf", make_nodes(cluster.state_dir, RENAMED, *shape))
    cluster.append("slurm.conf", "SchedulerParameters=batch_sched_delay=0,bf_interval=1")
    cluster.env |= ONE_MACHINE
    cluster.boot()
    wait_for(lambda: "RAILYARD_HCAS" in cluster.out("srun", "printenv"), "the map to be loaded")
    return cluster


def lists(cluster, launcher, nodes):
    if shutil.which(LAUNCHERS[launcher].split()[0]) is None:
        pytest.skip(f"{launcher} is not installed")
    script = f"{LAUNCHERS[launcher]} {RANK}"
    _, output = run_script(cluster, "-N3", f"-w{nodes}", "--gpus-per-node=2", script=script)
    return sorted(re.findall(r"^rank (\S+) (\S+)$", output, re.M))


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_all_ranks_get_the_list_of_nodes_that_are_alike(cluster, launcher):
    assert lists(cluster, launcher, "n[1-2,4]") == [USUAL] * 3


def test_hydra_gives_nodes_with_other_names_their_own_lists(cluster):
    renamed = ("=mlx5_2:1,mlx5_1:1", "mlx5_2:1,mlx5_1:1,lo")
    assert lists(cluster, "hydra", "n[1-3]") == [USUAL, USUAL, renamed]


@pytest.mark.parametrize("launcher", ["mpirun", "mpirun -x"])
def test_mpirun_leaves_nodes_with_other_names_all_without_lists(cluster, launcher):
    assert lists(cluster, launcher, "n[1-3]") == [("unset", "unset")] * 3
