"""Railyard against stock Slurm in slurmctld's own queue.

Real batch jobs from the Helios trace run on a slurmd for each node, with a calendar that is sped
up. Each run takes minutes. It needs Slurm 22.05 or 24.11, libslurm-dev and a C compiler. The racks'
contenders `block`, and `steered`, which is Railyard within those blocks, need 24.11:

    ROOT_PACKAGES='python3 gcc libc6-dev libslurm-dev' contrib/rig/with-slurm trixie \\
        python3 tests/bench/real_queue.py --fabric racks --contenders block steered --sick 5 60 115
"""

import argparse
import csv
import itertools
import json
import platform
import statistics
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from rig.cluster import Cluster, numbers
from rig.programs import DATA, generate_map, railyard

DRIVER = Path(__file__).resolve().with_name("queue_driver")
#: cred/none needs more than the public library has.
LIBSLURM = f"/usr/lib/{platform.machine()}-linux-gnu/slurm-wlm/libslurmfull.so"
TWO_DAYS = 2 * 86400
#: bf_window keeps its default of a day. Backfill does not yield, since the calendar stands still.
SCHEDULER = (
    "SchedulerParameters=bf_continue,bf_resolution=1800,bf_max_job_test=50,"
    f"bf_yield_interval=10000000,sched_min_interval=0,max_switch_wait={TWO_DAYS}"
)
#: Waiting was tuned on the windows from multiples of 5,000, and never on these.
SET_ASIDE = [2500, 12500, 22500, 32500]
STOCK = ["stock", "switches", "block"]
CONTENDERS = [*STOCK, "steered", "now", "auto"]

Job = dict[str, Any]


@dataclass(frozen=True)
class Fabric:
    groups: int
    group_size: int
    gpus: int
    #: Each group is an NVLink domain.
    racks: bool
    #: The numbers of the trays whose NVLink is degraded.
    sick: tuple[int, ...] = ()

    @property
    def nodes(self) -> int:
        return self.groups * self.group_size

    @property
    def options(self) -> list[str]:
        sizes = [f"--groups={self.groups}", f"--nodes-per-group={self.group_size}"]
        return [*sizes, "--nvl72"] if self.racks else sizes

    @property
    def contenders(self) -> list[str]:
        return ["stock", "block" if self.racks else "switches", "auto"]


FABRICS = {"groups": Fabric(7, 20, 8, racks=False), "racks": Fabric(8, 18, 4, racks=True)}


def workload(options: argparse.Namespace, skip: int, contender: str) -> list[Job]:
    """The jobs that `railyard replay` makes of the window."""
    fabric = FABRICS[options.fabric]
    window = f"--shortest=600 --spread=0.25 --skip={skip}"
    size = f"--jobs={options.jobs} --load={options.load} --policy=tree-model --fixed-durations"
    with tempfile.TemporaryDirectory() as folder:
        trace = DATA / "traces" / "trace-helios-venus.csv"
        rail_map = generate_map(Path(folder), *fabric.options)
        words = [str(trace), f"--map={rail_map}", *window.split(), *size.split()]
        rows = railyard("replay", *words, "-o", "-").stdout
    jobs = []
    for row in csv.DictReader(rows.splitlines()):
        nodes = len(row["nodes"].split())
        switches = -(-nodes // fabric.group_size) if contender == "switches" and nodes > 1 else 0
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


def run_queue(fabric: Fabric, jobs: list[Job], contender: str, settings: list[str]) -> list[Job]:
    with tempfile.TemporaryDirectory(prefix="ry-") as name:
        folder = Path(name)
        (folder / "jobs.json").write_text(json.dumps(jobs))
        cluster = Cluster(folder, f"n[1-{fabric.nodes}]", contender in STOCK, gpus=fabric.gpus)
        try:
            for library in ("calendar", "client"):
                files = (DRIVER / f"{library}.c", "-o", f"{library}.so")
                links = (f"-Wl,--as-needed,-rpath={Path(LIBSLURM).parent}", LIBSLURM)
                cluster.run("cc", "-shared", "-fPIC", "-O2", *files, *links)
            faults = [f"--degraded-nvlink=n{node}" for node in fabric.sick]
            cluster.generate_fabric(*fabric.options, *faults)
            if contender in ("block", "steered"):
                cluster.run("railyard", "export", "--format=block", "-o", "topology.conf")
                cluster.append("slurm.conf", "TopologyPlugin=topology/block")
            cluster.append("slurm.conf", SCHEDULER, "MinJobAge=10")
            cluster.append("railyard.conf", *settings)
            (folder / "plugstack.conf").write_text("")
            cluster.boot()
            said = cluster.out("python3", "-B", DRIVER / "driver.py", "jobs.json", timeout=7200)
            # These would make the outcome depend on the machine's speed, or on a fault.
            for sign in ("yielding locks", "not responding", "Requeuing", "the engine failed"):
                if sign in cluster.log():
                    sys.exit(f"the run is not valid: slurmctld logged '{sign}'")
            return list(json.loads(said))
        finally:
            cluster.close()


def nodes_of(job: Job) -> frozenset[int]:
    return numbers(job["hosts"].strip("n[]"))


def is_in_fewest(fabric: Fabric, job: Job) -> bool:
    groups = {(node - 1) // fabric.group_size for node in nodes_of(job)}
    return bool(len(groups) == -(-job["nodes"] // fabric.group_size))


def excess(fabric: Fabric, job: Job) -> float:
    """From the nodes' numbers alone: two nodes are a hop apart unless they share a group."""

    def pair_hops(nodes: Iterable[int]) -> float:
        pairs = itertools.combinations(((node - 1) // fabric.group_size for node in nodes), 2)
        return statistics.fmean(a != b for a, b in pairs)

    return pair_hops(nodes_of(job)) - pair_hops(range(1, job["nodes"] + 1))


def measure(fabric: Fabric, jobs: list[Job]) -> dict[str, float]:
    def size(job: Job) -> float:
        return float(job["nodes"] * job["gpus"])

    def gpu_time(some: list[Job]) -> list[float]:
        return [size(job) * job["duration"] for job in some]

    multi = [job for job in jobs if job["nodes"] > 1]
    partial = [job for job in multi if job["gpus"] < fabric.gpus]
    waits = [job["start"] - job["submit"] for job in jobs]
    span = jobs[-1]["submit"]
    busy = sum(size(job) * max(0, min(job["duration"], span - job["start"])) for job in jobs)
    node_time = [job["nodes"] * job["duration"] for job in multi]
    title, score = ("In the fewest domains", is_in_fewest) if fabric.racks else ("Excess", excess)

    def share_on_sick(some: list[Job]) -> float:
        shares = [len(nodes_of(job).intersection(fabric.sick)) / job["nodes"] for job in some]
        return statistics.fmean(shares, gpu_time(some))

    # A job of one GPU has no use for NVLink, so Railyard gives it a sick tray first.
    several = [job for job in jobs if size(job) > 1]
    sick = {"Sick, several GPUs": share_on_sick(several), "Sick, all jobs": share_on_sick(jobs)}
    return (sick if fabric.sick else {}) | {
        title: statistics.fmean([score(fabric, job) for job in multi], gpu_time(multi)),
        "Aligned": statistics.fmean([len(set(j["gres"])) == 1 for j in partial], gpu_time(partial)),
        "GPU-weighted wait": statistics.fmean(waits, [size(job) for job in jobs]),
        "One-node wait": statistics.fmean(
            wait for wait, job in zip(waits, jobs, strict=True) if job["nodes"] == 1
        ),
        "Utilization": busy / (span * fabric.nodes * fabric.gpus),
        "Chosen waiting": statistics.fmean([j["waited"] / j["duration"] for j in multi], node_time),
    }


def print_row(label: str, ours: dict[str, float], stock: dict[str, float]) -> None:
    cells = []
    for name, value in ours.items():
        if name in ("In the fewest domains", "Aligned", "Utilization", "Chosen waiting"):
            cells.append(f"{value:.1%}")
        else:
            text = f"{value:.3f}" if name == "Excess" else f"{value:,.0f} s"
            text = f"{value:.2%}" if name.startswith("Sick") else text
            cells.append(f"{text} ({value / stock[name]:.2f}x)" if stock.get(name) else text)
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skip", type=int, nargs="+", default=SET_ASIDE, help="the windows")
    parser.add_argument("--jobs", type=int, default=2500)
    parser.add_argument("--load", type=float, default=0.95)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS)
    parser.add_argument("--fabric", choices=FABRICS, default="groups")
    parser.add_argument(
        "--sick", type=int, nargs="+", default=[], help="trays with degraded NVLink"
    )
    parser.add_argument("--set", nargs="+", default=[], help="lines for railyard.conf")
    parser.add_argument(
        "--keep", type=Path, help="a folder for each run's jobs; found ones are used"
    )
    options = parser.parse_args()
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    fabric = replace(FABRICS[options.fabric], sick=tuple(options.sick))
    if not all(fabric.racks and 1 <= node <= fabric.nodes for node in fabric.sick):
        parser.error(f"--sick needs --fabric racks, and numbers from 1 to {FABRICS['racks'].nodes}")
    contenders = options.contenders or fabric.contenders
    baseline = min(contenders, key=CONTENDERS.index)
    results: dict[str, list[dict[str, float]]] = {name: [] for name in contenders}
    for skip, name in itertools.product(options.skip, sorted(results, key=CONTENDERS.index)):
        run = f"{options.fabric}-{name}-{skip}-{options.jobs}-{options.load}"
        run += "".join(f"-n{node}" for node in fabric.sick)
        kept = options.keep and options.keep / f"{run}.json"
        if kept and kept.exists():
            jobs = json.loads(kept.read_text())
        else:
            jobs = run_queue(fabric, workload(options, skip, name), name, options.set)
            if kept:
                kept.write_text(json.dumps(jobs))
        results[name].append(measure(fabric, jobs))
        if sum(map(len, results.values())) == 1:
            headings = ["Run", *results[name][0]]
            print(f"| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
        print_row(f"{skip}, {name}", results[name][-1], results[baseline][-1])
    means = {
        name: {key: statistics.fmean(each[key] for each in runs) for key in runs[0]}
        for name, runs in results.items()
    }
    for name, mean in means.items():
        print_row(f"mean, {name}", mean, means[baseline])


if __name__ == "__main__":
    main()
