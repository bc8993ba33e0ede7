"""How far Railyard is from a search that knows the whole future, on the windows of lost_hours.py.

The search keeps the start and the end of each job under `auto`, and so its waiting, and anneals how
many nodes each job has in each group or rack. It takes a group's GPUs as one pool, whatever their
nodes and rails. So where jobs have whole nodes, as on Theta, its placements can be had. Where they
share nodes it is too hopeful. It is no bound either way, since a longer search may find less.

It needs an optimized build with -DRAILYARD_BENCHMARKS=ON.
"""

import argparse
import csv
import itertools
import json
import math
import random
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from lost_hours import TRACES, WINDOWS, fabrics, replay_words
from rig.cluster import numbers
from rig.programs import BUILD, Word, railyard, railyard_json, run

FABRICS = ("Flat", "Uneven groups", "NVL72 racks")


class Job(NamedTuple):
    start: float
    end: float
    gpu_hours: float
    gpus: int
    #: In each group.
    nodes: tuple[int, ...]


def search(
    sizes: Sequence[int], node_gpus: int, racks: bool, jobs: list[Job], trials: int
) -> tuple[float, float]:
    """The GPU-hours that the jobs lose as they are, and the least that the search finds."""
    words = [node_gpus, len(sizes), *sizes]
    schedule = [*words, *(word for job in sorted(jobs) for word in (*job[:-1], *job.nodes))]
    command = (BUILD / "tests" / "bench-foresight", "racks" if racks else "groups", trials)
    given, least = run(*command, stdin=" ".join(map(str, schedule)), timeout=3600).stdout.split()
    return float(given), float(least)


def check_against_brute_force(racks: bool, seed: int) -> None:
    """Up to seven jobs on three groups of three nodes, from their worst placements."""
    chance, size = random.Random(seed), 3
    splits = list(itertools.product(range(size + 1), repeat=3))

    def price(nodes: Sequence[int]) -> tuple[float, float]:
        groups = [group for group, count in enumerate(nodes) for _ in range(count)]
        hops = statistics.fmean([a != b for a, b in itertools.combinations(groups, 2)] or [0])
        return 0.6 / min(filter(None, nodes)) if racks and hops else 0, 0.003 * hops

    loss = {}
    for nodes in splits:
        ideal = min(price(each) for each in splits if sum(each) == sum(nodes))
        loss[nodes] = sum(max(0, a - b) for a, b in zip(price(nodes), ideal, strict=True))
    schedules: list[list[Job]] = [[]]
    for start in range(7):
        hours, count = chance.randint(2, 5), chance.randint(2, 4)
        longer = []
        for jobs, nodes in itertools.product(schedules, [s for s in splits if sum(s) == count]):
            running = [job.nodes for job in jobs if job.end > start]
            if max(map(sum, zip(nodes, *running, strict=True))) <= size:
                longer.append([*jobs, Job(start, start + hours, count * hours, 1, nodes)])
        schedules = longer or schedules
    losses = [sum(job.gpu_hours * loss[job.nodes] for job in jobs) for jobs in schedules]
    found = search([size] * 3, 1, racks, schedules[losses.index(max(losses))], 2000)
    for ours, exact in zip(found, (max(losses), min(losses)), strict=True):
        assert math.isclose(ours, exact, rel_tol=1e-4, abs_tol=1e-9), (seed, ours, exact)


def measure(words: list[Word], racks: bool, trials: int) -> tuple[float, float, float]:
    """What stock, Railyard and the search lose in one window."""
    rail_map = json.loads(Path(str(words[words.index("--map") + 1])).read_text())
    members = [{rail_map["nodes"][n]["name"] for n in each["nodes"]} for each in rail_map["groups"]]
    stock, ours = railyard_json(*words, "--policy=tree-model,auto")["policies"]
    jobs = []
    for row in csv.DictReader(railyard(*words, "--policy=auto", "-o", "-").stdout.splitlines()):
        start, end, nodes = float(row["start"]), float(row["end"]), set(row["nodes"].split())
        gpus = len(numbers(row["gpus"].split()[0]))
        gpu_hours = len(nodes) * gpus * (end - start) / float(row["slowdown"]) / 3600
        jobs.append(Job(start, end, gpu_hours, gpus, tuple(len(nodes & m) for m in members)))
    node_gpus = max(job.gpus for job in jobs)
    given, least = search(list(map(len, members)), node_gpus, racks, jobs, trials)
    causes = ours["lost_gpu_hours_by_cause"]
    priced = causes["distance"] + causes["nvlink"]
    assert math.isclose(given, priced, rel_tol=1e-3, abs_tol=1e-6), "replay has other prices"
    return stock["lost_gpu_hours"], ours["lost_gpu_hours"], least + causes["waiting"]


def row(windows: list[tuple[float, float, float]]) -> list[str]:
    stock, *others = zip(*windows, strict=True)
    cells = [f"{statistics.fmean(stock):,.0f}"]
    for lost in others:
        worst = max(own / max(base, 1e-9) for own, base in zip(lost, stock, strict=True))
        cells += [f"{sum(lost) / sum(stock):.2f}x", f"{worst:.2f}x"]
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=300, help="of the search, for each job")
    parser.add_argument("--only", default="", help="the rows with these words")
    options = parser.parse_args()
    for racks, seed in itertools.product((False, True), range(10)):
        check_against_brute_force(racks, seed)
    print("| Fabric | Trace | Tree loses | auto | Worst window | The search | Worst window |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as folder:
        maps = fabrics(Path(folder))
        for fabric, trace in itertools.product(FABRICS, TRACES):
            if options.only in f"{fabric} {trace}":
                commands = [replay_words(trace, n) + maps[fabric] for n in range(1, 2 * WINDOWS, 2)]
                windows = [measure(each, "racks" in fabric, options.trials) for each in commands]
                print(f"| {' | '.join([fabric, trace, *row(windows)])} |", flush=True)


if __name__ == "__main__":
    main()
