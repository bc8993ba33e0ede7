"""railyardd as a service: signals, systemd, the lock, and trouble on its own host."""

import json
import os
import signal
import socket
import time

import pytest

from rig.programs import BIN, railyard, run, wait_for


def test_it_serves_systemd_and_reloads_and_admits_no_second_instance(daemon):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        path = str(daemon.sandbox.dir / "notify")
        systemd.bind(path)
        systemd.settimeout(90)

        def expect(*texts):
            waiting = set(texts)
            while waiting:
                message = systemd.recv(4096).decode()
                waiting = {text for text in waiting if text not in message}

        daemon.start(env={"NOTIFY_SOCKET": path, "WATCHDOG_USEC": "3000000"})
        expect("READY=1", "STATUS=16 nodes, 4 rails", "WATCHDOG=1")
        assert f"process {daemon.pid()}" in daemon.once(status=2).stderr

        daemon.configure(ScanInterval="soon")
        daemon.sweep()
        expect("RELOADING=1", "READY=1")
        assert "railyard.conf:2" in daemon.log.read_text()

        names = daemon.sandbox.dir / "names"
        names.write_text(f'0x{daemon.cabling.leaf("n1", 0)[2:]} "rack 7 top"\n')
        daemon.configure(IgnoreNodes="n16", NamesFile=names)
        daemon.sweep()
        expect("STATUS=15 nodes")
        assert "rack 7 top" in daemon.map.read_text()

        assert daemon.stop() == 0
        expect("STOPPING=1")


def test_an_unchanged_map_is_confirmed_and_not_rewritten(simulate, sandbox):
    daemon = simulate(sandbox, ScanInterval=1)
    daemon.start()
    written, first = daemon.map.stat().st_mtime_ns, daemon.status()
    wait_for(lambda: daemon.status()["confirmed_at"] > first["confirmed_at"], "another sweep")
    assert daemon.map.stat().st_mtime_ns == written
    assert daemon.status()["fresh_until"] > daemon.status()["confirmed_at"]
    assert abs(daemon.status()["confirmed_at"] - time.time()) < 90

    good = daemon.map.read_text()
    for damage in (daemon.map.unlink, lambda: daemon.map.write_text("{")):
        damage()
        wait_for(lambda: daemon.map.exists() and daemon.map.read_text() == good, "the map")


def test_kill_9_during_a_write_leaves_the_last_good_map(daemon, intercept):
    daemon.once()
    good, files = daemon.map.read_text(), set(daemon.state_dir.iterdir())
    daemon.subnet.type(f"Unlink {daemon.cabling.cable('n6', 2)}")
    assert daemon.once(env=intercept(DIE_WRITING="map.json"), status=None).returncode in (-9, 137)
    assert daemon.map.read_text() == good
    assert len(set(daemon.state_dir.iterdir()) - files) == 1

    daemon.once()
    assert [finding["node"] for finding in daemon.findings()] == ["n6"]
    assert set(daemon.state_dir.iterdir()) == files


def test_a_finding_has_its_times_and_marks_outlast_sweeps_and_reach_the_metrics(daemon):
    def ask(*words):
        return json.loads(daemon.sandbox.out("railyard", *words, "--json", status=None))

    saved = daemon.sandbox.dir / "saved"
    saved.mkdir()
    slurm_conf = f"SlurmUser={os.getuid()}\nStateSaveLocation={saved}\n"
    (daemon.sandbox.dir / "slurm.conf").write_text(slurm_conf)
    cable = daemon.cabling.cable("n6", 2)
    daemon.once()
    daemon.subnet.type(f"Unlink {cable}")
    daemon.once()
    (finding,) = ask("check")["findings"]
    daemon.sandbox.run("railyard", "silence", finding["id"], "--for=1h", "--reason=known")
    daemon.sandbox.run("railyard", "mark", "n2", "mlx5_1", "--reason=bent")
    daemon.once()
    metrics = daemon.metrics()
    assert (metrics["railyard_findings"], metrics["railyard_findings_silenced"]) == (1, 1)
    assert metrics["railyard_nodes_unhealthy"] == 2
    copy = saved / "railyard_marks.json"
    whole = copy.read_text()
    copy.write_text(whole[:20])
    assert "cannot follow the marks" in daemon.once().stderr
    assert daemon.metrics()["railyard_nodes_unhealthy"] == 2
    copy.write_text(whole)
    daemon.subnet.type(f"ReLink {cable}")
    daemon.subnet.sweep()
    daemon.once()
    listed = ask("check", "--all")
    assert [one["kind"] for one in listed["findings"]] == ["marked_port"]
    (cleared,) = (one for one in listed["cleared"] if one["id"] == finding["id"])
    assert cleared["first_seen"] == finding["first_seen"] <= cleared["cleared_at"]


def test_a_full_disk_leaves_the_last_good_map(daemon):
    # The mount shows only inside the sandbox, so the metrics stay outside it.
    sandbox, disk = daemon.sandbox, daemon.sandbox.dir / "disk"
    disk.mkdir()
    daemon.state_dir.mkdir()
    sandbox.run("mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk)
    daemon.configure(StateDir=disk, MetricsFile=daemon.state_dir / "railyard.prom")
    daemon.start()
    good = sandbox.out("cat", disk / "map.json")

    sandbox.run("cp", "/dev/zero", disk / "filler", status=1)
    daemon.subnet.type(f"Unlink {daemon.cabling.cable('n6', 2)}")
    daemon.sweep()
    assert "No space left on device" in daemon.log.read_text()
    assert sandbox.out("cat", disk / "map.json") == good

    sandbox.run("rm", disk / "filler")
    daemon.sweep()
    assert "n6" in sandbox.run("railyard", "check", "--map", disk / "map.json", status=1).stdout


def test_stored_inventories_name_the_nodes_and_damaged_files_are_passed_over(simulate, sandbox):
    inventory = sandbox.dir / "railyard" / "inventory"
    daemon = simulate(sandbox)
    railyard("generate", *daemon.options, "--inventory", inventory, "-o", sandbox.dir / "again")
    renamed = (inventory / "n6.json").read_text().replace('"n6"', '"gpu6"')
    (inventory / "n6.json").write_text(renamed)
    (inventory / "n6.json").rename(inventory / "gpu6.json")
    (inventory / "n7.json").write_text("{")
    for name in ("railyardd.memory", "status.json"):
        (daemon.state_dir / name).write_text("damaged")
    said = daemon.once().stderr
    assert all(name in said for name in ("n7.json", "railyardd.memory", "status.json"))
    assert ["gpu6", "n5", "n7", "n8"] in daemon.groups().values()
    assert daemon.metrics()["railyardd_inventories"] == 15


def test_a_bad_configuration_stops_it_at_the_start(tmp_path):
    config = tmp_path / "other.conf"
    assert "other.conf" in run(BIN / "railyardd", "--config", config, status=2).stderr
    config.write_text(f"StateDir={tmp_path}\nHoldBackPercent=200\n")
    assert "other.conf:2" in run(BIN / "railyardd", "--config", config, status=2).stderr
    config.write_text(f"StateDir={config}/state\n")
    assert "StateDir" in run(BIN / "railyardd", "--config", config, status=2).stderr


@pytest.mark.parametrize("options", [(), ("--once",)])
def test_a_stop_ends_a_scan_that_hangs(daemon, intercept, options):
    daemon.once()
    good, memory = daemon.map.read_text(), daemon.state_dir / "railyardd.memory"
    memory.unlink()
    daemon.launch(*options, env=intercept(STRIKE_AT_PACKET=200, STRIKE_SIGNAL=int(signal.SIGSTOP)))

    def scans(*filters):
        return daemon.sandbox.out("pgrep", *filters, "--exact", "railyardd", status=None)

    wait_for(lambda: scans("--runstates=T"), "the scan to hang")
    assert daemon.stop("INT") == (2 if options else 0)
    assert scans() == ""
    assert memory.exists()
    assert daemon.map.read_text() == good
