#!/usr/bin/env python3
"""Time a real slurmctld with and without the plugins, side by side. Use an optimized build.

RAILYARD_BUILD names the build. The nodes have no slurmd, so only the controller is measured.
"""

import argparse
import re
import shlex
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from random import Random

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from rig.cluster import Cluster
from rig.programs import wait_for

GROUP, LEAST_POD, MOST_PODS = 32, 512, 16
SHAPES = {"8 GPUs a node": "--gpus-per-node=8", "4 GPUs a node": "--gpus-per-node=4"}
BACKFILL = "bf_interval=2,bf_max_job_test=1000,bf_max_time=600,bf_continue,bf_window=10080"
# Stands in for every slurmd and never answers, so that no node is found to be unresponsive.
SILENT_SLURMD = '$s = IO::Socket::INET->new(LocalAddr => "127.0.0.1:6818", Listen => 4096); sleep'


@contextmanager
def clusters(nodes: int, *settings: str) -> Iterator[Sequence[Cluster]]:
    """Stock, then Railyard, on the same three-tier fabric and topology.conf."""
    with ExitStack() as stack:
        pair = []
        for stock in (True, False):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ry-")))
            pair.append(cluster := Cluster(folder, f"n[1-{nodes}]", stock=stock, ghost=True))
            stack.callback(cluster.close)
            cluster.replace("slurm.conf", "MessageTimeout=60", "MessageTimeout=3000")
            cluster.append("slurm.conf", *settings)
            cluster.spawn("perl", "-MIO::Socket::INET", "-e", SILENT_SLURMD, log=folder / "silent")
        pods = min(nodes // LEAST_POD, MOST_PODS)
        groups = nodes // GROUP // pods
        pair[1].generate_fabric("--pods", pods, "--groups", groups, "--nodes-per-group", GROUP)
        (pair[0].dir / "topology.conf").write_text((pair[1].dir / "topology.conf").read_text())
        for cluster in pair:
            cluster.boot()
        yield pair


def run_all(cluster: Cluster, commands: Sequence[Sequence[str]]) -> None:
    cluster.run("sh", "-e", stdin="\n".join(map(shlex.join, commands)), timeout=1800)


def allocation_ms(cluster: Cluster, *request: str) -> float:
    """By slurmctld's own timer around the whole request."""
    job = cluster.allocate("-t60", *request)
    line = rf"_slurm_rpc_allocate_resources:? JobId={job} NodeList=\S+ usec=(\d+)"
    return int(wait_for(lambda: re.search(line, cluster.log()), "the log line")[1]) / 1000


def controller_mib(cluster: Cluster) -> float:
    status = cluster.out("cat", f"/proc/{cluster.controller_pid()}/status")
    return int(re.findall(r"VmRSS:\s+(\d+)", status)[0]) / 1024


def report(measure: str, unit: str, stock: float, ours: float) -> None:
    print(f"{measure:<56}{stock:>10.2f}{ours:>10.2f} {unit:<4}{stock / ours:>7.2f}x", flush=True)


def bench_allocation(nodes: int, samples: int) -> None:
    with clusters(nodes) as pair:
        for state in ("idle", "half busy"):
            if state == "half busy":
                occupy_half(pair, nodes)
            for shape, option in SHAPES.items():
                times = [[allocation_ms(c, "-N8", option) for c in pair] for _ in range(samples)]
                stock, ours = (statistics.median(column) for column in zip(*times, strict=True))
                report(f"8 of {nodes} nodes, {shape}, {state}", "ms", stock, ours)
        assert "railyard" in pair[1].job("1").lower(), "the plugin did not place the jobs"
        report(f"slurmctld's resident memory, {nodes} nodes", "MiB", *map(controller_mib, pair))


def occupy_half(pair: Sequence[Cluster], nodes: int) -> None:
    """Fill a random half of the idle nodes."""
    for cluster in pair:
        idle = cluster.hostnames(cluster.out("sinfo", "--noheader", "--states=idle", "--format=%N"))
        half = Random(nodes).sample(idle, len(idle) // 2)
        for first in range(0, len(half), 1024):
            cluster.allocate(
                "-t60", "--gpus-per-node=8", "-w", ",".join(half[first : first + 1024])
            )


def backfill_state(cluster: Cluster) -> tuple[int, float, int]:
    """Finished cycles, the backfill thread's CPU seconds, and the depth of the last cycle."""
    stats = cluster.out("sdiag").split("Backfilling stats")[1]
    cycles = int(re.findall(r"Total cycles: (\d+)", stats)[0])
    depth = int(re.findall(r"Last depth cycle: (\d+)", stats)[0])
    thread = (
        f"cat $(dirname $(grep -lx bckfl /proc/{cluster.controller_pid()}/task/*/comm))/schedstat"
    )
    return cycles, int(cluster.out("sh", "-c", thread).split()[0]) / 1e9, depth


def backfill_cycle_seconds(cluster: Cluster) -> float:
    """CPU time for each cycle while the partition is briefly up. No cycle runs while it is down."""
    before = backfill_state(cluster)
    cluster.run("scontrol", "update", "partitionname=all", "state=up")
    wait_for(lambda: backfill_state(cluster)[0] > before[0], "a backfill cycle", timeout=900)
    after = backfill_state(cluster)
    cluster.run("scontrol", "update", "partitionname=all", "state=down")
    assert after[2] == 1000, f"the cycle tested {after[2]} jobs"
    return (after[1] - before[1]) / (after[0] - before[0])


def bench_backfill(samples: int, nodes: int = 1024) -> None:
    rng = Random(1)
    running = [
        [
            "salloc",
            "--no-shell",
            f"-wn[{n}-{n + 7}]",
            "--gpus-per-node=8",
            f"-t{rng.randint(60, 1440)}",
        ]
        for n in range(1, nodes, 8)
    ]
    pending = [
        [
            "sbatch",
            f"-N{rng.choice((1, 1, 2, 2, 4, 8, 16, 32))}",
            f"--gpus-per-node={rng.choice((2, 4, 8, 8))}",
            f"-t{rng.randint(30, 720)}",
            "--wrap=true",
        ]
        for _ in range(1000)
    ]
    close = ["scontrol", "update", "partitionname=all", "state=down"]
    with clusters(nodes, f"SchedulerParameters={BACKFILL}") as pair:
        for cluster in pair:
            run_all(cluster, [*running, close, *pending])
        times = [[backfill_cycle_seconds(c) for c in pair] for _ in range(samples)]
        stock, ours = (statistics.median(column) for column in zip(*times, strict=True))
        report(f"backfill over 1000 jobs, {nodes} busy nodes (CPU)", "s", stock, ours)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="*", default=[1024, 16384], help="2^N, 1024 up")
    parser.add_argument("--samples", type=int, default=11, help="allocations for each median")
    parser.add_argument("--cycles", type=int, default=1, help="backfill cycles; 0 skips them")
    options = parser.parse_args()
    print(f"{'':<56}{'stock':>10}{'Railyard':>10} {'':<4}{'ratio':>8}")
    for nodes in options.nodes:
        bench_allocation(nodes, options.samples)
    if options.cycles:
        bench_backfill(options.cycles)


if __name__ == "__main__":
    main()
