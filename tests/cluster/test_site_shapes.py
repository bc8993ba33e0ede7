"""Railyard with the parts that production sites add: slurmdbd, configless nodes and auth/slurm."""

import json
import os
import re
import shutil

import pytest

from rig.nodes import make_nodes
from rig.programs import SOURCE, railyard, wait_for

FABRIC = ("--groups=2", "--nodes-per-group=2", "--rails=2", "--gpus=2")
PAIR = ("-N2", "--gpus-per-node=2")
SLURMDBD_CONF = """\
AuthType=auth/none
DbdHost=localhost
SlurmUser={user}
LogFile={dir}/log/slurmdbd.log
PidFile={dir}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
"""


@pytest.fixture
def cluster(new_cluster):
    cluster = new_cluster("n[1-4]", gpus=2)
    cluster.append("railyard.conf", make_nodes(cluster.state_dir, {}, *FABRIC))
    tree = railyard("export", "--map", cluster.map, "--format=tree").stdout
    (cluster.dir / "topology.conf").write_text(tree)
    return cluster


def wait_for_success(cluster, *command):
    wait_for(lambda: cluster.run(*command, status=None).returncode == 0, f"{command[0]} to succeed")


def collect_inventories(cluster, *prefix):
    """Through railyardd, whose scan then finds no fabric. Gives them by node."""
    shutil.rmtree(cluster.state_dir / "inventory", ignore_errors=True)
    print(cluster.run(*prefix, "railyardd", "--once", status=2).stderr)
    paths = (cluster.state_dir / "inventory").glob("*.json")
    return {path.stem: json.loads(path.read_text()) for path in paths}


def start_accounting(cluster):
    user, data = cluster.out("id", "-un"), cluster.dir / "mysql"
    data.mkdir()
    where = ("--no-defaults", f"--datadir={data}", f"--tmpdir={cluster.dir}", f"--user={user}")
    quick = ("--innodb-log-file-size=8M", "--debug-no-sync")
    # slurmdbd reads a user's inherited QOS and limits with a procedure, which needs these tables.
    cluster.run("mariadb-install-db", *where, *quick, "--skip-test-db")
    server = ("mariadbd", *where, *quick, "--skip-grant-tables", f"--socket={data}/socket")
    cluster.spawn(*server, log=cluster.dir / "log/mariadb.log")
    wait_for(lambda: "ready for connections" in cluster.log("mariadb"), "MariaDB")
    conf = cluster.dir / "slurmdbd.conf"
    conf.write_text(SLURMDBD_CONF.format(user=user, dir=cluster.dir))
    conf.chmod(0o600)
    cluster.append("slurm.conf", "AccountingStorageType=accounting_storage/slurmdbd")
    cluster.append("slurm.conf", "AccountingStorageTRES=gres/gpu", "MinJobAge=2")
    cluster.append("slurm.conf", "AccountingStoreFlags=job_comment")
    cluster.append("slurm.conf", "AccountingStorageEnforce=associations,limits")
    cluster.run("slurmdbd")
    wait_for_success(cluster, "sacctmgr", "--immediate", "add", "cluster", "test")


def boot_with_accounts(cluster, **limits):
    """slurmdbd learns of GPUs from the controller, which reads all accounts when it restarts."""
    cluster.boot()
    add, user = ("sacctmgr", "--immediate", "add"), cluster.out("id", "-un")
    for account, limit in limits.items():
        cluster.run(*add, "account", account, f"GrpTRES={limit}")
        cluster.run(*add, "user", user, f"account={account}")
    cluster.restart_controller()


def test_slurmdbd_enforces_limits_and_records_the_jobs_that_railyard_places(cluster):
    if not cluster.out("sh", "-c", "command -v slurmdbd", status=None):
        pytest.skip("slurmdbd is not installed beside this Slurm")
    start_accounting(cluster)
    boot_with_accounts(cluster, team="gres/gpu=6")
    wait_for(lambda: cluster.plugin_status()["map_scanned_at"], "the map to be loaded")
    busy = cluster.allocate("-wn1", "--exclusive", "--account=team")

    first = cluster.submit(*PAIR, "--account=team")
    cluster.wait_for_state(first, "RUNNING")
    assert cluster.field(first, "NodeList") == "n[3-4]"
    cluster.cancel([busy])
    second = cluster.submit(*PAIR, "--account=team", script="sleep 1")
    wait_for(lambda: cluster.field(second, "Reason") == "AssocGrpGRES", "the limit to hold")
    cluster.cancel([first])

    def record():
        return cluster.out("sacct", "-XnP", f"--jobs={second}", "--format=State,AllocTRES")

    wait_for(lambda: record().startswith("COMPLETED"), "the job's record")
    assert "gres/gpu=4" in record()
    fields = "--format=JobID,Submit,Elapsed,Timelimit,NNodes,AllocTRES"
    (cluster.dir / "jobs.txt").write_text(cluster.out("sacct", "-aXP", "-S2020-01-01", fields))
    railyard("replay", "--map", cluster.map, cluster.dir / "jobs.txt")

    # Once the controller has forgotten the job, the history tells of it, and then accounting.
    cluster.restart_controller()
    wait_for(lambda: cluster.run("scontrol", "show", "job", second, status=None).returncode, "it")
    assert "Chosen by" in cluster.out("railyard", "explain", second)
    cluster.run("rm", "-r", "state/railyard_history/jobs")
    stored = cluster.out("sacct", "-XnP", f"--jobs={second}", "--format=SystemComment")
    said = cluster.out("railyard", "explain", second, status=0 if stored else 1)
    assert "COMPLETED" in said.upper()
    assert ("nor accounting has" in said) != bool(stored)


def test_limits_on_jobs_and_nodes_hold_as_on_stock_slurm_and_accounting_stays_true(cluster):
    if not cluster.out("sh", "-c", "command -v slurmdbd", status=None):
        pytest.skip("slurmdbd is not installed beside this Slurm")
    start_accounting(cluster)
    cluster.append("slurm.conf", "SchedulerParameters=batch_sched_delay=0")
    cluster.append("railyard.conf", "WaitFactor=0.1")
    boot_with_accounts(cluster, gpus="gres/gpu=4", nodes="node=1", free="cpu=-1")

    # Railyard's own choice would be the fuller node, which is one more than the account may have.
    cluster.allocate("-wn3", "--gpus=1", "-t10", "-Afree")
    cluster.allocate("-wn1", "-t10", "-Anodes")
    for rails in ("off", "auto"):
        job = cluster.allocate("--gpus=1", "-t10", "-Anodes", f"--rails={rails}")
        assert set(cluster.gpus(job)) == {"n1"}
        cluster.cancel([job])

    cluster.allocate("-wn1", "--gpus=1", "-t10", "-Afree")
    # A later job could use up the quota of a job that waits, so such a job does not.
    bound = cluster.submit(*PAIR, "-t600", "-Agpus")
    cluster.wait_for_state(bound, "RUNNING")
    assert "waited" not in cluster.verdict(bound)
    cluster.cancel([bound])

    def times(job):
        fields = "--format=State,Submit,Eligible"
        return cluster.out("sacct", "-XnP", "-S2020-01-01", f"--jobs={job}", fields).split("|")

    for end, state in (("scancel",), "CANCELLED"), (("railyard", "start"), "RUNNING"):
        job = cluster.submit(*PAIR, "-t600", "-Afree")
        wait_for(lambda j=job: cluster.verdict(j).get("kind") == "waiting", "the job to wait")
        wait_for(lambda j=job: times(j)[0] == "PENDING", "its first record")
        cluster.run(*end, job)
        wait_for(
            lambda j=job, s=state: (row := times(j))[0].startswith(s) and row[1] == row[2],
            "its true eligible time",
        )


def test_configless_nodes_give_hints_and_inventories(cluster):
    # A node that has no slurm.conf yet asks for it through Munge.
    files = " ".join(f"--{kind}-file=/run/munge/{kind}" for kind in ("log", "seed"))
    munged = f"munged --force --key-file=/run/munge.key {files}"
    cluster.run("sh", "-ec", f"mkdir /run/munge; mungekey --keyfile=/run/munge.key; {munged}")
    cluster.replace("slurm.conf", "auth/none", "auth/munge")
    cluster.replace("slurm.conf", "cred/none", "cred/munge")
    cluster.append("slurm.conf", "SlurmctldParameters=enable_configless")
    cluster.run("sh", "-ec", "mount -t tmpfs etc /etc/slurm; cp railyard.conf /etc/slurm")
    cluster.boot()
    # Each node gets a munged, as at a site. A shared one takes a step's credential on the second
    # node for a replay, which only a Slurm built with --enable-multiple-slurmd forgives.
    start = f'mount -t tmpfs munge /run/munge; {munged}; exec env -u SLURM_CONF "$@"'
    own_host = ("unshare", "--mount", "sh", "-ec", start, "sh")
    for node in ("n1", "n2", "n3", "n4"):
        cluster.restart_node(node, "--conf-server=127.0.0.1", prefix=own_host)
    assert (cluster.dir / "spool/n1/conf-cache/plugstack.conf").exists()
    wait_for(lambda: cluster.plugin_status()["map_scanned_at"], "the map to be loaded")

    # As on a login node, which has only the files that its slurmd fetched.
    login = ("env", "-u", "SLURM_CONF")
    lists = cluster.out(*login, "srun", *PAIR, "printenv", "RAILYARD_HCAS").split()
    assert lists == ["mlx5_0:1,mlx5_1:1"] * 2
    checks = json.loads(cluster.out(*login, "railyard", "doctor", "--json", status=None))["checks"]
    outcomes = {row["check"]: row["outcome"] for row in checks}
    assert {outcomes[name] for name in ("config", "controller", "spank_plugin", "map")} == {"ok"}
    inventories = collect_inventories(cluster, *login)
    assert {node: len(found["gpus"]) for node, found in inventories.items()} == dict.fromkeys(
        ("n1", "n2", "n3", "n4"), 2
    )


def test_under_auth_slurm_the_units_capabilities_are_enough_for_its_steps(cluster):
    if cluster.version() < (23, 11):
        pytest.skip("this Slurm has no auth/slurm")
    if os.geteuid() != 0:
        pytest.skip("a key that belongs to another user needs root")
    key = cluster.dir / "slurm.key"
    key.write_bytes(os.urandom(64))
    key.chmod(0o600)
    cluster.replace("slurm.conf", "auth/none", "auth/slurm")
    cluster.replace("slurm.conf", "cred/none", "cred/slurm")
    cluster.replace("slurm.conf", "SlurmUser=root", "SlurmUser=slurm")
    cluster.run("chown", "slurm:slurm", ".", key, "state", "log")
    cluster.boot()
    wait_for(lambda: cluster.plugin_status()["map_scanned_at"], "the map to be loaded")
    assert cluster.verdict(cluster.allocate(*PAIR))["groups"] == "1"

    unit = (SOURCE / "etc/railyardd.service").read_text()
    kept = re.findall(r"CAP_(\w+)", re.findall(r"^CapabilityBoundingSet=.*", unit, re.M)[0])
    allowed = "".join(f",+{name.lower()}" for name in kept)
    assert collect_inventories(cluster, "setpriv", "--bounding-set=-all") == {}
    confined = ("setpriv", f"--bounding-set=-all{allowed}")
    assert len(collect_inventories(cluster, *confined)) == 4
