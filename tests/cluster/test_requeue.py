"""Where a requeued job runs next, on three groups of four nodes."""

import pytest

from rig.programs import next_second, wait_for

WHOLE = "--gpus-per-node=8"
FABRIC = ("--groups", 3, "--nodes-per-group", 4)
#: A new job would get the first nodes of the first group.
LAST = {"n10", "n11", "n12"}


@pytest.fixture(scope="module", params=["tree", "block"])
def shared(module_cluster, request):
    cluster = module_cluster("n[1-12]")
    cluster.generate_fabric(*FABRIC)
    if request.param == "block":
        if cluster.version() < (24, 11):
            pytest.skip("steering within blocks needs Slurm 24.11")
        blocks = [f"BlockName=b{i} Nodes=n[{4 * i + 1}-{4 * i + 4}]\n" for i in range(3)]
        (cluster.dir / "topology.conf").write_text("".join(blocks) + "BlockSizes=4\n")
        cluster.append("slurm.conf", "TopologyPlugin=topology/block")
    cluster.append(
        "slurm.conf",
        "SchedulerParameters=bf_interval=1,batch_sched_delay=0,sched_interval=1",
        "PreemptType=preempt/partition_prio",
        "PreemptMode=REQUEUE",
        "PartitionName=urgent Nodes=ALL PriorityTier=3",
    )
    cluster.boot()
    return cluster


def start_on_last_nodes(cluster):
    others = cluster.allocate("-wn[1-9]", WHOLE)
    job = cluster.submit("-N3", WHOLE, "-t600", "--requeue", script="echo ran; sleep 3600")
    output = cluster.dir / f"slurm-{job}.out"
    wait_for(lambda: output.exists() and output.read_text(), "the first run")
    cluster.cancel([others])
    assert set(cluster.gpus(job)) == LAST
    return job


def wait_until_queued(cluster, job):
    """Slurm then makes it pause for two minutes."""
    cluster.wait_for_state(job, "PENDING")
    wait_for(lambda: cluster.field(job, "Reason") == "BeginTime", "the pause")
    wait_for(lambda: not cluster.verdict(job), "the old verdict to go")


def next_nodes(cluster, job):
    wait_until_queued(cluster, job)
    next_second()
    cluster.run("scontrol", "update", f"JobId={job}", "StartTime=now")
    wait_for(lambda: cluster.verdict(job).get("kind") == "placed", "the second run")
    return set(cluster.hostnames(cluster.verdict(job)["hosts"]))


def test_a_job_returns_to_its_nodes_through_a_restart_of_the_controller(cluster):
    job = start_on_last_nodes(cluster)
    cluster.run("scontrol", "requeue", job)
    wait_until_queued(cluster, job)
    cluster.restart_controller()
    assert next_nodes(cluster, job) == LAST


def test_a_failed_node_is_replaced_from_its_group(cluster):
    job = start_on_last_nodes(cluster)
    # Without the drain, its slurmd would bring it back.
    for state in ("DRAIN", "DOWN"):
        cluster.run("scontrol", "update", "NodeName=n11", f"State={state}", "Reason=test")
    try:
        assert next_nodes(cluster, job) == {"n9", "n10", "n12"}
    finally:
        cluster.run("scontrol", "update", "NodeName=n11", "State=RESUME")
        wait_for(lambda: cluster.out("sinfo", "-h", "-nn11", "-o%t") == "idle", "the node")


def test_a_preempted_job_keeps_what_is_free_and_waits_for_nothing(cluster):
    job = start_on_last_nodes(cluster)
    urgent = cluster.submit("-purgent", "-wn12", WHOLE, "-t600")
    cluster.wait_for_state(urgent, "RUNNING")
    assert next_nodes(cluster, job) == {"n9", "n10", "n11"}


def test_survivors_are_not_worth_a_hop(cluster):
    job = start_on_last_nodes(cluster)
    cluster.run("scontrol", "requeue", job)
    wait_until_queued(cluster, job)
    cluster.allocate("-wn[9-10]", WHOLE)
    nodes = next_nodes(cluster, job)
    assert nodes < {"n1", "n2", "n3", "n4"} or nodes < {"n5", "n6", "n7", "n8"}
