"""A cluster of stock Slurm daemons under systemd, inside the QEMU guest."""

from collections.abc import Mapping
from typing import Any

from rig.cluster import Cluster
from rig.guest import Guest
from rig.guest_cluster import GuestSandbox
from rig.programs import Result, Word, wait_for

# The guest's first process serves the test, so systemd becomes the first of a process namespace. It
# starts only the journal and the bus, and none of the units that this machine has enabled.
START = """
cat hosts >>/etc/hosts
mkdir subnet
for folder in spool state subnet /run /etc/systemd/system; do
  mount -t tmpfs -o mode=755 none $folder
done
mount -t cgroup2 none /sys/fs/cgroup
for unit in sysinit.target basic.target; do
  mkdir /etc/systemd/system/$unit.wants
  for wanted in /lib/systemd/system/$unit.wants/*; do
    ln -s /dev/null /etc/systemd/system/${wanted##*/} 2>/dev/null || true
  done
done
rm -f /etc/systemd/system/systemd-journald.service /sbin/modprobe
ln -s /bin/busybox /sbin/modprobe
busybox depmod
printf '[Unit]\\nWants=systemd-journald.service dbus.service\\n' >/etc/systemd/system/test.target
container=test SYSTEMD_GENERATOR_PATH=/none setsid unshare --pid --mount --fork --mount-proc \\
  /lib/systemd/systemd --unit=test.target >/run/systemd.log 2>&1 &
until pgrep --exact --parent $! systemd >systemd.pid; do sleep .2; done
"""


class SystemdSandbox(GuestSandbox):
    """Runs commands beside systemd, once that has been started."""

    def run(self, *command: Word, env: Mapping[str, str] | None = None, **options: Any) -> Result:
        pid = self.dir / "systemd.pid"
        enter: tuple[Word, ...] = ()
        if pid.exists():
            target = pid.read_text().strip()
            enter = ("nsenter", "-t", target, "--pid", "--mount", "env", f"--chdir={self.dir}")
        return super().run(*enter, *command, env=env, **options)


class SystemdCluster(Cluster, SystemdSandbox):
    """Lives in the guest's shared folder, so a guest has room for one."""

    def __init__(self, guest: Guest, nodes: str, **options: Any) -> None:
        self.guest = guest
        super().__init__(guest.dir, nodes, **options)
        self.run("sh", "-ec", START)
        ready = ("systemctl", "is-active", "dbus.service")
        wait_for(lambda: self.run(*ready, status=None).returncode == 0, "systemd", timeout=300)
