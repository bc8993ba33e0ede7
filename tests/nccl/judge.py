"""Compares what NCCL plans for a case without Railyard's hints and with them."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from nccl import job, plan, ranks
from nccl.model import Case, Task


@dataclass(frozen=True)
class Judgment:
    version: str
    variables: set[str]  # the names that any task got
    stock: plan.Plan
    hinted: plan.Plan
    verdict: str  # worse, same or better
    reason: str


def planned(case: Case, tasks: list[Task], version: str, built: Path) -> plan.Plan:
    with tempfile.TemporaryDirectory(prefix="nccl-") as folder:
        ranks.run(case, tasks, version, built, Path(folder))
        return plan.read(case, tasks, Path(folder))


def judge(case: Case, built: Path) -> Iterator[Judgment]:
    """One for each version of NCCL. `built` is a folder that ranks.build has filled."""
    tasks = job.tasks(case)
    bare = [replace(task, variables={}) for task in tasks]
    names = {name for task in tasks for name in task.variables}
    for version in ranks.VERSIONS:
        stock = planned(case, bare, version, built)
        hinted = planned(case, tasks, version, built) if names else stock
        yield Judgment(version, names, stock, hinted, *plan.compare(case, stock, hinted))
