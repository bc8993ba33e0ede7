"""A simulated InfiniBand subnet, through contrib/rig/subnet."""

from pathlib import Path
from typing import Any

from rig.programs import RIG, Result, Word
from rig.sandbox import Sandbox


class Subnet:
    """ibsim with a dump loaded, in a sandbox that may also hold a Slurm cluster."""

    def __init__(self, sandbox: Sandbox, dump: Path, sweep: bool = True) -> None:
        self.sandbox = sandbox
        self.dir = sandbox.dir / "subnet"
        #: Put this before a command that should see the subnet.
        self.prefix: tuple[Word, ...] = (RIG / "subnet", "run", self.dir)
        self._rig("start", dump)
        if sweep:
            self.sweep()

    def _rig(self, verb: str, *arguments: Word) -> None:
        self.sandbox.run(RIG / "subnet", verb, self.dir, *arguments, timeout=660)

    def sweep(self, *options: Word) -> None:
        """Run the subnet manager once, which makes linked ports Active. `options` are opensm's."""
        self._rig("sweep", *options)

    def type(self, line: str) -> None:
        """Give ibsim's console one command."""
        self._rig("type", line)

    def run(self, *command: Word, **options: Any) -> Result:
        return self.sandbox.run(*self.prefix, *command, **options)

    def stop(self) -> None:
        self._rig("stop")
