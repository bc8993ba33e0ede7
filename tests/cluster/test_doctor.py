"""`railyard doctor` and `railyard setup` against a real controller."""

import json

import pytest

from rig.cluster import PLUGINS
from rig.programs import BUILD, wait_for

pytestmark = pytest.mark.skipif(
    PLUGINS != BUILD / "lib" / "railyard", reason="setup names the plugins beside the program"
)


def doctor(cluster):
    done = cluster.run("railyard", "doctor", "--json", status=None)
    checks = {row["check"]: row for row in json.loads(done.stdout)["checks"]}
    assert done.returncode == (1 if failures(checks) else 0)
    return checks


def failures(checks):
    return {name for name, row in checks.items() if row["outcome"] == "failed"}


def test_doctor_follows_a_site_from_stock_to_working_and_names_each_fault(new_cluster):
    cluster = new_cluster("n[1-4]", stock=True)
    cluster.generate_fabric("--groups", 2, "--nodes-per-group", 2)
    (cluster.dir / "topology.conf").unlink()
    cluster.boot()
    job = cluster.submit("-N2", "--gpus-per-node=8")
    cluster.wait_for_state(job, "RUNNING")
    assert failures(doctor(cluster)) == {"slurm_files", "select_plugin", "topology_conf"}

    cluster.follow_setup()
    assert "restart slurmctld" in doctor(cluster)["select_plugin"]["fix"]
    cluster.restart_controller()
    wait_for(lambda: not failures(doctor(cluster)), "a clean report")
    checks = doctor(cluster)
    assert {name for name, row in checks.items() if row["outcome"] != "ok"} == {"freshness"}
    assert cluster.field(job, "JobState") == "RUNNING"

    topology = cluster.dir / "topology.conf"
    good = topology.read_text()
    topology.write_text("SwitchName=a Nodes=n[1,3]\nSwitchName=b Nodes=n[2,4]\n")
    assert "groups of n[1-4]" in doctor(cluster)["topology_conf"]["message"]
    topology.write_text("SwitchName=a Nodes=n[1-2]\n")
    assert doctor(cluster)["topology_conf"]["message"] == "it lacks n[3-4]"
    topology.write_text(good)

    cluster.map.write_text("{")
    wait_for(lambda: failures(doctor(cluster)) == {"map", "select_plugin"}, "the bad map to show")

    cluster.generate_fabric("--groups", 1, "--nodes-per-group", 3)
    assert doctor(cluster)["nodes"]["message"] == "the map lacks the GPU nodes n4"


def test_a_killed_controllers_status_is_not_taken_for_a_loaded_plugin(new_cluster):
    cluster = new_cluster("n[1-4]", ghost=True)
    cluster.generate_fabric("--groups", 2, "--nodes-per-group", 2)
    cluster.boot()
    wait_for(lambda: doctor(cluster)["select_plugin"]["outcome"] == "ok", "the plugin to report")
    cluster.run("sleep", 1)  # BOOT_TIME counts whole seconds
    cluster.replace("slurm.conf", f"{PLUGINS}/slurm:", "")
    cluster.restart_controller("KILL")
    assert {"select_plugin", "topology_plugin"} <= failures(doctor(cluster))
