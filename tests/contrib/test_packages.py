"""The .deb files, installed and removed in a Debian root that holds nothing but Slurm.

RAILYARD_PACKAGES names a folder of packages to take in place of those that contrib/package builds.
"""

import os
import platform
import shutil
from pathlib import Path

import pytest

from rig.programs import BUILD, RIG, SOURCE, run, wait_for

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("debootstrap"), reason="needs root and debootstrap"
)
NAMES = ("railyard", "railyard-node", "railyard-slurmctld")


def packages():
    if "RAILYARD_PACKAGES" not in os.environ:
        run(SOURCE / "contrib" / "package", timeout=1500)
    return sorted(Path(os.environ.get("RAILYARD_PACKAGES", BUILD / "packages")).glob("*.deb"))


@pytest.fixture
def root(tmp_path, monkeypatch):
    """With the packages in /packages, and what they depend on in apt's cache."""
    suite = platform.freedesktop_os_release()["VERSION_CODENAME"]
    clean = run(RIG / "debian-root", suite, "procps", "slurmctld", "slurmd", timeout=1500)
    root = tmp_path / "root"
    run("cp", "--archive", clean.stdout.strip(), root)
    (root / "packages").mkdir()
    for package in packages():
        shutil.copy(package, root / "packages")
    run(RIG / "in-root", root, "sh", "-c", "apt-get update && apt-get -dy install /packages/*.deb")
    monkeypatch.setenv("RAILYARD_SLURM_ROOT", str(root))
    yield root
    shutil.rmtree(root)


def test_a_site_installs_shadows_turns_on_and_removes_under_running_jobs(root, new_cluster):
    cluster = new_cluster("n[1-6]", stock=True)
    cluster.env["PATH"] = "/usr/sbin:/usr/bin"
    cluster.generate_fabric("--groups", 2, "--nodes-per-group", 3)
    cluster.boot()

    def start(*options):
        job = cluster.submit("-t60", *options)
        cluster.wait_for_state(job, "RUNNING")
        return job

    def enter_mode(mode):
        (cluster.dir / "railyard.conf").write_text(f"StateDir={cluster.state_dir}\nMode={mode}\n")
        wait_for(lambda: cluster.plugin_status()["mode"] == mode, f"Mode={mode}")

    jobs = [start("-wn1", "--gpus-per-node=3")]
    cluster.run("sh", "-c", "apt-get --yes install /packages/*.deb")
    for page in ("1/railyard.1", "1/railyard-probe.1", "5/railyard.conf.5", "8/railyardd.8"):
        assert (root / f"usr/share/man/man{page}.gz").exists()
    assert cluster.out("railyard-probe", "--version") and cluster.out("railyardd", "--version")

    cluster.follow_setup()
    cluster.restart_controller()
    enter_mode("shadow")
    jobs.append(start("-N2", "-wn[1-2]", "--gpus-per-node=1"))
    verdict = cluster.verdict(jobs[-1])
    assert (verdict["kind"], verdict["aligned"]) == ("shadow", "no")

    enter_mode("on")
    jobs.append(start("--rails=now", "-N2", "-wn[1-2]", "--gpus-per-node=4"))
    assert cluster.gpus(jobs[-1]) == dict.fromkeys(("n1", "n2"), frozenset({4, 5, 6, 7}))
    assert cluster.out("srun", "-wn4", "--gpus=1", "printenv", "RAILYARD_GROUP") == "group2"
    cluster.run("railyard", "doctor")
    held = [cluster.gpus(job) for job in jobs]

    cluster.run("apt-get", "--yes", "purge", *NAMES)
    assert not (root / "usr/bin/railyard").exists()
    jobs.append(start("-wn5", "--gpus-per-node=8"))
    cluster.restart_controller()
    jobs.append(start("-wn6", "--gpus-per-node=8"))
    assert cluster.verdict(jobs[-1]) == {}
    assert [cluster.field(job, "JobState") for job in jobs] == ["RUNNING"] * 5
    assert [cluster.gpus(job) for job in jobs[:3]] == held
    cluster.cancel()
    assert cluster.gpus_in_use() == 0
