"""Puts the jobs of a JSON file through the queue of a throwaway cluster, and prints their starts.

real_queue.py runs it inside the cluster, with calendar.so and client.so in the current folder. It
restarts slurmctld on a calendar that stands still while the schedulers run, so that a slow machine
makes the run longer but does not change it. It stops with an error if a job is lost.
"""

import ctypes
import json
import mmap
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

#: Jobs come and go at whole ticks, and the schedulers run at least this often. In seconds.
TICK, LONGEST_GAP = 300, 1800


class Calendar(ctypes.Structure):
    """As in calendar.c."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            *("now", "passes", "laps_begun", "laps_ended", "cycles_begun", "cycles_ended"),
            *("reviews_begun", "reviews_ended"),
        )
    )


def until(done: Callable[[], object], what: str, pause: float = 0.002) -> None:
    deadline = time.monotonic() + 180
    while not done():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting for {what}")
        time.sleep(pause)


class Controller:
    def __init__(self) -> None:
        Path("calendar").write_bytes(bytes(ctypes.sizeof(Calendar)))
        with Path("calendar").open("r+b") as file:
            self.calendar = Calendar.from_buffer(mmap.mmap(file.fileno(), 0))
        self.calendar.now = int(time.time()) + 365 * 86400
        old = Path("/proc", Path("slurmctld.pid").read_text().strip(), "exe")
        subprocess.run(["scontrol", "shutdown", "slurmctld"], check=True)
        until(lambda: not old.exists(), "slurmctld to stop")
        preload = {"LD_PRELOAD": f"{Path.cwd()}/calendar.so", "CALENDAR_FILE": "calendar"}
        self.process = subprocess.Popen(
            ["slurmctld", "-D"],
            env=os.environ | preload,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        until(lambda: self.calendar.laps_begun and self.calendar.cycles_begun, "slurmctld")
        until(self.nodes_are_idle, "the nodes", 0.5)
        self.client = ctypes.CDLL("./client.so", ctypes.RTLD_GLOBAL)
        self.client.slurm_init(None)
        self.client.list_started.restype = ctypes.c_char_p

    def nodes_are_idle(self) -> bool:
        self.calendar.now += 60
        self.schedule()
        return subprocess.check_output(["sinfo", "-ho%T"]).split() == [b"idle"]

    def schedule(self) -> None:
        """Railyard's review if it runs, one full pass of the main scheduler, then of backfill."""
        calendar = self.calendar
        if calendar.reviews_begun:
            calendar.reviews_ended += 1
            until(lambda: calendar.reviews_begun > calendar.reviews_ended, "the review")
        passes = calendar.passes
        calendar.laps_ended += 1
        until(lambda: calendar.laps_begun > calendar.laps_ended, "the background loop")
        until(lambda: calendar.passes > passes, "the main scheduler")
        calendar.cycles_ended += 1
        until(lambda: calendar.cycles_begun > calendar.cycles_ended, "backfill")

    def submit(self, job: dict[str, Any]) -> int:
        rails = job["rails"] and f"_SLURM_SPANK_OPTION_railyard_rails={job['rails']}".encode()
        size = (job["nodes"], job["gpus"], job["time_limit"] // 60)
        job_id: int = self.client.submit(*size, job["switches"], job["switch_wait"], rails or None)
        return job_id or sys.exit(f"Slurm refused {job}")

    def started(self) -> dict[int, list[str]]:
        rows = (line.split("\t") for line in self.client.list_started().decode().splitlines())
        return {int(row[0]): row[1:] for row in rows}

    def cancel(self, job_ids: list[int]) -> None:
        for job_id in job_ids:
            self.client.cancel(job_id)
        until(lambda: self.started().keys().isdisjoint(job_ids), "jobs to end", 0.02)


def run(controller: Controller, jobs: list[dict[str, Any]]) -> None:
    """Adds to each job its `start`, `hosts`, `gres` and the seconds that it `waited` by choice."""
    arrivals, epoch = jobs[::-1], controller.calendar.now + 60
    pending: dict[int, dict[str, Any]] = {}
    ends: dict[int, float] = {}
    now = last_start = 0
    while arrivals or pending:
        controller.calendar.now = epoch + now
        if over := [job_id for job_id, end in ends.items() if end <= now]:
            controller.cancel(over)
            ends = {job_id: end for job_id, end in ends.items() if end > now}
        while arrivals and arrivals[-1]["submit"] <= now:
            job = arrivals.pop()
            pending[controller.submit(job)] = job
        if pending:
            controller.schedule()
            started = controller.started()
            if lost := ends.keys() - started.keys():
                shown = subprocess.getoutput(f"scontrol show job {min(lost)}")
                sys.exit(f"jobs {sorted(lost)} stopped running early:\n{shown}")
            for job_id in pending.keys() & started.keys():
                job, last_start = pending.pop(job_id), now
                hosts, gres, comment = started[job_id]
                waited = sum(map(int, re.findall(r" waited=(\d+)", comment)))
                job.update(start=now, hosts=hosts, gres=gres.split(), waited=waited)
                ends[job_id] = now + job["duration"]
        if pending and not ends and now - last_start > 7 * 86400:
            sys.exit(f"jobs {sorted(pending)} do not start on an idle cluster")
        coming = min([*ends.values(), *(job["submit"] for job in arrivals[-1:]), now + LONGEST_GAP])
        now = max(now + TICK, -int(-coming // TICK) * TICK)


def main() -> None:
    jobs = json.loads(Path(sys.argv[1]).read_text())
    controller = Controller()
    try:
        run(controller, jobs)
    finally:
        controller.process.kill()
    print(json.dumps(jobs))


if __name__ == "__main__":
    main()
