"""A RoCE fabric with a real lldpd for each host and switch, through contrib/rig/ethernet."""

import os
import shutil
from pathlib import Path

import pytest

from rig.programs import RIG, Word, railyard
from rig.sandbox import Sandbox


def require_lldpd() -> None:
    if os.geteuid() != 0 or not shutil.which("lldpd", path="/usr/sbin"):
        pytest.skip("lldpd is not installed, or cannot be run without root")


class Ethernet:
    """Cabled as `railyard generate` says, given its options. Its hosts are stand-in nodes."""

    def __init__(self, sandbox: Sandbox, *options: Word) -> None:
        self.sandbox = sandbox
        self.dir = sandbox.dir / "ethernet"
        plan, inventories, nodes = (sandbox.dir / name for name in ("plan", "planned", "nodes"))
        railyard("generate", *options, "--lldp", plan, "--inventory", inventories)
        #: The lines for railyard.conf.
        self.settings = railyard("stand-in", "--inventory", inventories, "-o", nodes).stdout
        self.settings += f"LldpSocket={self.dir}/%n.sock\n"
        self.do("start", plan)
        self.do("attach", nodes)

    def do(self, command: str, *arguments: Word) -> None:
        """As in do("pull", "n1", "ens1f0np0")."""
        self.sandbox.run(RIG / "ethernet", command, self.dir, *arguments, timeout=400)

    def save(self, folder: Path, pattern: str = "*", form: str = "json0") -> Path:
        """Fill `folder` with the tables of the hosts and switches whose names match."""
        saved = self.sandbox.dir / "saved"
        self.do("save", saved, form)
        folder.mkdir(exist_ok=True)
        for table in saved.glob(f"{pattern}.json"):
            shutil.copy(table, folder)
        return folder
