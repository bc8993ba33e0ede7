"""What waiting may cost the job that waits, the jobs around it, and the cluster."""

import json
import re
import time

import pytest

from rig.programs import wait_for
from rig.waiting import (
    FABRIC,
    FIRST_GROUP,
    PATIENT,
    PRICE_OF_A_HOP,
    QUICK_SCHEDULERS,
    WHOLE,
    assert_starts_without_waiting,
    drained,
    fragment,
    noted,
    seconds,
    settings,
)


@pytest.fixture(scope="module")
def shared(module_cluster):
    cluster = module_cluster("n[1-12]")
    cluster.generate_fabric(*FABRIC)
    cluster.append("railyard.conf", PRICE_OF_A_HOP)
    cluster.append("slurm.conf", QUICK_SCHEDULERS + ",bf_window=600")
    cluster.append("slurm.conf", "PartitionName=other Nodes=ALL")
    cluster.append("slurm.conf", "PartitionName=lenient Nodes=ALL OverTimeLimit=UNLIMITED")
    cluster.append("slurm.conf", "PartitionName=urgent Nodes=ALL PriorityTier=9")
    epilog = cluster.dir / "epilog"
    epilog.write_text(f"#!/bin/sh\nwhile [ -e {cluster.dir}/stuck ]; do sleep .2; done\n")
    epilog.chmod(0o755)
    cluster.append("slurm.conf", f"Epilog={epilog}")
    cluster.boot()
    return cluster


def waiting_job(cluster, *options):
    job = cluster.submit(*PATIENT, *options)
    return job, noted(cluster, job, "waiting")


def running(cluster, jobs):
    return set(cluster.out("squeue", "-h", "-tR", "-o%i").split()).intersection(jobs)


def assert_only_run(cluster, jobs, count):
    """Backfill has looked at all of `jobs` once it has started a job that came after them."""
    wait_for(lambda: len(running(cluster, jobs)) >= count, f"{count} jobs to run")
    last = cluster.submit("-w", "n5", "--time=1")
    cluster.wait_for_state(last, "RUNNING")
    cluster.cancel([last])
    assert len(running(cluster, jobs)) == count


@pytest.mark.parametrize("mishap", ["extended", "drained", "none"])
def test_a_job_can_start_by_its_deadline_whatever_becomes_of_the_awaited_nodes(cluster, mishap):
    blocker = fragment(cluster)
    job, verdict = waiting_job(cluster)
    assert set(cluster.hostnames(verdict["keeps"])) > FIRST_GROUP - {"n1"}
    # Nine nodes are idle, and these would have them all for five days.
    kinds = ["--rails=auto", "--rails=off", "--spread-job", "--exclusive", "-pother", "-t0"]
    later = [cluster.submit("-N1", WHOLE, "--time=5-0", kind) for kind in kinds * 2]
    assert_only_run(cluster, later, 5)
    if mishap == "extended":
        cluster.run("scontrol", "update", f"JobId={blocker}", "TimeLimit=6000")
        cluster.wait_for_state(job, "RUNNING")
    elif mishap == "drained":
        with drained(cluster, "n1"):
            cluster.run("scontrol", "update", f"JobId={job}", "Comment=wakes the scheduler")
            cluster.wait_for_state(job, "RUNNING")
    else:
        with settings(cluster, "MaxWait=1"):
            cluster.run("scontrol", "update", f"JobId={job}", "Comment=wakes the scheduler")
            cluster.wait_for_state(job, "RUNNING")
    assert cluster.field(job, "NodeList") == verdict["keeps"]


def test_a_job_starts_at_its_deadline_while_the_awaited_node_is_stuck(cluster):
    blocker = fragment(cluster)
    job, verdict = waiting_job(cluster)
    (cluster.dir / "stuck").touch()
    try:
        cluster.run("scancel", blocker)
        limit = round(time.time() - seconds(verdict["since"])) + 3
        with settings(cluster, f"MaxWait={limit}"):
            cluster.run("scontrol", "update", f"JobId={job}", "Comment=wakes the scheduler")
            # Slurm's own next pass would be up to a minute later.
            assert limit - 1 <= int(noted(cluster, job, "placed")["waited"]) < limit + 30
    finally:
        (cluster.dir / "stuck").unlink()
    assert cluster.field(job, "NodeList") == verdict["keeps"]


@pytest.mark.parametrize("rails", ["--rails=auto", "--rails=off", "--spread-job"])
def test_other_jobs_get_all_of_a_node_but_what_a_waiting_job_would_have_had(cluster, rails):
    fragment(cluster)
    job = cluster.submit("-N4", "--gpus-per-node=6", "-c20", "--mem=40000", "-t600")
    verdict = noted(cluster, job, "waiting")
    kept = int(verdict["shares"].split("/")[0])

    def starts(*request):
        at_once = ("salloc", "--no-shell", "--immediate", rails, "-N1", "-wn2", "-t5-0")
        return cluster.run(*at_once, *request, status=None).returncode == 0

    for too_much in ("--gpus=3", "-c13", "--mem=24001", "--exclusive", "--exclusive=user"):
        assert not starts(too_much), too_much
    assert starts("--gpus=2", "-c12", "--mem=24000")
    beside = cluster.out("squeue", "-h", "-wn2", "-o%i")
    assert cluster.gpus(beside)["n2"] == {gpu for gpu in range(8) if not kept >> gpu & 1}
    cluster.run("railyard", "start", job)
    assert noted(cluster, job, "placed")["aligned"] == "yes"
    assert "n2" in cluster.gpus(job)


@pytest.mark.parametrize("rails", ["now", "off"])
def test_a_job_that_needs_kept_gpus_is_planned_as_if_the_waiting_job_started_now(cluster, rails):
    fragment(cluster)
    job, verdict = waiting_job(cluster)
    large = cluster.submit("-N9", WHOLE, "--time=600", f"--rails={rails}")
    planned = wait_for(lambda: re.match(r"\d.*", cluster.field(large, "StartTime")), "a forecast")
    assert seconds(verdict["since"]) <= seconds(planned[0]) - 600 * 60 <= time.time()
    assert cluster.field(job, "JobState") == "PENDING"


@pytest.mark.parametrize("ahead", ["--priority=TOP", "-purgent"])
def test_a_wait_ends_once_it_delays_a_job_that_is_ahead(cluster, ahead):
    fragment(cluster)
    job, _ = waiting_job(cluster)
    large = cluster.submit("-N9", WHOLE, "--time=600", "--rails=now", ahead)
    cluster.wait_for_state(job, "RUNNING")
    wait_for(lambda: cluster.field(large, "StartTime") == cluster.field(job, "EndTime"), "its plan")


@pytest.mark.parametrize(("limit", "waits"), [(590, False), (580, True)])
def test_a_job_that_passes_another_waits_only_if_it_still_ends_in_time(cluster, limit, waits):
    cluster.allocate("-wn[5,9]", WHOLE, "--time=595")
    cluster.allocate("-wn1", WHOLE, "--time=10")
    top = cluster.submit("-N12", WHOLE, "--time=10")
    wait_for(lambda: cluster.field(top, "SchedNodeList") == "n[1-12]", "backfill's plan")
    planned = cluster.field(top, "StartTime")
    job = cluster.submit("-N4", WHOLE, f"--time={limit}")
    noted(cluster, job, "waiting" if waits else "placed")
    if waits:
        # Slurm lets an owner raise the limit of a pending job. It then queues like any other.
        cluster.run("scontrol", "update", f"JobId={job}", "TimeLimit=7-0")
        wait_for(lambda: not cluster.verdict(job), "the verdict to go")
    assert_only_run(cluster, [job], 0 if waits else 1)
    wait_for(lambda: cluster.field(top, "StartTime") == planned, "the same plan")


def test_a_job_that_loses_a_kept_node_goes_back_to_the_queue_and_is_told(cluster):
    fragment(cluster)
    job, verdict = waiting_job(cluster)
    others = cluster.allocate("-N5", WHOLE, "--time=600")
    with drained(cluster, "n2"):
        wait_for(lambda: cluster.verdict(job).get("why") == "lost", "the job to be told")
        assert cluster.verdict(job).keys().isdisjoint({"expected", "deadline", "keeps"})
        assert "lost the GPUs that it kept" in cluster.out("railyard", "explain", job)
        assert "cannot start" in cluster.out("railyard", "start", job, status=1)
        cluster.cancel([others])
        cluster.wait_for_state(job, "RUNNING")
    assert seconds(cluster.field(job, "EligibleTime")) <= seconds(verdict["since"])


def test_no_wait_for_nodes_that_are_due_after_backfills_window(cluster):
    blocker = fragment(cluster, 610)
    with settings(cluster, "WaitFactor=100"):
        job = cluster.submit(*PATIENT)
        assert_starts_without_waiting(cluster, job)
        cluster.cancel([job])
        cluster.run("scontrol", "update", f"JobId={blocker}", "TimeLimit=590")
        # The plugin reads the running jobs' limits once a second.
        time.sleep(1)
        assert waiting_job(cluster)[1]["hosts"] == "n[1-4]"


@pytest.mark.parametrize("state", ["suspended", "overrunning"])
def test_no_wait_for_a_job_whose_end_is_unknown(cluster, state):
    blocker = fragment(cluster, 10, "-plenient")
    job, _ = waiting_job(cluster)
    if state == "suspended":
        cluster.run("scontrol", "suspend", blocker)
    else:
        cluster.run("scontrol", "update", f"JobId={blocker}", "EndTime=now+2")
    cluster.wait_for_state(job, "RUNNING")
    assert "n1" not in cluster.gpus(job)


def test_a_job_with_no_time_limit_does_not_wait(cluster):
    fragment(cluster, 1)
    for limit in ([], ["--time=UNLIMITED"]):
        job = cluster.submit("-N4", WHOLE, *limit)
        assert_starts_without_waiting(cluster, job)
        cluster.cancel([job])


@pytest.mark.parametrize(
    ("lines", "waiting"),
    [(["MaxIdlePercent=33"], 0), (["MaxIdlePercent=34"], 1), (["MaxIdlePercent=67"], 2), ([], 2)],
)
def test_max_idle_percent_caps_the_gpus_that_waiting_idles(cluster, lines, waiting):
    # Each waiting job keeps 32 of the 96 GPUs.
    for node in ("n1", "n5", "n9"):
        cluster.allocate("-w", node, "--gpus=1", "--time=10")
    with settings(cluster, *lines):
        jobs = [cluster.submit(*PATIENT) for _ in range(2)]
        assert_only_run(cluster, jobs, 2 - waiting)
        assert [cluster.verdict(job)["kind"] for job in jobs].count("waiting") == waiting


def test_a_strict_job_keeps_nothing(cluster):
    fragment(cluster)
    job, verdict = waiting_job(cluster, "--rails=strict")
    assert "keeps" not in verdict
    cluster.wait_for_state(cluster.submit("-N9", WHOLE, "-t5", "--rails=now"), "RUNNING")
    assert cluster.field(job, "JobState") == "PENDING"


def test_srun_immediate_runs_on_a_node_that_no_waiting_job_needs(cluster):
    fragment(cluster)
    job, verdict = waiting_job(cluster)
    at_once = ("srun", "--immediate", "--gpus=1", "printenv", "SLURMD_NODENAME")
    assert cluster.out(*at_once) not in cluster.hostnames(verdict["keeps"])
    assert cluster.field(job, "Reason") == "BeginTime"


def test_test_only_gives_the_forecast_of_the_wait(cluster):
    blocker = fragment(cluster)
    said = cluster.run("sbatch", "--test-only", *PATIENT, "--wrap=true").stderr
    assert re.search(rf"start at {cluster.field(blocker, 'EndTime')} .* n\[1-4\]", said)
    for command, *rest in (("sbatch", "--rails=now", "--wrap=true"), ("srun", "true")):
        said = cluster.run(command, "--test-only", *PATIENT, *rest)
        assert "n[1-4]" not in said.stderr
        assert "to start at" in said.stderr


@pytest.mark.parametrize(
    "change",
    [
        "scontrol hold {}",
        "scancel {}",
        "scontrol update JobId={} NumNodes=10-10",
        "scontrol update JobId={} ExcNodeList=n[2-8]",
        "scontrol update JobId={} StartTime=now+1day",
    ],
)
def test_the_verdict_and_the_hold_go_when_a_waiting_job_changes(cluster, change):
    fragment(cluster)
    job, _ = waiting_job(cluster)
    cluster.run(*change.format(job).split())
    wait_for(lambda: not cluster.verdict(job), "the verdict to go")
    cluster.allocate("-N3", "-w", "n[2-4]", WHOLE, "--time=600", "--priority=TOP")


def test_a_job_that_is_moved_or_released_is_judged_again_with_its_old_clock(cluster):
    fragment(cluster)
    job, before = waiting_job(cluster)
    wait_for(lambda: time.time() > seconds(before["since"]) + 1, "the clock to move on")
    cluster.run("scontrol", "hold", job)
    wait_for(lambda: not cluster.verdict(job), "the verdict to go")
    cluster.run("scontrol", "release", job)
    assert noted(cluster, job, "waiting")["deadline"] == before["deadline"]
    with settings(cluster, "PartitionName=other MaxWait=0"):
        # Without accounting, Slurm 24.11 now and then takes a stale errno for this update's result.
        move = ("scontrol", "update", f"JobId={job}", "Partition=other")
        wait_for(lambda: cluster.run(*move, status=None).returncode == 0, "the job to move")
        noted(cluster, job, "placed")


def test_a_requeued_job_loses_its_verdict(cluster):
    job = cluster.submit("-N2", WHOLE)
    noted(cluster, job, "placed")
    cluster.run("scontrol", "requeue", job)
    wait_for(lambda: not cluster.verdict(job), "the verdict to go")
    assert cluster.field(job, "JobState") in ("PENDING", "COMPLETING")


def test_a_hold_survives_a_restart(cluster):
    fragment(cluster)
    job, verdict = waiting_job(cluster)
    later = [cluster.submit("-N1", WHOLE, "--time=5-0", "-bnow+1day") for _ in range(6)]
    cluster.restart_controller()
    cluster.run("scontrol", "update", f"JobId={','.join(later)}", "StartTime=now")
    assert_only_run(cluster, later, 5)
    assert cluster.out("squeue", "-h", "-tR", "-o%i", "-w", verdict["keeps"]) in ("", job)
    cluster.run("railyard", "start", job, status=None)
    cluster.wait_for_state(job, "RUNNING")


def test_a_partition_has_its_own_mode_default_and_bounds(cluster):
    fragment(cluster)
    lines = (
        "PartitionName=other Mode=on DefaultRails=auto MaxWait=20m",
        "PartitionName=lenient Mode=off",
    )
    with settings(cluster, "Mode=shadow", "DefaultRails=now", *lines):
        for partition, kind in (("all", "shadow"), ("lenient", None)):
            job = cluster.submit(*PATIENT, "-p", partition)
            assert_starts_without_waiting(cluster, job)
            assert cluster.verdict(job).get("kind") == kind
            cluster.cancel([job])
        _, verdict = waiting_job(cluster, "-pother")
        assert seconds(verdict["deadline"]) - seconds(verdict["since"]) == 20 * 60


@pytest.mark.parametrize("rails", ["auto", "strict"])
def test_one_command_lets_a_waiting_job_start(cluster, rails):
    fragment(cluster)
    job, _ = waiting_job(cluster, f"--rails={rails}")
    assert f"railyard start {job}" in cluster.out("railyard", "explain", job)
    cluster.run("railyard", "start", job)
    assert noted(cluster, job, "placed")["groups"] == "2"
    assert "not waiting" in cluster.out("railyard", "start", job, status=1)
    assert "knows no job" in cluster.run("railyard", "start", "999999", status=2).stderr


def test_the_views_account_for_every_idle_node(cluster):
    def ask(*words, **options):
        return json.loads(cluster.out("railyard", *words, "--json", **options))

    fragment(cluster)
    assert ask("waiting") == {"jobs": []}
    job, verdict = waiting_job(cluster)
    kept = set(cluster.hostnames(verdict["keeps"]))
    free = {f"n{number}" for number in (6, 7, 8, 10, 11, 12)} - kept
    (listed,) = ask("waiting")["jobs"]
    assert (listed["job"], set(listed["holds"])) == (int(job), kept)
    assert (listed["idle_gpus"], listed["deadline"]) == (32, seconds(verdict["deadline"]))
    assert cluster.out("railyard", "waiting", "-h").split()[::3][:2] == [job, "n[1-4]"]

    assert {node for group in ask("show")["groups"] for node in group["free"]} == free
    assert f"held by waiting job {job}" in cluster.out("railyard", "show", "-n", "n2")
    assert set(ask("place", "--live", "-N5")["nodes"]) == free
    assert "5 of the 6 nodes" in ask("place", "-pother", "-N6", status=1)["reason"]

    blocked, too_large = (cluster.submit(size, WHOLE, "-t600") for size in ("-N6", "-N10"))
    assert ask("explain", blocked, status=1)["blocked_by"] == [int(job)]
    assert "Railyard is the cause" in cluster.out("railyard", "explain", blocked, status=1)
    assert ask("explain", too_large, status=1)["blocked_by"] == []
    assert "may be part of the cause" in cluster.out("railyard", "explain", too_large, status=1)
    assert "cannot start" in cluster.out("railyard", "start", too_large, status=1)


def test_turning_railyard_off_ends_every_wait(cluster):
    fragment(cluster)
    job, _ = waiting_job(cluster)
    with settings(cluster, "Mode=off"):
        cluster.wait_for_state(job, "RUNNING")
    assert cluster.field(job, "SystemComment") == ""
    assert cluster.field(job, "EligibleTime") == cluster.field(job, "SubmitTime")


def test_a_job_starts_at_once_however_deep_the_queue_before_it(new_cluster):
    cluster = new_cluster("n[1-12]")
    cluster.generate_fabric(*FABRIC)
    cluster.append("railyard.conf", PRICE_OF_A_HOP)
    cluster.append("slurm.conf", QUICK_SCHEDULERS + ",bf_max_job_test=2")
    cluster.boot()
    blocker = fragment(cluster)
    job, _ = waiting_job(cluster, "--nice=100")
    for _ in range(4):
        cluster.submit("-N12", WHOLE, "--time=10")
    cluster.cancel([blocker])
    cluster.wait_for_state(job, "RUNNING")
    assert set(cluster.gpus(job)) == FIRST_GROUP


def test_no_waiting_without_backfill(new_cluster):
    cluster = new_cluster("n[1-12]")
    cluster.generate_fabric(*FABRIC)
    cluster.append("railyard.conf", PRICE_OF_A_HOP)
    cluster.append(
        "slurm.conf", "SchedulerType=sched/builtin", "SchedulerParameters=batch_sched_delay=0"
    )
    cluster.boot()
    fragment(cluster)
    assert_starts_without_waiting(cluster, cluster.submit(*PATIENT))
    checks = json.loads(cluster.out("railyard", "doctor", "--json", status=None))["checks"]
    (check,) = (each for each in checks if each["check"] == "waiting")
    assert check["outcome"] == "warning"
    assert "sched/builtin" in check["message"]


def test_the_controller_starts_after_an_awaited_node_is_removed(new_cluster):
    cluster = new_cluster("n[1-12]")
    cluster.generate_fabric(*FABRIC)
    cluster.append("railyard.conf", PRICE_OF_A_HOP)
    cluster.append("slurm.conf", QUICK_SCHEDULERS)
    cluster.boot()
    fragment(cluster)
    job, _ = waiting_job(cluster)
    cluster.run("scontrol", "update", "NodeName=n[6-8,10-12]", "State=DRAIN", "Reason=repair")
    cluster.stop_daemon(cluster.controller_pid())
    cluster.run("sed", "-i", "/^NodeName=n4 /d", "slurm.conf")
    cluster.replace("topology.conf", "n[1-4]", "n[1-3]")
    cluster.start_controller()
    cluster.run("scontrol", "update", "NodeName=n[6-8,10-12]", "State=UNDRAIN")
    cluster.wait_for_state(job, "RUNNING")
