"""A QEMU guest with Soft-RoCE, through contrib/rig/roce-vm."""

import select
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest

from rig.programs import BIN, RIG, Result, Word


class Guest:
    """Runs commands as the guest's root. It ends with `close`, or with this Python process.

    `dir` is shared in both directions. The guest also sees this machine's other files, but may miss
    later changes to them, and what it writes there stays in its memory.
    """

    def __init__(self, folder: Path) -> None:
        self.dir = folder
        self.env = {"PATH": f"{BIN}:/usr/sbin:/usr/bin:/sbin:/bin"}
        self._machine = subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", RIG / "roce-vm", folder, "bash", "-c", SHELL],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._answer("the guest to boot", 600)

    def _answer(self, what: str, timeout: float) -> str:
        assert self._machine.stdout
        if not select.select([self._machine.stdout], [], [], timeout)[0]:
            self.close()
            raise TimeoutError(f"waited {timeout} s for {what}")
        line = self._machine.stdout.readline()
        assert line, f"the guest stopped while we waited for {what}"
        return str(line)

    def run(
        self,
        *command: Word,
        status: int | None = 0,
        env: Mapping[str, str] | None = None,
        timeout: float = 300,
    ) -> Result:
        """As rig.programs.run, with `dir` as the current folder."""
        words = shlex.join(str(word) for word in command)
        settings = shlex.join(f"{k}={v}" for k, v in {**self.env, **(env or {})}.items())
        (self.dir / ".request").write_text(f"export {settings}\n{words}\n")
        streams = [self.dir / ".stdout", self.dir / ".stderr"]
        print(file=self._machine.stdin, flush=True)
        code = int(self._answer(words, timeout))
        output, errors = (stream.read_text(errors="replace") for stream in streams)
        for stream in streams:  # a daemon that the command started may still hold it
            stream.unlink()
        if status is not None and code != status:
            said = output[-4000:] + errors[-4000:]
            raise AssertionError(f"{words} gave {code}, not {status}:\n{said}")
        return subprocess.CompletedProcess(words, code, output, errors)

    def out(self, *command: Word, **options: Any) -> str:
        """The command's standard output, stripped."""
        return self.run(*command, **options).stdout.strip()

    def rails(self, *arguments: Word) -> None:
        """Run contrib/rig/roce-rails, as in rails("slow", "n2r1")."""
        self.run(RIG / "roce-rails", *arguments)

    def close(self) -> None:
        self._machine.kill()
        self._machine.communicate()


SHELL = "echo ready; while read -r; do (. ./.request) </dev/null >.stdout 2>.stderr; echo $?; done"


@contextmanager
def guest_with_rails(nodes: int, rails: int) -> Iterator[Guest]:
    """Has a device for each node and rail, from n1r0 on."""
    if not shutil.which("qemu-system-x86_64"):
        pytest.skip("QEMU is not installed")
    with tempfile.TemporaryDirectory(prefix="ry-") as name:
        Path(name).chmod(0o755)
        guest = Guest(Path(name))
        try:
            guest.rails("create", nodes, rails)
            yield guest
        finally:
            guest.close()
