"""Faults in the fabric. The published map is always whole, and it is the last good one."""

import re
import signal
import time

import pytest

from rig.programs import railyard


def places(daemon):
    return [(f["kind"], f.get("node"), f.get("hca")) for f in daemon.findings()]


def unhealthy(daemon):
    return [name for name in daemon.metrics() if name.startswith("railyard_port_unhealthy{")]


def test_a_pulled_cable_is_named_and_cleared(daemon):
    daemon.start()
    assert daemon.findings() == []
    cable, groups = daemon.cabling.cable("n6", 2), daemon.groups()

    daemon.subnet.type(f"Unlink {cable}")
    daemon.sweep()
    assert places(daemon) == [("missing_rail", "n6", "mlx5_2")]
    assert "n6" in daemon.log.read_text()

    daemon.subnet.type(f"ReLink {cable}")
    daemon.sweep()
    assert places(daemon) == [("inactive_rail", "n6", "mlx5_2")]

    daemon.subnet.sweep()
    daemon.sweep()
    assert daemon.findings() == []
    assert daemon.groups() == groups
    assert daemon.status()["structure_changed_at"] == 0


def test_nodes_that_are_down_keep_their_places_across_restarts(simulate, sandbox):
    daemon = simulate(sandbox, ConfirmScans=1)
    daemon.once()
    groups = daemon.groups()
    # A whole group, and one that others follow, so that numbering afresh would show.
    for node in ("n5", "n6", "n7", "n8"):
        for rail in range(4):
            daemon.subnet.type(f"Unlink {daemon.cabling.cable(node, rail)}")
    daemon.once()
    assert daemon.groups() == groups
    assert len(unhealthy(daemon)) == 16

    published = daemon.map.read_text()
    daemon.map.write_text(published[: len(published) // 2])
    daemon.once()
    assert daemon.map.read_text() == published
    assert daemon.status()["structure_changed_at"] == 0


def test_a_silent_leaf_is_one_finding(daemon):
    daemon.once()
    groups = daemon.groups()
    daemon.subnet.type(f'Error "{daemon.cabling.leaf("n6", 2)}" 100')
    daemon.once()
    assert [kind for kind, _, _ in places(daemon)] == ["missing_leaf"]
    assert len(unhealthy(daemon)) == 4
    assert daemon.groups() == groups


def test_a_scan_that_loses_much_is_held_back_until_confirmed(daemon):
    daemon.once()
    good, groups = daemon.map.read_text(), daemon.groups()
    spines = {spine for _, spine in daemon.cabling.uplinks(daemon.cabling.leaf("n1", 0))}

    def silence(percent):
        for spine in spines:
            daemon.subnet.type(f'Error "{spine}" {percent}')

    silence(100)
    for _ in range(2):
        assert "held back" in daemon.once(status=1).stderr
        assert daemon.map.read_text() == good
    assert daemon.metrics()["railyardd_held_back_scans"] == 2
    silence(0)
    daemon.once()
    assert daemon.map.read_text() == good

    silence(100)
    assert [daemon.once(status=None).returncode for _ in range(3)] == [1, 1, 0]
    assert daemon.findings() != []
    assert daemon.groups() == groups
    silence(0)
    daemon.once()
    assert daemon.findings() == []
    assert daemon.groups() == groups


def test_a_link_that_retrains_narrower_is_slow(daemon):
    daemon.once()
    cabling = daemon.cabling
    lid = daemon.lid_of(cabling.leaf("n6", 2))
    daemon.subnet.run("ibportstate", lid, cabling.leaf_port("n6", 2), "width", 1)
    daemon.subnet.type(f"Unlink {cabling.cable('n6', 2)}")
    daemon.subnet.type(f"ReLink {cabling.cable('n6', 2)}")
    daemon.subnet.sweep()
    daemon.once()
    assert places(daemon) == [("slow_link", "n6", "mlx5_2")]


def test_a_flapping_link_stops_changing_the_map(simulate, sandbox):
    daemon = simulate(sandbox, FlapLimit=2)
    cable = daemon.cabling.cable("n6", 2)

    def flap():
        daemon.subnet.type(f"Unlink {cable}")
        daemon.once()
        daemon.subnet.type(f"ReLink {cable}")
        daemon.subnet.sweep()
        daemon.once()

    daemon.once()
    flap()
    assert daemon.findings() == []
    flap()
    assert places(daemon) == [("flapping_link", "n6", "mlx5_2")]
    damped = daemon.map.stat().st_mtime_ns
    flap()
    assert daemon.map.stat().st_mtime_ns == damped
    assert daemon.metrics()["railyardd_damped_links"] == 1


def test_rising_counters_are_named_and_never_reset(daemon):
    cabling = daemon.cabling
    uplink = cabling.uplinks(cabling.leaf("n13", 0))[0][0]

    def count(port, counter, value):
        daemon.subnet.type(f"PerformanceSet {port} PortCounters.{counter}={value}")

    count(cabling.cable("n1", 1), "SymbolErrorCounter", 5000)
    count(cabling.cable("n8", 1), "SymbolErrorCounter", 5000)
    daemon.start()
    assert daemon.findings() == []

    count(cabling.cable("n8", 1), "SymbolErrorCounter", 0)
    count(cabling.cable("n2", 0), "SymbolErrorCounter", 500)
    count(f'"{cabling.hca("n3", 1)}"[1]', "LinkErrorRecoveryCounter", 20)
    count(cabling.cable("n4", 2), "LinkDownedCounter", 4)
    count(f'"{cabling.hca("n5", 3)}"[1]', "PortRcvErrors", 500)
    count(f'"{cabling.leaf("n13", 0)}"[{uplink}]', "PortXmitDiscards", 500)
    count(cabling.cable("n6", 0), "PortXmitDiscards", 500)
    count(cabling.cable("n7", 0), "LocalLinkIntegrityErrors", 2)
    count(cabling.cable("n9", 0), "ExcessiveBufferOverrunErrors", 1)
    daemon.sweep()
    findings = daemon.findings()
    for finding in findings:
        discards = finding["message"].startswith("transmit discards")
        assert finding["kind"] == ("transmit_discards" if discards else "link_errors")
    assert {(f.get("node"), f["port"], f["message"].split(" are ")[0]) for f in findings} == {
        ("n2", cabling.leaf_port("n2", 0), "symbol errors"),
        ("n3", cabling.leaf_port("n3", 1), "link recoveries"),
        ("n4", cabling.leaf_port("n4", 2), "link downs"),
        ("n5", cabling.leaf_port("n5", 3), "receive errors"),
        (None, uplink, "transmit discards"),
        ("n6", cabling.leaf_port("n6", 0), "transmit discards"),
        ("n7", cabling.leaf_port("n7", 0), "link integrity errors"),
        ("n9", cabling.leaf_port("n9", 0), "buffer overruns"),
    }
    assert len(unhealthy(daemon)) == 6
    lid = daemon.lid_of(cabling.leaf("n2", 0))
    said = daemon.subnet.run("perfquery", lid, cabling.leaf_port("n2", 0)).stdout
    assert re.search(r"SymbolErrorCounter:\.+500\n", said)

    daemon.stop()
    daemon.once()
    assert daemon.findings() == findings


def test_counters_are_read_no_faster_than_the_rate_and_in_turn(simulate, sandbox):
    # 16 cable ends or more, of which one run of --once may read 10.
    daemon = simulate(sandbox, "--groups=2", "--nodes-per-group=2", "--rails=1", CounterRate=10)
    cable = daemon.cabling.cable("n4", 0)
    for run in range(1, 20):
        daemon.subnet.type(f"PerformanceSet {cable} PortCounters.SymbolErrorCounter={run * 500}")
        daemon.once()
        assert 0 < daemon.metrics()["railyardd_counter_reads_total"] <= 10
        if daemon.findings():
            break
    assert places(daemon) == [("link_errors", "n4", "mlx5_0")]


def test_a_device_with_64_bit_error_counters_is_read_through_them(daemon, intercept):
    cable = daemon.cabling.cable("n2", 0)
    daemon.subnet.type(f"PerformanceSet {cable} PortCounters.SymbolErrorCounter=65535")
    lid, port = daemon.lid_of(daemon.cabling.leaf("n2", 0)), daemon.cabling.leaf_port("n2", 0)
    daemon.once(env=intercept(WIDE_COUNTERS=f"{lid}:{port}:{2**40}"))
    assert daemon.findings() == []
    daemon.once(env=intercept(WIDE_COUNTERS=f"{lid}:{port}:{2**40 + 2**32}"))
    assert places(daemon) == [("link_errors", "n2", "mlx5_0")]


@pytest.mark.parametrize("victim", ["subnet stops", "subnet freezes", "library crashes"])
def test_a_scan_that_breaks_off_leaves_the_last_good_map(daemon, intercept, victim):
    daemon.once()
    good, confirmed = daemon.map.read_text(), daemon.status()["confirmed_at"]
    ibsim = (daemon.subnet.dir / "ibsim.pid").read_text().strip()
    strike = {
        "subnet stops": {"STRIKE_PID": ibsim, "STRIKE_SIGNAL": int(signal.SIGKILL)},
        "subnet freezes": {"STRIKE_PID": ibsim, "STRIKE_SIGNAL": int(signal.SIGSTOP)},
        "library crashes": {"STRIKE_SIGNAL": int(signal.SIGKILL)},
    }[victim]
    daemon.configure(ScanTimeout=2)
    daemon.start(env=intercept(STRIKE_AT_PACKET=200, **strike))
    assert daemon.metrics()['railyardd_sweeps_total{result="failed"}'] >= 1
    assert "the last good map stays" in daemon.log.read_text()
    assert daemon.map.read_text() == good
    assert daemon.status()["confirmed_at"] == confirmed
    assert daemon.stop() == 0


def test_a_moved_node_is_reported_as_a_change_of_structure(daemon):
    daemon.once()
    cabling, names = daemon.cabling, set(daemon.groups())
    for rail in range(4):
        for node in ("n6", "n10"):
            daemon.subnet.type(f"Unlink {cabling.cable(node, rail)}")
        for node, other in (("n6", "n10"), ("n10", "n6")):
            daemon.subnet.type(f'Link {cabling.cable(other, rail)} "{cabling.hca(node, rail)}"[1]')
    daemon.subnet.sweep()
    before = time.time()
    said = daemon.once().stderr
    assert "the structure has changed" in said
    assert "n6" in said
    assert daemon.status()["structure_changed_at"] >= int(before)
    assert set(daemon.groups()) == names
    assert "n[5,7-8,10]" in railyard("export", "--map", daemon.map, "--format=tree").stdout
