"""The time of a sweep that measures the jobs' traffic, against one that does not.

Both read every port's error counters on one simulated fabric, at the default CounterRate, beside a
slurmctld whose nodes all run jobs. For the second, the devices deny having traffic counters. Use an
optimized build:
    RAILYARD_BUILD=build python3 tests/bench/traffic_sweep.py
"""

import argparse
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from rig.cluster import Cluster
from rig.daemon import Daemon
from rig.programs import railyard, run, wait_for
from rig.subnet import Subnet

NODES_PER_GROUP = 32
NODES_PER_JOB = 16


def time_sweeps(daemon: Daemon, env: dict[str, str], count: int) -> list[float]:
    """After two, since the cables take turns and a first reading is only a baseline."""
    daemon.launch(env=env)
    times = []
    for done in range(2 + count):
        start = time.time()
        if done > 0:
            daemon.signal("HUP")
        while daemon.sweeps() <= done:
            time.sleep(0.05)
        times.append(time.time() - start)
    daemon.stop()
    return times[2:]


def measure(cluster: Cluster, shape: list[str], nodes: int, sweeps: int) -> None:
    library, dump = cluster.dir / "intercept.so", cluster.dir / "fabric.ibnd"
    source = Path(__file__).resolve().parents[1] / "fabric/intercept.c"
    run("cc", "-shared", "-fPIC", "-o", library, source, "-ldl")
    railyard("generate", *shape, "--inventory", cluster.state_dir / "inventory", "-o", dump)
    daemon = Daemon(Subnet(cluster, dump), CollectInventories="no")
    daemon.once()
    railyard("export", "--map", daemon.map, "--format=tree", "-o", cluster.dir / "topology.conf")
    cluster.boot()
    wait_for(lambda: "Health=" in cluster.out("scontrol", "show", "topology"), "the map")
    for _ in range(nodes // NODES_PER_JOB):
        cluster.allocate(f"-N{NODES_PER_JOB}", "--gpus-per-node=8")
    preload = {"LD_PRELOAD": str(library)}
    (cluster.state_dir / "traffic/jobs/counters.json").unlink()
    without = time_sweeps(daemon, preload | {"NO_TRAFFIC_COUNTERS": "1"}, sweeps)
    with_traffic = time_sweeps(daemon, preload, sweeps)
    measured = (cluster.state_dir / "traffic/jobs/running.jsonl").read_text().count("\n")
    assert measured == nodes // NODES_PER_JOB
    print(f"{nodes} nodes x 8 HCAs, {measured} jobs; wall-clock seconds of each sweep")
    for name, times in (("without", without), ("with", with_traffic)):
        print(f"{name:8}", *(f"{seconds:6.1f}" for seconds in times))
    mean = statistics.mean(with_traffic) / statistics.mean(without)
    print(
        f"ratio {mean:.2f}, at worst {max(with_traffic) / min(without):.2f} (target: at most 1.3)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=4)
    parser.add_argument("--groups", type=int, default=8, help="of 32 nodes, in each pod")
    parser.add_argument("--sweeps", type=int, default=2)
    options = parser.parse_args()
    shape = [f"--pods={options.pods}", f"--groups={options.groups}", "--rails=8"]
    nodes = options.pods * options.groups * NODES_PER_GROUP
    cluster = Cluster(Path(tempfile.mkdtemp(prefix="ry-")), f"n[1-{nodes}]", ghost=True)
    try:
        measure(cluster, [*shape, f"--nodes-per-group={NODES_PER_GROUP}"], nodes, options.sweeps)
    finally:
        cluster.close()
        shutil.rmtree(cluster.dir)


if __name__ == "__main__":
    main()
