#!/usr/bin/env python3
"""Time `railyard report` on long histories, beside jq on the same files. Use an optimized build.

RAILYARD_BUILD names the build. jq only counts the jobs and sums their GPU time, which also checks
the report's figures.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from rig.history import cost, job
from rig.programs import BIN, Word

JOBS_IN_A_FILE = 11_000
SUMS = "reduce inputs as $j ([0, 0]; [.[0] + 1, .[1] + $j.gpus * ($j.end - $j.start) / 3600])"


def write_jobs(folder: Path, first: int, last: int) -> None:
    """A job every half minute, from 500 users in 8 partitions."""
    draw = random.Random(first)
    for start in range(first, last, JOBS_IN_A_FILE):
        with (folder / "jobs" / f"{start + 1:08}.jsonl").open("w") as file:
            for number in range(start + 1, min(start + JOBS_IN_A_FILE, last) + 1):
                nodes, node = 2 ** draw.choice([0, 0, 0, 1, 2, 3, 6]), draw.randrange(1000, 3000)
                hosts = f"gpu[{node}-{node + nodes - 1}]"
                hops = draw.choice([0, 0, 0.533]) if nodes > 1 else 0
                verdict = f"placed {cost('', hops)} hosts={hosts} in=group{node // 32}"
                owner = {"uid": 1000 + draw.randrange(500), "partition": f"p{draw.randrange(8)}"}
                size = {"nodes": nodes, "gpus": 8 * nodes, "hosts": hosts}
                record = job(number, 1_700_000_000 + 30 * number, verdict, **(owner | size))
                file.write(json.dumps(record, separators=(",", ":")) + "\n")


def measure(*command: Word) -> tuple[Any, float, float]:
    """Its JSON, its CPU seconds and its peak MiB. time(1) is small, so the peak is not Python's."""
    words = ["/usr/bin/time", "--format=%U %S %M", *map(str, command)]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    user, system, kib = map(float, done.stderr.split()[-3:])
    return json.loads(done.stdout), user + system, kib / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    most = parser.parse_args().jobs
    print(f"{'jobs':>9}{'files MiB':>11}{'report s':>10}{'peak MiB':>10}{'jq s':>8}{'ratio':>7}")
    with tempfile.TemporaryDirectory() as name:
        folder, written = Path(name), 0
        (folder / "jobs").mkdir()
        for jobs in (most // 100, most // 10, most):
            write_jobs(folder, written, jobs)
            written, files = jobs, sorted((folder / "jobs").iterdir())
            report, ours, peak = measure(BIN / "railyard", "report", "--history", folder, "--json")
            (count, hours), theirs, _ = measure("jq", "-n", SUMS, *files)
            if (report["jobs"], round(report["gpu_hours"])) != (count, round(hours)):
                sys.exit(f"the report differs from jq's {count} jobs and {hours} GPU-hours")
            size = sum(file.stat().st_size for file in files) / 2**20
            print(f"{jobs:9}{size:11.0f}{ours:10.2f}{peak:10.1f}{theirs:8.2f}{ours / theirs:7.2f}")


if __name__ == "__main__":
    main()
