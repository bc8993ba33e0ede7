"""What railyardd measures of the jobs' traffic, from ibsim's counters and from the nodes' own."""

import json
import os
import pwd
import shutil

import pytest
from pytest import approx

from rig.programs import BIN, next_second, railyard, wait_for

FABRIC = ("--groups=2", "--nodes-per-group=4", "--rails=2", "--gpus=8")
GB = 10**9
WHOLE = "--gpus-per-node=8"
DATA, WAITS = "PortCountersExtended.PortXmitData", "PortCounters.PortXmitWait"


def bytes_near(count):
    """ibsim counts management packets too."""
    return approx(count, abs=10**6)


class Site:
    def __init__(self, cluster, daemon):
        self.cluster, self.daemon, self.cabling = cluster, daemon, daemon.cabling
        self.totals = {}

    def set(self, port, counter, value):
        self.totals[port, counter] = value
        self.daemon.subnet.type(f"PerformanceSet {port} {counter}={value}")

    def send(self, port, sent, waits=0):
        for counter, rise in ((DATA, sent // 4), (WAITS, waits)):
            self.set(port, counter, self.totals.get((port, counter), 0) + rise)

    def hca(self, node, rail):
        return f'"{self.cabling.hca(node, rail)}"[1]'

    def start(self, *jobs):
        ids = [self.cluster.submit("-o/dev/null", *job) for job in jobs]
        for job in ids:
            self.cluster.wait_for_state(job, "RUNNING")
        next_second()
        self.daemon.sweep()
        return ids

    def explain(self, job):
        return json.loads(self.cluster.out("railyard", "explain", job, "--json"))

    def rails(self, job, member):
        return [rail[member] for rail in self.explain(job)["runs"][-1]["traffic"]["rails"]]


@pytest.fixture
def site(simulate, new_cluster):
    cluster = new_cluster("n[1-8]")
    inventory = f"--inventory={cluster.state_dir}/inventory"
    daemon = simulate(
        cluster, *FABRIC, inventory, CollectInventories="no", Retest="no", HoldBackPercent=100
    )
    daemon.start()
    railyard("export", "--map", daemon.map, "--format=tree", "-o", cluster.dir / "topology.conf")
    cluster.append("slurm.conf", "SchedulerParameters=batch_sched_delay=0,bf_interval=1")
    epilog = cluster.dir / "epilog"
    epilog.write_text(
        f"#!/bin/sh\nwhile [ -e {cluster.dir}/stuck-$SLURMD_NODENAME ]; do sleep .1; done\n"
    )
    epilog.chmod(0o755)
    cluster.append("slurm.conf", f"Epilog={epilog}")
    cluster.boot()
    wait_for(lambda: "Health=" in cluster.out("scontrol", "show", "topology"), "the map")
    return Site(cluster, daemon)


def test_explain_names_the_port_that_waited_and_the_job_on_the_same_uplinks(site):
    cluster = site.cluster
    slow, neighbor, apart = site.start(*([WHOLE, f"-wn[{n}]"] for n in ("1,5", "2,6", "3,4")))
    for node in range(1, 7):
        for rail in range(2):
            waits = 40 * 10**6 if (node, rail) == (5, 1) else 10**6
            site.send(site.hca(f"n{node}", rail), (1 + rail) * GB, waits)
    leaf = site.cabling.leaf("n5", 1)
    site.send(f'"{leaf}"[{site.cabling.uplinks(leaf)[0][0]}]', 4 * GB, 10**6)
    site.daemon.sweep()

    assert site.rails(slow, "sent_bytes") == [bytes_near(2 * GB), bytes_near(4 * GB)]
    assert site.rails(slow, "waits_per_kb") == approx([1, 41 / 4], rel=0.01)
    traffic = site.explain(slow)["runs"][0]["traffic"]
    assert traffic["times_other_jobs"] == approx((43 / 6) / (8 / 12), rel=0.01)
    assert traffic["uplinks"]["busiest"] == "leaf-g2-r1"
    assert traffic["suspects"] == [
        {"job": neighbor, "user": "root", "sent_bytes": bytes_near(6 * GB)}
    ]
    text = cluster.out("railyard", "explain", slow)
    assert text.splitlines()[0] == (
        f"Job {slow} is RUNNING and shows signs of congestion: "
        "n5 on rail 1 waited 26.7 times as much as its other ports"
    )
    assert f"job {neighbor} (root) sent 6GB below the same uplinks" in text
    assert site.explain(apart)["conclusion"] == "shows no sign of network trouble"
    assert site.explain(apart)["runs"][0]["traffic"]["suspects"] == []

    (row,) = json.loads(cluster.out("railyard", "report", "--json"))["measured"]
    assert (row["name"], row["jobs"]) == ("none", 3)
    assert row["waits_per_kb"] == approx(51 / 18, rel=0.01)
    assert "Measured waiting" in cluster.out("railyard", "report")

    load = json.loads((cluster.state_dir / "load.json").read_text())
    assert load["nodes"]["n7"] == [0, 0]
    assert load["switches"]["leaf-g2-r1"] >= load["nodes"]["n5"][1] >= load["nodes"]["n5"][0]

    cluster.cancel([slow])
    site.daemon.sweep()
    assert site.rails(slow, "sent_bytes") == [bytes_near(2 * GB), bytes_near(4 * GB)]


def test_resets_wraps_and_shared_ports_are_unknown_and_not_zero(site):
    ports = [site.hca(node, rail) for rail in range(2) for node in ("n1", "n2")]
    for port in ports:
        site.set(port, DATA, 2**62 - 10**6)
        site.set(port, WAITS, 2**32 - 10)
    whole, half, _ = site.start(
        [WHOLE, "-wn[1,2]"], ["--gpus-per-node=5", "-wn[3,4]"], ["--gpus-per-node=3", "-wn[3,4]"]
    )
    site.set(ports[0], DATA, 1000)
    site.set(ports[1], DATA, 2**62 + 10**6)
    for port, waits in zip(ports[2:], (5, 2**32 - 1), strict=True):
        site.set(port, DATA, 2**62 - 10**5)
        site.set(port, WAITS, waits)
    for node in ("n3", "n4"):
        for rail in range(2):
            site.send(site.hca(node, rail), GB)
    site.daemon.sweep()
    assert site.rails(whole, "sent_bytes") == [None, bytes_near(7_200_000)]
    assert site.rails(whole, "waits_per_kb") == [None, None]
    assert site.rails(half, "sent_bytes") in (
        [bytes_near(2 * GB), None],
        [None, bytes_near(2 * GB)],
    )
    assert "another job had the same ports" in site.cluster.out("railyard", "explain", half)


def test_a_job_name_that_imitates_a_record_takes_no_traffic(site):
    (job,) = site.start([WHOLE, "-wn[1,2]"])
    real = site.cluster.job(job)
    forged = real.replace(f"JobId={job}", "JobId=999").replace("root(0)", "daemon(1)")
    twin = f"JobId={job} JobName=x"
    site.start(["-wn8", "--job-name=x", f"--comment=x\n\n{twin}\n\n{forged[:950]}\n\n"])
    site.send(site.hca("n1", 0), GB)
    site.daemon.sweep()
    rail = site.explain(job)["runs"][0]["traffic"]["rails"][0]
    assert (rail["sent_bytes"], rail["shared_port_s"]) == (bytes_near(GB), 0)
    assert "JobId=999" in site.cluster.out("scontrol", "show", "job")
    shown = json.loads(site.cluster.out("railyard", "show", "-n", "n1", "--json"))
    assert shown["nodes"][0]["jobs"] == [int(job)]
    running = (site.cluster.state_dir / "traffic/jobs/running.jsonl").read_text()
    assert json.loads(running)["gpus"] == 16


@pytest.mark.parametrize("ending", ["scancel", "scontrol requeuehold"])
def test_a_job_that_is_completing_is_explained_with_all_its_nodes(site, ending):
    cluster = site.cluster
    (job,) = site.start([WHOLE, "-wn[5-8]"])
    site.daemon.subnet.type(f"Unlink {site.cabling.cable('n6', 1)}")
    site.daemon.sweep()
    (cluster.dir / "stuck-n5").touch()
    cluster.run(*ending.split(), job)
    wait_for(lambda: cluster.field(job, "NodeList") == "n5", "all other nodes to finish")
    (run,) = wait_for(lambda: site.explain(job)["runs"], "the run")
    assert (run["node_list"], [fault["node"] for fault in run["faults"]]) == ("n[5-8]", ["n6"])
    assert site.explain(job)["node_list"] == "n[5-8]"
    (cluster.dir / "stuck-n5").unlink()


def test_a_stopped_job_is_still_measured_and_a_later_mark_is_not_its_fault(site):
    cluster = site.cluster
    job = cluster.submit(WHOLE, "-wn[1-2]", script="until [ -e end ]; do sleep .1; done; exit 1")
    cluster.wait_for_state(job, "RUNNING")
    site.start()
    site.daemon.sweep()
    for signal, state in (("STOP", "STOPPED"), ("CONT", "RUNNING")):
        cluster.run("scancel", "-s", signal, job)
        cluster.wait_for_state(job, state)
        site.send(site.hca("n1", 0), GB)
        site.daemon.sweep()
    assert site.rails(job, "sent_bytes")[0] == bytes_near(2 * GB)

    (cluster.dir / "end").touch()
    cluster.wait_for_state(job, "FAILED")
    next_second()
    cluster.run("railyard", "mark", "n1", "rail0", "--reason=planned")
    site.daemon.sweep()
    assert site.explain(job)["faults"] == []


def test_a_requeued_job_keeps_the_dead_leaf_and_the_traffic_of_its_first_run(site):
    cluster = site.cluster
    (job,) = site.start([WHOLE, "-wn[5,6]"])
    assert site.daemon.stop() == 0
    site.send(site.hca("n5", 0), GB)
    site.daemon.start()
    assert site.explain(job)["slowdown"] == 1

    site.daemon.subnet.type(f'Unlink "{site.cabling.leaf("n5", 1)}"')
    site.daemon.sweep()
    # With one of two rails, its fifth of communication takes twice as long.
    assert site.explain(job)["slowdown"] == approx(1.2)
    assert "; it was 1.000 at its start" in cluster.out("railyard", "explain", job)

    cluster.run("scontrol", "requeuehold", job)
    wait_for(lambda: cluster.field(job, "JobState") == "PENDING", "the requeue")
    wait_for(
        lambda: "met a network fault" in cluster.out("railyard", "explain", job, status=None),
        "the run in the history",
    )
    site.daemon.sweep()
    next_second()
    cluster.run("scontrol", "update", f"jobid={job}", "nodelist=n[1-2]", "starttime=now")
    cluster.run("scontrol", "release", job)
    cluster.wait_for_state(job, "RUNNING")
    explained = site.explain(job)
    first, second = explained["runs"]
    assert [fault["kind"] for fault in first["faults"]] == ["missing_leaf"]
    assert (second["faults"], explained["faults"]) == ([], first["faults"])
    assert first["traffic"]["rails"][0]["sent_bytes"] == bytes_near(GB)
    assert explained["conclusion"].startswith("met a network fault in run 1: missing_leaf")
    assert "Run 1 of 2 ended as REQUEUE" in cluster.out("railyard", "explain", job)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")
def test_private_data_hides_the_suspects_and_the_traffic_of_other_users(site):
    cluster = site.cluster
    program = shutil.copy(BIN / "railyard", cluster.dir / "railyard-for-all")
    cluster.append("slurm.conf", "PrivateData=jobs")
    cluster.restart_controller()

    def as_user(name, *words, **options):
        user = pwd.getpwnam(name)
        ids = (f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups")
        return cluster.out("setpriv", *ids, *words, **options)

    own = as_user(
        "daemon", "sbatch", "--parsable", "-o/dev/null", WHOLE, "-wn[1,5]", "--wrap=sleep 3600"
    )
    cluster.wait_for_state(own, "RUNNING")
    (other,) = site.start([WHOLE, "-wn[2,6]"])
    for node in ("n1", "n2"):
        site.send(site.hca(node, 0), GB)
    for ended in (False, True):
        site.daemon.sweep()
        run = json.loads(as_user("daemon", program, "explain", own, "--json"))["runs"][0]
        assert (run["end"] is not None) == ended
        assert run["traffic"]["suspects"] == [
            {"job": None, "user": None, "sent_bytes": bytes_near(GB)}
        ]
        assert site.explain(own)["runs"][0]["traffic"]["suspects"][0]["job"] == other
        files = list(cluster.state_dir.glob("traffic/*/*"))
        assert as_user("nobody", "cat", *files, status=1) == ""
        cluster.cancel([own])
    cluster.append("slurm.conf", f"Include {cluster.dir}/missing.conf")
    site.daemon.sweep()
    assert (cluster.state_dir / "traffic/jobs").stat().st_mode & 0o077 == 0


def test_a_device_with_64_bit_error_counters_gives_its_waits_from_them(
    simulate, sandbox, intercept
):
    daemon = simulate(sandbox, "--groups=2", "--nodes-per-group=2", "--rails=1")
    leaf = daemon.cabling.leaf("n1", 0)
    uplink = daemon.cabling.uplinks(leaf)[0][0]
    daemon.subnet.type(f'PerformanceSet "{leaf}"[{uplink}] {DATA}={2**40}')
    daemon.subnet.type(f'PerformanceSet "{leaf}"[{uplink}] {WAITS}=7')
    daemon.start(env=intercept(WIDE_COUNTERS=f"{daemon.lid_of(leaf)}:0:0", WIDE_WAITS=2**33))
    assert daemon.stop() == 0
    ports = json.loads((daemon.state_dir / "traffic/jobs/counters.json").read_text())["ports"]
    (busy,) = (port for port in ports if port["sent"] >= 2**40)
    assert (busy["port"], busy["sent"], busy["waits"]) == (uplink, bytes_near(2**42), 2**33)


def test_in_a_long_round_the_cables_take_turns_at_the_second_query(simulate, sandbox):
    # 32 cable ends, and so more than a second of queries.
    daemon = simulate(sandbox, "--groups=2", "--nodes-per-group=4", "--rails=1", CounterRate=31)
    daemon.start()
    daemon.sweep()
    for nodes in (4, 8):
        daemon.sweep()
        assert len(json.loads((daemon.state_dir / "load.json").read_text())["nodes"]) == nodes


def test_without_a_scan_the_nodes_own_counters_are_read(new_cluster):
    cluster = new_cluster("n[1-2]")
    planned, nodes = cluster.dir / "planned", cluster.dir / "nodes"
    railyard("generate", "--groups=1", "--nodes-per-group=2", "--rails=2", "--inventory", planned)
    settings = railyard("stand-in", "--inventory", planned, "-o", nodes).stdout
    cluster.append("railyard.conf", settings, "LldpInterval=0")
    cluster.append("topology.conf", "SwitchName=a Nodes=n[1-2]")
    cluster.boot()

    def sweep(words, waits):
        for node in ("n1", "n2"):
            counters = nodes / node / "sys/class/infiniband/mlx5_0/ports/1/counters"
            counters.mkdir(exist_ok=True)
            for name, count in (("xmit_data", words), ("rcv_data", 0), ("xmit_wait", waits)):
                (counters / f"port_{name}").write_text(f"{count}\n")
        next_second()
        cluster.run(BIN / "railyardd", "--once")

    sweep(0, 0)
    wait_for(lambda: "Health=" in cluster.out("scontrol", "show", "topology"), "the rail rows")
    job = cluster.allocate("-N2", WHOLE)
    sweep(10**6, 1)
    sweep(2 * 10**6, 8001)
    rails = json.loads(cluster.out("railyard", "explain", job, "--json"))["runs"][0]["traffic"][
        "rails"
    ]
    assert [(rail["sent_bytes"], rail["waits_per_kb"]) for rail in rails] == [
        (8e6, 2),
        (None, None),
    ]
