"""Each task gets the port of the GPU that it really has, under Slurm's own device cgroups."""

import json
import os
import stat
import tempfile
from pathlib import Path

import pytest

from rig.machine import write_files
from rig.nodes import make_nodes
from rig.programs import railyard, wait_for

HIERARCHY = Path("/sys/fs/cgroup/devices")
# In bus order. GPU i is beside mlx5_i.
MINORS = [2, 3, 0, 1]
GRES = """\
NodeName=n1 Name=gpu File={0}/nvidia[0-3] Flags=nvidia_gpu_env
NodeName=n2 Name=gpu Type=half MultipleFiles={0}/nvidia2,{0}/cap1 Flags=nvidia_gpu_env
NodeName=n2 Name=gpu Type=half MultipleFiles={0}/nvidia2,{0}/cap2 Flags=nvidia_gpu_env
NodeName=n2 Name=gpu Type=whole File={0}/nvidia[3,0-1] Flags=nvidia_gpu_env
"""
PRINT = """#!/bin/sh
for minor in 0 1 2 3; do [ -r dev/nvidia$minor ] && open=$open$minor; done
own=$UCX_NET_DEVICES
unset UCX_NET_DEVICES
eval "$(railyard hints)"
echo $SLURM_LOCALID $open $own $UCX_NET_DEVICES
"""


@pytest.fixture(scope="module")
def cgroup():
    """A device cgroup of the test's own, below the one that it runs in."""
    if not os.access(HIERARCHY / "devices.deny", os.W_OK):
        pytest.skip("needs root, and version 1 of the device cgroup")
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    own = next(line.split(":", 2)[2] for line in lines if ":devices:" in line)
    folder = Path(tempfile.mkdtemp(prefix="ry-", dir=HIERARCHY / own.lstrip("/")))
    yield folder
    for path, _, _ in os.walk(folder, topdown=False):
        os.rmdir(path)


def boot(cluster):
    """n1 has minors out of bus order, and n2 has its first GPU split in two."""
    fabric = ("--groups", 1, "--nodes-per-group", 2, "--rails", 4, "--gpus", 4)
    cluster.append("railyard.conf", make_nodes(cluster.state_dir, {}, *fabric))
    (cluster.dir / "gres.conf").write_text(GRES.format(cluster.dir / "dev"))
    cluster.replace("slurm.conf", "NodeName=n2 ", "NodeName=n2 Gres=gpu:half:2,gpu:whole:3 ")
    inventories = cluster.state_dir / "inventory"
    for node in ("n1", "n2"):
        stored = inventories / f"{node}.json"
        for gpu, minor in zip(json.loads(stored.read_text())["gpus"], MINORS, strict=True):
            folder = cluster.state_dir / "nodes" / node / "proc/driver/nvidia/gpus" / gpu["bus_id"]
            write_files(folder, information=f"Device Minor: {minor}")
        stored.write_text(cluster.out("railyard", "inventory", "--node", node, "--json"))
    dump = cluster.state_dir / "fabric.ibnd"
    railyard("discover", "--from", dump, "--inventory", inventories, "-o", cluster.map)
    (cluster.dir / "print").write_text(PRINT)
    (cluster.dir / "print").chmod(0o755)
    cluster.boot()
    wait_for(lambda: "RAILYARD_HCAS" in cluster.out("srun", "printenv"), "the map to be loaded")
    return cluster


@pytest.fixture(scope="module")
def confined(cgroup, module_cluster):
    cluster = module_cluster("n[1-2]", gpus=4)
    # The major number is one for local use. Nothing opens these files.
    for minor, name in enumerate(["nvidia0", "nvidia1", "nvidia2", "nvidia3", "cap1", "cap2"]):
        (cluster.dir / "dev" / name).unlink(missing_ok=True)
        os.mknod(cluster.dir / "dev" / name, stat.S_IFCHR | 0o666, os.makedev(240, minor))
    (cluster.dir / "cgroup/devices").mkdir(parents=True)
    cluster.run("mount", "--bind", cgroup, cluster.dir / "cgroup/devices")
    write_files(
        cluster.dir,
        **{"cgroup.conf": f"CgroupPlugin=cgroup/v1\nCgroupMountpoint={cluster.dir}/cgroup"},
    )
    cluster.append("cgroup.conf", "ConstrainDevices=yes")
    cluster.append("slurm.conf", "TaskPlugin=task/cgroup")
    yield boot(cluster)
    cluster.close()


def tasks(cluster, options):
    """By local id: the bus positions of the GPUs that a task may open, and its HCAs' numbers."""
    found = []
    for line in sorted(cluster.out("srun", *options.split(), "./print").splitlines()):
        _, minors, by_plugin, by_command = line.split()
        assert by_command == by_plugin
        hcas = [int(name[5]) for name in by_plugin.split(",") if name.startswith("mlx5_")]
        found.append((sorted(MINORS.index(int(minor)) for minor in minors), hcas))
    return found


@pytest.mark.parametrize(
    ("options", "gpus"),
    [
        ("-n4 --gpus-per-task=1", [[2], [3], [0], [1]]),
        ("-n2 --gpus-per-task=2", [[2, 3], [0, 1]]),
        ("-n2 --gpus=4 --gpu-bind=map_gpu:3,1", [[1], [3]]),
        ("-n2 --gpus=4 --gpu-bind=mask_gpu:0x9,0x6", [[1, 2], [0, 3]]),
        ("-n4 --gpus=4 --gpu-bind=single:1", [[2], [3], [0], [1]]),
        ("-n4 --gpus=4 --gpu-bind=per_task:1", [[2], [3], [0], [1]]),
        ("-n2 --gpus=4 --gpu-bind=closest", [[0, 1, 2, 3]] * 2),
    ],
)
def test_a_bound_task_gets_the_ports_of_the_gpus_that_it_may_open(confined, options, gpus):
    assert tasks(confined, f"-wn1 {options}") == [(own, own) for own in gpus]


def test_bound_tasks_of_a_job_on_part_of_a_node_get_their_own_ports(confined):
    other = confined.allocate("-wn1", "--gpus=1")
    found = tasks(confined, "-wn1 -n3 --gpus-per-task=1")
    confined.cancel([other])
    assert [hcas for _, hcas in found] == [gpus for gpus, _ in found]
    assert len({gpu for (gpu,), _ in found}) == 3


def test_unbound_task_i_gets_the_port_of_cudas_device_i(confined):
    assert tasks(confined, "-wn1 -n4 --gpus=4") == [([0, 1, 2, 3], [i]) for i in range(4)]


def test_mig_instances_get_the_port_of_their_gpu(confined):
    found = tasks(confined, "-wn2 -n5 --gpus-per-task=1")
    assert sorted(found) == [([i], [i]) for i in (0, 0, 1, 2, 3)]
    lists = confined.out("srun", "-wn2", "--gres=gpu:half:2", "printenv", "RAILYARD_HCAS")
    assert lists == "mlx5_0:1"


def test_tasks_that_share_their_steps_gpus_get_the_port_of_the_one_that_cuda_picks(confined):
    if confined.version() < (23, 11):
        pytest.skip("this Slurm has no --gres-flags=allow-task-sharing")
    found = tasks(confined, "-wn1 -n4 --gpus-per-task=1 --gres-flags=allow-task-sharing")
    assert found == [([0, 1, 2, 3], [i]) for i in range(4)]


def test_a_node_with_more_gpus_than_its_inventory_gives_a_task_every_port(new_cluster):
    """As when a GPU has been split by MIG since the inventory was taken."""
    cluster = new_cluster("n1", gpus=3)
    fabric = ("--groups", 1, "--nodes-per-group", 2, "--rails", 2, "--gpus", 2)
    cluster.append("railyard.conf", make_nodes(cluster.state_dir, {}, *fabric))
    cluster.boot()
    wait_for(lambda: "RAILYARD_HCAS" in cluster.out("srun", "printenv"), "the map to be loaded")
    lists = cluster.out("srun", "-n3", "--gpus-per-task=1", "printenv", "UCX_NET_DEVICES")
    assert lists.split() == ["mlx5_0:1,mlx5_1:1,lo"] * 3


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_node_whose_gpus_are_not_where_the_map_has_them_pairs_them_itself(new_cluster, by_hand):
    cluster = new_cluster("n[1-2]", gpus=4)
    fabric = ("--groups", 1, "--nodes-per-group", 2, "--rails", 4, "--gpus", 4)
    cluster.append("railyard.conf", make_nodes(cluster.state_dir, {}, *fabric))
    cluster.append("railyard.conf", "GpuHcas=n1/mlx5_0,mlx5_1,mlx5_2,mlx5_3" * by_hand)
    stored = json.loads((cluster.state_dir / "inventory/n1.json").read_text())
    for gpu, minor in zip(stored["gpus"], MINORS, strict=True):
        folder = cluster.state_dir / "nodes/n1/proc/driver/nvidia/gpus" / gpu["bus_id"]
        write_files(folder, information=f"Device Minor: {minor}")
    cluster.boot()
    wait_for(lambda: "RAILYARD_HCAS" in cluster.out("srun", "printenv"), "the map to be loaded")
    hcas = range(4) if by_hand else [MINORS.index(gpu) for gpu in range(4)]
    pairs = cluster.out("srun", "-wn1", "--gpus=4", "printenv", "RAILYARD_GPU_HCAS")
    assert pairs.strip() == ",".join(f"{gpu}=mlx5_{hca}:1" for gpu, hca in enumerate(hcas))
