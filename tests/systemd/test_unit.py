"""railyardd.service and Slurm's device cgroups under a running systemd, in the QEMU guest.

This is a slow suite, and runs only when it is named. The tests share one guest and run in order.
"""

import pytest

from rig.cluster import PLUGINS
from rig.guest import guest_with_rails
from rig.nodes import make_nodes
from rig.programs import BIN, SOURCE, railyard, wait_for
from rig.subnet import Subnet
from rig.systemd_guest import SystemdCluster

UMAD2SIM = "/usr/lib/x86_64-linux-gnu/umad2sim/libumad2sim.so"
# All that a simulated fabric and a cluster outside /etc need. The unit's limits stay as they are.
# Its own step stands in for railyardd's, whose ping of Slurm is too impatient for an emulator.
DROP_IN = """\
[Service]
Environment=SLURM_CONF={dir}/slurm.conf IBSIM_SOCKNAME={socket} LD_PRELOAD={preload}
WorkingDirectory=/tmp
BindReadOnlyPaths={dir}
TimeoutSec=300
ExecStartPre=/bin/sh -c 'for device in umad0 rdma_cm; do \\
  (exec 3<>/dev/infiniband/$$device) && echo $$device; done >/var/lib/railyard/opened; \\
  touch /etc/written 2>/dev/null; true'
ExecStartPre=/usr/bin/srun --no-allocate -wn2 --export=PATH --chdir=/ printenv SLURMD_NODENAME
"""
PRINT = """#!/bin/sh
for minor in 0 1; do [ -r /dev/nvidia$minor ] && open=$open$minor; done
echo $open ${UCX_NET_DEVICES%%,*}
"""


@pytest.fixture(scope="module")
def cluster():
    with guest_with_rails(1, 1) as guest:
        yield boot(guest)


def boot(guest):
    cluster = SystemdCluster(guest, "n[1-2]", gpus=2)
    fabric = ("--groups=1", "--nodes-per-group=2", "--rails=2", "--gpus=2")
    stand_ins = make_nodes(cluster.state_dir, {}, *fabric)
    (cluster.dir / "railyard.conf").write_text(stand_ins + "CollectInventories=no\n")
    tree = railyard("export", "--map", cluster.map, "--format=tree").stdout
    (cluster.dir / "topology.conf").write_text(tree)
    (cluster.dir / "gres.conf").write_text("Name=gpu File=/dev/nvidia[0-1] Flags=nvidia_gpu_env\n")
    (cluster.dir / "cgroup.conf").write_text("CgroupPlugin=cgroup/v2\nConstrainDevices=yes\n")
    cluster.replace("slurm.conf", "proctrack/pgid", "proctrack/cgroup\nTaskPlugin=task/cgroup")
    # The major number is one for local use. Nothing opens these files.
    cluster.run("sh", "-ec", "for n in 0 1; do mknod -m666 /dev/nvidia$n c 240 $n; done")
    cluster.run("install", "-D", cluster.map, "/var/lib/railyard/map.json")
    cluster.boot()
    return cluster


def unit(cluster, name):
    return cluster.out("systemctl", "show", "--value", f"--property={name}", "railyardd")


def journal(cluster):
    return cluster.out("journalctl", "--no-pager", "--output=cat", "--unit=railyardd")


def test_each_task_gets_the_port_of_the_gpu_that_its_cgroup_allows(cluster):
    (cluster.dir / "print").write_text(PRINT)
    (cluster.dir / "print").chmod(0o755)
    said = cluster.out("srun", "-N1", "-n2", "--gpus-per-task=1", "./print")
    assert sorted(said.splitlines()) == ["0 mlx5_0:1", "1 mlx5_1:1"], said


def test_the_probe_before_a_script_is_in_the_scripts_cgroup(cluster):
    (cluster.dir / "probe").write_text("#!/bin/sh\ncat /proc/self/cgroup\n")
    (cluster.dir / "probe").chmod(0o755)
    cluster.append("railyard.conf", f"ProbeProgram={cluster.dir}/probe")
    batch = ("sbatch", "--wait", "--rails-probe", "--output=/run/job", "--wrap=./probe")
    cluster.run(*batch)
    probe, script = cluster.out("cat", "/run/job").splitlines()
    assert probe == script
    assert "/step_batch/user" in script


def test_the_unit_scans_and_starts_steps_within_its_limits(cluster):
    # The unit hides the home and temporary folders, where a build may lie.
    cluster.replace("slurm.conf", f"{PLUGINS}/slurm:", "")
    subnet = Subnet(cluster, cluster.state_dir / "fabric.ibnd")
    socket = subnet.run("printenv", "IBSIM_SOCKNAME").stdout.strip()
    drop_in = DROP_IN.format(dir=cluster.dir, socket=socket, preload=UMAD2SIM)
    (cluster.dir / "test.conf").write_text(drop_in)
    cluster.run("install", BIN / "railyardd", "/usr/bin")
    cluster.run("install", "-m644", SOURCE / "etc/railyardd.service", "/etc/systemd/system")
    cluster.run("install", "-Dm644", "-t/etc/systemd/system/railyardd.service.d", "test.conf")
    cluster.run("systemctl", "daemon-reload")
    assert "ib_umad" not in cluster.out("cat", "/proc/modules")

    started = cluster.run("systemctl", "start", "railyardd", status=None)
    assert started.returncode == 0, journal(cluster)
    assert cluster.out("cat", "/var/lib/railyard/opened") == "umad0"
    cluster.run("test", "!", "-e", "/etc/written")
    wait_for(lambda: unit(cluster, "StatusText") != "scanning", "a sweep", timeout=600)
    assert unit(cluster, "StatusText").startswith("2 nodes, 2 rails"), journal(cluster)
    assert "n2" in journal(cluster).splitlines()


def test_systemd_reloads_restarts_and_stops_it(cluster):
    cluster.run("systemctl", "reload", "railyardd")
    wait_for(lambda: "reloaded the configuration" in journal(cluster), "a reload", timeout=600)
    assert unit(cluster, "WatchdogTimestampMonotonic") != "0"
    assert unit(cluster, "NRestarts") == "0"
    starts = journal(cluster).count("sweeping every")
    cluster.run("systemctl", "kill", "--signal=KILL", "railyardd")
    wait_for(lambda: journal(cluster).count("sweeping every") > starts, "a restart", timeout=600)
    cluster.run("systemctl", "stop", "railyardd")
    assert (unit(cluster, "Result"), unit(cluster, "ExecMainStatus")) == ("success", "0")
