"""The probe under a real Slurm on real verbs, with railyardd on a simulated subnet.

Node nN has the devices nNr0 and nNr1. The tests share one cluster and run in order.
"""

import json

import pytest

from rig.guest_cluster import GuestCluster
from rig.nodes import make_nodes
from rig.programs import BUILD, SOURCE, railyard, railyard_json, wait_for
from rig.subnet import Subnet

NODES = ["n1", "n2", "n3", "n4"]
DEVICES = {node: [f"{node}r0", f"{node}r1"] for node in NODES}
ALL_OK = {device: "ok" for names in DEVICES.values() for device in names}
AS_USER = ("setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups")
WHOLE_NODES = "--gpus-per-node=2"


class Site:
    def __init__(self, guest):
        self.cluster = cluster = GuestCluster(guest, "n[1-4]", gpus=2)
        fabric = ("--groups=1", "--nodes-per-group=4", "--rails=2", "--gpus=2")
        self.base = (cluster.dir / "railyard.conf").read_text()
        self.base += make_nodes(cluster.state_dir, DEVICES, *fabric)
        # The emulator may be starved of CPU for long.
        self.base += "CollectInventories=no\nCounterRate=0\nProbeDeadline=240\nRetestInterval=0\n"
        self.configure()
        tree = railyard("export", "--map", cluster.map, "--format", "tree").stdout
        (cluster.dir / "topology.conf").write_text(tree)
        # These changes stay in the guest's memory.
        folders = {*SOURCE.parents, *BUILD.parents, SOURCE, BUILD}
        cluster.run("sh", "-c", 'chmod o+x "$@"; chmod o+rw /dev/infiniband/uverbs*', "-", *folders)
        cluster.run("install", "-d", "-m1777", "/run/jobs")
        cluster.boot()
        self.subnet = Subnet(cluster, cluster.state_dir / "fabric.ibnd")

    def configure(self, *lines):
        (self.cluster.dir / "railyard.conf").write_text(self.base + "\n".join(lines) + "\n")

    def step(self, *options, command=("railyard-probe", "--json"), status=0):
        srun = ("srun", "--mpi=pmi2", "--chdir=/", WHOLE_NODES, *options)
        return json.loads(self.cluster.out(*AS_USER, *srun, *command, status=status))

    def submit(self, *options, script="echo the script ran on $SLURM_JOB_NODELIST"):
        where = ("--chdir=/run/jobs", "--output=%j", "--open-mode=append")
        sbatch = ("sbatch", "--parsable", *where, WHOLE_NODES, *options, f"--wrap={script}")
        return self.cluster.out(*AS_USER, *sbatch)

    def wait_for(self, job, state):
        """Waits inside the guest, where each question costs much."""
        ask = f"squeue --noheader --states=all --jobs={job} --format=%T"
        loop = f'until s=$({ask}); [ "$s" = {state} ]; do [ "$s" != FAILED ] || exit; sleep 1; done'
        self.cluster.run("sh", "-c", loop, timeout=600)

    def output(self, job):
        self.wait_for(job, "COMPLETED")
        return self.cluster.out("cat", f"/run/jobs/{job}")

    def sweep(self):
        """Gives the log. A starved guest may be too slow for railyardd's ping of Slurm."""
        for _ in range(5):
            log = self.subnet.run("railyardd", "--once", timeout=600).stderr
            if "Slurm does not answer" not in log:
                break
        return log

    def findings(self):
        found = railyard_json("check", "--map", self.cluster.map, status=None)["findings"]
        return {(finding["kind"], finding["node"], finding["hca"]) for finding in found}

    def topology_shows(self, word):
        return word in self.cluster.out("scontrol", "show", "topology")


@pytest.fixture(scope="module")
def site(guest):
    made = Site(guest)
    yield made
    made.subnet.stop()
    made.cluster.close()


def verdicts(report):
    assert all(port["hca"].startswith(port["node"]) for port in report["ports"])
    return {port["hca"]: port["verdict"] for port in report["ports"]}


def test_a_step_tests_each_node_on_the_jobs_rails(site):
    report = site.step("-N4")
    assert verdicts(report) == ALL_OK
    assert {(port["hca"][2:], port["rail"]) for port in report["ports"]} == {
        ("r0", "rail0"),
        ("r1", "rail1"),
    }


def test_each_port_uses_the_memory_of_its_own_gpu(site, fake_cuda):
    inventory = json.loads((site.cluster.state_dir / "inventory" / "n1.json").read_text())
    gpus = [gpu["bus_id"] for gpu in inventory["gpus"]]
    # CUDA need not count them in Slurm's order.
    env = [f"{name}={value}" for name, value in fake_cuda(gpus[::-1]).items()]
    report = site.step("-wn[1-2]", command=("env", *env, "railyard-probe", "--json"))
    assert [(port["verdict"], port["gpu"]) for port in report["ports"]] == [
        ("ok", gpu) for gpu in gpus * 2
    ]


def test_a_missing_peer_gives_a_verdict(site):
    script = '[ "$SLURM_PROCID" = 1 ] || exec railyard-probe --json --deadline=16'
    report = site.step("-N2", command=("sh", "-c", script), status=1)
    assert "a peer is missing" in report["problem"]
    assert set(verdicts(report).values()) == {"inconclusive"}


def test_the_loop_closes_and_only_roots_result_changes_the_map(site, fault):
    site.configure("RetestMaxDrained=1")
    faults = {"n1r0": "slow", "n3r1": "dead", "n4r0": "down"}
    for device, kind in faults.items():
        fault(kind, device)
    assert verdicts(site.step("-N4", status=1)) == ALL_OK | faults
    assert site.findings() == set()

    # The user's run named n4 too, but railyardd believes only what it sees itself.
    site.cluster.guest.rails("repair", "n4r0")
    site.cluster.wait_for_empty_queue()
    log = site.sweep()
    assert site.findings() == {("probe_slow", "n1", "n1r0"), ("probe_dead", "n3", "n3r1")}, log
    drained = site.cluster.out("sinfo", "--noheader", "--list-reasons", "--format=%N %100E")
    assert drained == "n1 railyard probe: rail0 is slow"
    assert "n3 stays in service: RetestMaxDrained is reached" in log
    wait_for(lambda: site.topology_shows("Dead=n3"), "scontrol to show the dead port")
    placed = site.cluster.allocate("-N2", WHOLE_NODES)
    assert site.cluster.field(placed, "NodeList") == "n[2,4]"
    site.cluster.cancel([placed])

    site.cluster.guest.rails("repair", "n1r0", "n3r1")
    log = site.sweep()
    assert site.findings() == set(), log
    assert "n3 n3r1 is sound again" in log
    # A resumed node has a star until Slurm has pinged it.
    states = site.cluster.out("sinfo", "--noheader", "--format=%T")
    assert set(states.replace("*", "").split()) == {"idle"}
    wait_for(lambda: not site.topology_shows("Dead=n3"), "scontrol to drop the dead port")


def test_a_bad_port_requeues_the_job_away_from_its_node(site, fault):
    site.configure("ProbeAction=requeue")
    job = site.submit("-N3", "--hold", "--rails-probe", "--comment=my run", "--ntasks-per-node=2")
    planned = site.cluster.run("sbatch", "--test-only", "-N3", WHOLE_NODES, "--wrap=:").stderr
    victim = site.cluster.hostnames(planned.split(" on nodes ")[1].split()[0])[0]
    fault("down", f"{victim}r1")
    site.cluster.run("scontrol", "release", job)
    wait_for(lambda: site.cluster.field(job, "ExcNodeList") == victim, "a requeue", timeout=600)
    site.wait_for(job, "PENDING")
    # Slurm would otherwise wait for two minutes.
    site.cluster.run("scontrol", "update", f"JobId={job}", "StartTime=now")
    output = site.output(job)
    assert f"{victim} {victim}r1 is down" in output
    assert f"requeuing the job away from {victim} (1 of at most 2)" in output
    assert output.count("the script ran") == 1
    assert victim not in site.cluster.hostnames(output.split("the script ran on ")[1].split()[0])
    assert site.cluster.field(job, "Comment").startswith(f"my run railyard:retest={victim};")


def test_the_limit_ends_the_requeues(site, fault):
    site.configure("ProbeAction=requeue", "ProbeMaxRequeues=1")
    fault("down", "n1r0")
    spent = "--comment=railyard:retest=n4;at=1;requeues=1"
    output = site.output(site.submit("-N1", "--exclude=n[2-4]", "--rails-probe", spent))
    assert "has reached the limit of 1 requeues" in output
    assert "the script ran on n1" in output


def test_the_site_rule_probes_large_jobs_and_warns(site, fault):
    site.configure("ProbeMinNodes=2")
    fault("down", "n1r0")
    small = site.submit("-wn4")
    large = site.submit("-wn[1-2]", "--export=NONE", "--gpus-per-task=1", "--ntasks=4")
    assert site.output(small) == "the script ran on n4"
    output = site.output(large)
    assert "n1 n1r0 is down" in output
    assert "asked railyardd to retest n1" in output
    assert output.endswith("the script ran on n[1-2]")


def test_an_inconclusive_probe_never_fails_a_job(site, fault):
    site.configure("ProbeAction=requeue")
    fault("dead", "n2r0")
    output = site.output(site.submit("-wn[1-2]", "--rails-probe"))
    assert "cannot tell which is at fault" in output
    assert output.endswith("the script ran on n[1-2]")

    site.configure("ProbeAction=requeue", "ProbeProgram=/nowhere/railyard-probe")
    output = site.output(site.submit("-wn3", "--rails-probe"))
    assert "cannot run /nowhere/railyard-probe" in output
    assert output.endswith("the script ran on n3")
