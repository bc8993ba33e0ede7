"""railyardd between a simulated subnet and a real Slurm."""

import json
import os

from rig.programs import railyard, wait_for

EIGHT_NODES = ("--groups=2", "--nodes-per-group=4", "--rails=8")


def boot_on_fabric(cluster, daemon):
    """As a new site does it: railyardd first, then topology.conf, then Slurm."""
    daemon.start()
    tree = railyard("export", "--map", daemon.map, "--format=tree").stdout
    (cluster.dir / "topology.conf").write_text(tree)
    cluster.boot()


def test_a_pulled_cable_reaches_scontrol_and_the_next_placement(simulate, new_cluster):
    cluster = new_cluster("n[1-8]")
    options = (*EIGHT_NODES, f"--inventory={cluster.state_dir}/inventory")
    daemon = simulate(cluster, *options, CollectInventories="no")
    boot_on_fabric(cluster, daemon)
    topology_conf = (cluster.dir / "topology.conf").read_text()
    at_boot = cluster.log().count("econfigur")

    def place():
        job = cluster.allocate("-N3", "--gpus-per-node=8")
        nodes = set(cluster.gpus(job))
        cluster.cancel([job])
        return nodes

    def rows():
        return cluster.out("scontrol", "show", "topology")

    wait_for(lambda: "rail" in rows(), "the rails in scontrol")
    sound, first = rows(), place()
    victim = max(first)
    daemon.subnet.type(f"Unlink {daemon.cabling.cable(victim, 3)}")
    daemon.sweep()
    wait_for(lambda: rows() != sound, "the fault in scontrol")
    assert len(set(rows().splitlines()) - set(sound.splitlines())) == 1
    wait_for(lambda: victim not in place(), "a placement without the node")

    daemon.subnet.type(f"ReLink {daemon.cabling.cable(victim, 3)}")
    daemon.subnet.sweep()
    daemon.sweep()
    wait_for(lambda: rows() == sound, "the repair in scontrol")
    wait_for(lambda: place() == first, "the first placement again")
    assert cluster.log().count("econfigur") == at_boot
    assert (cluster.dir / "topology.conf").read_text() == topology_conf
    assert daemon.metrics()["railyardd_inventory_failures_total"] == 0


def test_inventories_come_through_slurm_and_outlast_a_failed_collection(simulate, new_cluster):
    cluster = new_cluster("n[1-8]", stock=True)
    truth, stored = cluster.dir / "truth", cluster.state_dir / "inventory"
    program = cluster.dir / "stand-in"
    program.write_text(
        f'#!/bin/sh\n[ "$*" = "inventory --json" ] && cat {truth}/$SLURMD_NODENAME.json\n'
    )
    program.chmod(0o755)
    daemon = simulate(cluster, *EIGHT_NODES, f"--inventory={truth}", CollectInventories="no")
    boot_on_fabric(cluster, daemon)
    cluster.allocate("--nodelist=n1", "--exclusive")
    cluster.run("scontrol", "update", "nodename=n2", "state=drain", "reason=repair")
    daemon.sweep()
    assert not stored.exists()

    daemon.configure(InventoryProgram=program)
    daemon.sweep()
    for path in truth.iterdir():
        assert json.loads((stored / path.name).read_text()) == json.loads(path.read_text())
    assert daemon.metrics()["railyardd_inventories"] == 8

    def age_all():
        for path in stored.iterdir():
            os.utime(path, (0, 0))

    def aged():
        return {path.stem for path in stored.iterdir() if path.stat().st_mtime == 0}

    (truth / "n3.json").unlink()
    (truth / "n4.json").write_text("{")
    driverless = {**json.loads((truth / "n5.json").read_text()), "gpus": [], "hcas": []}
    (truth / "n5.json").write_text(json.dumps(driverless))
    age_all()
    daemon.sweep()
    assert aged() == {"n3", "n4", "n5"}
    assert daemon.metrics()["railyardd_inventory_failures_total"] == 3

    # The real program, for one node that has nothing to lose.
    (stored / "n8.json").unlink()
    daemon.configure()
    daemon.sweep()
    assert json.loads((stored / "n8.json").read_text())["node"] == "n8"


def test_slurms_nodes_define_the_map_also_while_the_controller_is_away(simulate, new_cluster):
    cluster = new_cluster("n[1-7,9]", stock=True, ghost=True)
    daemon = simulate(cluster, *EIGHT_NODES, CollectInventories="no")
    (cluster.dir / "topology.conf").write_text("SwitchName=all Nodes=n[1-7,9]\n")
    cluster.boot()
    daemon.once()
    assert list(daemon.groups().values()) == [["n1", "n2", "n3", "n4"], ["n5", "n6", "n7"]]
    assert [finding["node"] for finding in daemon.findings()] == ["n9"]

    published = daemon.map.read_text()
    cluster.run("sh", "-c", f"kill -KILL {cluster.controller_pid()}")
    assert "Slurm does not answer" in daemon.once().stderr
    assert daemon.map.read_text() == published
