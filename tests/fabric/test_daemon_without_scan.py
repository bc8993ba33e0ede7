"""railyardd on a host that has no port on the fabric."""

import json

import pytest

from rig.programs import BIN, railyard, railyard_json, wait_for

TREE = "SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n[3-4]\nSwitchName=top Switches=a,b\n"
TABLE = "host,hca,switch,port\n" + "".join(
    f"n{node},mlx5_{rail},leaf{rail},{node}\n" for node in range(1, 5) for rail in range(2)
)


def sweep(box, status=0):
    return box.run(BIN / "railyardd", "--once", status=status).stderr


def map_in(box):
    return box.dir / "railyard" / "map.json"


def groups_in(box):
    return [group["nodes"] for group in railyard_json("show", "--map", map_in(box))["groups"]]


def faults_in(box):
    findings = json.loads(map_in(box).read_text())["findings"]
    return [(finding["kind"], finding["node"], finding["hca"]) for finding in findings]


def test_it_maps_from_slurm_s_topology_and_follows_it(new_cluster):
    cluster = new_cluster("n[1-4]")
    planned, nodes = cluster.dir / "planned", cluster.dir / "nodes"
    railyard("generate", "--groups=1", "--nodes-per-group=4", "--inventory", planned)
    settings = railyard("stand-in", "--inventory", planned, "-o", nodes).stdout
    cluster.append("railyard.conf", settings, "LldpInterval=0")
    counters = nodes / "n3/sys/class/infiniband/mlx5_4/ports/1/counters"
    counters.mkdir()
    (counters / "symbol_error").write_text("5000\n")
    cluster.append("topology.conf", TREE)
    assert "nor can Slurm's topology be read" in sweep(cluster, status=2)

    cluster.boot()
    assert "made from Slurm's topology" in sweep(cluster)
    assert (groups_in(cluster), faults_in(cluster)) == ([["n1", "n2"], ["n3", "n4"]], [])
    wait_for(lambda: "Health=" in cluster.out("scontrol", "show", "topology"), "the rail rows")

    (counters / "symbol_error").write_text("5500\n")
    (nodes / "n1/sys/class/infiniband/mlx5_2/ports/1/state").write_text("1: DOWN\n")
    sweep(cluster)
    assert groups_in(cluster) == [["n1", "n2"], ["n3", "n4"]]
    assert faults_in(cluster) == [("missing_rail", "n1", "mlx5_2"), ("link_errors", "n3", "mlx5_4")]

    (cluster.dir / "topology.conf").write_text("SwitchName=a Nodes=n[2,4]\n")
    cluster.restart_controller()
    sweep(cluster)
    assert (groups_in(cluster), faults_in(cluster)) == ([["n2", "n4"]], [])


def test_slurm_s_topology_never_replaces_a_scanned_map(new_cluster):
    cluster = new_cluster("n[1-4]", ghost=True)
    cluster.generate_fabric("--groups=2", "--nodes-per-group=2")
    cluster.append("railyard.conf", "CollectInventories=no")
    cluster.boot()
    assert "the last good map stays" in sweep(cluster, status=2)
    assert json.loads(map_in(cluster).read_text())["rail_optimized"]


@pytest.fixture
def program(sandbox):
    """A FabricProgram that has given a map."""
    path = sandbox.dir / "links"
    (sandbox.dir / "table").write_text(TABLE)
    path.write_text(f"#!/bin/sh\ncat {sandbox.dir}/table\n")
    path.chmod(0o755)
    (sandbox.dir / "railyard.conf").write_text(
        f"StateDir={sandbox.dir}/railyard\nFabricProgram={path}\nScanTimeout=3\n"
    )
    sweep(sandbox)
    assert groups_in(sandbox) == [["n1", "n2", "n3", "n4"]]
    return path


@pytest.mark.parametrize(
    ("script", "status", "said"),
    [
        ("cat table; echo token expired >&2; exit 7", 2, "failed with status 7: token expired"),
        ("sleep 600", 2, "has not finished within the ScanTimeout of 3 s"),
        ("true", 2, "expected a table"),
        ("head -c -9 table", 2, "links:9: "),
        ("head -c -1 table", 2, "stops in the middle of a line"),
        ("head -n 5 table", 1, "has lost 50% of the cables, and is held back"),
    ],
)
def test_a_program_in_trouble_leaves_the_last_good_map(sandbox, program, script, status, said):
    good = map_in(sandbox).read_text()
    program.write_text(f"#!/bin/sh\ncd {sandbox.dir}\n{script}\n")
    log = sweep(sandbox, status)
    assert said in log and str(program) in log and "the last good map stays" in log
    assert map_in(sandbox).read_text() == good


def test_a_program_that_others_can_write_is_not_run(sandbox, program):
    program.write_text(f"#!/bin/sh\ntouch {sandbox.dir}/ran\n")
    program.chmod(0o777)
    assert "writable by everyone" in sweep(sandbox, status=2)
    assert not (sandbox.dir / "ran").exists()
