"""Time from the start of railyardd to a published map, against ibnetdiscover alone.

Both run in turn on one simulated fabric. Use an optimized build:
    RAILYARD_BUILD=build python3 tests/bench/live_scan.py
"""

import argparse
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from rig.daemon import Daemon
from rig.programs import railyard
from rig.sandbox import Sandbox
from rig.subnet import Subnet

NODES_PER_GROUP = 32


def time_peer(subnet: Subnet) -> float:
    start = time.time()
    subnet.run("ibnetdiscover", subnet.dir / "peer.ibnd")
    return time.time() - start


def time_daemon(daemon: Daemon, nodes: int) -> tuple[float, float]:
    """Seconds until the map is in place, and until `--once` has also read counters and ended."""
    for path in daemon.state_dir.glob("*.*"):
        path.unlink()
    start = time.time()
    daemon.once()
    ended = time.time()
    assert daemon.metrics()["railyard_nodes"] == nodes
    assert daemon.findings() == []
    # The rename that publishes the map is its last change of status.
    return daemon.map.stat().st_ctime - start, ended - start


def measure(sandbox: Sandbox, pods: int, groups: int, runs: int) -> None:
    dump, nodes = sandbox.dir / "fabric.ibnd", pods * groups * NODES_PER_GROUP
    shape = (f"--pods={pods}", f"--groups={groups}", f"--nodes-per-group={NODES_PER_GROUP}")
    inventory = sandbox.dir / "railyard" / "inventory"
    railyard("generate", *shape, "--rails=8", "--inventory", inventory, "-o", dump)
    daemon = Daemon(Subnet(sandbox, dump))
    print(f"{nodes} nodes x 8 HCAs, with inventories; wall-clock seconds")
    print("run  ibnetdiscover  map published  --once ended  ratio")
    ratios = []
    for run in range(1, runs + 1):
        peer = time_peer(daemon.subnet)
        published, ended = time_daemon(daemon, nodes)
        ratios.append(published / peer)
        print(f"{run:3}  {peer:13.2f}  {published:13.2f}  {ended:12.2f}  {ratios[-1]:5.2f}")
    print(f"median ratio {statistics.median(ratios):.2f} (target: at most 1.2)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=4)
    parser.add_argument("--groups", type=int, default=8, help="of 32 nodes, in each pod")
    parser.add_argument("--runs", type=int, default=7)
    options = parser.parse_args()
    sandbox = Sandbox(Path(tempfile.mkdtemp(prefix="ry-")))
    try:
        measure(sandbox, options.pods, options.groups, options.runs)
    finally:
        sandbox.close()
        shutil.rmtree(sandbox.dir)


if __name__ == "__main__":
    main()
