"""CPU time and peak memory of `railyard discover --from` or `--lldp`, as the fabric grows.

Use an optimized build:
    RAILYARD_BUILD=build python3 tests/bench/dump_to_map.py
"""

import argparse
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from rig.programs import BIN, railyard

#: Pods, groups in a pod, and nodes in a group, each node with 8 HCAs.
SIZES = [(3, 21, 26), (4, 32, 32), (8, 32, 32), (16, 32, 32)]
LARGEST = (16, 128, 32)


@dataclass
class Fabric:
    nodes: int
    dump: Path
    seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0


def generate(folder: Path, pods: int, groups: int, per_group: int, lldp: bool) -> Fabric:
    nodes = pods * groups * per_group
    dump = folder / f"{nodes}.input"
    size = (f"--pods={pods}", f"--groups={groups}", f"--nodes-per-group={per_group}")
    output = [f"--lldp={dump}"] if lldp else ["--sharp", f"--output={dump}"]
    railyard("generate", *size, "--shuffle-names", *output, timeout=1800)
    return Fabric(nodes, dump)


def discover(fabric: Fabric) -> None:
    rail_map = fabric.dump.with_suffix(".json")
    source = "--lldp" if fabric.dump.is_dir() else "--from"
    command = [str(BIN / "railyard"), "discover", f"{source}={fabric.dump}", f"--output={rail_map}"]
    site = {"SLURM_CONF": str(fabric.dump.parent / "slurm.conf")}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=site) as process:
        summary = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0 and f"{fabric.nodes} nodes, 8 rails" in summary, summary
    fabric.seconds.append(usage.ru_utime + usage.ru_stime)
    fabric.peak_bytes = max(fabric.peak_bytes, usage.ru_maxrss * 1024)


def report(fabrics: list[Fabric]) -> None:
    first = min(fabrics[0].seconds) / fabrics[0].nodes
    print("nodes  dump MB  CPU s  us/node  vs. smallest  peak MB  peak/dump")
    for fabric in fabrics:
        files = fabric.dump.iterdir() if fabric.dump.is_dir() else [fabric.dump]
        size, seconds = sum(file.stat().st_size for file in files), min(fabric.seconds)
        each = seconds / fabric.nodes
        print(
            f"{fabric.nodes:5}  {size / 1e6:7.1f}  {seconds:5.2f}  {each * 1e6:7.0f}  "
            f"{each / first:12.2f}  {fabric.peak_bytes / 1e6:7.0f}  {fabric.peak_bytes / size:9.1f}"
        )
    print("targets: the time for a node stays level, and peak/dump is under 10")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help="the least CPU time counts")
    parser.add_argument("--largest", action="store_true", help="also 65,536 nodes")
    parser.add_argument("--lldp", action="store_true", help="RoCE, with every table")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sizes = [*SIZES, LARGEST] if options.largest else SIZES
        fabrics = [generate(Path(folder), *size, options.lldp) for size in sizes]
        for _ in range(options.runs):
            for fabric in fabrics:
                discover(fabric)
        report(fabrics)


if __name__ == "__main__":
    main()
