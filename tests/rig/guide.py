"""The recipes of docs/user-guide.md, and a cluster whose names do not follow its cabling."""

import json
import re
from collections.abc import Sequence

from rig.cluster import Cluster
from rig.fabrics import halve
from rig.nodes import make_nodes
from rig.programs import SOURCE, Word, railyard, wait_for


def recipes(page: str, heading: str) -> list[str]:
    """The shell examples under a heading of the manual."""
    section = (SOURCE / "docs" / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"```bash\n(.*?)```", section, re.S)


def recipe(heading: str, position: int = 0) -> str:
    """One of those of the user's guide."""
    return recipes("user-guide.md", heading)[position]


def boot_shuffled(cluster: Cluster, rails: int) -> None:
    """For nodes n[1-8], with a GPU for each rail: two groups of four, on leaves that are 2:1."""
    shape = ("--groups", 2, "--nodes-per-group", 4, "--rails", rails, "--gpus", rails)
    state = cluster.state_dir
    cluster.append("railyard.conf", make_nodes(state, {}, *shape, "--shuffle-names", "--seed", 5))
    dump = state / "fabric.ibnd"
    dump.write_text(halve(dump.read_text(), "leaf", "spine"))
    railyard("discover", "--from", dump, "--inventory", state / "inventory", "-o", cluster.map)
    tree = railyard("export", "--map", cluster.map, "--format", "tree").stdout
    (cluster.dir / "topology.conf").write_text(tree)
    cluster.append("slurm.conf", "SchedulerParameters=batch_sched_delay=0,bf_interval=1")
    cluster.boot()
    wait_for(lambda: "RAILYARD_GROUP" in cluster.out("srun", "printenv"), "the map to be loaded")


def groups_of(cluster: Cluster) -> list[list[str]]:
    shown = json.loads(railyard("show", "--map", cluster.map, "--json").stdout)
    return [group["nodes"] for group in shown["groups"]]


def crossings(cluster: Cluster, ring: Sequence[str]) -> int:
    """How often a ring passes from one of the two groups to the other."""
    first = groups_of(cluster)[0]
    return sum(
        (a in first) != (b in first) for a, b in zip(ring, [*ring[1:], ring[0]], strict=True)
    )


def run_script(cluster: Cluster, *options: Word, script: str) -> tuple[str, str]:
    """The id and the output of a batch job that has run to its end."""
    lines = script.removeprefix("#!/bin/bash\n")
    job = cluster.out(
        "sbatch", "--parsable", *options, stdin=f"#!/bin/bash\n{lines}\necho finished\n"
    )
    output = cluster.dir / f"slurm-{job}.out"
    wait_for(
        lambda: output.exists() and "finished" in output.read_text(), f"job {job}", timeout=400
    )
    return job, output.read_text().removesuffix("finished\n")
