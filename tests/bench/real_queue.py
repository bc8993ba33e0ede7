"""Stock Slurm, stock with --switches, and Railyard, in slurmctld's own queue.

Real batch jobs from the Helios trace run on 7 groups of 20 slurmds, with a calendar that is sped
up. Each run takes minutes. It needs Slurm 22.05, libslurm-dev and a C compiler.
"""

import argparse
import csv
import itertools
import json
import statistics
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from rig.cluster import Cluster, numbers
from rig.programs import DATA, generate_map, railyard, run

DRIVER = Path(__file__).resolve().with_name("queue_driver")
GROUPS, GROUP_SIZE, GPUS = 7, 20, 8
FABRIC = ("--groups", GROUPS, "--nodes-per-group", GROUP_SIZE)
TWO_DAYS = 2 * 86400
#: bf_window keeps its default of a day. Backfill does not yield, since the calendar stands still.
SCHEDULER = (
    "SchedulerParameters=bf_continue,bf_resolution=1800,bf_max_job_test=50,"
    f"bf_yield_interval=10000000,sched_min_interval=0,max_switch_wait={TWO_DAYS}"
)
#: Waiting was tuned on the windows from multiples of 5,000, and never on these.
SET_ASIDE = [2500, 12500, 22500, 32500]
CONTENDERS = ["stock", "switches", "now", "auto"]

Job = dict[str, Any]


def workload(options: argparse.Namespace, skip: int, contender: str) -> list[Job]:
    """The jobs that `railyard replay` makes of the window."""
    window = f"--shortest=600 --spread=0.25 --skip={skip}"
    size = f"--jobs={options.jobs} --load={options.load} --policy=tree-model"
    with tempfile.TemporaryDirectory() as folder:
        trace = DATA / "traces" / "trace-helios-venus.csv"
        rail_map = generate_map(Path(folder), *FABRIC)
        words = [str(trace), f"--map={rail_map}", *window.split(), *size.split()]
        rows = railyard("replay", *words, "-o", "-").stdout
    jobs = []
    for row in csv.DictReader(rows.splitlines()):
        nodes = len(row["nodes"].split())
        switches = -(-nodes // GROUP_SIZE) if contender == "switches" and nodes > 1 else 0
        jobs.append(
            {
                "submit": float(row["submit"]),
                "duration": float(row["end"]) - float(row["start"]),
                "time_limit": int(row["time_limit"]),
                "nodes": nodes,
                "gpus": len(numbers(row["gpus"].split()[0])),
                "switches": switches,
                "switch_wait": TWO_DAYS,
                "rails": "now" if contender == "now" else "",
            }
        )
    return jobs


def run_queue(jobs: list[Job], stock: bool, settings: list[str]) -> list[Job]:
    with tempfile.TemporaryDirectory(prefix="ry-") as name:
        folder = Path(name)
        for library in ("calendar", "client"):
            source, output = DRIVER / f"{library}.c", folder / f"{library}.so"
            run("cc", "-shared", "-fPIC", "-O2", source, "-o", output, "-Wl,--as-needed", "-lslurm")
        (folder / "jobs.json").write_text(json.dumps(jobs))
        cluster = Cluster(folder, f"n[1-{GROUPS * GROUP_SIZE}]", stock=stock)
        try:
            cluster.generate_fabric(*FABRIC)
            cluster.append("slurm.conf", SCHEDULER, "MinJobAge=10")
            cluster.append("railyard.conf", *settings)
            (folder / "plugstack.conf").write_text("")
            cluster.boot()
            said = cluster.out(
                sys.executable, "-B", DRIVER / "driver.py", "jobs.json", timeout=7200
            )
            # These would make the outcome depend on the machine's speed, or on a fault.
            for sign in ("yielding locks", "not responding", "Requeuing", "the engine failed"):
                if sign in cluster.log():
                    sys.exit(f"the run is not valid: slurmctld logged '{sign}'")
            return list(json.loads(said))
        finally:
            cluster.close()


def excess(job: Job) -> float:
    """From the nodes' numbers alone: two nodes are a hop apart unless they share a group."""

    def pair_hops(nodes: Iterable[int]) -> float:
        pairs = itertools.combinations(((node - 1) // GROUP_SIZE for node in nodes), 2)
        return statistics.fmean(a != b for a, b in pairs)

    return pair_hops(numbers(job["hosts"].strip("n[]"))) - pair_hops(range(1, job["nodes"] + 1))


def measure(jobs: list[Job]) -> dict[str, float]:
    def size(job: Job) -> float:
        return float(job["nodes"] * job["gpus"])

    def gpu_time(some: list[Job]) -> list[float]:
        return [size(job) * job["duration"] for job in some]

    multi = [job for job in jobs if job["nodes"] > 1]
    partial = [job for job in multi if job["gpus"] < GPUS]
    waits = [job["start"] - job["submit"] for job in jobs]
    span = jobs[-1]["submit"]
    busy = sum(size(job) * max(0, min(job["duration"], span - job["start"])) for job in jobs)
    node_time = [job["nodes"] * job["duration"] for job in multi]
    return {
        "Excess": statistics.fmean([excess(job) for job in multi], gpu_time(multi)),
        "Aligned": statistics.fmean([len(set(j["gres"])) == 1 for j in partial], gpu_time(partial)),
        "GPU-weighted wait": statistics.fmean(waits, [size(job) for job in jobs]),
        "One-node wait": statistics.fmean(
            wait for wait, job in zip(waits, jobs, strict=True) if job["nodes"] == 1
        ),
        "Utilization": busy / (span * GROUPS * GROUP_SIZE * GPUS),
        "Chosen waiting": statistics.fmean([j["waited"] / j["duration"] for j in multi], node_time),
    }


def print_row(label: str, ours: dict[str, float], stock: dict[str, float]) -> None:
    cells = []
    for name, value in ours.items():
        if name in ("Aligned", "Utilization", "Chosen waiting"):
            cells.append(f"{value:.1%}")
        else:
            text = f"{value:.3f}" if name == "Excess" else f"{value:,.0f} s"
            cells.append(f"{text} ({value / stock[name]:.2f}x)" if stock.get(name) else text)
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skip", type=int, nargs="+", default=SET_ASIDE, help="the windows")
    parser.add_argument("--jobs", type=int, default=2500)
    parser.add_argument("--load", type=float, default=0.95)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--set", nargs="+", default=[], help="lines for railyard.conf")
    parser.add_argument(
        "--keep", type=Path, help="a folder for each run's jobs; found ones are used"
    )
    options = parser.parse_args()
    results: dict[str, list[dict[str, float]]] = {name: [] for name in options.contenders}
    for skip, name in itertools.product(options.skip, sorted(results, key=CONTENDERS.index)):
        kept = options.keep and options.keep / f"{name}-{skip}-{options.jobs}-{options.load}.json"
        if kept and kept.exists():
            jobs = json.loads(kept.read_text())
        else:
            jobs = run_queue(workload(options, skip, name), name in CONTENDERS[:2], options.set)
            if kept:
                kept.write_text(json.dumps(jobs))
        results[name].append(measure(jobs))
        if sum(map(len, results.values())) == 1:
            print(f"| Run | {' | '.join(results[name][0])} |\n{'|---' * 7}|")
        print_row(f"{skip}, {name}", results[name][-1], results.get("stock", [{}])[-1])
    means = {
        name: {key: statistics.fmean(each[key] for each in runs) for key in runs[0]}
        for name, runs in results.items()
    }
    for name, mean in means.items():
        print_row(f"mean, {name}", mean, means.get("stock", {}))


if __name__ == "__main__":
    main()
