"""`railyard setup`, followed to the letter on running clusters of many shapes."""

import re

import pytest

from rig.cluster import PLUGINS
from rig.programs import BUILD, wait_for

pytestmark = pytest.mark.skipif(
    PLUGINS != BUILD / "lib" / "railyard", reason="setup names the plugins beside the program"
)

NODES = "NodeName=DEFAULT Sockets=2 CoresPerSocket=2 RealMemory=1000"
PARTITION = "PartitionName=p Nodes=ALL Default=YES"
CONS_TRES = "SelectType=select/cons_tres"
LINEAR = "SelectType=select/linear"
TREE = "TopologyPlugin=topology/tree"
OWN_TREE = "SwitchName=a Nodes=n[1-3]\nSwitchName=b Nodes=n[4-6]\nSwitchName=top Switches=a,b\n"
FABRIC = ("--groups=2", "--nodes-per-group=3")

#: Lines of slurm.conf (the nodes come before the last), other files, and the fabric.
SITES = {
    "linear with memory": (
        [LINEAR, "SelectTypeParameters=CR_Memory", TREE, NODES, PARTITION + " Shared=EXCLUSIVE"],
        {"topology.conf": OWN_TREE},
        FABRIC,
    ),
    "linear with flags": (
        [
            "SelectTypeParameters=CR_ONE_TASK_PER_CORE,cr_memory,CR_LLN",
            LINEAR,
            NODES + " ThreadsPerCore=2",
            "DefMemPerCPU=100",
            PARTITION + " SelectTypeParameters=CR_Socket",
        ],
        {},
        FABRIC,
    ),
    "linear with defaults, includes and continued lines": (
        [LINEAR, "NodeName=DEFAULT CPUs=2", NODES, "Include parts.conf"],
        {"parts.conf": f"PartitionName=DEFAULT OverSubscribe=NO\n{PARTITION} \\\n\tMaxTime=60\n"},
        FABRIC,
    ),
    "Slurm's default plugin": ([NODES, PARTITION], {}, FABRIC),
    "cons_res": (
        ["SelectType=select/cons_res", "SelectTypeParameters=CR_CPU", NODES, PARTITION],
        {},
        FABRIC,
    ),
    "a dormant topology.conf": (
        [CONS_TRES, "TopologyPlugin=topology/none", NODES, PARTITION],
        {"topology.conf": "SwitchName=s0 Nodes=n[1-2],old[7-8]\nSwitchName=s1 Nodes=n[3-4]\n"},
        FABRIC,
    ),
    "islands and nodes off the fabric": (
        [CONS_TRES, NODES, PARTITION],
        {},
        ("--islands=2", "--groups=1", "--nodes-per-group=2"),
    ),
    "room for dynamic nodes": ([CONS_TRES, "MaxNodeCount=10", NODES, PARTITION], {}, FABRIC),
}
REQUESTS = [
    *(f"-N{count}" for count in range(1, 8)),
    *("-n24", "-n48", "-N2 -c4", "-N6 --exclusive", "-N3 --contiguous", "-wn[1,6]"),
    *("--mem=1000", "--mem=0", "--mem-per-cpu=200", "--mem-per-cpu=900", "-N2 -n2 -c2"),
]


def requests_that_fit(cluster):
    script = 'for r; do sbatch --test-only $r --wrap=: 2>/dev/null && echo "$r"; done; true'
    return set(cluster.out("sh", "-fc", script, "-", *REQUESTS).splitlines())


def cpus_of_a_small_job(cluster):
    said = cluster.run("sbatch", "--test-only", "-n1", "--wrap=:").stderr
    return int(re.findall(r"using (\d+) processors", said)[0])


@pytest.mark.parametrize("name", SITES)
def test_slurm_goes_on_in_shadow_mode_and_takes_the_jobs_that_it_took(new_cluster, name):
    lines, files, fabric = SITES[name]
    cluster = new_cluster("n[1-6]", stock=True)
    if name == "cons_res" and cluster.version() >= (23, 11):
        pytest.skip("this Slurm has no cons_res")
    cluster.generate_fabric(*fabric)
    for unused in ("topology.conf", "gres.conf"):
        (cluster.dir / unused).unlink()
    usual = (cluster.dir / "slurm.conf").read_text().splitlines()
    common = [line for line in usual if not re.match("Select|DefMem|Gres|NodeName|Part", line)]
    nodes = [line for line in usual if line.startswith("NodeName=n")]
    slurm_conf = "\n".join([*common, *lines[:-1], *nodes, lines[-1], ""])
    for file, text in {"slurm.conf": slurm_conf, **files}.items():
        (cluster.dir / file).write_text(text)
    cluster.boot()
    fitted, cpus = requests_that_fit(cluster), cpus_of_a_small_job(cluster)
    assert "-N6" in fitted
    job = cluster.allocate("-N2")

    advice = cluster.follow_setup()
    if "running jobs go on" not in advice:
        assert "let the running ones end" in advice
        cluster.cancel([job])
    cluster.restart_controller()
    for number in range(1, 7):
        cluster.restart_node(f"n{number}")
    wait_for(lambda: cluster.plugin_status()["map_scanned_at"], "the plugin to load the map")
    assert cluster.plugin_status()["mode"] == "shadow"
    if "running jobs go on" in advice:
        assert cluster.field(job, "JobState") == "RUNNING"
        cluster.cancel([job])
    wait_for(lambda: cluster.out("sinfo", "--noheader", "--format=%T") == "idle", "idle nodes")
    assert fitted - requests_that_fit(cluster) == set()
    assert cpus_of_a_small_job(cluster) >= cpus
    assert cluster.out("srun", "-wn1", "printenv", "SLURMD_NODENAME") == "n1"
    assert cluster.out("railyard", "setup").startswith("Slurm's files need no change")
    assert "failed" not in cluster.out("railyard", "doctor")
