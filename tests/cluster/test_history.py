"""The job history, marks and faults in a real controller, with no slurmdbd and no railyardd."""

import json
import os
import pwd
import re
import shutil

import pytest

from rig.programs import BIN, wait_for

FABRIC = ("--groups", 2, "--nodes-per-group", 2, "--rails", 4)
PAIR = ("-N2", "--gpus-per-node=8")


@pytest.fixture(scope="module")
def shared(module_cluster):
    cluster = module_cluster("n[1-4]")
    cluster.generate_fabric(*FABRIC)
    cluster.append("slurm.conf", "SchedulerParameters=sched_interval=1,batch_sched_delay=0")
    cluster.append("railyard.conf", "WaitFactor=10")
    cluster.boot()
    return cluster


def ask(cluster, *words):
    return json.loads(cluster.out("railyard", *words, "--json", status=None))


def records(cluster, job):
    files = sorted((cluster.dir / "state/railyard_history/jobs").glob("*.jsonl"))
    lines = [line for file in files for line in file.read_text().split("\n")[:-1]]
    return [one for one in map(json.loads, lines) if job in (str(one["id"]), one.get("alias"))]


def finish(cluster, job):
    cluster.cancel([job])
    return wait_for(lambda: records(cluster, job), f"job {job}'s record")[-1]


def forget_all_jobs(cluster):
    cluster.stop_daemon(cluster.controller_pid())
    for name in ("job_state", "job_state.old"):
        (cluster.dir / "state" / name).unlink(missing_ok=True)
    highest = max(map(int, re.findall(r"JobId=(\d+)", cluster.log())))
    cluster.append("slurm.conf", f"FirstJobId={highest + 100}")
    cluster.start_controller()
    wait_for(lambda: cluster.out("sinfo", "-ho%T", status=None) == "idle", "the nodes")


def test_a_forgotten_job_is_explained_with_the_rail_that_dropped_under_it(cluster):
    hit, spared = (cluster.submit(*PAIR, f"-wn[{nodes}]") for nodes in ("1-2", "3-4"))
    for job in (hit, spared):
        cluster.wait_for_state(job, "RUNNING")
    before = ask(cluster, "explain", hit)
    assert before["faults"] == []
    log = cluster.dir / "state/railyard_history/faults.json"
    cluster.publish_fabric(*FABRIC, "--dead=n2:1")
    wait_for(lambda: log.exists() and "missing_rail" in log.read_text(), "the fault's record")
    assert [f["running_jobs"] for f in ask(cluster, "check")["findings"]] == [[hit]]
    wait_for(lambda: int(cluster.out("date", "+%s")) > before["start"], "the next second")
    cluster.publish_fabric(*FABRIC)
    wait_for(lambda: json.loads(log.read_text())["faults"][0]["cleared_at"], "it to clear")
    assert finish(cluster, spared)["state"] == "CANCELLED"
    record = finish(cluster, hit)
    assert (record["nodes"], record["gpus"], record["partition"]) == (2, 16, "all")

    forget_all_jobs(cluster)
    cluster.run("scontrol", "show", "job", hit, status=1)
    after = ask(cluster, "explain", hit)
    assert (after["state"], after["placement"]) == ("CANCELLED", before["placement"])
    (fault,) = after["faults"]
    assert (fault["kind"], fault["node"], fault["hca"]) == ("missing_rail", "n2", "mlx5_1")
    assert after["start"] <= fault["first_seen"] <= fault["cleared_at"] <= after["end"]
    assert ask(cluster, "explain", spared)["faults"] == []
    assert [f["jobs"] for f in ask(cluster, "check", "--all")["cleared"]] == [[hit]]


def test_each_run_is_counted_once_through_requeues_arrays_and_a_crash(cluster):
    before = ask(cluster, "report")["jobs"]
    array = cluster.submit("--array=1-2", "--gpus=1", script="true")
    for task in (1, 2):
        wait_for(lambda task=task: records(cluster, f"{array}_{task}"), "the task's record")
    job = cluster.submit(*PAIR)
    cluster.wait_for_state(job, "RUNNING")
    assert ask(cluster, "report")["jobs"] == before + 3
    cluster.run("scontrol", "requeuehold", job)
    assert wait_for(lambda: records(cluster, job), "its first run")[0]["state"] == "REQUEUED"
    cluster.cancel([job])

    # A crash that takes the last lines with it, and leaves half of one.
    lost = cluster.allocate(*PAIR)
    expected = finish(cluster, lost)
    cluster.stop_daemon(cluster.controller_pid())
    file = max((cluster.dir / "state/railyard_history/jobs").iterdir())
    os.truncate(file, file.stat().st_size - 50)
    cluster.start_controller()
    wait_for(lambda: file.read_text().endswith("}\n"), "the job to be recalled")
    *_, half, recalled = file.read_text().splitlines()
    assert json.loads(recalled) == expected
    whole = ask(cluster, "report")
    file.write_text(file.read_text().replace(half + "\n", ""))
    assert (whole["jobs"], whole["unreadable_records"]) == (before + 4, 1), file.read_text()


def test_a_mark_steers_the_next_job_and_lasts_across_a_restart(cluster):
    def rows():
        return cluster.out("scontrol", "show", "topology")

    def place():
        job = cluster.allocate(*PAIR)
        seen = cluster.field(job, "NodeList"), cluster.verdict(job).get("avoided")
        cluster.cancel([job])
        return seen

    assert place() == ("n[1-2]", None)
    cluster.run("railyard", "mark", "n1", "mlx5_2", "--reason", "bent cable")
    wait_for(lambda: place() == ("n[3-4]", "n1/2/down"), "the mark", timeout=20)
    wait_for(lambda: "Down=n1" in rows(), "the mark in the rail rows")
    cluster.restart_controller()
    assert place() == ("n[3-4]", "n1/2/down")
    cluster.run("railyard", "mark", "n1", "mlx5_2", "--clear")
    wait_for(lambda: place() == ("n[1-2]", None), "the port to be back", timeout=20)


def test_a_wait_is_reported_with_the_gpus_that_it_kept_idle(cluster):
    blockers = [cluster.allocate("-N1", "--gpus=8", "-t1", f"-w{node}") for node in ("n1", "n3")]
    job = cluster.submit(*PAIR, "-t600")
    wait_for(lambda: cluster.verdict(job).get("kind") == "waiting", "the job to wait")
    cluster.run("sleep", 4)
    cluster.cancel(blockers)
    cluster.wait_for_state(job, "RUNNING")
    explained = ask(cluster, "explain", job)
    assert explained["held_gpu_s"] == 16 * explained["waited_s"] > 0
    finish(cluster, job)
    assert ask(cluster, "report")["held_gpu_hours"] == pytest.approx(explained["held_gpu_s"] / 3600)


@pytest.mark.parametrize(
    "ending", ["scancel {}", "scontrol hold {}", "scontrol update JobId={} ExcNodeList=n2"]
)
def test_a_wait_that_ends_without_a_start_is_reported_with_what_it_idled(cluster, ending):
    before = ask(cluster, "report")
    blockers = [cluster.allocate("-N1", "--gpus=8", "-t1", f"-w{node}") for node in ("n1", "n3")]
    job = cluster.submit(*PAIR, "-t600")
    wait_for(lambda: cluster.verdict(job).get("kind") == "waiting", "the job to wait")
    cluster.run("sleep", 2)
    cluster.run(*ending.format(job).split())
    (record,) = wait_for(lambda: records(cluster, job), "the wait's record")
    idled = 16 * (record["end"] - record["eligible"]) / 3600
    after = ask(cluster, "report")
    assert record["partition"] == "all" and idled >= 32 / 3600
    assert (after["jobs"], after["canceled_waits"]) == (
        before["jobs"] + 2,
        before["canceled_waits"] + 1,
    )
    waiting = [one["lost_gpu_hours_by_cause"]["waiting"] for one in (before, after)]
    assert waiting[1] - waiting[0] == pytest.approx(idled, abs=1e-4)
    cluster.cancel([job])
    # Or their records could follow the next test into its own folder.
    for blocker in blockers:
        finish(cluster, blocker)


def test_jobs_run_while_the_disk_is_full_and_are_recorded_once_it_is_not(cluster):
    disk = cluster.dir / "disk"
    disk.mkdir()
    cluster.run("mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", disk)
    cluster.run("sh", "-c", "cat /dev/zero >disk/filler", status=1)
    seen = cluster.log().count("railyard.conf again")
    cluster.append("railyard.conf", f"HistoryDir={disk}/history")
    wait_for(lambda: cluster.log().count("railyard.conf again") > seen, "the new folder")
    for _ in range(3):
        cluster.cancel([cluster.allocate(*PAIR)])
    wait_for(lambda: "No space left on device; the history waits" in cluster.log(), "the error")
    cluster.run("rm", "disk/filler")
    wait_for(lambda: ask(cluster, "report", "--history=disk/history")["jobs"] == 3, "the jobs")
    cluster.replace("railyard.conf", f"HistoryDir={disk}/history", "")
    wait_for(lambda: cluster.log().count("railyard.conf again") > seen + 1, "the old folder")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")
def test_private_data_hides_other_users_jobs_and_only_admins_may_mark(cluster):
    program = shutil.copy(BIN / "railyard", cluster.dir / "railyard-for-all")

    def as_user(name, *words, **options):
        user = pwd.getpwnam(name)
        ids = (f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups")
        return cluster.run("setpriv", *ids, *words, **options)

    old = cluster.allocate(*PAIR)
    finish(cluster, old)
    forget_all_jobs(cluster)
    assert "n[1-2]" in as_user("nobody", program, "explain", old).stdout

    cluster.append("slurm.conf", "PrivateData=jobs")
    cluster.restart_controller()
    own = as_user(
        "daemon", "sbatch", "--parsable", "-o/dev/null", *PAIR, "--wrap=true"
    ).stdout.strip()
    wait_for(lambda: records(cluster, own), "the job's record")
    forget_all_jobs(cluster)
    assert "Chosen by" in as_user("daemon", program, "explain", own).stdout
    assert json.loads(as_user("daemon", program, "report", "--json").stdout)["jobs"] == 1
    for job in (old, own):
        assert "your own jobs" in as_user("nobody", program, "explain", job, status=2).stderr
        assert "Chosen by" in cluster.out("railyard", "explain", job)
    history = cluster.dir / "state/railyard_history"
    files = [*history.glob("jobs/*"), *history.glob("users/*")]
    assert as_user("nobody", "cat", *files, status=1).stdout == ""

    mark = (program, "mark", "n1", "mlx5_0", "--reason=x")
    assert "only root and SlurmUser" in as_user("nobody", *mark, status=2).stderr
    # SlurmUser owns StateSaveLocation, but not StateDir.
    shutil.chown(cluster.dir / "state", "daemon")
    for lock in cluster.dir.glob("state/railyard_marks.lock"):
        shutil.chown(lock, "daemon")
    conf = cluster.dir / "other.conf"
    conf.write_text(
        (cluster.dir / "slurm.conf").read_text().replace("SlurmUser=root", "SlurmUser=daemon")
    )
    as_user("daemon", *mark, env={"SLURM_CONF": str(conf)})
    assert [f["kind"] for f in ask(cluster, "check")["findings"]] == ["marked_port"]
    (cluster.dir / "state/railyard_marks.json").chmod(0o600)
    assert "railyard_marks.json: Permission denied" in (
        as_user("nobody", program, "check", status=None).stderr
    )
