"""Cables that keep failing under railyardd, and `railyard repaired`."""

import json

from test_daemon_with_slurm import EIGHT_NODES, boot_on_fabric

from rig.programs import railyard, railyard_json, wait_for


def flap(daemon, cable, times, sweep=None):
    sweep = sweep or daemon.once
    for _ in range(times):
        daemon.subnet.type(f"Unlink {cable}")
        sweep()
        daemon.subnet.type(f"ReLink {cable}")
        daemon.subnet.sweep()
        sweep()


def records(daemon):
    return [(f["kind"], f.get("node"), len(f.get("episodes", []))) for f in daemon.findings()]


def repaired(daemon, *what, **options):
    site = {"SLURM_CONF": str(daemon.sandbox.dir / "slurm.conf")}
    return railyard("repaired", "--map", daemon.map, *what, env=site, **options)


def count_errors(daemon, cable, symbols, downs):
    daemon.subnet.type(f"PerformanceSet {cable} PortCounters.SymbolErrorCounter={symbols}")
    daemon.subnet.type(f"PerformanceSet {cable} PortCounters.LinkDownedCounter={downs}")


def test_an_uplink_that_keeps_failing_is_one_finding_until_it_is_repaired(simulate, sandbox):
    daemon = simulate(sandbox, FlapLimit=0)
    leaf = daemon.cabling.leaf("n13", 0)
    port = daemon.cabling.uplinks(leaf)[0][0]
    cable = f'"{leaf}"[{port}]'
    daemon.once()
    flap(daemon, cable, 2)
    assert records(daemon) == []
    flap(daemon, cable, 1)
    assert records(daemon) == [("recurring_fault", None, 3)]
    (finding,) = daemon.findings()
    assert finding["port"] == port
    assert f"'railyard repaired {finding['id']}'" in finding["message"]

    daemon.subnet.type(f"Unlink {cable}")
    daemon.once()
    assert records(daemon) == [("lost_uplinks", None, 4)]
    daemon.subnet.type(f"ReLink {cable}")
    daemon.subnet.sweep()
    repaired(daemon, finding["id"], "--reason=new cable")
    daemon.once()
    assert records(daemon) == []
    (listed,) = railyard_json("repaired", "--map", daemon.map)["repairs"]
    assert (listed["switch"], listed["port"]) == (finding["switch"], port)


def test_a_repair_ends_damping_and_errors_and_its_replugging_is_no_fault(daemon):
    flapper, noisy, other = (daemon.cabling.cable(node, 2) for node in ("n6", "n11", "n14"))
    daemon.once()
    flap(daemon, flapper, 3)
    for cable in (noisy, other):
        count_errors(daemon, cable, 500, 0)
    daemon.once()
    assert sorted(records(daemon)) == [
        ("flapping_link", "n6", 3),
        ("link_errors", "n11", 0),
        ("link_errors", "n14", 0),
    ]

    for cable in (flapper, noisy):
        count_errors(daemon, cable, 2000, 5)
    repaired(daemon, "n6", "mlx5_2")
    repaired(daemon, "n11")
    for _ in range(2):
        daemon.once()
        assert records(daemon) == [("link_errors", "n14", 0)]

    count_errors(daemon, noisy, 3000, 5)
    daemon.once()
    assert ("link_errors", "n11", 0) in records(daemon)


def test_a_repair_needs_no_daemon_lifts_a_mark_and_refuses_what_the_map_lacks(daemon):
    daemon.once()
    for hca in ("mlx5_1", "mlx5_2"):
        railyard("mark", "--map", daemon.map, "n6", hca, "--reason=ticket 3")
    assert "n6 mlx5_2 is no longer marked" in repaired(daemon, "n6", "rail2").stdout
    assert [f["hca"] for f in daemon.findings()] == ["mlx5_1"]
    assert "n99" in repaired(daemon, "n99", status=2).stderr
    assert "has no rail port mlx5_9" in repaired(daemon, "n6", "mlx5_9", status=2).stderr
    assert "no finding 0123abcd" in repaired(daemon, "0123abcd", status=2).stderr
    assert len(json.loads((daemon.state_dir / "railyard_marks.json").read_text())["repairs"]) == 1


def test_jobs_avoid_a_convicted_node_and_maintenance_convicts_none(simulate, new_cluster):
    cluster = new_cluster("n[1-8]")
    options = (*EIGHT_NODES, f"--inventory={cluster.state_dir}/inventory")
    daemon = simulate(cluster, *options, CollectInventories="no", FlapLimit=0)
    cluster.append("slurm.conf", "SchedulerParameters=batch_sched_delay=0,sched_interval=1")
    boot_on_fabric(cluster, daemon)

    def place(nodes):
        job = cluster.submit(f"-N{nodes}", "--gpus-per-node=8", "-t600")
        cluster.wait_for_state(job, "RUNNING")
        taken, verdict = set(cluster.gpus(job)), cluster.verdict(job)
        cluster.cancel([job])
        return taken, verdict.get("avoided")

    window = ("StartTime=now", "Duration=60", "Users=root", "Flags=maint", "Nodes=n7")
    cluster.run("scontrol", "create", "reservation", "ReservationName=work", *window)
    wait_for(lambda: "MAINT" in cluster.out("scontrol", "show", "node", "n7"), "the window")
    flap(daemon, daemon.cabling.cable("n7", 3), 3, daemon.sweep)
    cluster.run("scontrol", "delete", "ReservationName=work")
    assert records(daemon) == []

    flap(daemon, daemon.cabling.cable("n2", 3), 3, daemon.sweep)
    assert records(daemon) == [("recurring_fault", "n2", 3)]
    wait_for(lambda: place(4) == ({"n5", "n6", "n7", "n8"}, "n2/3/recurring"), "the record")
    assert place(1)[0] == {"n2"}
    assert len(place(8)[0]) == 8

    cluster.run("railyard", "repaired", "n2")
    daemon.sweep()
    wait_for(lambda: place(4) == ({"n1", "n2", "n3", "n4"}, None), "the repair")
