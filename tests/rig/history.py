"""Job histories written from the documented format, with no controller."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def cost(prefix: str = "", pair_hops: float = 0, aligned: str = "yes", unhealthy: int = 0) -> str:
    """A placement's words in a verdict. Its ideal is no hops."""
    words = {"groups": 2 if pair_hops else 1, "pair_hops": pair_hops, "ring_hops": pair_hops}
    others = {"aligned": aligned, "ideal_hops": 0, "unhealthy": unhealthy}
    return " ".join(f"{prefix}{key}={value}" for key, value in (words | others).items())


def job(number: int, start: int = 1000, verdict: str = "", **members: Any) -> dict[str, Any]:
    """By default two whole nodes for an hour, placed ideally."""
    usual = {"v": 1, "id": number, "uid": 0, "partition": "gpu", "state": "COMPLETED"}
    times = {"eligible": start, "start": start, "end": start + 3600}
    line = f"railyard: {verdict or 'placed ' + cost()} v=1"
    return usual | times | {"nodes": 2, "gpus": 16, "hosts": "n[1-2]", "verdict": line} | members


def history(folder: Path, jobs: Iterable[dict[str, Any]]) -> Path:
    (folder / "jobs").mkdir(parents=True, exist_ok=True)
    with (folder / "jobs" / "00000001.jsonl").open("a") as file:
        file.writelines(json.dumps(one) + "\n" for one in jobs)
    return folder
