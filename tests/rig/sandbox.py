"""Private namespaces, through contrib/rig/sandbox."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rig.programs import BIN, BUILD, RIG, SOURCE, Result, Word, run


class Sandbox:
    """Everything started here ends with `close`, or with this Python process.

    RAILYARD_SLURM_ROOT names a chroot to run in, with another version of Slurm.
    """

    def __init__(self, folder: Path) -> None:
        self.dir = folder
        self.env = {
            "PATH": f"{BIN}:{os.environ.get('RAILYARD_SLURM_PATH', '/usr/sbin')}:/usr/bin:/bin",
            "SLURM_CONF": str(folder / "slurm.conf"),
        }
        chroot = {"ROOT": os.environ.get("RAILYARD_SLURM_ROOT", ""), "BIND": f"{SOURCE}:{BUILD}"}
        run(RIG / "sandbox", "start", folder, os.getpid(), env=chroot)

    def run(self, *command: Word, env: Mapping[str, str] | None = None, **options: Any) -> Result:
        """As rig.programs.run, with the sandbox's folder as the current one."""
        inside = {**self.env, **(env or {})}
        return run(RIG / "sandbox", "exec", self.dir, *command, env=inside, **options)

    def out(self, *command: Word, **options: Any) -> str:
        """The command's standard output, stripped."""
        return self.run(*command, **options).stdout.strip()

    def spawn(
        self, *command: Word, log: Path, env: Mapping[str, str] | None = None
    ) -> subprocess.Popen[bytes]:
        """Start a command in the background. To signal it, use `kill` inside the sandbox."""
        words = [str(word) for word in (RIG / "sandbox", "exec", self.dir, *command)]
        with log.open("ab") as output:
            return subprocess.Popen(
                words,
                env={**os.environ, **self.env, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def close(self) -> None:
        run(RIG / "sandbox", "stop", self.dir)
