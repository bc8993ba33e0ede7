#!/usr/bin/env python3
"""Time the launch of a step with and without the SPANK plugin. Use an optimized build.

RAILYARD_BUILD names the build. srun and slurmstepd read plugstack.conf at every launch, so both
kinds of launch take turns in one allocation of one cluster.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from rig.cluster import Cluster
from rig.nodes import make_nodes
from rig.programs import wait_for

STEPS = {
    "1 node, 1 task": ["-N1", "-n1"],
    "1 node, 8 tasks": ["-N1", "-n8"],
    "4 nodes, 32 tasks": ["-N4", "-n32", "--ntasks-per-node=8"],
}
JOB = ["-N4", "--exclusive", "--gpus-per-node=8"]


def time_launches(pairs: int) -> dict[str, list[dict[str, float]]]:
    """Runs inside the allocation, in the cluster's folder."""
    plugstack = Path("plugstack.conf")
    stacks = {"without": "", "with": plugstack.read_text()}
    seconds: dict[str, list[dict[str, float]]] = {name: [] for name in STEPS}
    for turn in range(pairs):
        for name, options in STEPS.items():
            pair: dict[str, float] = {}
            seconds[name].append(pair)
            for kind in sorted(stacks, reverse=turn % 2 == 0):
                plugstack.write_text(stacks[kind])
                start = time.perf_counter()
                done = subprocess.run(
                    ["srun", "--overlap", *options, "printenv"], capture_output=True, check=True
                )
                pair[kind] = time.perf_counter() - start
                if (b"RAILYARD_HCAS=" in done.stdout) != (kind == "with"):
                    sys.exit(f"the launch {kind} the plugin had the wrong variables")
    return seconds


def report(seconds: dict[str, list[dict[str, float]]]) -> None:
    print(f"{'step':20}{'without':>10}{'with':>10}{'ratio':>8}{'fastest tenth':>15}")
    for name, pairs in seconds.items():
        plain, hinted = ([pair[kind] for pair in pairs] for kind in ("without", "with"))
        ratio = statistics.median(pair["with"] / pair["without"] for pair in pairs)
        calm = statistics.quantiles(hinted, n=10)[0] / statistics.quantiles(plain, n=10)[0]
        medians = "".join(f"{1000 * statistics.median(each):7.1f} ms" for each in (plain, hinted))
        print(f"{name:20}{medians}{ratio:8.3f}{calm:15.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=150, help="launches of each kind and step")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        print(json.dumps(time_launches(options.pairs)))
        return
    with tempfile.TemporaryDirectory(prefix="ry-") as folder:
        cluster = Cluster(Path(folder), "n[1-4]")
        try:
            fabric = ("--groups", 1, "--nodes-per-group", 4, "--storage-hcas", 2)
            cluster.append("railyard.conf", make_nodes(cluster.state_dir, {}, *fabric))
            cluster.boot()
            wait_for(lambda: "RAILYARD_HCAS" in cluster.out("srun", *JOB, "printenv"), "the map")
            driver = (
                sys.executable,
                Path(__file__).resolve(),
                "--inside",
                "--pairs",
                options.pairs,
            )
            report(json.loads(cluster.out("salloc", *JOB, *driver, timeout=3600)))
        finally:
            cluster.close()


if __name__ == "__main__":
    main()
