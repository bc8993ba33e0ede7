"""Nodes with 8 GPUs, with 4 and with none in one real cluster."""

import re

import pytest

from rig.nodes import make_nodes
from rig.programs import railyard

TYPES = ("--type=a:4:2:4", "--type=c:2:1:0:shared", "--type=w:2:8:4")
FABRIC = ("--groups=2", "--nodes-per-group=2", *TYPES)
PRINT = ("sh", "-c", "echo $SLURMD_NODENAME $RAILYARD_HCAS")


@pytest.fixture(scope="module")
def cluster(module_cluster):
    cluster = module_cluster("n[1-4],a[1-4],c[1-2],w[1-2]")
    cluster.append("railyard.conf", make_nodes(cluster.state_dir, {}, *FABRIC))
    tree = railyard("export", "--map", cluster.map, "--format", "tree").stdout
    (cluster.dir / "topology.conf").write_text(tree)
    settings = (cluster.dir / "slurm.conf").read_text()
    settings = re.sub(r"^(NodeName=[aw]\d .*)", r"\1 Gres=gpu:4", settings, flags=re.M)
    settings = re.sub(r"^(NodeName=n\d .*)", r"\1 Gres=gpu:8", settings, flags=re.M)
    (cluster.dir / "slurm.conf").write_text(settings.replace("64000 Gres=gpu:8", "64000"))
    line = (cluster.dir / "gres.conf").read_text()
    (cluster.dir / "gres.conf").write_text(
        f"NodeName=n[1-4] {line}NodeName=a[1-4],w[1-2] {line.replace('[0-7]', '[0-3]')}"
    )
    cluster.boot()
    return cluster


def lists(cluster, *options):
    return dict(line.split() for line in cluster.out("srun", *options, *PRINT).splitlines())


def hcas(*numbers):
    return ",".join(f"mlx5_{number}:1" for number in numbers)


def test_a_job_on_each_type_gets_that_type_s_ports(cluster):
    wide, narrow = hcas(*range(8)), hcas(0, 1)
    assert set(lists(cluster, "-N2", "--gpus-per-node=8").values()) == {wide}
    assert lists(cluster, "-w", "a[1-2]", "--gpus-per-node=4") == {"a1": narrow, "a2": narrow}
    assert lists(cluster, "-w", "c[1-2]") == {"c1": hcas(0), "c2": hcas(0)}
    assert lists(cluster, "-w", "n1,a1,c1") == {"n1": wide, "a1": narrow, "c1": hcas(0)}


def test_part_node_jobs_are_aligned_on_the_smaller_type(cluster):
    cluster.allocate("-w", "a1", "--gpus-per-node=1")
    job = cluster.allocate("-w", "a[1-2]", "--gpus-per-node=2")
    assert cluster.gpus(job) == {"a1": {2, 3}, "a2": {2, 3}}
    assert (cluster.verdict(job)["aligned"], cluster.verdict(job)["rails"]) == ("yes", "1")
    cluster.cancel()


def test_a_gpu_with_two_ports_brings_both(cluster):
    got = lists(cluster, "-w", "w[1-2]", "--gpus-per-node=1")
    assert got == {"w1": hcas(0, 1), "w2": hcas(0, 1)}


def test_scontrol_shows_each_rail_with_the_nodes_that_have_it(cluster):
    shown = cluster.out("scontrol", "show", "topology")
    rows = dict(re.findall(r"SwitchName=(\S+/rail\d) .*Nodes=(\S+) .*Health=ok", shown))
    assert sorted(rows.values()).count("a[1-2]") == 2
    assert sorted(rows.values()).count("n[1-2]") == 7
    assert "c1,n[1-2]" in rows.values()
