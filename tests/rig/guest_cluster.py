"""A cluster of stock Slurm daemons inside the Soft-RoCE guest."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rig.cluster import Cluster
from rig.guest import Guest
from rig.programs import Result, Word
from rig.sandbox import Sandbox


class GuestSandbox(Sandbox):
    """The guest in the place of the namespaces. What starts here ends with the guest."""

    guest: Guest

    def __init__(self, folder: Path) -> None:
        self.dir = folder
        self.env = {"SLURM_CONF": str(folder / "slurm.conf")}

    def run(self, *command: Word, env: Mapping[str, str] | None = None, **options: Any) -> Result:
        return self.guest.run(*command, env={**self.env, **(env or {})}, **options)

    def close(self) -> None:
        self.run("scontrol", "shutdown", status=None)


class GuestCluster(Cluster, GuestSandbox):
    """Lives in the guest's shared folder, so a guest has room for one."""

    def __init__(self, guest: Guest, nodes: str, **options: Any) -> None:
        self.guest = guest
        super().__init__(guest.dir, nodes, **options)
        # The shared folder is slow, and cannot hold slurmd's sockets.
        local = 'cat hosts >>/etc/hosts; for d in spool state; do mount -t tmpfs -o mode=755 $d $d; done'
        self.run("sh", "-ec", local)
