"""From LLDP to a probe that passes, on Soft-RoCE in a guest. It is slow, and runs only when named.

Soft-RoCE works only in the first network namespace. So each node's lldpd runs in a namespace of its
own, on twins of the node's interfaces, while GIDs, carriers and traffic are those of the real ones.
"""

import json
import re
import shutil

import pytest

from rig.ethernet import require_lldpd
from rig.guest import guest_with_rails
from rig.guest_cluster import GuestCluster
from rig.programs import RIG, railyard, railyard_json, wait_for

NODES = ["n1", "n2", "n3", "n4"]
TOPOLOGY = """SwitchName=group1 Nodes=n[1-2]
SwitchName=group2 Nodes=n[3-4]
SwitchName=pod0 Switches=group[1-2]
"""


@pytest.fixture
def guest():
    require_lldpd()
    with guest_with_rails(4, 2) as machine:
        yield machine


def rename_interfaces(plan):
    """As roce-rails calls them."""
    for path in plan.iterdir():
        table = json.loads(path.read_text())
        for interface in table["lldp"][0]["interface"]:
            far = (
                interface["chassis"][0]["name"][0]["value"],
                interface["port"][0]["descr"][0],
                "value",
            )
            for owner, holder, key in [(path.stem, interface, "name"), far]:
                if owner in NODES:
                    holder[key] = f"e{owner}r{int(holder[key][3]) - 1}"
        path.write_text(json.dumps(table))


def lend_real_ports(nodes):
    """The stand-ins keep only their GPUs and their places on the bus."""
    for node in NODES:
        classes = nodes / node / "sys/class"
        shutil.rmtree(classes / "net")
        (classes / "net").symlink_to("/sys/class/net")
        for rail in range(2):
            hca = (classes / f"infiniband/mlx5_{rail}").rename(
                classes / f"infiniband/{node}r{rail}"
            )
            shutil.rmtree(hca / "ports")
            for name in ("ports", "parent"):
                (hca / name).symlink_to(f"/sys/class/infiniband/{hca.name}/{name}")


def test_discovery_an_aligned_placement_hints_and_a_probe_that_passes(guest):
    cluster = GuestCluster(guest, "n[1-4]", gpus=2)
    plan, planned, nodes = (guest.dir / name for name in ("plan", "planned", "nodes"))
    size = ("--groups=2", "--nodes-per-group=2", "--rails=2", "--gpus=2")
    railyard("generate", *size, "--lldp", plan, "--inventory", planned)
    settings = railyard("stand-in", "--inventory", planned, "-o", nodes).stdout
    cluster.append("railyard.conf", settings, "LldpSocket=/run/lldp/%n.sock", "ProbeDeadline=240")
    cluster.append("railyard.conf", "LldpInterval=0")
    rename_interfaces(plan)
    lend_real_ports(nodes)
    (guest.dir / "topology.conf").write_text(TOPOLOGY)
    guest.run(RIG / "ethernet", "start", "/run/lldp", plan, timeout=900)
    cluster.boot()

    # A starved guest may be too slow for railyardd's ping of Slurm, or for a node's answer.
    for _ in range(5):
        cluster.run("railyardd", "--once", status=None, timeout=600)
        if cluster.map.exists() and len(json.loads(cluster.map.read_text())["nodes"]) == len(NODES):
            break
    shown = railyard_json("show", "--map", cluster.map)
    assert [group["nodes"] for group in shown["groups"]] == [NODES[:2], NODES[2:]]
    assert (shown["rails"], shown["ethernet"]) == (2, True)
    railyard("check", "--map", cluster.map)
    wait_for(lambda: "Health=" in cluster.out("scontrol", "show", "topology"), "the rail rows", 300)

    cluster.allocate("--nodelist=n1", "--gpus-per-node=2")
    cluster.allocate("--nodelist=n3", "--gpus-per-node=1")
    job = cluster.allocate("-N2", "--gpus-per-node=1")
    gpus = cluster.gpus(job)
    assert sorted(gpus) == ["n3", "n4"]
    assert gpus["n3"] == gpus["n4"]
    (rail,) = gpus["n3"]

    step = ("srun", f"--jobid={job}", "-N2", "--gpus-per-node=1", "--chdir=/")
    variables = cluster.out(*step, "env")
    assert sorted(re.findall(r"RAILYARD_HCAS=(.*)", variables)) == [f"n3r{rail}:1", f"n4r{rail}:1"]
    assert "GID_INDEX" not in variables
    cluster.run("railyardd", "--once", timeout=600)
    report = json.loads(cluster.out(*step, "--mpi=pmi2", "railyard-probe", "--json", timeout=600))
    verdicts = {port["hca"]: port["verdict"] for port in report["ports"]}
    assert verdicts == {f"n3r{rail}": "ok", f"n4r{rail}": "ok"}

    cluster.run("railyardd", "--once", timeout=600)
    (run,) = json.loads(cluster.out("railyard", "explain", job, "--json"))["runs"]
    (measured,) = run["traffic"]["rails"]
    assert (measured["rail"], measured["ports"], measured["waits_per_kb"]) == (rail, 2, None)
    assert measured["sent_bytes"] == pytest.approx(measured["received_bytes"], rel=0.01)
    assert measured["sent_bytes"] > 10**6
