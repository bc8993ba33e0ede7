#!/usr/bin/env python3
"""Run an outside judge against a real Slurm, first stock and then with the plugins.

The judge is a Python program that is run as JUDGE DUMP TRACE --skip N inside the cluster. It starts
jobs with salloc, adds $SALLOC_OPTIONS to them, and prints one JSON object of measures.
RAILYARD_BUILD names the build.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from rig.cluster import Cluster
from rig.programs import railyard, railyard_json


def judge(options: argparse.Namespace, skip: int, stock: bool) -> dict[str, float]:
    """On a new cluster with a slurmd for each host of the dump."""
    with tempfile.TemporaryDirectory(prefix="ry-") as name:
        rail_map = Path(name) / "map.json"
        railyard("discover", "--from", options.dump, "-o", rail_map)
        groups = railyard_json("show", "--map", rail_map)["groups"]
        hosts = ",".join(node for group in groups for node in group["nodes"])
        cluster = Cluster(Path(name), hosts, stock=stock)
        try:
            tree = railyard("export", "--map", rail_map, "--format", "tree").stdout
            (cluster.dir / "topology.conf").write_text(tree)
            rail_map.rename(cluster.map)
            cluster.append("slurm.conf", "MinJobAge=10")
            cluster.boot()
            command = (options.judge, options.dump, options.trace, "--skip", skip, *options.more)
            env = {"SALLOC_OPTIONS": "" if stock else "--rails=now"}
            return dict(
                json.loads(cluster.out(sys.executable, "-B", *command, env=env, timeout=7200))
            )
        finally:
            cluster.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to the judge.")
    for name in ("judge", "dump", "trace"):
        parser.add_argument(name, type=lambda path: Path(path).resolve())
    parser.add_argument("--skip", type=int, nargs="+", default=[10000, 20000], help="the windows")
    parser.add_argument("--no-stock", action="store_true", help="leave the baseline out")
    options, more = parser.parse_known_args()
    options.more = more
    for skip in options.skip:
        stock = {} if options.no_stock else judge(options, skip, stock=True)
        for measure, ours in judge(options, skip, stock=False).items():
            line = f"{skip:<8}{measure:<22} Railyard {ours:10.3f}"
            if stock.get(measure):
                line += f"   stock {stock[measure]:10.3f}   ratio {ours / stock[measure]:.3f}"
            print(line, flush=True)


if __name__ == "__main__":
    main()
