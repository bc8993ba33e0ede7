"""The promises of docs/placement.md and Slurm's own accounting, judged from snapshots alone.

Each function yields a sentence for whatever is broken. Jobs ask for a fixed number of nodes and of
GPUs on each, and for too few CPUs and too little memory to matter.
"""

from collections import Counter
from collections.abc import Collection, Iterator

from rig.snapshot import Job, Snapshot, hosts
from rig.waiting import seconds

GPUS = 8
#: For a late review on a busy machine. Every time limit is far longer.
SLACK = 20
#: Backfill rounds its plans to minutes, and plans follow a waiting job's end as that slides.
PLAN_SLACK = 180


def gpus_of(job: Job) -> int:
    return job.count("TresPerNode")


def is_strict(job: Job) -> bool:
    return job["JobName"] == "strict"


def rank(job: Job) -> tuple[bool, int, int]:
    return job["Partition"] == "urgent", int(job["Priority"]), -int(job.id)


def first_in_line(state: Snapshot) -> Job | None:
    """The job that both schedulers try first, unless Slurm itself may hold that one back."""
    parked = ("JobHeld", "BeginTime", "job_requeued_in_held")
    queued = [j for j in state.pending if not j.waits and not j["Reason"].startswith(parked)]
    first = max(queued, key=rank, default=None)
    return first if first and first["Licenses"] == "(null)" and not first["ArrayJobId"] else None


def accounting(state: Snapshot) -> Iterator[str]:
    shares = [share for job in state.running for share in job.shares()]
    for kind in ("gpus", "cpus"):
        uses = Counter((share.node, unit) for share in shares for unit in getattr(share, kind))
        yield from (f"{kind} {unit} is booked twice" for unit, count in uses.items() if count > 1)
    for name, node in state.nodes.items():
        here = [share for share in shares if share.node == name]
        held = sum(len(share.gpus) for share in here), sum(len(share.cpus) for share in here)
        if held != (booked := (node.gpus_used, node.count("CPUAlloc"))):
            yield f"{name} has {booked} GPUs and CPUs booked, but its jobs hold {held}"


def free_gpus(state: Snapshot) -> dict[str, int]:
    """On each node in service, if every waiting job had started on the nodes that it keeps."""
    free = {name: GPUS - node.gpus_used for name, node in state.nodes.items() if node.in_service}
    for job in state.waiting:
        for name in job.kept & free.keys():
            free[name] -= gpus_of(job)
    return free


def waiting_costs_others_nothing(state: Snapshot) -> Iterator[str]:
    for job in state.waiting:
        if len(job.kept) != job.count("NumNodes"):
            yield f"job {job.id} of {job['NumNodes']} nodes keeps {sorted(job.kept)}"
        if job["Licenses"] != "(null)" or job["ArrayJobId"]:
            yield f"job {job.id} waits, though it may lose its license or hold up its array"


def what_fits_starts(state: Snapshot, reserved: Collection[str]) -> Iterator[str]:
    """The other half of the first promise, and the fourth."""
    for job in state.pending:
        if job.verdict.get("kind") == "never" or job["Reason"] == "BadConstraints":
            yield f"job {job.id} is refused"
    first = first_in_line(state)
    if first and not is_strict(first):
        free = free_gpus(state)
        need = GPUS if first["OverSubscribe"] == "NO" else gpus_of(first)
        room = [name for name, gpus in free.items() if gpus >= need and name not in reserved]
        # A job that has shrunk and was then requeued shows its last size, but needs its first.
        size = first.count("NumTasks" if first["ResizeTime"] else "NumNodes")
        if len(room) >= size:
            yield f"job {first.id} is first in line and pending, though it fits on {room}"


def times_are_possible(state: Snapshot) -> Iterator[str]:
    free = free_gpus(state)
    for job in state.waiting:
        expected, deadline = (seconds(job.verdict[key]) for key in ("expected", "deadline"))
        if not state.taken - SLACK <= expected <= deadline:
            yield f"job {job.id} expects to start in the past or after its deadline"
        if (job.time("StartTime") or 0) > deadline:
            yield f"Slurm shows job {job.id} a start after its deadline"
        if lacking := [name for name in job.kept if free.get(name, -1) < 0]:
            yield f"job {job.id} has a deadline, but not its GPUs on {lacking}"
        if gone := hosts(job.verdict["hosts"]) - free.keys():
            yield f"job {job.id} awaits {sorted(gone)}, which are out of service"


def deadlines_stay(before: Snapshot, after: Snapshot) -> Iterator[str]:
    for job in after.waiting:
        earlier = before.jobs.get(job.id)
        if earlier and earlier.waits and job.verdict["deadline"] > earlier.verdict["deadline"]:
            yield f"the deadline of job {job.id} has moved later"


def waits_end_in_a_start(before: Snapshot, after: Snapshot) -> Iterator[str]:
    """For a step that takes no node away and changes no waiting job."""
    # An urgent job may take their GPUs as soon as its pause after a requeue is over.
    if any(job["Partition"] == "urgent" for job in before.pending):
        return
    for earlier in before.waiting:
        job = after.jobs.get(earlier.id)
        if job and job.pending and not job.waits and not job.count("Restarts"):
            yield f"job {job.id} has waited, and is now back in the queue"


def traded_part_nodes(waiter: Job, after: Snapshot) -> bool:
    """It may then have broken into an idle node, and given back one that another job shares."""
    job = after.jobs.get(waiter.id)
    nodes = waiter.kept if not job else job.kept if job.pending else hosts(job["NodeList"])
    return gpus_of(waiter) < GPUS and bool(nodes - waiter.kept)


def nobody_gains_by_waiting(before: Snapshot, after: Snapshot) -> Iterator[str]:
    """For a step after which stock Slurm would not plan the first job any later."""
    first, job = first_in_line(before), first_in_line(after)
    if not first or not job or job.id != first.id or not first["SchedNodeList"]:
        return
    # Slurm's own forecast is rough, and may move by hours when any job starts.
    if not before.waiting and not after.waiting:
        return
    # A requeued job gets its place back after a pause.
    if any(rank(other) > rank(first) and not other.waits for other in before.pending):
        return
    if any(rank(w) > rank(first) and traded_part_nodes(w, after) for w in before.waiting):
        return
    planned = max(first.time("StartTime") or 0, after.taken)
    if (delay := (job.time("StartTime") or planned) - planned) > PLAN_SLACK:
        yield f"job {job.id} is first in line, and is now planned {delay:.0f} s later"
