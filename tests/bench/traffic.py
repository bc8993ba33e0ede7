#!/usr/bin/env python3
"""Simulate jobs' communication with SimGrid, over the forwarding tables that opensm computes.

`model` compares Railyard's predicted slowdown with it, and `gain` compares Railyard's placements
with stock Slurm's. Real controllers place every job. It needs Debian's python3-simgrid.
"""

import argparse
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from random import Random

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from controller import SILENT_SLURMD
from routed_flows import (
    BYTES_PER_LANE,
    AdaptiveFabric,
    Flow,
    Job,
    RoutedFabric,
    seconds,
)

from rig.cluster import Cluster
from rig.fabrics import Cable, edited_map, halve, unplug
from rig.programs import railyard

#: By the value of Railyard's key Routing: how flows are routed, and opensm's options.
ROUTINGS = {
    "adaptive": (AdaptiveFabric, ("-R", "minhop")),
    "static": (RoutedFabric, ("-R", "ftree")),
}
Edit = Callable[[str], str]


def ring(nodes: int, option: str = "--rails-order") -> Job:
    return Job((("dp", nodes, 19),), option)


def pipeline(dp: int, pp: int) -> Job:
    """With the bytes of Llama 3 405B."""
    return Job((("dp", dp, 19), ("pp", pp, 2.1)), f"--rails-layout=tp=8,dp={dp},pp={pp}")


def experts(ep: int, pp: int) -> Job:
    """With the bytes of DeepSeek-V3, less those that stay in the node."""
    sizes = (("ep", ep, 307 * (ep - 1) / ep), ("pp", pp, 14))
    return Job(sizes, f"--rails-layout=ep={8 * ep}:307,pp={pp}:14")


def thin_leaves(dump: str) -> str:
    return halve(dump, "leaf", "spine")


def thin_core(dump: str) -> str:
    return halve(dump, "spine", "core")


def damage(dump: str) -> str:
    """Every third leaf loses one cable of each pair, which is half of its uplinks."""

    def is_lost(cable: Cable) -> bool:
        if not (cable.name.startswith("leaf") and cable.peer_name.startswith("spine")):
            return False
        return int(cable.name.split("-")[1][1:]) % 3 == 0 and cable.port % 2 == 0

    return unplug(dump, is_lost)


def scatter_damage(dump: str, share: float) -> str:
    """This share of all the cables between switches is lost."""
    chance = Random(1)
    return unplug(dump, lambda cable: "S" < cable.device < cable.peer and chance.random() < share)


class Site:
    """A three-tier fabric and its forwarding tables."""

    def __init__(self, folder: Path, edit: Edit, shuffled: bool, shape: Sequence[int]) -> None:
        pods, groups, size, rails = shape
        options = ["--pods", pods, "--groups", groups, "--nodes-per-group", size, "--rails", rails]
        self.map = edited_map(folder, edit, *map(str, options), *["--shuffle-names"] * shuffled)
        self.nodes = [f"n{n}" for n in range(1, pods * groups * size + 1)]
        dump = folder / "fabric.ibnd"
        self.routed = {name: kind(dump, *how) for name, (kind, how) in ROUTINGS.items()}

    @contextmanager
    def controller(self, stock: bool, routing: str = "adaptive") -> Iterator[Cluster]:
        with tempfile.TemporaryDirectory(prefix="ry-") as folder:
            cluster = Cluster(Path(folder), f"n[1-{len(self.nodes)}]", stock=stock, ghost=True)
            try:
                cluster.map.write_text(self.map.read_text())
                tree = railyard("export", "--map", self.map, "--format", "tree").stdout
                (cluster.dir / "topology.conf").write_text(tree)
                cluster.replace("slurm.conf", "MessageTimeout=60", "MessageTimeout=3000")
                # The slowdown is then that of the communication alone.
                cluster.append("railyard.conf", f"CommunicationShare=1\nRouting={routing}")
                cluster.spawn(
                    "perl", "-MIO::Socket::INET", "-e", SILENT_SLURMD, log=cluster.dir / "silent"
                )
                cluster.boot()
                yield cluster
            finally:
                cluster.close()


@contextmanager
def running(
    cluster: Cluster, job: Job, *options: str
) -> Iterator[tuple[list[str], dict[str, str]]]:
    """The nodes in the order of the job's tasks, and its verdict."""
    words = [f"-N{job.nodes}", "--gpus-per-node=8", *filter(None, options)]
    job_id = cluster.allocate(*words)
    verdict, hosts = cluster.verdict(job_id), cluster.field(job_id, "NodeList")
    tasks = cluster.hostnames(hosts)
    if verdict.get("order") == "rank":
        tasks = cluster.hostnames(verdict["hosts"])
    yield tasks, verdict
    # No slurmd will say that the job has ended.
    cluster.run("scancel", job_id)
    cluster.run("scontrol", "update", f"node={hosts}", "state=down", "reason=ended")
    cluster.run("scontrol", "update", f"node={hosts}", "state=idle")


def time_alone(job: Job) -> float:
    """At the HCAs' own rate, which each of these jobs would reach on an idle, sound fabric."""
    return sum(gigabytes for _, _, gigabytes in job.dimensions) * 1e9 / (4 * BYTES_PER_LANE)


def check_model(folder: Path, draws: int, only: str) -> None:
    fabrics: dict[str, Edit] = {
        "non-blocking": str,
        "2:1 at the leaves": thin_leaves,
        "2:1 at the core": thin_core,
        "a third of the leaves at half": damage,
        "2% of the cables lost": lambda dump: scatter_damage(dump, 0.02),
        "10% of the cables lost": lambda dump: scatter_damage(dump, 0.1),
    }
    jobs = [ring(64), ring(64, ""), ring(96, ""), pipeline(8, 6), experts(4, 8)]
    print(f"{'fabric':32}{'routing':10}{'jobs':>5}{'slowest':>9}{'mean':>8}", end="")
    print(f"{'in 10%':>8}{'least':>8}{'most':>8}")
    workload = [(job, False) for job in jobs] * draws + [(ring(48, ""), True)] * draws
    for name, edit in fabrics.items():
        site = Site(folder, edit, True, (3, 4, 8, 2))
        for routing, routed in site.routed.items():
            if only not in f"{name} {routing}":
                continue
            chance = Random(1)
            pairs = []
            with site.controller(stock=False, routing=routing) as cluster:
                for job, beside in workload:
                    nodes = chance.sample(site.nodes, len(site.nodes))
                    own = "-w" + ",".join(nodes[: job.nodes])
                    with (
                        other_job(cluster, nodes[job.nodes :] if beside else []) as others,
                        running(cluster, job, job.option, own) as (tasks, verdict),
                    ):
                        simulated = seconds(routed, job.flows(tasks), others) / time_alone(job)
                        pairs.append((float(verdict["slowdown"]), simulated))
            errors = [predicted / simulated - 1 for predicted, simulated in pairs]
            ours, theirs = (statistics.fmean(column) for column in zip(*pairs, strict=True))
            print(
                f"{name:32}{routing:10}{len(pairs):5}{max(s for _, s in pairs):8.2f}x"
                f"{ours / theirs - 1:+8.1%}{sum(abs(e) <= 0.1 for e in errors):8}"
                f"{min(errors):+8.1%}{max(errors):+8.1%}",
                flush=True,
            )


@contextmanager
def other_job(cluster: Cluster, nodes: Sequence[str]) -> Iterator[list[Flow]]:
    """The flows of a ring in Slurm's order on these nodes, if there are any."""
    if not nodes:
        yield []
        return
    job = ring(len(nodes), "")
    with running(cluster, job, "-w" + ",".join(nodes)) as (tasks, _):
        yield list(job.flows(tasks))


def measure_gain(folder: Path, draws: int, only: str) -> None:
    fabrics: dict[str, tuple[Edit, bool]] = {
        "2:1 at the leaves, shuffled names": (thin_leaves, True),
        "2:1 at the core, shuffled names": (thin_core, True),
        "2:1 at the leaves, names in order": (thin_leaves, False),
        "non-blocking, shuffled names": (str, True),
    }
    jobs = {"ring": ring(64), "dp=8,pp=8": pipeline(8, 8), "ep=32,pp=8": experts(4, 8)}
    print(
        f"{'fabric':36}{'job':12}{'routing':12}{'stock':>8}{'Railyard':>9}{'ratio':>8}{'worst':>8}"
    )
    for name, (edit, shuffled) in fabrics.items():
        if only not in name:
            continue
        site = Site(folder, edit, shuffled, (4, 4, 16, 1))
        chance = Random(1)
        times = defaultdict(list)
        with site.controller(stock=True) as stock, site.controller(stock=False) as ours:
            for _ in range(draws):
                busy = "-x" + ",".join(chance.sample(site.nodes, len(site.nodes) * 3 // 10))
                for label, job in jobs.items():
                    with (
                        running(stock, job, busy) as (theirs, _),
                        running(ours, job, job.option, busy) as (tasks, _),
                    ):
                        for routing, routed in site.routed.items():
                            pair = [
                                seconds(routed, job.flows(each)) / time_alone(job)
                                for each in (theirs, tasks)
                            ]
                            times[label, routing].append(pair)
                            times["all", routing].append(pair)
        for (label, routing), pairs in sorted(times.items()):
            before, after = (statistics.mean(column) for column in zip(*pairs, strict=True))
            worst = max(mine / theirs for theirs, mine in pairs)
            print(
                f"{name:36}{label:12}{routing:12}{before:8.2f}{after:9.2f}"
                f"{after / before:7.2f}x{worst:7.2f}x",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["model", "gain"])
    parser.add_argument(
        "--draws", type=int, default=3, help="placements of each job on each fabric"
    )
    parser.add_argument("--only", default="", help="the rows with these words")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        (check_model if options.part == "model" else measure_gain)(
            Path(folder), options.draws, options.only
        )


if __name__ == "__main__":
    main()
