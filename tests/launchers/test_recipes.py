"""The recipes of the user's guide, with real launchers, on names that do not follow the cabling.

It needs Debian's python3-torch, openmpi-bin, libopenmpi-dev and mpich, and runs only when named.
"""

import re
import shutil

import pytest

from rig.guide import boot_shuffled, crossings, recipe, run_script
from rig.programs import run

#: The recipes are for 16 nodes of 8 GPUs. Names cross between the groups four times on these.
NODES = ["n1", "n3", "n4", "n5", "n6"]
JOB = ("-N5", "-w", ",".join(NODES), "--gpus-per-node=2")

TRAIN = """
import os, torch, torch.distributed as job
job.init_process_group("gloo")
total = torch.tensor([job.get_rank()])
job.all_reduce(total)
said = (job.get_rank(), os.environ["SLURMD_NODENAME"], int(total), os.environ["RAILYARD_HCAS"])
os.write(1, ("rank %d on %s sum %d ports %s\\n" % said).encode())
"""
APP = r"""
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
int main(void) {
  int rank, total;
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Allreduce(&rank, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  printf("rank %d on %s sum %d ports %s\n", rank, getenv("SLURMD_NODENAME"), total,
         getenv("UCX_NET_DEVICES"));
  return MPI_Finalize();
}
"""
#: All nodes share one machine, where only loopback TCP joins them.
ONE_MACHINE = {
    "GLOO_SOCKET_IFNAME": "lo",
    # Under Python 3.11, torchrun 1.13 cannot read its own default for these.
    "PET_REDIRECTS": "1",
    "PET_TEE": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
}


@pytest.fixture(scope="module")
def cluster(module_cluster):
    cluster = module_cluster("n[1-8]", gpus=2)
    # mpi/pmix keeps a folder there for each step.
    cluster.append("slurm.conf", f"TmpFS={cluster.dir}/spool/%n")
    boot_shuffled(cluster, 2)
    assert crossings(cluster, NODES) == 4
    cluster.env |= ONE_MACHINE
    (cluster.dir / "train.py").write_text(TRAIN)
    (cluster.dir / "app.c").write_text(APP)
    return cluster


def require(program):
    if shutil.which(program) is None:
        pytest.skip(f"{program} is not installed")


def assert_ring(cluster, output, nodes, each):
    rows = sorted(
        (int(n), *rest) for n, *rest in re.findall(r"rank (\d+) on (\S+) sum (\d+)", output)
    )
    ranks = nodes * each
    assert [(row[0], int(row[2])) for row in rows] == [
        (n, sum(range(ranks))) for n in range(ranks)
    ], output
    ring = [row[1] for row in rows[::each]]
    assert [row[1] for row in rows] == [node for node in ring for _ in range(each)]
    assert len(set(ring)) == nodes
    assert crossings(cluster, ring) == 2


def with_spare(script, spare, each):
    return script.replace("\nsrun ", f"\nsrun -N4 -n{4 * each} -x {spare} ") if spare else script


@pytest.mark.parametrize(("spare", "option"), [("", "yes"), ("n4", "yes"), ("n1", "no")])
def test_torchrun(cluster, spare, option):
    require("torchrun")
    script = with_spare(recipe("torchrun").replace("per_node=8", "per_node=1"), spare, 1)
    _, output = run_script(cluster, *JOB, f"--rails-order={option}", script=script)
    assert_ring(cluster, output, 4 if spare else 5, 1)


@pytest.mark.parametrize("spare", ["", "n4"])
def test_open_mpi_under_srun(cluster, spare):
    require("mpicc.openmpi")
    run("mpicc.openmpi", cluster.dir / "app.c", "-o", cluster.dir / "app")
    script = with_spare(recipe("Open MPI"), spare, 2)
    _, output = run_script(cluster, *JOB, "--ntasks-per-node=2", script=script)
    assert_ring(cluster, output, 4 if spare else 5, 2)


@pytest.mark.parametrize("spare", [False, True])
def test_open_mpi_under_mpirun(cluster, spare):
    require("mpicc.openmpi")
    run("mpicc.openmpi", cluster.dir / "app.c", "-o", cluster.dir / "app")
    script = recipe("Open MPI", 1).replace("per-node 8", "per-node 2" + " | head -n8" * spare)
    _, output = run_script(cluster, *JOB, "--ntasks-per-node=2", script=script)
    assert_ring(cluster, output, 4 if spare else 5, 2)
    for rank, ports in re.findall(r"rank (\d+) .* ports (\S+)", output):
        assert ports == f"mlx5_{int(rank) % 2}:1,lo"


def test_mpich_gives_each_rank_its_own_nodes_variables(cluster):
    require("mpicc.mpich")
    run("mpicc.mpich", cluster.dir / "app.c", "-o", cluster.dir / "app")
    rank = 'eval "$(railyard hints)"; echo group $SLURMD_NODENAME $RAILYARD_GROUP; exec ./app'
    script = f"env -u SLURMD_NODENAME mpiexec.mpich sh -c '{rank}'"
    _, output = run_script(cluster, *JOB, "--ntasks-per-node=1", "--rails-order", script=script)
    assert output.count(" sum 10 ") == 5, output
    groups = dict(re.findall(r"group (\S+) (\S+)", output))
    assert len(groups) == 5, output
    assert groups["n1"] == groups["n4"] == groups["n6"] != groups["n3"] == groups["n5"], output


def test_mpich_under_srun(cluster):
    require("mpicc.mpich")
    run("mpicc.mpich", cluster.dir / "app.c", "-o", cluster.dir / "app")
    output = cluster.out(
        "srun", *JOB, "-n10", "--ntasks-per-node=2", "--rails-order", "--mpi=pmi2", "./app"
    )
    assert_ring(cluster, output, 5, 2)
