"""What the plugins keep and report as controllers stop, start and stand by."""

import json
import os
import re
from contextlib import suppress
from datetime import datetime

from rig.programs import wait_for

FABRIC = ("--groups", 2, "--nodes-per-group", 2)


def test_a_job_that_was_set_aside_starts_with_its_true_eligible_time(new_cluster):
    cluster = new_cluster("n[1-4]")
    cluster.generate_fabric(*FABRIC)
    cluster.append("railyard.conf", "WaitFactor=0.1")
    record = cluster.dir / "jobcomp"
    cluster.append("slurm.conf", "JobCompType=jobcomp/filetxt", f"JobCompLoc={record}")
    cluster.append("slurm.conf", "SchedulerParameters=sched_interval=2")
    cluster.boot()
    blocker = cluster.allocate("-wn[1,3]", "--gpus-per-node=8", "-t10")
    job = cluster.submit("-N2", "--gpus-per-node=8", "-t600", script="env | grep RAILYARD")
    wait_for(lambda: cluster.field(job, "Reason") == "BeginTime", "the job to be set aside")
    submitted = cluster.field(job, "SubmitTime")
    cluster.run("sleep", 2)
    cluster.restart_controller()
    cluster.cancel([blocker])
    written = wait_for(
        lambda: re.search(rf"JobId={job} .*", record.read_text()), "the job's record"
    )[0]
    times = {
        name: datetime.fromisoformat(time)
        for name, time in re.findall(r"(Eligible|Start)Time=(\S+)", written)
    }
    assert (times["Start"] - times["Eligible"]).total_seconds() >= 2
    assert times["Eligible"] == datetime.fromisoformat(submitted)
    assert "SET_ASIDE" not in (cluster.dir / f"slurm-{job}.out").read_text()


def test_only_the_controller_in_control_writes_the_status(new_cluster):
    cluster = new_cluster("n[1-4]", ghost=True)
    cluster.generate_fabric(*FABRIC)
    cluster.append("hosts", "127.0.0.2 backup")
    cluster.append("slurm.conf", "SlurmctldHost=backup(127.0.0.2)")
    cluster.append("slurm.conf", "CommunicationParameters=NoCtldInAddrAny")
    cluster.boot()
    primary = cluster.controller_pid()
    # On one machine the backup needs a host name, a log and a pid file of its own.
    conf = (cluster.dir / "slurm.conf").read_text().replace("Host=localhost", "Host=primary")
    (cluster.dir / "backup.conf").write_text(re.sub(r"slurmctld\.(pid|log)", r"backup.\1", conf))
    start = 'hostname backup && exec slurmctld -f "$0"'
    user = ("--user", "--map-current-user", "--keep-caps") if os.geteuid() else ()
    cluster.run("unshare", *user, "--uts", "sh", "-c", start, cluster.dir / "backup.conf")
    status = cluster.dir / "state" / "railyard_status.json"

    def writer():
        with suppress(FileNotFoundError):
            return json.loads(status.read_text())["pid"]

    def assert_the_standby_is_silent():
        """Through a poll in which it has news."""
        before = status.stat()
        seen = cluster.log("backup").count("railyard.conf again")
        cluster.append("railyard.conf", "# edited")
        wait_for(lambda: cluster.log("backup").count("railyard.conf again") > seen, "its poll")
        assert writer() == cluster.controller_pid()
        assert status.stat().st_mtime_ns == before.st_mtime_ns

    wait_for(lambda: (cluster.dir / "log" / "backup.log").exists(), "the backup's log")
    wait_for(lambda: "background mode" in cluster.log("backup"), "the standby")
    backup = int((cluster.dir / "backup.pid").read_text())
    assert backup != primary
    assert_the_standby_is_silent()

    wait_for(lambda: cluster.run("scontrol", "takeover", status=None).returncode == 0, "a takeover")
    wait_for(lambda: writer() == backup, "the backup's status")
    assert cluster.verdict(cluster.allocate("-N2", "--gpus-per-node=8"))["groups"] == "1"
    checks = json.loads(cluster.out("railyard", "doctor", "--json", status=None))["checks"]
    outcomes = {row["check"]: row["outcome"] for row in checks}
    assert (outcomes["controller"], outcomes["select_plugin"]) == ("ok", "ok")

    cluster.run("slurmctld")
    wait_for(lambda: cluster.log("backup").count("background mode") == 2, "the standby again")
    wait_for(lambda: writer() == cluster.controller_pid(), "the primary's status")
    assert_the_standby_is_silent()
