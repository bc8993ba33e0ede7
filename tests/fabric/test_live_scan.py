"""The live scan, through the real libibnetdisc, against the real ibnetdiscover."""

import json
import re

from rig.daemon import Cabling, Daemon
from rig.programs import BIN, BUILD, railyard, run
from rig.subnet import Subnet


def without_time(path):
    return {**json.loads(path.read_text()), "scanned_at": 0}


def assert_scan_equals_dump(subnet):
    dump = subnet.run("ibnetdiscover").stdout
    only = ("--gtest_also_run_disabled_tests", "--gtest_filter=LiveScan.*")
    said = subnet.run(BUILD / "tests" / "unit-ib", *only, stdin=dump).stdout
    assert "[  PASSED  ] 1 test" in said
    return dump


def test_a_scan_gives_the_fabric_and_the_map_of_a_dump(simulate, sandbox):
    daemon = simulate(sandbox, "--pods=2", "--groups=2", "--rails=2", "--slow=n3:1", "--sharp")
    dump = assert_scan_equals_dump(daemon.subnet)
    saved, live = sandbox.dir / "saved.json", sandbox.dir / "live.json"
    railyard("discover", "--from", "-", "-o", saved, stdin=dump)
    daemon.subnet.run("railyard", "discover", "-o", live)
    daemon.once()
    assert without_time(daemon.map) == without_time(live) == without_time(saved)
    assert [(f["node"], f["hca"]) for f in daemon.findings()] == [("n3", "mlx5_1")]


def test_a_scan_of_a_real_site_gives_the_fabric_of_its_dump(sandbox, public_data):
    assert_scan_equals_dump(
        Subnet(sandbox, public_data("fabrics/selene-storage.ibnd"), sweep=False)
    )


def test_each_subnet_of_this_host_is_scanned_once(sandbox, intercept):
    dump, log = sandbox.dir / "fabric.ibnd", sandbox.dir / "scans"
    railyard("generate", "--shape=rail-only", "--groups=2", "--rails=2", "-o", dump)
    cabling = Cabling(dump)
    daemon = Daemon(Subnet(sandbox, dump, sweep=False))
    for rail in (0, 1):
        sandbox.env["SIM_HOST"] = cabling.hca("n1", rail)
        daemon.subnet.sweep()
    hcas = [cabling.hca("n1", 0), cabling.hca("n2", 0), cabling.hca("n1", 1)]
    guids = [re.search(rf'"{hca}"\[1\]\((\w+)\)', cabling.text)[1] for hca in hcas]
    ports = ",".join(f"{hca}:{guid}" for hca, guid in zip(hcas, guids, strict=True))
    env = intercept(LOCAL_PORTS=ports, SCAN_LOG=log)

    daemon.once(env=env)
    assert log.read_text().split() == ["0", "2"]
    assert daemon.metrics()["railyard_rails"] == 2
    assert daemon.findings() == []

    # LIDs repeat across subnets, so counters must be read through the right port.
    daemon.subnet.type(f"PerformanceSet {cabling.cable('n3', 1)} PortCounters.PortRcvErrors=500")
    daemon.once(env=env)
    assert [(f["node"], f["hca"]) for f in daemon.findings()] == [("n3", "mlx5_1")]


def test_a_planarized_port_scans_through_one_device_and_counts_through_the_other(daemon, intercept):
    hca, log = daemon.cabling.hca("n1", 0), daemon.sandbox.dir / "scans"
    env = intercept(LOCAL_PORTS=f"{hca}:77,{hca}:77", VERBS_TWIN=0, SCAN_LOG=log)
    assert "cannot" not in daemon.once(env=env).stderr
    assert log.read_text().split() == ["1"]
    assert daemon.metrics()["railyardd_counter_reads_total"] > 0


def test_a_host_without_infiniband_is_told_so(tmp_path, intercept):
    (tmp_path / "railyard.conf").write_text(f"StateDir={tmp_path}/state\n")
    env = {"SLURM_CONF": str(tmp_path / "slurm.conf"), **intercept(NO_LOCAL_PORTS=1)}
    said = run(BIN / "railyardd", "--once", env=env, status=2).stderr
    assert "no InfiniBand port" in said
    assert not (tmp_path / "state" / "map.json").exists()
