#!/usr/bin/env python3
"""Let jobs start and end while slurmctld is stopped and killed, on stock Slurm and with Railyard.

Slurm itself strands or repeats some jobs then, so those are counted for both. The run fails if a
job never runs, if GPUs stay booked, or if the history lacks a job or has a run twice.
"""

import argparse
import json
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from rig.cluster import Cluster

SHAPES = ["--gpus=1", "--gpus=2", "--gpus=1", "-N2 --gpus-per-node=2", "--gpus=4"]
SCRIPT = "echo ${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID >>ran"
#: A job that only prints a line and has run for so many seconds will never end.
STRANDED_AFTER = 15


class Soak:
    def __init__(self, cluster: Cluster, stock: bool) -> None:
        self.cluster, self.stock = cluster, stock
        self.submitted: set[str] = set()
        self.stranded = self.held = self.restarts = 0
        self.running: set[str] = set()
        self.looked_at = time.monotonic()
        cluster.generate_fabric("--groups", 2, "--nodes-per-group", 4)
        scheduling = "bf_interval=2,batch_sched_delay=0,sched_interval=1"
        cluster.append("slurm.conf", f"SchedulerParameters={scheduling}", "MinJobAge=10")
        (cluster.dir / "ran").touch()
        cluster.boot()

    def ran(self) -> list[str]:
        return (self.cluster.dir / "ran").read_text().split()

    def run_until(self, left: int) -> None:
        """Until at most so many jobs have still to run. With 0, until the queue is empty."""
        while len(self.submitted - set(self.ran())) > left or (not left and self.queue("all")):
            if time.monotonic() - self.looked_at > STRANDED_AFTER:
                self.act_as_admin()
                self.looked_at = time.monotonic()
            time.sleep(0.5)

    def queue(self, states: str) -> list[str]:
        chosen = [] if states == "all" else [f"--states={states}"]
        return self.cluster.out("squeue", "--noheader", "--array", "--format=%i", *chosen).split()

    def act_as_admin(self) -> None:
        """Undo what a restart has left behind, and count it."""
        cluster = self.cluster
        if not self.queue("all") and (lost := self.submitted - set(self.ran())):
            sys.exit(f"lost: {sorted(lost)}")
        running = set(self.queue("running"))
        for job in running & self.running:
            self.stranded += 1
            cluster.run("scontrol", "requeue", job, status=None)
        self.running = running - self.running
        # A job that is launched twice drains its node and is held.
        if drained := cluster.out("sinfo", "--noheader", "--states=drain", "--format=%N"):
            cluster.run("scontrol", "update", f"NodeName={drained}", "State=RESUME")
        pending = cluster.out("squeue", "--noheader", "--states=pending", "--format=%i %r")
        for job, reason in (line.split(None, 1) for line in pending.splitlines()):
            if "held" in reason.lower():
                self.held += 1
                cluster.run("scontrol", "release", job, status=None)
            # Slurm delays a requeued job by two minutes.
            if reason == "BeginTime":
                cluster.run("scontrol", "update", f"JobId={job}", "StartTime=now", status=None)

    def round(self, jobs: int) -> None:
        tasks = jobs // len(SHAPES)
        for shape in SHAPES:
            options = (f"--array=1-{tasks}", "-o/dev/null", "-t10", *shape.split())
            array = self.cluster.submit(*options, script=SCRIPT)
            self.submitted |= {f"{array}_{task}" for task in range(1, tasks + 1)}
        # The orderly stop comes first, so that the kill cannot lose the submissions themselves.
        for signal, left in (("TERM", 2 * jobs // 3), ("KILL", jobs // 3)):
            self.run_until(left)
            self.cluster.restart_controller(signal)
            self.restarts += 1
        self.run_until(0)

    def finish(self) -> None:
        runs, log = Counter(self.ran()), self.cluster.log()
        errors = len(re.findall("underflow|overallocated|under-allocated", log))
        print(
            f"{'stock' if self.stock else 'railyard'}: {len(runs)} jobs, {self.restarts} restarts, "
            f"{self.stranded} stranded, {self.held} held, "
            f"{sum(n > 1 for n in runs.values())} ran again, {errors} accounting errors"
        )
        if self.cluster.gpus_in_use() != 0 or "the engine failed" in log:
            sys.exit("GPUs are still booked, or the engine failed")
        if not self.stock:
            self.check_history()

    def check_history(self) -> None:
        folder = self.cluster.dir / "state" / "railyard_history" / "jobs"
        self.cluster.stop_daemon(self.cluster.controller_pid())
        lines = [line for file in folder.iterdir() for line in file.read_text().splitlines()]
        records = [json.loads(line) for line in lines if line.endswith("}")]
        lacking = self.submitted - {record["alias"] for record in records}
        twice = len(records) - len({(record["id"], record["start"]) for record in records})
        report = json.loads(self.cluster.out("railyard", "report", "--json"))
        print(f"history: {report['jobs']} runs, {len(lacking)} jobs lacking, {twice} runs twice")
        if lacking or twice or report["jobs"] != len(records):
            sys.exit(f"the history is wrong; it lacks {sorted(lacking)[:20]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=20_000)
    parser.add_argument("--round", type=int, default=4000, help="jobs for each stop and kill")
    parser.add_argument("--only", choices=["stock", "railyard"])
    options = parser.parse_args()
    for kind in [options.only] if options.only else ["stock", "railyard"]:
        with tempfile.TemporaryDirectory(prefix="ry-") as folder:
            cluster = Cluster(Path(folder), "n[1-8]", stock=kind == "stock")
            try:
                soak = Soak(cluster, kind == "stock")
                for _ in range(options.jobs // options.round):
                    soak.round(options.round)
                    print(f"{kind}: {len(soak.submitted)} jobs", file=sys.stderr)
                soak.finish()
            finally:
                cluster.close()


if __name__ == "__main__":
    main()
