"""A cluster of stock Slurm daemons inside the Soft-RoCE guest."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rig.cluster import Cluster
from rig.guest import Guest
from rig.programs import Result, Word
from rig.sandbox import Sandbox

# The shared folder is slow and cannot hold sockets or pipes. slurmd 22.05 insists on finding
# cgroups, and only their first version does without systemd.
PREPARE = """
cat hosts >>/etc/hosts
mkdir subnet
for folder in spool state subnet /sys/fs/cgroup; do mount -t tmpfs -o mode=755 none $folder; done
mkdir /sys/fs/cgroup/systemd
mount -t cgroup -o none,name=systemd none /sys/fs/cgroup/systemd
"""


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
        self.run("sh", "-ec", PREPARE)
