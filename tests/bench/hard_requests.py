#!/usr/bin/env python3
"""slurmctld's CPU time for the requests that cost Railyard most, beside stock Slurm's.

Stock gets each request without the --rails options. RAILYARD_BUILD names an optimized build.
"""

import argparse
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from controller import (
    BACKFILL,
    backfill_cycle_seconds,
    clusters,
    print_heading,
    report,
    request_cpu_ms,
    run_all,
)
from real_queue import LIBSLURM

from rig.cluster import Cluster
from rig.programs import wait_for
from rig.waiting import configure

QUIET = "SlurmctldDebug=error"


def words_for(pair: Sequence[Cluster], cluster: Cluster, request: str) -> list[str]:
    return [word for word in request.split() if cluster is pair[1] or "--rails" not in word]


def forecast_ms(cluster: Cluster, words: Sequence[str]) -> float:
    before = request_cpu_ms(cluster)
    cluster.run("sbatch", "--test-only", "-t1-0", *words, "--wrap=true")
    return request_cpu_ms(cluster) - before


def attempt_ms(cluster: Cluster, words: Sequence[str]) -> float:
    """One attempt to start. Nodes with no slurmd are never freed, so each sample takes new ones."""
    before = request_cpu_ms(cluster)
    cluster.run("salloc", "--no-shell", "--immediate", "-t1-0", *words, status=None)
    return request_cpu_ms(cluster) - before


def compare(
    title: str,
    pair: Sequence[Cluster],
    request: str,
    samples: int,
    measure: Callable[[Cluster, Sequence[str]], float] = forecast_ms,
) -> None:
    times = [[measure(c, words_for(pair, c, request)) for c in pair] for _ in range(samples)]
    shown = request.replace("--gpus-per-node=", "x").replace("--rails-", "").replace("--rails=", "")
    report(f"{title} {shown}", "ms", times)


def scatter(pair: Sequence[Cluster], nodes: int) -> None:
    """40 jobs, each with one GPU on a random 18th of the nodes."""
    for cluster in pair:
        rng = Random(nodes)
        hosts = [[f"n{n + 1}" for n in rng.sample(range(nodes), nodes // 18)] for _ in range(40)]
        for some in hosts:
            where = ("-w", ",".join(some), "--gpus-per-node=1", f"-t{rng.randrange(60, 2000)}")
            cluster.run("salloc", "--no-shell", "--immediate", *where, status=None)


def bench_shapes(nodes: int, racks: bool, samples: int) -> None:
    title = f"{nodes}{' in racks' if racks else ''}:"
    with clusters(nodes, racks=racks) as pair:
        configure(pair[1], "InteractiveWait=yes")
        scatter(pair, nodes)
        for size in (64, nodes // 2, nodes * 7 // 8):
            layout = f"--rails-layout=tp=4,dp=16,pp={size // 16}"
            for shape in ("", "--rails-segment=2", "--rails-segment=16", layout):
                for rails in ("auto", "strict"):
                    request = f"-N{size} --gpus-per-node=4 {shape} --rails={rails}"
                    compare(title, pair, request, samples)
        compare(title, pair, f"--gpus={nodes * 4} --rails-segment=2 --rails=strict", samples)
        for shape in ("", "--rails-segment=2", "--rails-layout=tp=6,dp=4,pp=4"):
            for rails in ("auto", "strict"):
                request = f"-N16 --gpus-per-node=6 {shape} --rails={rails}"
                compare(f"{title} start", pair, request, 3, attempt_ms)


def bench_shadow(nodes: int, samples: int) -> None:
    with clusters(nodes) as pair:
        configure(pair[1], "Mode=shadow", "InteractiveWait=yes")
        scatter(pair, nodes)
        for request in ("--gpus=1", "-N8 --gpus-per-node=4", "-N32 --gpus-per-node=6"):
            compare(f"{nodes}: shadow start", pair, request, samples, attempt_ms)


def bench_preemption(jobs_per_node: int, samples: int, nodes: int = 1024) -> None:
    """Both controllers start from one saved state."""
    urgent = "PartitionName=urgent Nodes=ALL PriorityTier=2"
    with clusters(nodes, QUIET, "MaxJobCount=200000", urgent, cores=jobs_per_node) as pair:
        pair[1].stop_daemon(pair[1].controller_pid())
        save_small_jobs(pair[0], nodes, jobs_per_node)
        shutil.copytree(pair[0].dir / "state", pair[1].dir / "state", dirs_exist_ok=True)
        for cluster in pair:
            cluster.append("slurm.conf", "PreemptType=preempt/partition_prio", "PreemptMode=CANCEL")
            cluster.launch_controller(timeout=900)
        wait_for(lambda: bool(pair[1].plugin_status()["map_scanned_at"]), "the map")
        for size in (2, 64):
            request = f"-purgent -N{size} --exclusive"
            for cluster in pair:
                said = cluster.run("sbatch", "--test-only", *request.split(), "--wrap=true").stderr
                assert "Preempts:" in said, said
            compare(f"preemption among {nodes * jobs_per_node} jobs:", pair, request, samples)


def save_small_jobs(cluster: Cluster, nodes: int, each: int) -> None:
    """Leaves the controller stopped. Without `defer`, or with preemption, Slurm would go through
    all jobs for each new one."""
    source = Path(__file__).with_name("small_jobs.c")
    links = (f"-Wl,-rpath={Path(LIBSLURM).parent}", LIBSLURM)
    cluster.run("cc", "-O2", source, "-o", "small_jobs", *links)
    deferred = "SchedulerParameters=defer,sched_interval=5,max_sched_time=600,bf_interval=-1"
    cluster.stop_daemon(cluster.controller_pid())
    cluster.append("slurm.conf", deferred)
    cluster.launch_controller()
    cluster.run("./small_jobs", nodes, each, timeout=7200)
    wait_for(lambda: not cluster.out("squeue", "-htPD"), "the jobs to start", timeout=3600)
    assert len(cluster.out("squeue", "-htR", "-o%A").split()) == nodes * each
    cluster.stop_daemon(cluster.controller_pid())
    cluster.replace("slurm.conf", deferred, "")


def bench_backfill(nodes: int = 1024) -> None:
    rng = Random(1)
    running = [
        f"salloc --no-shell -wn[{n}-{n + 7}] --gpus-per-node=8 -t{rng.randint(60, 1440)}"
        for n in range(1, nodes, 8)
    ]
    kinds = ("--rails-segment=4", "--rails=strict", "--rails=strict --rails-segment=2")
    pending = [
        f"sbatch -N{rng.choice((4, 8, 16, 64))} --gpus-per-node=8 -t{rng.randint(30, 720)} "
        f"{rng.choice(kinds)} --wrap=true"
        for _ in range(200)
    ]
    commands = [*running, "scontrol update partitionname=all state=down", *pending]
    for racks in (False, True):
        with clusters(nodes, f"SchedulerParameters={BACKFILL}", racks=racks) as pair:
            for cluster in pair:
                run_all(cluster, [words_for(pair, cluster, command) for command in commands])
            times = [[backfill_cycle_seconds(cluster, len(pending)) for cluster in pair]]
            where = f"{nodes}{' in racks' if racks else ''}"
            report(f"{where}: backfill over 200 strict or segmented jobs", "s", times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["shapes", "shadow", "backfill", "preemption"])
    parser.add_argument("--nodes", type=int, nargs="+", default=[1024, 4096, 16384])
    parser.add_argument("--samples", type=int, default=5)
    parser.add_argument("--jobs-per-node", type=int, default=98, help="of 1,024, for preemption")
    options = parser.parse_args()
    print_heading()
    for nodes in options.nodes:
        for racks in (False, True) if "shapes" in options.parts else ():
            bench_shapes(nodes, racks, options.samples)
        if "shadow" in options.parts:
            bench_shadow(nodes, options.samples)
    if "backfill" in options.parts:
        bench_backfill()
    if "preemption" in options.parts:
        bench_preemption(options.jobs_per_node, options.samples)


if __name__ == "__main__":
    main()
