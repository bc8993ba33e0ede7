"""With --rails=now, from the same state, Railyard starts every job that stock Slurm starts.

Two clusters run side by side, one with no plugin at all. Each seed fills both with the same jobs,
placed by --rails=off, and then offers both one request of every form. RAILYARD_SEEDS=FIRST-LAST
chooses the seeds.
"""

import os
import re
from collections import Counter
from random import Random

import pytest

from rig.cluster import numbers
from rig.programs import railyard, wait_for
from rig.requests import common_forms, gpus, shape, some_nodes

SEEDS = sorted(numbers(os.environ.get("RAILYARD_SEEDS", "1-2")))
NODES = 24
SETTINGS = (
    "SchedulerParameters=bf_interval=1,batch_sched_delay=0,sched_min_interval=0,sched_interval=1",
    "PreemptType=preempt/partition_prio",
    "PreemptMode=CANCEL",
    "PartitionName=urgent Nodes=ALL PriorityTier=2 MaxTime=INFINITE State=UP",
)


def node_settings(n):
    """Nodes differ across the groups' borders: in features, weight, memory and GPUs."""
    words = [f"Features={'odd' if n % 2 else 'even'}{',fast' if n % 3 else ''}"]
    words += ["Weight=5"] if n % 7 == 0 else []
    words += ["RealMemory=52000"] if n % 5 == 0 else []
    words += ["Gres=gpu:big:4,gpu:small:4"] if 9 <= n <= 16 else []
    words += ["Gres=gpu:8,shard:16"] if 17 <= n <= 19 else []
    return " ".join(words)


def build(cluster):
    """The map has 20 of the nodes, in two pods, with faults."""
    faults = ("--slow", "n3:1", "--dead", "n12:4", "--swap", "n7:0")
    cluster.generate_fabric("--pods", 2, "--groups", 2, "--nodes-per-group", 5, *faults)
    tree = ("--format=tree", f"--nodes=n[1-{NODES}]", "-o", cluster.dir / "topology.conf")
    railyard("export", "--map", cluster.map, *tree)
    for n in range(1, NODES + 1):
        cluster.replace("slurm.conf", f"NodeName=n{n} ", f"NodeName=n{n} {node_settings(n)} ")
    cluster.replace("slurm.conf", "GresTypes=gpu", "GresTypes=gpu,shard")
    cluster.append("slurm.conf", *SETTINGS)
    files = f"Name=gpu File={cluster.dir}/dev/nvidia"
    (cluster.dir / "gres.conf").write_text(
        f"NodeName=n[1-4,17-24] {files}[0-7]\n"
        f"NodeName=n[5-8] {files}[0-3] Cores=0-15\n"
        f"NodeName=n[5-8] {files}[4-7] Cores=16-31\n"
        f"NodeName=n[9-16] {files}[0-3] Type=big Cores=0-15\n"
        f"NodeName=n[9-16] {files}[4-7] Type=small Cores=16-31\n"
        "NodeName=n[17-19] Name=shard Count=16\n"
    )
    cluster.boot()
    return cluster


def all_forms(rng, has_segments):
    pick = rng.randint
    forms = common_forms(rng, NODES) | {
        "constraint": lambda: [*shape(rng), f"-C{rng.choice(('odd', 'even&fast', 'odd|fast'))}"],
        "matching-or": lambda: [*shape(rng), "-C[odd|even]"],
        "counted": lambda: [f"-N{pick(3, 6)}", f"--gres=gpu:{gpus(rng)}", "-C[odd*2&even*1]"],
        "typed": lambda: [f"-N{pick(1, 4)}", f"--gres=gpu:{rng.choice(('big', 'small'))}:2"],
        "two-types": lambda: [f"-N{pick(1, 3)}", "--gres=gpu:big:1,gpu:small:2"],
        "bound": lambda: [*shape(rng), f"-c{pick(1, 12)}", "--gres-flags=enforce-binding"],
        "shards": lambda: [f"--gres=shard:{pick(1, 2)}"],
        "unmapped": lambda: [f"-N{pick(2, 5)}", f"-wn{pick(21, 24)}", f"--gres=gpu:{gpus(rng)}"],
        "large": lambda: [f"-N{pick(8, 20)}", f"--gpus-per-node={pick(1, 4)}"],
        "reserved": lambda: [f"-N{pick(1, 3)}", f"--gres=gpu:{gpus(rng)}", "--reservation=nodes"],
        "reserved-cores": lambda: ["-N2", f"--gres=gpu:{pick(1, 4)}", "--reservation=cores"],
    }
    if has_segments:
        forms["segment"] = lambda: [f"-N{2 * pick(1, 3)}", "--segment=2", "--gpus-per-node=4"]
    return forms


def nearly_only(nodes, rng):
    """Excludes all but `nodes` and two more, so that few placements remain."""
    others = [f"n{n}" for n in range(1, NODES + 1) if f"n{n}" not in nodes]
    return "-x" + ",".join(rng.sample(others, max(1, len(others) - 2)))


def start(cluster, request):
    """The job's id, or None if it cannot start at once."""
    done = cluster.run("salloc", "--no-shell", "--immediate", "-t60", *request, status=None)
    granted = re.search(r"Granted job allocation (\d+)", done.stderr)
    return granted and granted[1]


def usage(cluster):
    """What each node has booked: CPUs, memory and each GRES device."""
    fields = "--Format=NodeList:8,CPUsState:16,AllocMem:10,GresUsed:120"
    return sorted(set(cluster.out("sinfo", "--noheader", "--Node", "-pall", fields).splitlines()))


def check_request_is_met(cluster, job, request, stock_gave):
    held, text = cluster.gpus(job), " ".join(request)
    if bounds := re.search(r"-N(\d+)(?:-(\d+))?", text):
        assert int(bounds[1]) <= len(held) <= int(bounds[2] or bounds[1]), text
    if required := re.search(r"-w(n\S+)", text):
        assert set(required[1].split(",")) <= set(held), text
    if excluded := re.search(r"-x(n\S+)", text):
        assert set(excluded[1].split(",")).isdisjoint(held), text
    if each := re.search(r"(?:--gpus-per-node=|--gres=gpu:)(\d+)", text):
        wanted = 8 if "--exclusive" in request else int(each[1])
        assert {len(indices) for indices in held.values()} == {wanted}, text
    total = sum(map(len, held.values()))
    if asked := re.search(r"--gpus=(\d+)", text):
        # From 24.11, stock sometimes gives fewer. That may stand only as stock's very own choice.
        stocks_own = held == stock_gave and "stock" in cluster.verdict(job)
        assert total == int(asked[1]) or stocks_own, text
    if each := re.search(r"-n(\d+) --gpus-per-task=(\d+)", text):
        assert total == int(each[1]) * int(each[2]), text
    return held


class Pair:
    def __init__(self, make):
        self.stock = build(make(f"n[1-{NODES}]", stock=True))
        self.ours = build(make(f"n[1-{NODES}]"))
        self.both = (self.stock, self.ours)
        self.idle = usage(self.stock)
        self.has_segments = self.stock.version() >= (24, 5)
        self.started, self.moved, self.refused = Counter(), Counter(), Counter()
        self.chosen, self.seeds, self.missed = Counter(), 0, []

    def reserve(self, rng):
        nodes = rng.sample([f"n{n}" for n in range(1, NODES + 1)], 5)
        terms = ("scontrol", "create", "reservation", "users=root", "starttime=now", "duration=900")
        for cluster in self.both:
            cluster.run(*terms, "reservationname=nodes", f"nodes={','.join(nodes[:3])}")
            cores = "corecnt=8,8" if cluster.version() < (23, 11) else "corecnt=16"
            cluster.run(*terms, "reservationname=cores", f"nodes={','.join(nodes[3:])}", cores)

    def fill(self, rng, jobs):
        lines = []
        for _ in range(jobs):
            cpus, memory = rng.choice((1, 4, 14, 28)), rng.choice((500, 500, 20000, 40000))
            lines.append(
                f"salloc --no-shell --immediate -t60 $RAILS -w{some_nodes(rng, NODES, 3)} "
                f"--gres=gpu:{rng.randint(0, 8)} -c{cpus} --mem={memory}"
            )
        for cluster, rails in zip(self.both, ("", "--rails=off"), strict=True):
            cluster.run("sh", stdin="\n".join(lines), env={"RAILS": rails}, status=None)
        assert usage(self.ours) == usage(self.stock) != self.idle

    def offer(self, form, request):
        """Returns what stock gave, or None."""
        theirs = start(self.stock, request)
        if not theirs:
            self.refused[form] += 1
            return None
        expected = self.stock.gpus(theirs)
        if ours := start(self.ours, ["--rails=now", *request]):
            self.started[form] += 1
            self.moved[form] += check_request_is_met(self.ours, ours, request, expected) != expected
            verdict = self.ours.verdict(ours)
            assert verdict["kind"] == "placed"
            self.chosen[form] += "stock" not in verdict
            self.ours.run("scancel", ours)
        else:
            self.missed.append(f"{' '.join(request)}: stock gave {expected}")
        # Both clusters clean up at the same time.
        self.stock.cancel([theirs])
        self.ours.cancel([ours] if ours else [])
        return expected

    def clear(self):
        self.missed.clear()
        for cluster in self.both:
            cluster.cancel()
            for name in ("nodes", "cores"):
                cluster.run("scontrol", "delete", "reservation", name, status=None)


@pytest.fixture(scope="module")
def shared(module_cluster):
    return Pair(module_cluster)


@pytest.fixture
def pair(shared):
    yield shared
    shared.clear()
    assert usage(shared.ours) == shared.idle
    assert shared.ours.gpus_in_use() == 0
    assert "the engine failed" not in shared.ours.log()


@pytest.mark.parametrize("seed", SEEDS)
def test_what_stock_starts_at_once_starts_too(pair, seed):
    rng = Random(seed)
    pair.seeds += 1
    pair.reserve(rng)
    pair.fill(rng, jobs=(35, 8, 80)[seed % 3])
    for form, draw in all_forms(rng, pair.has_segments).items():
        request = draw()
        given = pair.offer(form, request)
        # A form that has not yet run is worth a few more draws.
        for _ in range(4):
            if not given and not pair.started[form]:
                given = pair.offer(form, request := draw())
        if given and form != "excluded" and rng.random() < 0.4:
            pair.offer(form, [*request, nearly_only(given, rng)])
    assert pair.missed == []
    assert usage(pair.ours) == usage(pair.stock)


def test_the_comparison_was_not_empty(shared):
    if shared.seeds < 2:
        pytest.skip("it judges two or more seeds of the test above")
    print(f"started {shared.started.total()}, of which placed differently {shared.moved.total()}")
    print(f"chosen by Railyard {shared.chosen.total()}; refused by stock {shared.refused.total()}")
    assert set(+shared.started) == set(all_forms(Random(), shared.has_segments))
    assert shared.refused.total() > 0
    assert shared.chosen.total() > shared.started.total() / 2
    assert shared.moved.total() > shared.started.total() / 10


def queued_forms(rng):
    """Each is an sbatch request and the number of jobs that it becomes."""
    small = ["-N2", f"--gpus-per-node={rng.randint(1, 3)}"]
    return {
        "array": (["--array=1-3", *small], 3),
        "heterogeneous": ([*small, ":", "-N1", "--gpus=2", ":", "-n4"], 3),
        "preemption": (["-purgent", f"-N{rng.randint(20, 24)}", "--gpus-per-node=8"], 1),
    }


@pytest.mark.parametrize("form", queued_forms(Random()))
@pytest.mark.parametrize("seed", SEEDS[::3])
def test_what_stock_starts_from_the_queue_starts_too(pair, seed, form):
    rng = Random(seed)
    pair.fill(rng, jobs=8)
    request, count = queued_forms(rng)[form]
    ours = [
        w for word in [":", *request] for w in ([word, "--rails=now"] if word == ":" else [word])
    ]
    pair.stock.submit("-Jqueued", *request)
    pair.ours.submit("-Jqueued", *ours[1:])
    for cluster in pair.both:
        running = ("squeue", "--noheader", "--name=queued", "--states=running", "--format=%i")
        wait_for(lambda c=cluster, q=running: len(c.out(*q).split()) == count, f"the {form} job")
