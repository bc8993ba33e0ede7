"""Records a release's maps and answers, for test_answers.py to hold later builds to.

record.py RAILYARD FOLDER
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

SMALL = "--groups 3 --nodes-per-group 3 --rails 4"
FABRICS = {
    "sound": "--groups 2 --nodes-per-group 4 --storage-hcas 2 --management-hosts 1 --sharp",
    "pods": "--pods 2 --groups 2 --nodes-per-group 3 --rails 2 --shuffle-names",
    "islands": "--islands 2 --groups 2 --nodes-per-group 3 --rails 2",
    "faults": f"{SMALL} --slow n1:1 --dead n2:0 --swap n4:2 --stray n7:1 --lost-uplink n5:0",
    "missing-leaf": f"{SMALL} --missing-leaf n4:3 --descriptions numbered",
    "rail-only": f"{SMALL} --shape rail-only --swap n2:0",
    "shared-leaf": f"{SMALL} --shape shared-leaf --dead n3:1",
    "dragonfly": "--shape dragonfly+ --pods 3 --groups 2 --nodes-per-group 2 --rails 2",
    "torus": "--shape torus --pods 1 --groups 4 --nodes-per-group 1 --rails 1",
}
QUESTIONS = [
    "show --no-slurm --json",
    "show --no-slurm -n n2,n4 --json",
    "check --json",
    "export --format tree",
    "export --format block",
    "place -N5 --json",
    "place -N3 --gpus-per-node 2 --used-gpus n1:0-2 --used-gpus n3:4-5 --json",
    "replay @TRACE@ --policy tree-model,block-model,now --quiet --json",
]


def trace_text() -> str:
    draw = random.Random(1)
    rows = ["id,submit,duration,gpus,nodes"]
    for job in range(150):
        nodes = draw.choice([1, 1, 2, 2, 3, 4])
        gpus = nodes * draw.choice([1, 2, 4, 8, 8])
        rows.append(f"{job},{job * 400},{draw.randrange(100, 5000)},{gpus},{nodes}")
    return "\n".join(rows) + "\n"


def record(program: Path, folder: Path, scratch: Path) -> None:
    def ask(line: str) -> str:
        env = {**os.environ, "SLURM_CONF": str(scratch / "slurm.conf")}
        done = subprocess.run(
            [str(program), *line.split()], env=env, capture_output=True, text=True, check=False
        )
        if done.returncode > 1:
            sys.exit(done.stderr)
        return done.stdout

    trace = folder / "trace.csv"
    trace.write_text(trace_text())
    for name, options in FABRICS.items():
        stored, made = folder / f"{name}.map.json", scratch / name
        ask(f"generate {options} --inventory {made} -o {made}.ibnd")
        ask(f"discover --from {made}.ibnd --inventory {made} -o {stored}")
        lines = [json.dumps(options)]
        for question in QUESTIONS:
            said = ask(f"{question.replace('@TRACE@', str(trace))} --map {stored}")
            answer = json.loads(said) if "--json" in question else said.splitlines()
            lines.append(json.dumps([question, answer], separators=(",", ":")))
        (folder / f"{name}.answers").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        record(Path(sys.argv[1]), Path(sys.argv[2]), Path(temporary))
