"""The recipes of the user's guide, with real launchers, on names that do not follow the cabling.

MPI needs Debian's libopenmpi-dev and libmpich-dev. RAILYARD_LAUNCHERS names a conda environment
with the others. A launcher that is missing is skipped, and the suite runs only when named.
"""

import os
import re

import pytest

from rig.guide import boot_shuffled, crossings, recipe, run_script
from rig.programs import SOURCE, run

#: The recipes are for 16 nodes of 8 GPUs. Names cross between the groups four times on these.
NODES = ["n1", "n3", "n4", "n5", "n6"]
JOB = ("-N5", "-w", ",".join(NODES), "--gpus-per-node=2")
ONE_EACH = (*JOB, "--ntasks-per-node=1", "--rails-order")

TRAIN = """
import atexit, os, torch, torch.distributed as job
if not job.is_initialized():
    job.init_process_group("gloo")
    # Or Gloo's threads may abort the process as it exits.
    atexit.register(job.destroy_process_group)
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
    "RAY_USAGE_STATS_ENABLED": "0",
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
    if "RAILYARD_LAUNCHERS" in os.environ:
        cluster.env["PATH"] = f"{os.environ['RAILYARD_LAUNCHERS']}/bin:{cluster.env['PATH']}"
    (cluster.dir / "train.py").write_text(TRAIN)
    (cluster.dir / "app.c").write_text(APP)
    return cluster


def require(cluster, program):
    if cluster.run("sh", "-c", f"command -v {program}", status=None).returncode != 0:
        pytest.skip(f"{program} is not installed")


def require_module(cluster, name):
    found = f"import importlib.util as i; exit(i.find_spec('{name}') is None)"
    if cluster.run("python3", "-c", found, status=None).returncode != 0:
        pytest.skip(f"{name} is not installed")


def change_for(launcher):
    """The pieces of code in the last column of the guide's table."""
    guide = (SOURCE / "docs" / "user-guide.md").read_text().split("\n## Launchers\n")[1]
    (row,) = re.findall(rf"^\| {launcher} \|.*\|(.*)\|$", guide, re.M)
    return re.findall("`(.*?)`", row)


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
    require(cluster, "torchrun")
    script = with_spare(recipe("torchrun").replace("per_node=8", "per_node=1"), spare, 1)
    _, output = run_script(cluster, *JOB, f"--rails-order={option}", script=script)
    assert_ring(cluster, output, 4 if spare else 5, 1)


C10D = "--nnodes=5 --rdzv_backend=c10d --rdzv_endpoint=n1:29400 --local_addr=$SLURMD_NODENAME"


@pytest.mark.parametrize(
    ("launcher", "command"),
    [
        ("torchrun, static", "torchrun --nnodes=5 --master_addr=n1"),
        ("torchrun, c10d", f"torchrun {C10D}"),
        (
            "Accelerate",
            "accelerate launch --multi_gpu --num_machines=5 --num_processes=5"
            " --main_process_ip=n1 --rdzv_backend=c10d --tee=1",
        ),
    ],
)
def test_a_launcher_on_each_node_has_rank_order_with_the_tables_line(cluster, launcher, command):
    require(cluster, command.split()[0])
    script = f"srun bash -c '{command} {change_for(launcher)[0]} train.py'"
    assert_ring(cluster, run_script(cluster, *ONE_EACH, script=script)[1], 5, 1)


def test_c10d_goes_by_names_whatever_the_node_rank(cluster):
    require(cluster, "torchrun")
    # All nodes are this machine, so each would take itself for the store's host.
    host = "--rdzv_conf=is_host=$((SLURM_PROCID == 0))"
    script = f"srun bash -c 'torchrun {C10D} {host} --node_rank=$SLURM_PROCID train.py'"
    _, output = run_script(cluster, *ONE_EACH, script=script)
    assert [node for _, node in sorted(re.findall(r"rank (\d) on (\S+)", output))] == NODES, output


@pytest.mark.parametrize("spares", [0, 1])
def test_lightning_needs_no_change(cluster, spares):
    require_module(cluster, "lightning")
    working = 5 - spares
    fabric = f"Fabric(accelerator='cpu', strategy='ddp', devices=1, num_nodes={working})"
    (cluster.dir / "lit.py").write_text(f"from lightning import Fabric\n{fabric}.launch(){TRAIN}")
    script = f"srun -N{working} -n{working} python3 lit.py"
    _, output = run_script(cluster, *ONE_EACH, f"--rails-spares={spares}", script=script)
    assert_ring(cluster, output, working, 1)


def test_submitit_passes_on_the_option(cluster):
    require_module(cluster, "submitit")
    program = f"""
import submitit
def train():
    submitit.helpers.TorchDistributedEnvironment().export(set_cuda_visible_devices=False)
    exec({TRAIN!r})
executor = submitit.AutoExecutor("submitit", cluster="slurm")
executor.update_parameters(
    nodes=5, gpus_per_node=2, slurm_nodelist="{",".join(NODES)}", {change_for("submitit")[0]}
)
executor.submit(train).results()
"""
    cluster.run("python3", "-c", program, timeout=400)
    output = "".join(log.read_text() for log in (cluster.dir / "submitit").glob("*.out"))
    assert_ring(cluster, output, 5, 1)


def test_deepspeeds_host_file_is_in_rank_order(cluster):
    """DeepSpeed itself is not run, since conda-forge has it only for CUDA."""
    job, _ = run_script(cluster, *ONE_EACH, script=change_for("DeepSpeed")[0])
    order = cluster.hostnames(cluster.verdict(job)["hosts"])
    assert crossings(cluster, order) == 2
    assert (cluster.dir / "hostfile").read_text() == "".join(f"{n} slots=8\n" for n in order)


def test_ray_puts_each_bundle_on_the_node_of_its_rank(cluster):
    require(cluster, "ray")
    label, _, selector = change_for("Ray")
    (cluster.dir / "bundles.py").write_text(f"""
import os, ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy as InBundle
ray.init("127.0.0.2:6379", _node_ip_address="127.0.0.2")
nodes = 5
group = ray.util.placement_group([{{"CPU": 1}}] * nodes, {selector})
where = ray.remote(lambda: os.environ["SLURMD_NODENAME"])
tasks = [where.options(scheduling_strategy=InBundle(group, n)).remote() for n in range(nodes)]
print("bundles", *ray.get(tasks, timeout=60))
""")
    # Ray must not look beyond this machine. Without the file it asks the clouds' metadata services
    # where it is. Its processes look for a route to the Internet unless clusters are off, so only
    # the command that joins one has them on, and is told the answer.
    (cluster.dir / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    (cluster.dir / "join.py").write_text(
        "from ray.scripts.scripts import main, ray_constants, services\n"
        "services.node_ip_address_from_perspective = lambda address=None: '127.0.0.2'\n"
        "ray_constants.ENABLE_RAY_CLUSTER = True\nmain()\n"
    )
    start = (
        f"start --block --num-cpus=1 --num-gpus=0 --object-store-memory=80000000 {label}"
        " --node-ip-address=127.0.0.2 --min-worker-port=0 --max-worker-port=0"
    )
    # One at a time, since on one machine they would race for the names of their sockets.
    script = f"""
        export HOME={cluster.dir} RAY_TMPDIR={cluster.dir} RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
        on() {{
          srun -N1 -n1 -w $1 bash -c "$2" >$1.log &
          until grep -q 'Ray runtime started' $1.log; do kill -0 $! || break; sleep 1; done
        }}
        on n1 'ray {start} --head --include-dashboard=false'
        for node in {" ".join(NODES[1:])}; do
          on $node 'python3 join.py {start} --address=127.0.0.2:6379'
        done
        timeout 100 python3 bundles.py
    """
    job, output = run_script(cluster, *ONE_EACH, script=script)
    order = cluster.hostnames(cluster.verdict(job)["hosts"])
    assert crossings(cluster, order) == 2
    assert f"bundles {' '.join(order)}\n" in output, output
    assert "external connectivity" not in output


@pytest.mark.parametrize("spare", ["", "n4"])
def test_open_mpi_under_srun(cluster, spare):
    require(cluster, "mpicc.openmpi")
    run("mpicc.openmpi", cluster.dir / "app.c", "-o", cluster.dir / "app")
    script = with_spare(recipe("Open MPI"), spare, 2)
    _, output = run_script(cluster, *JOB, "--ntasks-per-node=2", script=script)
    assert_ring(cluster, output, 4 if spare else 5, 2)


@pytest.mark.parametrize("spare", [False, True])
def test_open_mpi_under_mpirun(cluster, spare):
    require(cluster, "mpicc.openmpi")
    run("mpicc.openmpi", cluster.dir / "app.c", "-o", cluster.dir / "app")
    script = recipe("Open MPI", 1).replace("per-node 8", "per-node 2")
    spares = f"--rails-spares={int(spare)}"
    _, output = run_script(cluster, *JOB, "--ntasks-per-node=2", spares, script=script)
    assert_ring(cluster, output, 4 if spare else 5, 2)
    for rank, ports in re.findall(r"rank (\d+) .* ports (\S+)", output):
        assert ports == f"mlx5_{int(rank) % 2}:1,lo"


def test_mpich_gives_each_rank_its_own_nodes_variables(cluster):
    require(cluster, "mpicc.mpich")
    run("mpicc.mpich", cluster.dir / "app.c", "-o", cluster.dir / "app")
    rank = 'eval "$(railyard hints)"; echo group $SLURMD_NODENAME $RAILYARD_GROUP; exec ./app'
    script = f"env -u SLURMD_NODENAME mpiexec.mpich sh -c '{rank}'"
    _, output = run_script(cluster, *JOB, "--ntasks-per-node=1", "--rails-order", script=script)
    assert output.count(" sum 10 ") == 5, output
    groups = dict(re.findall(r"group (\S+) (\S+)", output))
    assert len(groups) == 5, output
    assert groups["n1"] == groups["n4"] == groups["n6"] != groups["n3"] == groups["n5"], output


def test_mpich_under_srun(cluster):
    require(cluster, "mpicc.mpich")
    run("mpicc.mpich", cluster.dir / "app.c", "-o", cluster.dir / "app")
    output = cluster.out(
        "srun", *JOB, "-n10", "--ntasks-per-node=2", "--rails-order", "--mpi=pmi2", "./app"
    )
    assert_ring(cluster, output, 5, 2)
