"""Where the build and the data are, and how to run a program."""

import json
import os
import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("RAILYARD_BUILD", SOURCE / "build")).resolve()
BIN = BUILD / "bin"
RIG = SOURCE / "contrib" / "rig"
DATA = Path(os.environ.get("RAILYARD_TEST_DATA", SOURCE.parent / "shared" / "data")).resolve()

Word = str | int | float | Path
Result = subprocess.CompletedProcess[str]
T = TypeVar("T")


def run(
    *command: Word,
    status: int | None = 0,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    timeout: float = 180,
) -> Result:
    """Run a command and insist on its exit status, unless `status` is None. `env` adds to ours."""
    words = [str(word) for word in command]
    done = subprocess.run(
        words,
        input=stdin,
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        errors="replace",
        timeout=timeout,
        check=False,
    )
    if status is not None and done.returncode != status:
        said = done.stdout[-2000:] + done.stderr[-4000:]
        raise AssertionError(f"{' '.join(words)} gave {done.returncode}, not {status}:\n{said}")
    return done


def railyard(*arguments: Word, **options: Any) -> Result:
    """Run the command-line tool, away from any Slurm or railyard.conf of this machine."""
    env = {"SLURM_CONF": str(BUILD / "no-slurm" / "slurm.conf"), **options.pop("env", {})}
    return run(BIN / "railyard", *arguments, env=env, **options)


def railyard_json(*arguments: Word, **options: Any) -> Any:
    return json.loads(railyard(*arguments, "--json", **options).stdout)


def generate_map(folder: Path, *options: Word) -> Path:
    """Write fabric.ibnd, inventory/ and map.json, given options for `railyard generate`."""
    folder.mkdir(parents=True, exist_ok=True)
    dump, inventory, rail_map = folder / "fabric.ibnd", folder / "inventory", folder / "map.json"
    railyard("generate", *options, "--inventory", inventory, "-o", dump)
    railyard("discover", "--from", dump, "--inventory", inventory, "-o", rail_map)
    return rail_map


def wait_for(condition: Callable[[], T | None], what: str, timeout: float = 90) -> T:
    """Poll until `condition` gives something true, and return that."""
    deadline, pause = time.monotonic() + timeout, 0.02
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(pause)
        pause = min(0.5, pause * 1.5)
    return value


def next_second() -> None:
    """Slurm, its credentials and the log of faults count in whole seconds."""
    now = int(time.time())
    wait_for(lambda: time.time() > now + 1.05, "the next second")
