"""Users and admins do random things to a real slurmctld, and the promises hold after each.

RAILYARD_SEEDS=FIRST-LAST chooses the seeds. A seed fixes the choices, but not Slurm's timing, so a
failure prints the steps and the state.
"""

import os
import re
import shutil
import time
from random import Random

import promises
import pytest

from rig.cluster import numbers
from rig.programs import generate_map
from rig.snapshot import Snapshot, hosts
from rig.waiting import FABRIC, settings

SEEDS = sorted(numbers(os.environ.get("RAILYARD_SEEDS", "1-2")))
STEPS = 24
NODES = [f"n{number}" for number in range(1, 13)]
#: At most one node is removed and one drained, so that the largest job always fits.
LARGEST = 10
#: How long the controller may take to catch up with a step, under ASan on a busy machine.
PATIENCE = 40
MAPS = {
    "true": FABRIC,
    "faulty": (*FABRIC, "--dead", "n2:3", "--slow", "n7:1", "--dead", "n11:0"),
    "other groups": ("--groups", 2, "--nodes-per-group", 6, "--shuffle-names"),
    "islands": ("--islands", 2, "--groups", 2, "--nodes-per-group", 3),
    "too large": ("--groups", 4, "--nodes-per-group", 5, "--rails", 4),
    "too small": ("--groups", 2, "--nodes-per-group", 3, "--gpus", 4, "--rails", 4),
}
#: Slurm itself returns a license twice when its job's node is taken out of slurm.conf.
TROUBLE = "(?<!license use count )underflow|overallocated|under-allocated|fatal:|the engine failed"

STEP_WEIGHTS = {}


def step(weight, delays_first=False, ends_waits=False):
    """Says how often a step is taken, and whether it is a reason for the first job in line to be
    planned later, or for a waiting job to go back to the queue."""

    def register(function):
        function.delays_first, function.ends_waits = delays_first, ends_waits
        STEP_WEIGHTS[function] = weight
        return function

    return register


class Site:
    def __init__(self, cluster, seed):
        self.cluster, self.rng = cluster, Random(seed)
        self.done, self.waited = [], set()
        self.removed = self.drained = None
        self.reserved = frozenset()
        cluster.generate_fabric(*FABRIC)
        cluster.append(
            "slurm.conf",
            "SchedulerParameters=bf_interval=1,bf_window=20000,batch_sched_delay=0,sched_interval=1",
            "PreemptType=preempt/partition_prio",
            "PreemptMode=REQUEUE",
            "PartitionName=other Nodes=ALL",
            "PartitionName=urgent Nodes=ALL PriorityTier=2",
            "PriorityType=priority/basic",
            "Licenses=tool:1",
            "AuthInfo=cred_expire=5",
            "DebugFlags=NO_CONF_HASH",
        )
        cluster.append("railyard.conf", "WaitFactor=0.5")
        cluster.boot()
        self.files = {n: (cluster.dir / n).read_text() for n in ("slurm.conf", "topology.conf")}
        # One busy node in each group, so that there is something to wait for. These jobs are never
        # requeued, since their nodes may be taken out of service.
        for first in (0, 4, 8):
            node = self.rng.choice(NODES[first : first + 4])
            minutes = self.rng.choice((10, 30, 120, 900))
            self.sbatch("now", 1, 8, minutes, f"-w{node}", "--no-requeue")
        self.state = self.settled()

    def do(self, *command, status=0):
        self.done.append(" ".join(map(str, command)))
        return self.cluster.out(*command, status=status)

    def sbatch(self, rails, nodes, gpus, minutes, *options):
        request = (f"--rails={rails}", f"-N{nodes}", f"--gpus-per-node={gpus}", f"-t{minutes}")
        script = "--wrap=exec sleep 3600"
        self.do("sbatch", "-o/dev/null", f"-J{rails}", *request, *options, script)

    def scontrol(self, verb, jobs, *words):
        """On one of `jobs`, which may have started or ended meanwhile."""
        if jobs:
            job = self.rng.choice(jobs).name
            self.do("scontrol", verb, f"JobId={job}" if words else job, *words, status=None)

    def pending(self):
        """With the waiting jobs several times, as they are the ones of interest."""
        return self.state.pending + 3 * self.state.waiting

    def some_node(self):
        """More often than not, one that a job keeps or awaits."""
        wanted = [n for j in self.state.waiting for n in j.kept | hosts(j.verdict["hosts"])]
        return self.rng.choice([n for n in NODES + 3 * sorted(wanted) if n != self.removed])

    @step(7)
    def submit_patient(self):
        size, gpus = self.rng.choice((2, 3, 4, 4, 4, 8)), self.rng.choice((4, 8, 8))
        partition = self.rng.choice(("all", "all", "other"))
        self.sbatch("auto", size, gpus, self.rng.choice((100, 600, 3000)), f"-p{partition}")

    @step(5)
    def submit_any(self):
        rails = self.rng.choice(("auto", "auto", "now", "off", "strict"))
        size = self.rng.choice((1, 1, 1, 2, 3, 4, 6, LARGEST))
        options = self.rng.choice(
            ([], [], ["--exclusive"], ["-Ltool"], ["--array=1-2"], ["-pother"], ["--spread-job"])
        )
        minutes = self.rng.choice((10, 60, 600, 7000))
        self.sbatch(rails, size, self.rng.choice((1, 2, 4, 8)), minutes, *options)

    @step(1, delays_first=True, ends_waits=True)
    def preempt(self):
        self.sbatch("auto", self.rng.choice((1, 2, 4, 6)), 8, 30, "-purgent")

    @step(1, delays_first=True)
    def put_a_job_on_top(self):
        self.sbatch("now", self.rng.randint(4, LARGEST), 8, 60, "--priority=TOP")

    @step(4)
    def end_a_running_job(self):
        if self.state.running:
            self.do("scancel", self.rng.choice(self.state.running).name, status=None)

    @step(1)
    def cancel_a_pending_job(self):
        if self.pending():
            self.do("scancel", self.rng.choice(self.pending()).name, status=None)

    @step(3, ends_waits=True)
    def update_a_later_job(self):
        first = promises.first_in_line(self.state)
        rank = promises.rank
        self.update([job for job in self.pending() if first and rank(job) < rank(first)])

    @step(2, delays_first=True, ends_waits=True)
    def update_any_job(self):
        self.update(self.pending())

    def update(self, jobs):
        size = self.rng.randint(1, 5)
        changes = ("TimeLimit=7-0", "TimeLimit=20", f"NumNodes={size}-{size}", "Partition=other")
        self.scontrol("update", jobs, self.rng.choice(changes))

    @step(1, delays_first=True)
    def change_a_running_jobs_limit(self):
        self.scontrol("update", self.state.running, f"TimeLimit={self.rng.choice((15, 9000))}")

    @step(1, delays_first=True, ends_waits=True)
    def hold_or_release(self):
        held = [job for job in self.state.pending if job["Priority"] == "0"]
        self.scontrol("release" if held else "hold", held or self.pending())

    @step(1, delays_first=True)
    def requeue(self):
        self.scontrol("requeue", self.state.running)

    @step(1, delays_first=True)
    def shrink(self):
        large = [job for job in self.state.running if job.count("NumNodes") > 1]
        self.scontrol("update", large, "NumNodes=1")

    @step(1, delays_first=True, ends_waits=True)
    def drain_or_resume(self):
        node, self.drained = (self.drained, None) if self.drained else (self.some_node(),) * 2
        state = ("State=DRAIN", "Reason=repair") if self.drained else ("State=UNDRAIN",)
        self.do("scontrol", "update", f"NodeName={node}", *state, status=None)

    @step(1, delays_first=True, ends_waits=True)
    def reserve_or_free(self):
        if self.reserved:
            self.reserved = frozenset()
            # Slurm drops a reservation by itself once it has no nodes left.
            self.do("scontrol", "delete", "ReservationName=work", status=None)
            return
        self.reserved = frozenset((self.some_node(), self.some_node()))
        start = self.rng.choice(("now", "now+20minutes", "now+700minutes"))
        times = (f"StartTime={start}", "Duration=60", "Flags=IGNORE_JOBS,MAINT", "Users=daemon")
        nodes = f"Nodes={','.join(sorted(self.reserved))}"
        self.do("scontrol", "create", "ReservationName=work", nodes, *times)
        # The plugin looks at a few waiting jobs each second.
        time.sleep(3)

    @step(1, delays_first=True, ends_waits=True)
    def remove_or_add_a_node(self):
        self.removed = None if self.removed else self.some_node()
        self.done.append(f"# slurm.conf lacks {self.removed}")
        groups = [[n for n in NODES[i : i + 4] if n != self.removed] for i in (0, 4, 8)]
        leaves = [f"SwitchName=s{i} Nodes={','.join(nodes)}\n" for i, nodes in enumerate(groups)]
        self.cluster.stop_daemon(self.cluster.controller_pid())
        conf = re.sub(f"NodeName={self.removed} .*\n", "", self.files["slurm.conf"])
        (self.cluster.dir / "slurm.conf").write_text(conf)
        tree = "".join(leaves) + "SwitchName=top Switches=s[0-2]\n"
        (self.cluster.dir / "topology.conf").write_text(tree)
        self.cluster.start_controller()

    @step(1)
    def reconfigure(self):
        self.do("scontrol", "reconfigure")

    @step(1)
    def restart(self):
        self.done.append("# restart slurmctld")
        self.cluster.restart_controller()

    @step(2, delays_first=True, ends_waits=True)
    def swap_the_map(self):
        name, stale = self.rng.choice(list(MAPS)), self.rng.random() < 0.4
        self.done.append(f"# the map is {name}{', a month old' if stale else ''}")
        folder = self.cluster.dir / "next"
        shutil.rmtree(folder, ignore_errors=True)
        path = generate_map(folder, *MAPS[name])
        if stale:
            os.utime(path, (time.time() - 30 * 86400,) * 2)
        path.rename(self.cluster.map)
        # The plugin looks at the file once a second.
        time.sleep(1)

    @step(1)
    def stop_one_wait(self):
        if self.state.waiting:
            self.do("railyard", "start", self.rng.choice(self.state.waiting).id, status=None)

    @step(1)
    def reach_the_deadlines(self):
        self.done.append("# MaxWait=1 for a moment")
        with settings(self.cluster, "MaxWait=1"):
            self.until(lambda state: [f"job {j.id} waits past its deadline" for j in state.waiting])

    def fail(self, broken, state):
        lines = [*broken, "After these steps:", *self.done, state.text]
        pytest.fail("\n".join([*lines, self.cluster.log()[-3000:]]), pytrace=False)

    def until(self, find_broken):
        """The first snapshot in which nothing is."""
        deadline = time.monotonic() + PATIENCE
        while broken := list(find_broken(state := Snapshot(self.cluster))):
            if time.monotonic() > deadline:
                self.fail(broken, state)
            time.sleep(0.3)
        return state

    def backfill_cycles(self):
        return re.findall(r"Total cycles: +(\d+)", self.cluster.out("sdiag"))[-1]

    def settled(self):
        def broken(state):
            yield from ["a job is still starting or ending"] if state.busy else []
            yield from promises.accounting(state)
            yield from promises.waiting_costs_others_nothing(state)
            yield from promises.what_fits_starts(state, self.reserved)
            yield from promises.times_are_possible(state)

        if not (state := self.until(broken)).pending:
            return state
        # Backfill skips a cycle when nothing has changed, so there may be none to wait for.
        cycles, deadline = self.backfill_cycles(), time.monotonic() + 2.5
        while self.backfill_cycles() == cycles and time.monotonic() < deadline:
            time.sleep(0.3)
        return self.until(broken)

    def take(self, action):
        def broken(state):
            yield from promises.deadlines_stay(before, state)
            if not action.ends_waits:
                yield from promises.waits_end_in_a_start(before, state)
            if not action.delays_first:
                yield from promises.nobody_gains_by_waiting(before, state)

        before = self.state
        action(self)
        self.state = self.settled()
        if any(broken(self.state)):
            self.state = self.until(broken)
        self.waited |= {job.id for job in self.state.waiting}
        if trouble := re.findall(f".*(?:{TROUBLE}).*", self.cluster.log()):
            self.fail(trouble, self.state)

    def run_every_job(self):
        """Each gets its turn, whatever the map now is, and then nothing stays booked."""

        def left(state):
            if state.running:
                self.cluster.run("scancel", *(job.name for job in state.running), status=None)
            if held := [job.name for job in state.pending if job["Priority"] == "0"]:
                self.cluster.run("scontrol", "release", ",".join(held), status=None)
            return [job.id for job in state.pending + state.running]

        if self.reserved:
            self.reserve_or_free()
        while queue := left(Snapshot(self.cluster)):
            self.until(lambda state: ["the queue is stuck"] * (left(state) == queue))
        self.settled()


@pytest.mark.parametrize("seed", SEEDS)
def test_the_promises_hold_after_each_step(new_cluster, record_property, seed):
    site = Site(new_cluster(f"n[1-{len(NODES)}]"), seed)
    steps = Random(seed).choices(list(STEP_WEIGHTS), list(STEP_WEIGHTS.values()), k=STEPS)
    for action in (Site.submit_patient, *steps):
        site.take(action)
    site.run_every_job()
    assert site.cluster.gpus_in_use() == 0
    record_property("jobs that waited", len(site.waited))
