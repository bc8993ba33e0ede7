#!/usr/bin/env python3
"""Time a real slurmctld with and without the plugins, side by side. Use an optimized build.

RAILYARD_BUILD names the build. The nodes have no slurmd, so only the controller is measured.
The two take turns, so that a machine's load falls on both. On a busy one, use `nice -n -10`.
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
from rig.fabrics import edited_map, halve
from rig.programs import wait_for

GROUP, RACK, LEAST_POD, MOST_PODS = 32, 18, 512, 16
SHAPES = {"8 GPUs a node": "--gpus-per-node=8", "4 GPUs a node": "--gpus-per-node=4"}
BACKFILL = "bf_interval=2,bf_max_job_test=1000,bf_max_time=600,bf_continue,bf_window=10080"
# Stands in for every slurmd and never answers, so that no node is found to be unresponsive.
SILENT_SLURMD = '$s = IO::Socket::INET->new(LocalAddr => "127.0.0.1:6818", Listen => 4096); sleep'

# Slurm 22.05 gives each request a thread of its own. The process's clock also counts those that
# have ended, and is read again if a lasting thread ran in between.
REQUEST_CPU = """
import glob, sys, time
pid = int(sys.argv[1])
def lasting():
    threads = glob.glob(f"/proc/{pid}/task/*/schedstat")
    try:
        return sum(int(open(thread).read().split()[0]) for thread in threads)
    except OSError:
        return None
while True:
    first, total, second = lasting(), time.clock_gettime_ns(~pid << 3 | 2), lasting()
    if first is not None and first == second:
        break
    time.sleep(0.02)
print(total - first)
"""


@contextmanager
def clusters(
    nodes: int,
    *settings: str,
    own_lines: bool = False,
    thin: bool = False,
    racks: bool = False,
    cores: int = 32,
) -> Iterator[Sequence[Cluster]]:
    """Stock, then Railyard, on the same three-tier fabric and topology.conf."""
    with ExitStack() as stack:
        pair = []
        for stock in (True, False):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ry-")))
            pair.append(cluster := Cluster(folder, f"n[1-{nodes}]", stock=stock, ghost=True))
            stack.callback(cluster.close)
            cluster.replace("slurm.conf", "MessageTimeout=60", "MessageTimeout=3000")
            cluster.replace("slurm.conf", "CoresPerSocket=16", f"CoresPerSocket={cores // 2}")
            cluster.append("slurm.conf", *settings)
            if own_lines:
                rest = " NodeAddr=127.0.0.1 State=IDLE\n"
                lines = "".join(f"NodeName=n{n}{rest}" for n in range(1, nodes + 1))
                cluster.replace("slurm.conf", f"NodeName=n[1-{nodes}]{rest}", lines)
            cluster.spawn("perl", "-MIO::Socket::INET", "-e", SILENT_SLURMD, log=folder / "silent")
        pods = min(nodes // LEAST_POD, MOST_PODS)
        groups = nodes // GROUP // pods
        shape = ("--pods", pods, "--groups", groups, "--nodes-per-group", GROUP)
        pair[1].generate_fabric(*shape, f"--domain-size={RACK if racks else 0}")
        if thin:
            edited_map(pair[1].state_dir, lambda dump: halve(dump, "leaf", "spine"), *shape)
        (pair[0].dir / "topology.conf").write_text((pair[1].dir / "topology.conf").read_text())
        for cluster in pair:
            cluster.boot()
        yield pair


def run_all(cluster: Cluster, commands: Sequence[Sequence[str]]) -> None:
    cluster.run("sh", "-e", stdin="\n".join(map(shlex.join, commands)), timeout=1800)


def request_cpu_ms(cluster: Cluster) -> float:
    """All that slurmctld has used but in its lasting threads, which serve no request."""
    return int(cluster.out("python3", "-c", REQUEST_CPU, cluster.controller_pid())) / 1e6


def allocation_ms(cluster: Cluster, *request: str) -> tuple[float, float]:
    """By slurmctld's own timer around the whole request, and in CPU time."""
    before = request_cpu_ms(cluster)
    job = cluster.allocate("-t60", *request)
    line = rf"_slurm_rpc_allocate_resources:? JobId={job} NodeList=\S+ usec=(\d+)"
    microseconds = int(wait_for(lambda: re.search(line, cluster.log()), "the log line")[1])
    return microseconds / 1000, request_cpu_ms(cluster) - before


def clocks_of(cluster: Cluster) -> list[tuple[int, str]]:
    """Positions in what allocation_ms gives, with their names. The last is the best. Newer releases
    serve requests from lasting threads, so there only the timer tells."""
    return list(enumerate(("timer",) if cluster.version() >= (24, 11) else ("timer", "CPU")))


def controller_mib(cluster: Cluster) -> float:
    status = cluster.out("cat", f"/proc/{cluster.controller_pid()}/status")
    return int(re.findall(r"VmRSS:\s+(\d+)", status)[0]) / 1024


def print_heading() -> None:
    heads = "".join(f"{head:>10}" for head in ("stock", "Railyard", "worst", "worst"))
    print(f"{'':<76}{heads}{'ratio':>11}{'worst pair':>11}")


def report(measure: str, unit: str, pairs: Sequence[Sequence[float]]) -> None:
    """Each pair is stock's figure and Railyard's, taken one after the other."""
    stock, ours = zip(*pairs, strict=True)
    medians = statistics.median(stock), statistics.median(ours)
    figures = "".join(f"{figure:>10.2f}" for figure in (*medians, max(stock), max(ours)))
    ratios = medians[0] / medians[1], min(theirs / mine for theirs, mine in pairs)
    print(f"{measure:<72}{unit:<4}{figures}" + "".join(f"{r:>10.2f}x" for r in ratios), flush=True)


def bench_allocation(nodes: int, samples: int, own_lines: bool = False) -> None:
    size = f"{nodes} nodes" + (" on a line each" if own_lines else "")
    with clusters(nodes, own_lines=own_lines) as pair:
        for state in ("idle", "half busy"):
            if state == "half busy":
                occupy_half(pair, nodes)
            for shape, option in SHAPES.items():
                times = [[allocation_ms(c, "-N8", option) for c in pair] for _ in range(samples)]
                for i, clock in clocks_of(pair[0]):
                    pairs = [(stock[i], ours[i]) for stock, ours in times]
                    report(f"8 of {size}, {shape}, {state} ({clock})", "ms", pairs)
        verdict = pair[1].verdict("1")
        assert verdict and "stock" not in verdict, "the plugin did not place the jobs"
        report(f"slurmctld's resident memory, {size}", "MiB", [list(map(controller_mib, pair))])


def bench_layout(nodes: int, thin: bool) -> None:
    """Stock gets the same job without the layout. Five such jobs fit in each state."""
    job = ("-N512", "--gpus-per-node=8")
    options = ((), ("--rails-layout=tp=8,dp=32,pp=16",))
    with clusters(nodes, thin=thin) as pair:
        i, clock = clocks_of(pair[0])[-1]
        for state in ("idle", "half busy"):
            if state == "half busy":
                occupy_half(pair, nodes)
            times = [
                [allocation_ms(c, *job, *own)[i] for c, own in zip(pair, options, strict=True)]
                for _ in range(5)
            ]
            fabric = "2:1" if thin else "non-blocking"
            report(f"a layout on 512 of {nodes} nodes, {fabric}, {state} ({clock})", "ms", times)
        verdict = pair[1].verdict("1")
        assert "layout" in verdict and "stock" not in verdict, "the plugin did not place the jobs"


def bench_racks(nodes: int) -> None:
    """NVLink domains that do not nest in the groups, and of which stock knows nothing."""
    with clusters(nodes, racks=True) as pair:
        i, clock = clocks_of(pair[0])[-1]
        for state in ("idle", "half busy"):
            if state == "half busy":
                occupy_half(pair, nodes)
            for size in (8, 64, 512):
                job = (f"-N{size}", "--gpus-per-node=8")
                times = [[allocation_ms(c, *job)[i] for c in pair] for _ in range(5)]
                report(f"{size} of {nodes} nodes in NVLink domains, {state} ({clock})", "ms", times)
        assert pair[1].verdict("1")["domains"] == "1", "the plugin did not place the jobs"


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


def backfill_cycle_seconds(cluster: Cluster, jobs: int = 1000) -> float:
    """CPU time for each cycle while the partition is briefly up. No cycle runs while it is down."""
    before = backfill_state(cluster)
    cluster.run("scontrol", "update", "partitionname=all", "state=up")
    wait_for(lambda: backfill_state(cluster)[0] > before[0], "a backfill cycle", timeout=900)
    after = backfill_state(cluster)
    cluster.run("scontrol", "update", "partitionname=all", "state=down")
    assert after[2] == jobs, f"the cycle tested {after[2]} jobs"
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
    for racks in (False, True):
        with clusters(nodes, f"SchedulerParameters={BACKFILL}", racks=racks) as pair:
            for cluster in pair:
                run_all(cluster, [*running, close, *pending])
            times = [[backfill_cycle_seconds(c) for c in pair] for _ in range(samples)]
            where = f"{nodes} busy nodes{' in racks' if racks else ''}"
            report(f"backfill over 1000 jobs, {where} (CPU)", "s", times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="*", default=[1024, 16384], help="2^N, 1024 up")
    parser.add_argument("--samples", type=int, default=21, help="allocations for each median")
    parser.add_argument(
        "--own-lines",
        type=int,
        nargs="*",
        default=[16384],
        help="as --nodes, with one NodeName line for each node",
    )
    parser.add_argument("--cycles", type=int, default=1, help="backfill cycles; 0 skips them")
    parser.add_argument(
        "--layouts", type=int, nargs="*", default=[16384], help="as --nodes, 8192 up, for layouts"
    )
    parser.add_argument(
        "--racks", type=int, nargs="*", default=[16384], help="as --layouts, for NVLink domains"
    )
    options = parser.parse_args()
    print_heading()
    for nodes in options.nodes:
        bench_allocation(nodes, options.samples)
    for nodes in options.own_lines:
        bench_allocation(nodes, options.samples, own_lines=True)
    for nodes in options.layouts:
        for thin in (False, True):
            bench_layout(nodes, thin)
    for nodes in options.racks:
        bench_racks(nodes)
    if options.cycles:
        bench_backfill(options.cycles)


if __name__ == "__main__":
    main()
