"""What railyardd's own steps and drains do to a real Slurm. A script stands in for the probe."""

import json
import re
import shutil
import time

import pytest

from rig.programs import wait_for

OWN_REASON = "railyard probe: rail0 is dead"
PROBE = """#!/bin/sh
[ "$SLURM_PROCID" = 0 ] || exit 0
echo $$ >{0}/probing
until [ -e {0}/report ]; do sleep .05; done
cat {0}/report
rm {0}/report {0}/probing
"""


class Site:
    def __init__(self, cluster, simulate):
        self.cluster = cluster
        program = cluster.dir / "probe"
        program.write_text(PROBE.format(cluster.dir))
        program.chmod(0o755)
        self.settings = {
            "CollectInventories": "no",
            "CounterRate": 0,
            "ProbeProgram": program,
            "ProbeDeadline": 300,
            "RetestInterval": 0,
            "RetestMaxDrained": 1,
        }
        fabric = ("--groups=1", "--nodes-per-group=3", "--rails=2")
        self.daemon = simulate(cluster, *fabric, **self.settings)

    def start(self):
        self.cluster.boot()
        self.daemon.start()
        self.suspect("n1")

    def suspect(self, node):
        records = {"version": 1, "nodes": {node: {"requested": True, "bad_ports": {}}}}
        (self.daemon.state_dir / "retests.json").write_text(json.dumps(records))

    def begin_retest(self):
        self.daemon.signal("HUP")
        wait_for((self.cluster.dir / "probing").exists, "the probe to start")

    def retest(self, verdict, meanwhile=()):
        """n1 gets the verdict. `meanwhile` is what an admin tells scontrol while the probe runs."""
        done = self.daemon.sweeps()
        self.begin_retest()
        if meanwhile:
            self.cluster.run("scontrol", *meanwhile)
        port = {"node": "n1", "hca": "mlx5_0", "rail": "rail0", "verdict": verdict}
        report = {"version": 1, "ports": [port], "uplinks": []}
        (self.cluster.dir / "next").write_text(json.dumps(report, indent=1) + "\n")
        (self.cluster.dir / "next").rename(self.cluster.dir / "report")
        wait_for(lambda: self.daemon.sweeps() > done, "the sweep to end")

    def drains(self):
        listed = self.cluster.out("sinfo", "--noheader", "--states=drain", "--format=%N|%E")
        return dict(line.split("|") for line in listed.splitlines() if not line.startswith("|"))


@pytest.fixture
def site(new_cluster, simulate):
    return Site(new_cluster("n[1-3]", stock=True), simulate)


def drain(reason, node="n1"):
    return ("update", f"NodeName={node}", "State=DRAIN", f"Reason={reason}")


def test_a_retest_drains_a_bad_node_and_returns_it(site):
    site.start()
    site.retest("dead")
    assert site.drains() == {"n1": OWN_REASON}
    site.retest("ok")
    assert site.drains() == {}


def test_an_admins_drain_during_the_probe_is_not_overwritten(site):
    site.start()
    site.retest("dead", meanwhile=drain("bad DIMM"))
    assert site.drains() == {"n1": "bad DIMM"}
    site.retest("ok")
    assert site.drains() == {"n1": "bad DIMM"}


@pytest.mark.parametrize("reason", ["bad DIMM", OWN_REASON + ", ticket 7", OWN_REASON + " [ops]"])
def test_a_drain_that_an_admin_takes_over_during_the_probe_is_not_lifted(site, reason):
    site.start()
    site.retest("dead")
    site.retest("ok", meanwhile=drain(reason))
    assert site.drains() == {"n1": reason}


def test_a_drain_that_a_reboot_waits_for_is_not_lifted(site):
    site.cluster.append("slurm.conf", "RebootProgram=/bin/true")
    site.start()
    site.cluster.allocate("--nodelist=n1")
    site.retest("dead")
    site.retest("ok", meanwhile=("reboot", "ASAP", "n1"))
    assert "DRAIN" in site.cluster.out("scontrol", "show", "node", "n1")


def test_a_stop_during_a_retest_ends_its_step_and_keeps_the_links_history(site):
    site.start()
    site.daemon.subnet.type(f"Unlink {site.daemon.cabling.cable('n3', 1)}")
    site.begin_retest()
    task = (site.cluster.dir / "probing").read_text().strip()
    assert site.cluster.out("pgrep", "--exact", "srun")

    assert site.daemon.stop() == 0
    assert site.cluster.run("pgrep", "--exact", "srun", status=None).stdout == ""
    gone = ("test", "!", "-e", f"/proc/{task}")
    wait_for(lambda: site.cluster.run(*gone, status=None).returncode == 0, "the task to end")
    records = json.loads((site.daemon.state_dir / "retests.json").read_text())
    assert records["nodes"]["n1"]["requested"]

    # The second loss makes the link a flapping one only if the first was remembered.
    site.daemon.configure(**site.settings, Retest="no", FlapLimit=2)
    for command in ("ReLink", "Unlink", "ReLink"):
        site.daemon.subnet.type(f"{command} {site.daemon.cabling.cable('n3', 1)}")
        site.daemon.subnet.sweep()
        site.daemon.once()
    assert [finding["kind"] for finding in site.daemon.findings()] == ["flapping_link"]


@pytest.mark.parametrize("setting", [{"Mode": "off"}, {"Mode": "shadow"}, {"Retest": "no"}])
def test_turning_draining_off_lifts_only_our_own_drains(site, setting):
    site.start()
    site.retest("dead")
    site.cluster.run("scontrol", *drain("bad DIMM", "n2"))
    site.daemon.configure(**site.settings | {"RetestInterval": "1h"}, **setting)
    site.daemon.sweep()
    assert site.drains() == {"n2": "bad DIMM"}


def test_mode_off_needs_no_signal(site):
    site.cluster.boot()
    site.cluster.run("scontrol", *drain(OWN_REASON))
    settings = site.settings | {"ScanInterval": 1, "ProbeProgram": "/bin/false"}
    site.daemon.configure(**settings)
    site.daemon.start()
    assert site.drains() == {"n1": OWN_REASON}
    site.daemon.configure(**settings, Mode="off")
    wait_for(lambda: site.drains() == {}, "the drain to be lifted")


def test_a_prolog_that_is_not_known_to_skip_our_steps_stops_them_in_every_mode(site):
    cluster, daemon = site.cluster, site.daemon
    prolog, ran = cluster.dir / "prolog", cluster.dir / "prolog-ran"
    prolog.write_text(f"#!/bin/sh\n# ids from 4294901760\ntouch {ran}\n")
    prolog.chmod(0o755)
    cluster.append("slurm.conf", f"Prolog={prolog}", f"SrunProlog={prolog}", f"SrunEpilog={prolog}")
    cluster.boot()

    def sweep(**settings):
        """Whether a step ran, whether the prolog did, and what doctor makes of it."""
        shutil.rmtree(daemon.state_dir / "inventory", ignore_errors=True)
        ran.unlink(missing_ok=True)
        daemon.configure(CounterRate=0, **settings)
        daemon.once()
        checks = json.loads(cluster.out("railyard", "doctor", "--json", status=None))["checks"]
        outcome = next(row["outcome"] for row in checks if row["check"] == "prolog")
        return (daemon.state_dir / "inventory").exists(), ran.exists(), outcome

    assert sweep(Mode="on") == (False, False, "failed")
    assert sweep(Mode="shadow", PrologIsSafe="yes") == (True, True, "ok")
    assert sweep(Mode="off", PrologIsSafe="yes") == (False, False, "ok")
    assert sweep(Mode="shadow") == (False, False, "warning")
    advice = re.search(f"Prolog {prolog} with:\n +(.*)", cluster.out("railyard", "setup"))
    prolog.write_text(f"#!/bin/sh\ntouch {ran}\n{advice[1]}\n")
    assert sweep(Mode="on") == (False, False, "failed")
    prolog.write_text(f"#!/bin/sh\n{advice[1]}\ntouch {ran}\n")
    assert sweep(Mode="shadow") == (True, False, "ok")


def test_a_file_that_others_could_have_written_starts_no_step(site):
    cluster, daemon = site.cluster, site.daemon
    cluster.boot()
    site.suspect("n1")
    program = site.settings["ProbeProgram"]
    for path in (daemon.config, program, daemon.state_dir, cluster.dir):
        mode = path.stat().st_mode
        path.chmod(mode | 0o002)
        assert f"{path} is writable by everyone" in daemon.once(status=2).stderr
        assert f"chmod go-w {path}" in cluster.out("railyard", "doctor", status=1)
        path.chmod(mode)

    (daemon.state_dir / "retests.json").unlink()
    cluster.dir.chmod(0o1777)
    daemon.start()
    program.chmod(0o777)
    site.suspect("n1")
    daemon.sweep()
    assert "cannot start inventories or retests: refusing" in daemon.log.read_text()
    assert not (cluster.dir / "probing").exists()


def test_a_job_can_have_only_its_own_nodes_retested(new_cluster, simulate):
    cluster = new_cluster("n[1-4]", gpus=2)
    fabric = ("--groups=1", "--nodes-per-group=4", "--rails=2", "--gpus=2")
    cluster.generate_fabric(*fabric)
    daemon = simulate(
        cluster, *fabric, CollectInventories="no", CounterRate=0, ProbeProgram="/bin/false"
    )
    cluster.boot()

    def asks_for(nodes):
        return f"railyard:retest={nodes};at={int(time.time())}"

    requeued = cluster.submit("-wn2", "--gpus=1", script="sleep 600")
    cluster.wait_for_state(requeued, "RUNNING")
    cluster.run("scontrol", "requeuehold", requeued)
    cluster.wait_for_state(requeued, "PENDING")
    cluster.run("scontrol", "update", f"JobId={requeued}", f"Comment={asks_for('n2,n3')}")
    history = cluster.dir / "state" / "railyard_history" / "jobs" / "00000001.jsonl"
    wait_for(history.exists, "the history")
    cluster.allocate("-wn1", f"--comment={asks_for('n1,n4')}")
    cluster.submit("--hold", "-wn3", f"--comment=x\n9|0|n3|{asks_for('n3')}", script=":")
    daemon.once()
    records = json.loads((daemon.state_dir / "retests.json").read_text())["nodes"]
    assert {node for node, record in records.items() if record["requested"]} == {"n1", "n2"}
