"""Seeded job requests in every form that Slurm takes, for the differential test and the soak."""

from collections.abc import Callable
from random import Random

Request = list[str]


def some_nodes(rng: Random, cluster_size: int, most: int) -> str:
    return ",".join(f"n{n}" for n in rng.sample(range(1, cluster_size + 1), rng.randint(1, most)))


def gpus(rng: Random) -> int:
    return rng.choice((1, 2, 2, 3, 4, 4, 8))


def shape(rng: Random) -> Request:
    return [f"-N{rng.randint(1, 6)}", f"--gpus-per-node={gpus(rng)}"]


def node_range(rng: Random) -> str:
    least = rng.randint(1, 4)
    return f"-N{least}-{least + rng.randint(1, 5)}"


def common_forms(rng: Random, cluster_size: int) -> dict[str, Callable[[], Request]]:
    """Forms that an idle cluster of n1 to nCLUSTER_SIZE, 16 or more, can always run."""
    pick = rng.randint

    def required() -> Request:
        nodes = some_nodes(rng, cluster_size, 2)
        return [f"-w{nodes}", f"-N{pick(2, 5)}", f"--gpus-per-node={gpus(rng)}"]

    return {
        "per-node": lambda: shape(rng),
        "whole-nodes": lambda: [f"-N{pick(2, 7)}", "--gpus-per-node=8"],
        "range": lambda: [node_range(rng), f"--gpus-per-node={gpus(rng)}"],
        "range-min": lambda: [node_range(rng), "--use-min-nodes", f"--gres=gpu:{gpus(rng)}"],
        "tasks": lambda: [f"-n{pick(2, 120)}"],
        "tasks-gres": lambda: [f"-n{pick(2, 90)}", f"--gres=gpu:{gpus(rng)}"],
        "tasks-per-node": lambda: [*shape(rng), f"--ntasks-per-node={pick(1, 8)}", "-c3"],
        "total": lambda: [f"--gpus={pick(1, 40)}"],
        "total-nodes": lambda: [f"-N{(nodes := pick(2, 5))}", f"--gpus={pick(nodes, 8 * nodes)}"],
        "per-task": lambda: [f"-n{pick(2, 12)}", f"--gpus-per-task={pick(1, 3)}"],
        "per-socket": lambda: [
            f"-N{pick(1, 4)}",
            f"--sockets-per-node={pick(1, 2)}",
            f"--gpus-per-socket={pick(1, 3)}",
        ],
        "gres": lambda: [f"-N{pick(1, 6)}", f"--gres=gpu:{gpus(rng)}"],
        "cpus-per-gpu": lambda: [*shape(rng), f"--cpus-per-gpu={pick(1, 4)}"],
        "exclusive": lambda: [*shape(rng), "--exclusive"],
        "memory": lambda: [*shape(rng), f"--mem={rng.choice((0, 8000, 30000, 50000))}"],
        "memory-per-gpu": lambda: [*shape(rng), f"--mem-per-gpu={pick(1, 7)}000"],
        "memory-per-cpu": lambda: [*shape(rng), f"-c{pick(1, 12)}", "--mem-per-cpu=4000"],
        "required": required,
        "excluded": lambda: [*shape(rng), f"-x{some_nodes(rng, cluster_size, 6)}"],
        "switches": lambda: [
            f"-N{pick(2, 4)}",
            f"--gres=gpu:{gpus(rng)}",
            f"--switches={pick(1, 2)}",
        ],
        "contiguous": lambda: [*shape(rng), "--contiguous"],
        "cpu-only": lambda: [f"-N{pick(1, 8)}", f"-c{pick(1, 24)}"],
    }
