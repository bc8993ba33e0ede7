"""The packages, installed and removed in a Debian root that holds nothing but Slurm.

RAILYARD_PACKAGES names a folder of packages to take in place of those that contrib/package builds.
RAILYARD_OLD_PACKAGES names those of the last release, for the test of an upgrade.
The tests for a site's own Slurm run under `contrib/rig/with-slurm --built`.
"""

import json
import os
import platform
import re
import shutil
from pathlib import Path

import pytest

from rig.daemon import Cabling
from rig.programs import RIG, SOURCE, railyard, run, wait_for
from rig.subnet import Subnet

NAMES = ("railyard", "railyard-node", "railyard-slurmctld")
PACKAGE = SOURCE / "contrib" / "package"
OUTPUT = SOURCE / "build" / "packages"


def packages():
    if "RAILYARD_PACKAGES" not in os.environ:
        run(PACKAGE, timeout=1500)
    return sorted(Path(os.environ.get("RAILYARD_PACKAGES", OUTPUT)).glob("*.deb"))


def shell(root, script, **options):
    return run(RIG / "in-root", root, "sh", "-ec", script, **options)


@pytest.fixture
def clean_root(tmp_path, monkeypatch):
    """With Debian's Slurm, and an empty /packages."""
    if os.geteuid() != 0 or not shutil.which("debootstrap"):
        pytest.skip("needs root and debootstrap")
    suite = platform.freedesktop_os_release()["VERSION_CODENAME"]
    clean = run(RIG / "debian-root", suite, "procps", "slurmctld", "slurmd", timeout=1500)
    root = tmp_path / "root"
    run("cp", "--archive", clean.stdout.strip(), root)
    (root / "packages").mkdir()
    shell(root, "apt-get update")
    monkeypatch.setenv("RAILYARD_SLURM_ROOT", str(root))
    yield root
    shutil.rmtree(root)


@pytest.fixture
def root(clean_root):
    """With the packages in /packages, and what they depend on in apt's cache."""
    for package in packages():
        shutil.copy(package, clean_root / "packages")
    shell(clean_root, "apt-get -dy install /packages/*.deb")
    return clean_root


def install_turn_on_and_remove(root, new_cluster, install, remove):
    """The steps of docs/install.md, under running jobs."""
    cluster = new_cluster("n[1-6]", stock=True)
    cluster.env["PATH"] = os.environ.get("RAILYARD_SLURM_PATH", "/usr/sbin") + ":/usr/bin"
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
    cluster.run("sh", "-c", install)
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

    cluster.run(*remove.split(), *NAMES)
    assert not (root / "usr/bin/railyard").exists()
    jobs.append(start("-wn5", "--gpus-per-node=8"))
    cluster.restart_controller()
    jobs.append(start("-wn6", "--gpus-per-node=8"))
    assert cluster.verdict(jobs[-1]) == {}
    assert [cluster.field(job, "JobState") for job in jobs] == ["RUNNING"] * 5
    assert [cluster.gpus(job) for job in jobs[:3]] == held
    cluster.cancel()
    assert cluster.gpus_in_use() == 0


APT = ("apt-get --yes install /packages/*.deb", "apt-get --yes purge")


def test_a_site_installs_shadows_turns_on_and_removes_under_running_jobs(root, new_cluster):
    install_turn_on_and_remove(root, new_cluster, *APT)


@pytest.mark.parametrize("given", ["missing", "folder", "other.tar.gz", "cut.tar.gz"])
def test_what_is_not_slurms_sources_is_refused_by_name(tmp_path, given):
    (tmp_path / "folder").mkdir()
    run("tar", "-czf", tmp_path / "other.tar.gz", "-C", tmp_path, "folder")
    (tmp_path / "cut.tar.gz").write_bytes((tmp_path / "other.tar.gz").read_bytes()[:40])
    said = run(RIG / "slurm-headers", tmp_path / "cache", tmp_path / given, status=1)
    assert f"{tmp_path / given} does not hold Slurm's sources" in said.stderr and not said.stdout


@pytest.fixture
def slurm_source():
    if "RAILYARD_SLURM_SOURCE" not in os.environ:
        pytest.skip("needs a Slurm that is built from source")
    return Path(os.environ["RAILYARD_SLURM_SOURCE"])


@pytest.fixture
def site_root(slurm_source, clean_root):
    """With the built Slurm in place of Debian's, whose libraries stay."""
    shell(clean_root, "apt-get --yes purge 'slurm*'")
    prefix = Path(os.environ["STOCK_PLUGINS"]).parents[1]
    run("cp", "--archive", "--parents", prefix, clean_root)
    return clean_root


def next_version(version):
    """26.05.5-1 for 26.05.4-1."""
    return re.sub(r"\d+(?=-)", lambda micro: str(int(micro[0]) + 1), version, count=1)


def stand_in_debs(slurm_source, folder, version):
    """Empty packages with the names and conflicts of SchedMD's."""
    stanzas = (slurm_source / "debian/control").read_text().split("\n\n")
    for name in ("slurm-smd", "slurm-smd-slurmctld", "slurm-smd-libpmi2-0"):
        (stanza,) = (text for text in stanzas if text.startswith(f"Package: {name}\n"))
        fields = [f"Package: {name}", f"Version: {version}", "Architecture: all"]
        fields += ["Maintainer: none", "Description: none"]
        fields += re.findall(r"^Conflicts:.*", stanza.replace("\n ", " "), re.M)
        (folder / name / "DEBIAN").mkdir(parents=True)
        (folder / name / "DEBIAN/control").write_text("\n".join(fields) + "\n")
        run("dpkg-deb", "--build", folder / name)


def test_debs_from_a_tarball_go_with_schedmds_packages(slurm_source, site_root, new_cluster):
    tarball = site_root.parent / "slurm.tar.bz2"
    built = ("config.h", "config.status", "slurm_version.h", "*.o", "*.lo", ".libs", ".deps")
    unbuilt = (f"--exclude={name}" for name in built)
    run("tar", "-cjf", tarball, *unbuilt, "-C", slurm_source.parent, slurm_source.name)
    for package in run(PACKAGE, tarball, timeout=1500).stdout.splitlines():
        shutil.copy(package, site_root / "packages")
    version = re.findall(r"\((.*?)\)", (slurm_source / "debian/changelog").read_text())[0]
    stand_in_debs(slurm_source, site_root / "slurm", version)
    stand_in_debs(slurm_source, site_root / "next", next_version(version))

    shell(site_root, "dpkg --install /slurm/*.deb")
    plan = shell(site_root, "apt-get --simulate install /packages/*.deb").stdout
    assert re.findall(r"^(?:Remv|Inst (?:lib)?(?:slurm|pmi)).*", plan, re.M) == []
    shell(site_root, "apt-get -dy install /packages/*.deb")
    install_turn_on_and_remove(site_root, new_cluster, *APT)

    plan = shell(site_root, f"{APT[0]}; apt-get --simulate install /next/*.deb").stdout
    assert re.findall(r"^Remv (\S+)", plan, re.M) == ["railyard-slurmctld"]


def stand_in_rpm(folder, version, provides):
    """An empty package in place of SchedMD's and of the system's."""
    lines = ["Name: system", f"Version: {version.split('-')[0]}", "Release: 1", "Summary: none"]
    lines += ["License: none", f"Provides: slurm = {version}, slurm-slurmctld = {version}"]
    lines += [f"Provides: {name}" for name in provides]
    folder.mkdir()
    (folder / "spec").write_text("\n".join([*lines, "%description", "%files", ""]))
    run("rpmbuild", "-bb", f"-D_topdir {folder}", f"-D_rpmdir {folder}", folder / "spec")


def test_rpms_from_a_folder_go_with_schedmds_packages(slurm_source, site_root, new_cluster):
    rpms = run(PACKAGE, "--rpm", slurm_source, timeout=1500).stdout.splitlines()
    for package in rpms:
        shutil.copy(package, site_root / "packages")
    needs = set(run("rpm", "--query", "--package", "--requires", *rpms).stdout.splitlines())
    system = [name for name in needs if not re.search("slurm|pmi|railyard|rpmlib", name)]
    query = ("rpmspec", "--query", "--srpm", "--queryformat=%{EVR}")
    version = run(*query, slurm_source / "slurm.spec").stdout
    stand_in_rpm(site_root / "slurm", version, system)
    stand_in_rpm(site_root / "next", next_version(version), system)
    # Debian's rpm cannot fetch libraries, so apt installs those that dpkg knows by these names.
    files = (f"*/{name}" for name in set(re.findall(r"lib\S+\.so\.\d+", " ".join(system))))
    owners = re.findall(r"^[^:\s]+(?=:\w+:)", run("dpkg", "--search", *files).stdout, re.M)
    shell(site_root, f"apt-get --yes --no-install-recommends install rpm {' '.join(owners)}")

    shell(site_root, "rpm --install /slurm/*/*.rpm")
    install = "rpm --install /packages/*.rpm"
    install_turn_on_and_remove(site_root, new_cluster, install, "rpm --erase")

    said = shell(site_root, f"{install}; rpm --upgrade /next/*/*.rpm", status=None).stderr
    assert re.findall(r"needed by \(installed\) ([a-z-]+)-\d", said) == ["railyard-slurmctld"]


@pytest.fixture
def released_root(root):
    """With the last release and ibsim installed, and a systemctl that only notes its calls."""
    shutil.copytree(os.environ["RAILYARD_OLD_PACKAGES"], root / "released")
    install = "apt-get -y install /released/*.deb ibsim-utils libumad2sim0 opensm"
    shell(root, install, timeout=1500)
    (root / "usr/bin/systemctl").write_text('#!/bin/sh\necho "$*" >>/systemctl.log\n')
    (root / "usr/bin/systemctl").chmod(0o755)
    return root


@pytest.mark.skipif("RAILYARD_OLD_PACKAGES" not in os.environ, reason="needs the last release")
def test_running_and_waiting_jobs_survive_an_upgrade(released_root, new_cluster):
    # The release leaves the small nodes out. With them the map needs a format that it cannot read.
    hosts = "n[1-8],small[1-2]"
    cluster = new_cluster(hosts, stock=True)
    cluster.env["PATH"] = "/usr/sbin:/usr/bin"
    dump, inventories = cluster.dir / "fabric.ibnd", cluster.state_dir / "inventory"
    fabric = ("--groups=2", "--nodes-per-group=4", "--type=small:2:2:8")
    railyard("generate", *fabric, "--inventory", inventories, "-o", dump)
    nodes = cluster.out("railyard", "stand-in", "--inventory", inventories, "-o", "nodes")
    cluster.append("railyard.conf", nodes, "ScanInterval=1")
    cluster.append("slurm.conf", "SchedulerParameters=bf_interval=1,batch_sched_delay=0")
    cabling = Cabling(dump)
    cluster.env["SIM_HOST"] = cabling.hca("n1", 0)
    subnet = Subnet(cluster, dump)
    log = cluster.dir / "railyardd.log"

    def start_daemon():
        note_pid = ("sh", "-c", 'echo $$ >railyardd.pid; exec "$@"', "sh")
        return cluster.spawn(*note_pid, *subnet.prefix, "railyardd", log=log)

    def cut_cable(node, rail):
        """And wait until the controller knows."""
        subnet.type(f"Unlink {cabling.cable(node, rail)}")
        shown = ("scontrol", "show", "topology")
        wait_for(lambda: f"Down={node}" in cluster.out(*shown), f"the cable of {node}")

    old_daemon = start_daemon()
    wait_for(cluster.map.exists, "the first map")
    tree = cluster.out("railyard", "export", "--format=tree", "--nodes", hosts)
    (cluster.dir / "topology.conf").write_text(tree + "\n")
    cluster.follow_setup()
    cluster.boot()

    # The running job starts a step whenever it is asked to.
    os.mkfifo(cluster.dir / "ask")
    script = "while read -r to <ask; do srun -N1 -n1 -wn5 printenv RAILYARD_HCAS >$to 2>&1; done"
    running = cluster.submit("-wn[5-6]", "--gpus-per-node=2", "-t6000", script=script)
    cluster.wait_for_state(running, "RUNNING")

    def step(name):
        cluster.run("sh", "-c", f"echo {name} >ask")
        said = cluster.dir / name
        return wait_for(lambda: said.exists() and said.read_text().strip(), f"the step {name}")

    blocker = cluster.allocate("-wn1", "--gpus-per-node=8", "-t10")
    waiting = cluster.submit("-N4", "--gpus-per-node=8", "-t6000")
    wait_for(lambda: cluster.verdict(waiting).get("kind") == "waiting", "the job to wait")
    since, held = cluster.verdict(waiting)["since"], cluster.gpus(running)
    hcas = step("released")
    assert hcas == "mlx5_0:1,mlx5_1:1"

    def assert_jobs_go_on(stage):
        assert (step(stage), cluster.gpus(running)) == (hcas, held)
        assert cluster.field(waiting, "JobState") == "PENDING"
        assert cluster.verdict(waiting)["since"] == since

    refused = cluster.run("sh", "-c", "dpkg --install /packages/railyard_*.deb", status=1)
    assert "would break railyard-slurmctld" in refused.stderr
    cluster.run("mkdir", "-p", "/run/systemd/system")
    said = cluster.out("sh", "-c", "apt-get --yes install /packages/*.deb")
    assert "restart slurmctld first and railyardd last" in said
    assert set((released_root / "systemctl.log").read_text().splitlines()) == {"daemon-reload"}
    cut_cable("n7", 1)
    assert_jobs_go_on("installed")

    cluster.restart_controller()
    shown = ("scontrol", "show", "nodes")
    wait_for(lambda: "SlurmdStartTime=None" not in cluster.out(*shown), "the nodes to register")
    cut_cable("n8", 2)
    assert_jobs_go_on("controller")

    cluster.run("sh", "-c", 'kill "$(cat railyardd.pid)"')
    assert old_daemon.wait(timeout=60) == 0
    start_daemon()
    cut_cable("small1", 1)
    assert json.loads(cluster.map.read_text())["version"] == 2
    assert_jobs_go_on("daemon")

    cluster.cancel([blocker])
    cluster.wait_for_state(waiting, "RUNNING")
    assert set(cluster.gpus(waiting)) == {"n1", "n2", "n3", "n4"}
    assert int(cluster.verdict(waiting)["waited"]) > 0
    assert cluster.plugin_status()["map_problem"] == ""
    cluster.cancel()
    assert cluster.gpus_in_use() == 0
