"""The select plugin with a missing, corrupt, partial or split map, and in each Mode."""

import json

import pytest

from rig.programs import wait_for

FABRIC = ("--groups", 2, "--nodes-per-group", 4)
WHOLE = "--gpus-per-node=8"


@pytest.fixture(scope="module")
def shared(module_cluster):
    """Starts with no map. Slurm has no topology of its own, and n9 and n10 are in no map."""
    cluster = module_cluster("n[1-10]")
    cluster.append("slurm.conf", "SchedulerParameters=bf_interval=1,batch_sched_delay=0")
    cluster.boot()
    return cluster


def set_mode(cluster, mode):
    (cluster.dir / "new.conf").write_text(f"StateDir={cluster.state_dir}\nMode={mode}\n")
    (cluster.dir / "new.conf").rename(cluster.dir / "railyard.conf")
    wait_for(lambda: cluster.plugin_status()["mode"] == mode, f"Mode={mode}")


def probe(cluster, *options):
    """A job that stock Slurm gives different GPUs on its two nodes, and Railyard the same."""
    cluster.allocate("-w", "n1", "--gpus=1", "--rails=off")
    job = cluster.allocate("-N2", "-w", "n[1-2]", "--gpus-per-node=2", *options)
    held, verdict = cluster.gpus(job), cluster.verdict(job)
    cluster.cancel()
    return held, verdict


STOCK_CHOICE = {"n1": {1, 2}, "n2": {0, 1}}


def test_without_a_good_map_jobs_run_as_on_stock_slurm(new_cluster):
    cluster = new_cluster("n[1-2]")
    cluster.boot()
    assert f"no usable map: {cluster.map}: No such file" in cluster.log()
    assert probe(cluster) == (STOCK_CHOICE, {})

    cluster.map.write_text('{"version": 1, "nodes": [')
    wait_for(lambda: cluster.log().count("placed by stock Slurm until") >= 2, "the second cause")
    assert probe(cluster) == (STOCK_CHOICE, {})

    cluster.publish_fabric(*FABRIC)
    cluster.map.write_text("garbage")
    wait_for(lambda: "the last good map stays in use" in cluster.log(), "the third cause")
    assert probe(cluster)[1]["aligned"] == "yes"
    assert str(cluster.map) in cluster.plugin_status()["map_problem"]

    cluster.run("scontrol", "shutdown", "slurmctld")
    wait_for(lambda: not (cluster.dir / "state/railyard_status.json").exists(), "the unloading")


def test_modes_change_under_a_running_controller(cluster):
    cluster.publish_fabric(*FABRIC)
    set_mode(cluster, "off")
    assert probe(cluster) == (STOCK_CHOICE, {})

    set_mode(cluster, "shadow")
    held, verdict = probe(cluster)
    assert held == STOCK_CHOICE
    assert (verdict["kind"], verdict["aligned"], verdict["would_aligned"]) == (
        "shadow",
        "no",
        "yes",
    )
    assert "would_aligned=yes" in cluster.log()
    assert "RAILYARD_PLAN" not in cluster.out("srun", "-N2", WHOLE, "env")

    set_mode(cluster, "on")
    held, verdict = probe(cluster, "--rails=off")
    assert (held, verdict["stock"], verdict["aligned"]) == (STOCK_CHOICE, "off", "no")
    held, verdict = probe(cluster)
    assert held["n1"] == held["n2"] and verdict["aligned"] == "yes"


def test_nodes_that_the_map_lacks_stay_usable(cluster):
    cluster.publish_fabric(*FABRIC)
    assert set(cluster.gpus(cluster.allocate("--gpus=1"))) <= {"n9", "n10"}
    assert "2 of Slurm's nodes are not in the map" in cluster.log()
    cluster.cancel()
    for options, unmapped in ((("-N8",), None), (("-N10",), "2"), (("-N2", "-w", "n[4,9]"), "1")):
        job = cluster.allocate(WHOLE, *options)
        assert cluster.verdict(job).get("unmapped") == unmapped
        cluster.cancel()
    assert len(cluster.gpus(cluster.allocate("-N2-12", WHOLE))) == 10


def test_a_job_spans_islands_only_where_stock_slurm_would_and_no_island_has_room(cluster):
    cluster.publish_fabric("--islands", 2, "--groups", 1, "--nodes-per-group", 5)
    cluster.allocate("-N2", "-w", "n[1-2]", WHOLE)
    for options in (("-N4", WHOLE), ("-N4", "--spread-job", WHOLE), ("-N4-9", WHOLE)):
        job = cluster.allocate(*options)
        assert set(cluster.gpus(job)) <= {"n6", "n7", "n8", "n9", "n10"}, options
        cluster.cancel([job])
    # Alone, the second component would best fit the other island.
    parts = cluster.submit("-w", "n6", WHOLE, ":", "-N3", WHOLE)
    cluster.wait_for_state(f"{parts}+1", "RUNNING")
    assert set(cluster.gpus(f"{parts}+1")) <= {"n7", "n8", "n9", "n10"}
    cluster.cancel([parts, str(int(parts) + 1)])

    # Alone, the first component would best fit the island that has no room for the second.
    parts = cluster.submit("-N1", WHOLE, ":", "-N4", WHOLE)
    cluster.wait_for_state(f"{parts}+1", "RUNNING")
    assert set(cluster.gpus(f"{parts}+0")) <= {"n6", "n7", "n8", "n9", "n10"}
    cluster.cancel([parts, str(int(parts) + 1)])

    for options in ((), ("--spread-job",), ("--rails=strict",)):
        job = cluster.allocate("-N6", WHOLE, *options)
        assert len(cluster.gpus(job)) == 6
        cluster.cancel([job])
    checks = json.loads(cluster.out("railyard", "doctor", "--json", status=None))["checks"]
    (check,) = (each for each in checks if each["check"] == "islands")
    assert check["outcome"] == "warning"
    assert "n1 and n6" in check["message"]


@pytest.mark.parametrize("above", [{}, {"s1": "a", "s2": "a", "s3": "b"}, {"s1": "b"}])
def test_trees_that_topology_conf_keeps_apart_stay_apart(new_cluster, above):
    cluster = new_cluster("n[1-8]")
    cluster.generate_fabric(*FABRIC)
    trees = "SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n[3-8]\n"
    trees += "".join(f"SwitchName={spine} Switches={leaf}\n" for spine, leaf in above.items())
    (cluster.dir / "topology.conf").write_text(trees)
    cluster.boot()
    cluster.allocate("-w", "n8", WHOLE)
    # By the map alone, n1 to n4 would be best.
    assert {"n1", "n2"}.isdisjoint(cluster.gpus(cluster.allocate("-N4", WHOLE)))


def test_running_jobs_are_known_after_a_reconfigure_and_a_restart(cluster):
    cluster.publish_fabric(*FABRIC)
    cluster.allocate("-w", "n2", "--mem=60000")
    for upset in (lambda: cluster.run("scontrol", "reconfigure"), cluster.restart_controller):
        upset()
        # Newer controllers give out a node's GPUs only once its slurmd has registered again.
        cluster.cancel([cluster.allocate("-N10", "--gpus-per-node=1", "--mem=100")])
        job = cluster.allocate("-N3", "--gpus-per-node=2", "--mem=10000")
        assert set(cluster.gpus(job)) == {"n1", "n3", "n4"}
        assert "stock" not in cluster.verdict(job)
        cluster.cancel([job])
