"""Partitions whose topology is neither a tree nor blocks keep the choices of Slurm's own plugin."""

import random

import pytest

from rig.nodes import make_nodes
from rig.programs import railyard, wait_for

FABRIC = ("--groups", 3, "--nodes-per-group", 4)
#: Across the fabric's groups, as NVLink racks may be.
RINGS = ["n[1,5,9,10]", "n[2,3,6,11]", "n[4,7,8,12]"]
WHOLE = "--gpus-per-node=8"


def use_rings(cluster):
    lines = [f"RingName=ring{i} Nodes={nodes}\n" for i, nodes in enumerate(RINGS)]
    (cluster.dir / "topology.conf").write_text("".join(lines))
    cluster.append("slurm.conf", "TopologyPlugin=topology/ring")


def require_slurm(new_cluster, version):
    if new_cluster("n1", stock=True, ghost=True).version() < version:
        pytest.skip(f"this needs Slurm {version[0]}.{version[1]:02}")


def test_rings_get_stocks_nodes_and_gpus_with_a_verdict_and_hints(new_cluster):
    require_slurm(new_cluster, (26, 5))
    stock, ours = (new_cluster("n[1-12]", stock=stock) for stock in (True, False))
    for cluster in (stock, ours):
        cluster.append("railyard.conf", make_nodes(cluster.state_dir, {}, *FABRIC))
        use_rings(cluster)
        cluster.boot()
    rng = random.Random(1)
    for _ in range(4):
        for _ in range(3):
            request = (f"-N{rng.randint(1, 4)}", f"--gpus-per-node={rng.choice([2, 4, 8])}")
            request += (f"--rails={rng.choice(['auto', 'now', 'strict'])}",)
            expected = stock.gpus(stock.allocate(*request[:2]))
            job = ours.allocate(*request)
            assert ours.gpus(job) == expected
            assert ours.verdict(job)["stock"] == "topology"
        stock.cancel()
        ours.cancel()

    script = "echo $RAILYARD_HCAS end"
    job = ours.submit("-N4", WHOLE, "--time=600", "--rails=strict", script=script)
    output = ours.dir / f"slurm-{job}.out"
    wait_for(lambda: output.exists() and output.read_text().endswith("end\n"), "the job's output")
    assert output.read_text().split()[0] == ",".join(f"mlx5_{rail}:1" for rail in range(8))
    assert ours.field(job, "NodeList") in ("n[1,5,9-10]", "n[2-3,6,11]", "n[4,7-8,12]")
    assert ours.verdict(job)["groups"] == "3"
    assert "block, ring or torus" in ours.out("railyard", "explain", job)


def test_each_partition_goes_by_its_own_topology(new_cluster):
    require_slurm(new_cluster, (25, 5))
    cluster = new_cluster("n[1-12]")
    cluster.generate_fabric(*FABRIC)
    (cluster.dir / "topology.conf").unlink()
    railyard("export", "--map", cluster.map, "--format=yaml", "-o", cluster.dir / "topology.yaml")
    for kind in ("tree", "block"):
        cluster.append("slurm.conf", f"PartitionName={kind} Nodes=ALL Topology=railyard-{kind}")
    cluster.boot()
    assert "stock" not in cluster.verdict(cluster.allocate("-ptree", "-N2", WHOLE))
    cluster.cancel()
    cluster.allocate("-wn[1,5,9]", WHOLE)
    request = ("salloc", "--no-shell", "--immediate", "-N4", WHOLE)
    cluster.run(*request, "-pblock", status=1)
    cluster.run(*request, "-ptree")
    assert "stock" not in cluster.verdict(cluster.allocate("-pblock", "-N2", WHOLE))
