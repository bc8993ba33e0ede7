"""Waiting for a better placement, on three groups of four nodes."""

import itertools
import json
from datetime import datetime

import pytest

from rig.programs import wait_for
from rig.waiting import (
    FABRIC,
    FIRST_GROUP,
    PATIENT,
    PRICE_OF_A_HOP,
    QUICK_SCHEDULERS,
    WHOLE,
    configure,
    drained,
    fragment,
    noted,
    seconds,
    settings,
)

#: Two nodes of each group.
HALVES = "n[1,2,5,6,9,10]"


@pytest.fixture(scope="module")
def shared(module_cluster):
    cluster = module_cluster("n[1-12]")
    cluster.generate_fabric(*FABRIC)
    cluster.append("railyard.conf", PRICE_OF_A_HOP)
    cluster.append("slurm.conf", QUICK_SCHEDULERS)
    # An epilog keeps nodes from the scheduler for a moment after their job has gone.
    (cluster.dir / "epilog").write_text('#!/bin/sh\n[ "$SLURM_JOB_COMMENT" != slow ] || sleep 2\n')
    (cluster.dir / "epilog").chmod(0o755)
    cluster.append("slurm.conf", f"Epilog={cluster.dir / 'epilog'}")
    cluster.append("slurm.conf", "PartitionName=other Nodes=ALL", "Licenses=tool:1")
    cluster.append("slurm.conf", f"PartitionName=halves Nodes={HALVES}")
    for node in cluster.hostnames(HALVES):
        cluster.replace("slurm.conf", f"NodeName={node} ", f"NodeName={node} Feature=half ")
    cluster.boot()
    return cluster


@pytest.mark.parametrize(("limit", "kind"), [("600", "placed"), ("7-0", "waiting")])
def test_by_default_a_job_waits_ten_minutes_only_if_the_hops_would_cost_it_more(
    cluster, limit, kind
):
    configure(cluster)
    try:
        fragment(cluster)
        noted(cluster, cluster.submit("-N4", WHOLE, f"--time={limit}"), kind)
    finally:
        configure(cluster, PRICE_OF_A_HOP)


def test_a_job_waits_for_better_nodes_and_gives_back_the_one_that_it_no_longer_needs(cluster):
    blocker = fragment(cluster, 10, "--comment=slow")
    job = cluster.submit(*PATIENT)
    verdict = noted(cluster, job, "waiting")
    assert (verdict["hosts"], verdict["groups"], verdict["now_groups"]) == ("n[1-4]", "1", "2")
    assert "Waiting for    n[1-4]" in cluster.out("railyard", "explain", job)
    wait_for(lambda: cluster.field(job, "StartTime") == cluster.field(blocker, "EndTime"), "a time")
    (spare,) = set(cluster.hostnames(verdict["keeps"])) - FIRST_GROUP

    others = cluster.allocate("-N5", WHOLE, "--time=600")
    assert set(cluster.gpus(others)).isdisjoint(FIRST_GROUP | {spare})
    # Slurm would give this one n1 as soon as its epilog ends.
    eager = cluster.submit(WHOLE, "--time=1")
    cluster.cancel([blocker])
    cluster.wait_for_state(job, "RUNNING")
    assert set(cluster.gpus(job)) == FIRST_GROUP
    assert int(cluster.verdict(job)["waited"]) > 0
    cluster.wait_for_state(eager, "RUNNING")
    assert cluster.field(eager, "NodeList") == spare


def test_a_waiting_job_gets_a_good_node_that_comes_free_before_the_one_that_it_expects(cluster):
    cluster.allocate("-N7", "-wn[5,7-12]", WHOLE, "--time=6000")
    cluster.allocate("-wn1", WHOLE, "--time=10")
    early = cluster.allocate("-wn2", WHOLE, "--time=20", "--comment=slow")
    job = cluster.submit("-N3", WHOLE, "--time=600")
    assert noted(cluster, job, "waiting")["hosts"] == "n[1,3-4]"
    eager = cluster.submit(WHOLE, "--time=600")
    cluster.cancel([early])
    cluster.wait_for_state(eager, "RUNNING")
    assert (cluster.field(job, "NodeList"), cluster.field(eager, "NodeList")) == ("n[2-4]", "n6")


def test_an_exclusive_job_waits_through_the_epilog(cluster):
    blocker = fragment(cluster, 10, "--exclusive", "--comment=slow")
    job = cluster.submit(*PATIENT, "--exclusive")
    noted(cluster, job, "waiting")
    cluster.cancel([blocker])
    cluster.wait_for_state(job, "RUNNING")
    assert set(cluster.gpus(job)) == FIRST_GROUP


def test_another_jobs_epilog_on_a_kept_node_costs_a_waiting_job_nothing(cluster):
    fragment(cluster)
    job = cluster.submit("-N4", "--gpus-per-node=7", "--time=600")
    kept = noted(cluster, job, "waiting")["keeps"]
    others = set(cluster.hostnames("n[2-4,6-8,10-12]")) - set(cluster.hostnames(kept))
    cluster.allocate("-w", ",".join(others), WHOLE, "--time=6000")
    cluster.cancel([cluster.allocate("-wn2", "--gpus=1", "--comment=slow")])
    assert cluster.verdict(job)["keeps"] == kept


def test_who_does_not_wait(cluster):
    fragment(cluster)
    options = ("--rails=now", "--rails=off", "-t10", "--deadline=now+7days", "-pall,other")
    for option in (*options, "-Ltool", "--array=1", "--time-min=500", "--exclusive=user"):
        job = cluster.submit(*PATIENT, option)
        cluster.wait_for_state(job, "RUNNING")
        assert "waited" not in cluster.verdict(job)
        cluster.cancel([job])
    assert cluster.verdict(cluster.allocate(*PATIENT))["groups"] == "2"


def test_srun_and_salloc_wait_where_the_site_says_so(cluster):
    blocker = fragment(cluster)
    with settings(cluster, "InteractiveWait=yes"):
        cluster.spawn("salloc", "--no-shell", *PATIENT, log=cluster.dir / "salloc.log")
        job = wait_for(lambda: cluster.out("squeue", "-h", "-tPD", "-o%i"), "the allocation")
        assert noted(cluster, job, "waiting")["hosts"] == "n[1-4]"
        cluster.cancel([blocker])
        wait_for(lambda: "Granted" in (cluster.dir / "salloc.log").read_text(), "salloc's answer")
        assert set(cluster.gpus(job)) == FIRST_GROUP


def test_a_job_that_would_rather_fail_than_wait_starts_at_once(cluster):
    fragment(cluster)
    with settings(cluster, "InteractiveWait=yes"):
        assert len(cluster.out("srun", "--immediate=1", *PATIENT, "hostname").split()) == 4


def test_a_wait_ends_in_shadow_mode(cluster):
    fragment(cluster)
    job = cluster.submit(*PATIENT)
    noted(cluster, job, "waiting")
    with settings(cluster, "Mode=shadow"):
        cluster.wait_for_state(job, "RUNNING")


def test_explain_blames_no_waiting_job_for_a_hold_or_a_dependency(cluster):
    blocker = fragment(cluster)
    kept = noted(cluster, cluster.submit(*PATIENT), "waiting")["keeps"]
    request = ("-N4", WHOLE, f"-w{kept}")
    held = cluster.submit("--hold", *request)
    assert "Slurm's own" in cluster.out("railyard", "explain", held, status=1)
    dependent = cluster.submit(f"--dependency=afterany:{blocker}", *request)
    wait_for(lambda: cluster.out("squeue", "-hj", dependent, "-o%r") == "Dependency", "its reason")
    assert "is the cause" not in cluster.out("railyard", "explain", dependent, status=1)


def test_start_leaves_a_jobs_own_switches_alone(cluster):
    job = cluster.submit("--hold", "--switches=2@5:00", *PATIENT)
    assert "its own --switches" in cluster.out("railyard", "start", job, status=1)
    assert "Switches=2@" in cluster.out("scontrol", "show", "job", job)


def test_no_wait_when_time_limits_promise_nothing(cluster):
    fragment(cluster, minutes=6000)
    job = cluster.submit(*PATIENT)
    cluster.wait_for_state(job, "RUNNING")
    assert "waited" not in cluster.verdict(job)


def test_no_wait_that_would_run_into_a_maintenance_window(cluster):
    fragment(cluster)
    window = ("Reservation=repairs", "Nodes=ALL", "StartTime=now+605minutes", "Duration=60")
    cluster.run("scontrol", "create", *window, "Users=root", "Flags=MAINT,IGNORE_JOBS")
    cluster.wait_for_state(cluster.submit(*PATIENT), "RUNNING")
    cluster.run("scontrol", "delete", "Reservation=repairs")


def test_a_job_that_only_backfill_reaches_waits_too(cluster):
    blocker = fragment(cluster)
    cluster.submit("-w", "n5", WHOLE, "--time=10")
    job = cluster.submit(*PATIENT)
    noted(cluster, job, "waiting")
    cluster.cancel([blocker])
    cluster.wait_for_state(job, "RUNNING")
    assert set(cluster.gpus(job)) == FIRST_GROUP


def test_a_longer_time_limit_ends_the_wait(cluster):
    blocker = fragment(cluster)
    job = cluster.submit(*PATIENT)
    noted(cluster, job, "waiting")
    cluster.run("scontrol", "update", f"JobId={blocker}", "TimeLimit=6000")
    cluster.wait_for_state(job, "RUNNING")


def test_the_cap_counts_from_before_a_restart(cluster):
    fragment(cluster)
    job = cluster.submit(*PATIENT)
    before = noted(cluster, job, "waiting")
    since = datetime.fromisoformat(before["since"]).timestamp()
    wait_for(lambda: datetime.now().timestamp() > since + 2, "the clock to move on")
    cluster.restart_controller()
    configure(cluster, PRICE_OF_A_HOP, "MaxWait=1200")
    told = wait_for(
        lambda: (
            (record := json.loads(cluster.out("railyard", "explain", job, "--json")))["deadline"]
            <= since + 1500
            and record
        ),
        "the shorter deadline",
    )
    assert (told["since"], told["deadline"]) == (since, since + 1200)
    configure(cluster, PRICE_OF_A_HOP, "MaxWait=1")
    cluster.run("scontrol", "update", f"JobId={job}", "Comment=wakes backfill")
    cluster.wait_for_state(job, "RUNNING")
    configure(cluster, PRICE_OF_A_HOP)


def test_each_task_of_a_strict_array_has_its_own_verdict(cluster):
    cluster.allocate("-w", "n9", WHOLE, "--time=6000")
    blockers = [cluster.allocate("-w", node, WHOLE, "--time=10") for node in ("n1", "n5")]
    array = cluster.submit(*PATIENT, "--array=0-1", "--rails=strict")
    noted(cluster, array, "waiting")
    for task, (blocker, nodes) in enumerate(zip(blockers, ("n[1-4]", "n[5-8]"), strict=True)):
        cluster.cancel([blocker])
        cluster.wait_for_state(f"{array}_{task}", "RUNNING")
        assert noted(cluster, f"{array}_{task}", "placed")["hosts"] == nodes


def test_strict_waits_with_no_limit(cluster):
    blocker = fragment(cluster, minutes=6000)
    job = cluster.submit("-N4", WHOLE, "--time=1", "--rails=strict")
    assert "deadline" not in noted(cluster, job, "waiting")
    cluster.cancel([blocker])
    cluster.wait_for_state(job, "RUNNING")
    assert set(cluster.gpus(job)) == FIRST_GROUP


def test_a_strict_job_waits_for_whole_segments_even_if_fewer_hops_are_free(cluster):
    cluster.allocate("-wn[9-12]", WHOLE, "--time=6000")
    blocker = cluster.allocate("-wn[5,6]", WHOLE, "--time=10")
    job = cluster.submit("-N6", WHOLE, "--rails=strict", "--rails-segment=3", "--time=10")
    assert noted(cluster, job, "waiting")["why"] == "strict"
    cluster.cancel([blocker])
    cluster.wait_for_state(job, "RUNNING")
    assert len(FIRST_GROUP & set(cluster.gpus(job))) == 3


def test_strict_means_the_best_on_the_nodes_that_are_in_service(cluster):
    with drained(cluster, "n[1,5,9]"):
        # That best is 3 + 1, and 2 + 2 is all that these leave.
        blocker = cluster.allocate("-wn[2,6,10]", WHOLE, "--time=10")
        job = cluster.submit("-N4", WHOLE, "--rails=strict", "--time=10")
        assert noted(cluster, job, "waiting")["why"] == "strict"
        cluster.cancel([blocker])
        assert noted(cluster, job, "placed")["pair_hops"] == "0.500"


@pytest.mark.parametrize("rails", ["strict", "off"])
@pytest.mark.parametrize(
    "options",
    ["-phalves", "-Chalf", "--reservation=halves", "-xn[3,4,7,8,11,12]", "-wn[1,2,5,6]"],
)
def test_the_ideal_is_the_best_on_the_nodes_that_a_job_may_use(cluster, options, rails):
    reservation = ("ReservationName=halves", f"Nodes={HALVES}", "StartTime=now", "Duration=60")
    if "reservation" in options:
        cluster.run("scontrol", "create", *reservation, "Users=root")
    verdict = cluster.verdict(cluster.allocate("-N4", WHOLE, "-t5", f"--rails={rails}", options))
    cluster.cancel()
    cluster.run("scontrol", "delete", reservation[0], status=None)
    # Two nodes in each of two groups: four of the six pairs cross a spine.
    assert (verdict["pair_hops"], verdict["ideal_hops"]) == ("0.667", "0.667")


def test_a_job_waits_for_its_own_ideal(cluster):
    blocker = cluster.allocate("-w", "n1", WHOLE, "--time=10")
    cluster.allocate("-w", "n9", WHOLE, "--time=6000")
    job = cluster.submit("-N4", WHOLE, "-phalves", "--rails=strict")
    noted(cluster, job, "waiting")
    wait_for(lambda: cluster.field(job, "SchedNodeList") == "n[1-2,5-6]", "backfill's plan")
    (listed,) = json.loads(cluster.out("railyard", "waiting", "--json"))["jobs"]
    assert (listed["waits_for"], listed["holds"]) == (["n1", "n2", "n5", "n6"], [])
    assert listed["expected"] == seconds(cluster.field(blocker, "EndTime"))
    cluster.cancel([blocker])
    assert noted(cluster, job, "placed")["ideal_hops"] == "0.667"


def test_nodes_that_backfill_keeps_for_others_do_not_lower_the_ideal(cluster):
    fragment(cluster)
    cluster.submit("-N3", "-w", "n[1,2,6]", WHOLE, "--time=600")
    job = cluster.submit(*PATIENT, "--rails=now", "-xn10")
    cluster.wait_for_state(job, "RUNNING")
    assert (cluster.verdict(job)["groups"], cluster.verdict(job)["ideal_hops"]) == ("2", "0.000")


def test_nodes_that_an_earlier_job_asks_for_do_not_lower_a_strict_jobs_demands(cluster):
    fragment(cluster)
    cluster.submit("-N3", "-w", "n[1,5,9]", WHOLE, "--time=10")
    job = cluster.submit("-N4", WHOLE, "--time=10", "--rails=strict")
    noted(cluster, job, "waiting")
    # The main scheduler, which hides those nodes, reaches this job only after the strict one.
    cluster.wait_for_state(cluster.submit("-N1", "--gpus=1", "--time=1"), "RUNNING")
    assert cluster.field(job, "JobState") == "PENDING"


def test_a_strict_job_neither_takes_nor_keeps_a_poor_choice_of_slurms(cluster):
    cluster.allocate("-N6", "-w", "n[2-4,6-8]", WHOLE)
    cluster.allocate("-N4", "-w", "n[9-12]", WHOLE)
    cluster.allocate("-w", "n1", "--gpus=5")
    job = cluster.submit("--gpus=11", "--rails=strict")
    cluster.wait_for_state(cluster.submit("--gpus=1", "-w", "n1", "--time=1"), "RUNNING")
    assert cluster.field(job, "JobState") == "PENDING"


def test_backfill_plans_the_best_nodes_for_a_job_that_must_follow_another(cluster):
    cluster.allocate("-N4", "-w", "n[1,2,5,9]", WHOLE, "--time=6000")
    cluster.allocate("-w", "n12", WHOLE, "--time=10")
    cluster.submit("-N8", WHOLE, "--time=10", "--rails=now")
    job = cluster.submit("-N2", WHOLE, "--time=60")
    wait_for(lambda: cluster.field(job, "SchedNodeList") == "n[3-4]", "backfill's plan")


def test_backfill_plans_the_nodes_that_a_queued_job_then_gets(cluster):
    cluster.allocate("-N5", "-w", "n[1,2,5,9,10]", WHOLE, "--time=6000")
    blocker = cluster.allocate("-N7", WHOLE, "--time=10")
    job = cluster.submit("-N3", WHOLE, "--time=60")
    wait_for(lambda: cluster.field(job, "SchedNodeList") == "n[6-8]", "backfill's plan")
    assert cluster.field(job, "StartTime") == cluster.field(blocker, "EndTime")
    cluster.cancel([blocker])
    cluster.wait_for_state(job, "RUNNING")
    assert cluster.field(job, "NodeList") == "n[6-8]"


def test_a_small_job_keeps_clear_of_the_group_that_a_queued_job_is_planned_on(cluster):
    cluster.allocate("-N5", "-w", "n[5,9-12]", WHOLE, "--time=6000")
    blocker = cluster.allocate("-w", "n[1-3]", WHOLE, "--time=10")
    queued = cluster.submit("-N4", WHOLE, "--time=60", "--rails=strict", "--nice=100")
    wait_for(lambda: cluster.planned_nodes() == {"n4"}, "backfill's plan")
    # n4 is the smallest free block, and this job is ahead of the queued one.
    assert set(cluster.gpus(cluster.allocate(WHOLE, "--time=6000"))) == {"n6"}
    cluster.cancel([blocker])
    cluster.wait_for_state(queued, "RUNNING")
    assert set(cluster.gpus(queued)) == FIRST_GROUP


def test_the_ideal_is_on_the_nodes_with_the_right_number_and_type_of_gpus(new_cluster):
    cluster = new_cluster("n[1-4]")
    cluster.generate_fabric("--groups", 2, "--nodes-per-group", 2)
    lines = []
    for nodes, kind, count in (("n1,n3", "big", 8), ("n2,n4", "small", 4)):
        files = f"{cluster.dir}/dev/nvidia[0-{count - 1}]"
        lines.append(f"NodeName={nodes} Name=gpu Type={kind} File={files} Flags=nvidia_gpu_env\n")
        for line in (f"NodeName={node} " for node in nodes.split(",")):
            cluster.replace("slurm.conf", line, f"{line}Gres=gpu:{kind}:{count} ")
    (cluster.dir / "gres.conf").write_text("".join(lines))
    cluster.boot()
    for gpus, rails in itertools.product(("8", "small:2"), ("strict", "off")):
        job = cluster.allocate("-N2", f"--gpus-per-node={gpus}", f"--rails={rails}")
        assert cluster.verdict(job)["ideal_hops"] == "1.000"
        cluster.cancel()
