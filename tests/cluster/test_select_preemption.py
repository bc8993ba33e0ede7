"""Whom an urgent job evicts, on four groups of four nodes."""

import pytest

from rig.programs import wait_for

WHOLE = "--gpus-per-node=8"
GROUPS = [{f"n{4 * group + i}" for i in range(1, 5)} for group in range(4)]
#: Slurm evicts older jobs first, so this order leads it across the groups.
ACROSS = [f"n{4 * group + i}" for i in range(1, 5) for group in range(4)]


@pytest.fixture(scope="module")
def shared(module_cluster):
    cluster = module_cluster("n[1-16]")
    cluster.generate_fabric("--groups", 4, "--nodes-per-group", 4)
    cluster.append("railyard.conf", "WaitFactor=0.1")
    cluster.append(
        "slurm.conf",
        "SchedulerParameters=bf_interval=1,batch_sched_delay=0,sched_interval=1",
        "PreemptType=preempt/partition_prio",
        "PreemptMode=CANCEL",
        "PartitionName=middle Nodes=ALL PriorityTier=2",
        "PartitionName=urgent Nodes=ALL PriorityTier=3",
    )
    cluster.boot()
    return cluster


def fill(cluster, nodes, *options):
    """One job for each entry of `nodes`, by entry."""
    return {hosts: cluster.allocate(f"-w{hosts}", WHOLE, "-t60", *options) for hosts in nodes}


def run_urgent(cluster, jobs, *options):
    """The urgent job's nodes, and the entries of `jobs` that it evicted."""
    job = cluster.submit("-purgent", "-N4", WHOLE, "-t600", *options)
    cluster.wait_for_state(job, "RUNNING")
    running = cluster.out("squeue", "--noheader", "--states=running", "--format=%i").split()
    return set(cluster.gpus(job)), {hosts for hosts, other in jobs.items() if other not in running}


def test_stock_evicts_across_the_groups(cluster):
    nodes, evicted = run_urgent(cluster, fill(cluster, ACROSS), "--rails=off")
    assert evicted == nodes and nodes not in GROUPS


@pytest.mark.parametrize("rails", ["auto", "strict"])
def test_an_urgent_job_evicts_one_group(cluster, rails):
    nodes, evicted = run_urgent(cluster, fill(cluster, ACROSS), f"--rails={rails}")
    assert evicted == nodes and nodes in GROUPS


def test_no_more_jobs_are_evicted_than_stock_needs(cluster):
    idle = {"n1", "n5", "n6"}
    nodes, evicted = run_urgent(cluster, fill(cluster, [n for n in ACROSS if n not in idle]))
    assert len(evicted) == 1 and evicted < GROUPS[1]
    assert nodes == idle | evicted


def test_no_job_of_a_higher_tier_is_evicted_for_a_better_placement(cluster):
    jobs = fill(cluster, ACROSS[:12]) | fill(cluster, ACROSS[12:], "-pmiddle")
    nodes, evicted = run_urgent(cluster, jobs)
    assert evicted == nodes and nodes.isdisjoint(ACROSS[12:])
    assert max(len(nodes & group) for group in GROUPS) == 3


def test_a_job_does_not_wait_for_nodes_that_it_could_preempt(cluster):
    cluster.allocate("-wn[5,9,13]", WHOLE, "-t6000")
    cluster.allocate("-wn1", WHOLE, "-t2")
    ordinary = cluster.submit("-N4", WHOLE, "-t600")
    wait_for(lambda: cluster.verdict(ordinary).get("kind") == "waiting", "the ordinary job to wait")
    cluster.cancel([ordinary])
    nodes, _ = run_urgent(cluster, {})
    assert nodes not in GROUPS


def test_a_job_takes_a_waiting_jobs_gpus_before_it_evicts_a_running_one(cluster):
    jobs = fill(cluster, ["n5", "n9", "n13"], "-t6000") | fill(cluster, ["n1"], "-t2")
    ordinary = cluster.submit("-N4", WHOLE, "-t600")
    wait_for(lambda: cluster.verdict(ordinary).get("kind") == "waiting", "the ordinary job to wait")
    nodes, evicted = run_urgent(cluster, jobs, "-N12")
    assert (len(nodes), evicted) == (12, set())
    wait_for(lambda: cluster.verdict(ordinary).get("why") == "lost", "the ordinary job to be told")
