"""The recipes of docs/operating.md, as they stand there, beside railyardd and a real Slurm."""

import json

import pytest

from rig.guide import recipes
from rig.programs import next_second, railyard, wait_for

FABRIC = ("--groups=2", "--nodes-per-group=3", "--rails=2", "--gpus=8")
WHOLE = "--gpus-per-node=8"


def boot(simulate, cluster, *fabric):
    inventory = f"--inventory={cluster.state_dir}/inventory"
    daemon = simulate(
        cluster, *fabric, inventory, CollectInventories="no", Retest="no", HoldBackPercent=100
    )
    daemon.start()
    railyard("export", "--map", daemon.map, "--format=tree", "-o", cluster.dir / "topology.conf")
    cluster.append("slurm.conf", "SchedulerParameters=batch_sched_delay=0,bf_interval=1")
    return daemon


def steps(daemon, task, **names):
    """A function for each of the task's examples, which runs it and gives its output. Status 1
    only says that there are findings."""

    def step(script):
        strict = f"set -u; trap '[ $? = 1 ] || exit 9' ERR\n{script}true"
        return lambda: daemon.subnet.run("bash", "-c", strict, env=names).stdout

    return [step(script) for script in recipes("operating.md", task)]


@pytest.fixture
def site(simulate, new_cluster):
    cluster = new_cluster("n[1-6]")
    daemon = boot(simulate, cluster, *FABRIC)
    cluster.boot()
    wait_for(lambda: "Health=" in cluster.out("scontrol", "show", "topology"), "the map")
    return cluster, daemon


def running(cluster, *options):
    job = cluster.submit(*options, WHOLE)
    cluster.wait_for_state(job, "RUNNING")
    return job


def pull(daemon, cable):
    daemon.subnet.type(f"Unlink {cable}")
    daemon.sweep()


def plug_in(daemon, cable):
    daemon.subnet.type(f"ReLink {cable}")
    daemon.subnet.sweep()


def test_a_job_is_slow(site):
    cluster, daemon = site
    job = running(cluster, "-N2")
    node, survivor = cluster.gpus(job)
    explain, look, move = steps(daemon, "A job is slow", job=job, node=node, hca="mlx5_1")
    assert "shows no sign of network trouble" in explain()
    pull(daemon, daemon.cabling.cable(node, 1))
    wait_for(lambda: f"Down={node}" in cluster.out("scontrol", "show", "topology"), "the fault")
    assert f"met a network fault: missing_rail at {node}" in explain().splitlines()[0]
    assert "reseat or replace the cable" in look()
    assert f"Job {job}" in (daemon.subnet.dir / "rails.html").read_text()

    move()
    wait_for(lambda: cluster.field(job, "JobState") == "PENDING", "the requeue")
    wait_for(lambda: "comp" not in cluster.out("sinfo", "-ho%t"), "its nodes to be free")
    next_second()
    cluster.run("scontrol", "update", f"JobId={job}", "StartTime=now")
    cluster.wait_for_state(job, "RUNNING")
    assert survivor in cluster.gpus(job) and node not in cluster.gpus(job)


def test_replacing_a_cable_and_a_node(site):
    cluster, daemon = site
    job = running(cluster, "-wn[2-3]")
    before, after = steps(daemon, "Replace a cable", node="n2", hca="mlx5_1")
    said = before()
    assert "leaf-g1-r1" in said and "marked_port" in said and f" {job} " in said
    cable = daemon.cabling.cable("n2", 1)
    pull(daemon, cable)
    plug_in(daemon, cable)
    after()
    daemon.sweep()
    assert "No findings" in cluster.out("railyard", "check")

    before, after = steps(daemon, "Replace a node", node="n3")
    assert f"\n{job} " in before()
    assert cluster.out("sinfo", "-hnn3", "-o%T") == "draining"
    assert "mlx5_1" in after()
    assert "drain" not in cluster.out("sinfo", "-hnn3", "-o%T")


def test_maintenance(site):
    cluster, daemon = site
    job = running(cluster, "-wn[4-5]", "-t60")
    plan, reserve, silence, finish = steps(
        daemon, "Maintenance", switch="leaf-g2-r1", nodes="n[4-6]"
    )
    assert f"\n{job} " in plan()
    reserve()
    assert "MAINT" in cluster.out("scontrol", "show", "reservation")
    leaf = f'"{daemon.cabling.leaf("n4", 1)}"'
    pull(daemon, leaf)
    assert [finding["kind"] for finding in daemon.findings()] == ["missing_leaf"]
    silence()
    assert daemon.findings() == []
    plug_in(daemon, leaf)
    daemon.sweep()
    assert "missing_leaf" in finish()
    assert "MAINT" not in cluster.out("scontrol", "show", "reservation")


def test_adding_a_pod(simulate, new_cluster):
    cluster = new_cluster("n[1-6]", ghost=True)
    daemon = boot(simulate, cluster, *FABRIC, "--pods=2", "--swap=n8:0")
    for number in range(7, 13):
        (cluster.state_dir / f"inventory/n{number}.json").rename(cluster.dir / f"n{number}.json")
    cluster.boot()
    daemon.sweep()
    railyard("export", "--map", daemon.map, "--format=tree", "-o", cluster.dir / "topology.conf")
    old = daemon.groups()
    assert len(old) == 2

    names = {"all_nodes": "n[1-12]", "state_dir": cluster.state_dir, "slurm_dir": cluster.dir}
    prepare, _ = steps(daemon, "Add a pod", **{name: str(text) for name, text in names.items()})
    assert "crossed_rails" in prepare()
    cluster.replace("slurm.conf", "n[1-6]", "n[1-12]")
    cluster.restart_controller()
    daemon.sweep()
    assert daemon.groups().items() > old.items() and len(daemon.groups()) == 4
    (doctor,) = recipes("operating.md", "Add a pod")[1].splitlines()
    checks = json.loads(cluster.out(*doctor.split(), "--json", status=None))["checks"]
    outcomes = {check["check"]: check["outcome"] for check in checks}
    assert (outcomes["topology_conf"], outcomes["nodes"]) == ("ok", "ok")
