"""Jobs on three NVLink domains of four trays, which lie across two groups of six."""

import re
from collections import Counter
from itertools import groupby

import pytest

from rig.nodes import make_nodes
from rig.programs import railyard, wait_for
from rig.waiting import QUICK_SCHEDULERS, noted, settings

FABRIC = ("--nvl72", "--groups=2", "--nodes-per-group=6", "--domain-size=4")
WHOLE = "--gpus-per-node=4"


@pytest.fixture(scope="module")
def shared(module_cluster):
    cluster = module_cluster("n[1-12]", gpus=4)
    cluster.append("railyard.conf", make_nodes(cluster.state_dir, {}, *FABRIC))
    cluster.generate_fabric(*FABRIC)
    cluster.append(
        "slurm.conf",
        QUICK_SCHEDULERS + ",sched_interval=1",
        "PreemptType=preempt/partition_prio",
        "PreemptMode=CANCEL",
        "PartitionName=urgent Nodes=ALL PriorityTier=3",
    )
    cluster.boot()
    return cluster


def pieces(cluster, job):
    return dict(Counter((int(node[1:]) - 1) // 4 for node in cluster.gpus(job)))


def occupy(cluster, hosts, minutes=6000):
    return cluster.allocate(f"-w{hosts}", WHOLE, f"-t{minutes}")


def test_scontrol_shows_the_domains(cluster):
    shown = cluster.out("scontrol", "show", "topology")
    rows = re.findall(r"SwitchName=nvlink/(\S+) .*Nodes=(\S+) .*Health=(\w+)", shown)
    assert rows == [("nvl0", "n[1-4]", "ok"), ("nvl1", "n[5-8]", "ok"), ("nvl2", "n[9-12]", "ok")]


def test_one_domain_counts_for_more_than_one_group(cluster):
    occupy(cluster, "n[1,9]")
    job = cluster.allocate("-N4", WHOLE)
    assert pieces(cluster, job) == {1: 4}
    verdict = cluster.verdict(job)
    assert (verdict["domains"], verdict["groups"], verdict["racks"]) == ("1", "2", "nvl1")
    assert re.search(r"NVLink +nvl1", cluster.out("railyard", "explain", job))


def test_a_large_job_splits_evenly_and_small_ones_fill_its_racks(cluster):
    large = pieces(cluster, cluster.allocate("-N6", WHOLE))
    assert list(large.values()) == [3, 3]
    for _ in range(2):
        assert pieces(cluster, cluster.allocate("-N1", WHOLE)).keys() < large.keys()


def test_tasks_are_told_their_domains_and_ranks_keep_those_together(cluster):
    script = "echo $RAILYARD_NODE_RANK $SLURMD_NODENAME $RAILYARD_NVLINK_DOMAIN"
    script += " $RAILYARD_NVLINK_DOMAINS"
    said = cluster.out("srun", "-wn[3-10]", WHOLE, "sh", "-c", script)
    rows = [line.split()[1:] for line in sorted(said.split("\n"))]
    assert rows == [[f"n{n}", f"nvl{(n - 1) // 4}", "nvl0,nvl1,nvl2"] for n in range(3, 11)]


@pytest.mark.parametrize("job_is_ordered", [True, False])
def test_ordered_tasks_keep_a_domain_together_from_slurms_first_node(new_cluster, job_is_ordered):
    cluster = new_cluster("n[1-12]", gpus=4)
    shuffled = (*FABRIC, "--shuffle-names", "--seed=3")
    cluster.append("railyard.conf", make_nodes(cluster.state_dir, {}, *shuffled))
    cluster.generate_fabric(*shuffled)
    cluster.boot()
    step = ["srun", "sh", "-c", "echo $SLURM_PROCID $SLURMD_NODENAME $RAILYARD_NVLINK_DOMAIN"]
    job = ["salloc", "-N12", WHOLE]
    (job if job_is_ordered else step).insert(1, "--rails-order")
    rows = sorted(map(str.split, cluster.out(*job, *step).split("\n")), key=lambda r: int(r[0]))
    assert rows[0][1] == "n1"
    assert [len(list(run)) for _, run in groupby(row[2] for row in rows)] == [4, 4, 4]


@pytest.mark.parametrize(
    "option", ["--rails-segment=3", "--segment=3", "--rails-layout=tp=12,dp=2"]
)
def test_a_job_waits_for_whole_segments_and_backfill_plans_them(cluster, option):
    if option.startswith("--segment") and cluster.version() < (24, 5):
        pytest.skip("this Slurm has no --segment")
    occupy(cluster, "n[9-10]")
    occupy(cluster, "n1")
    blocker = occupy(cluster, "n[5-6]", 10)
    rails = "--rails=strict" if "layout" in option else "--rails=now"
    job = cluster.submit("-N6", WHOLE, rails, "-t60", option)
    planned = wait_for(lambda: re.match(r"n.*", cluster.field(job, "SchedNodeList")), "a plan")
    assert Counter((int(n[1:]) - 1) // 4 for n in cluster.hostnames(planned[0])) == {0: 3, 1: 3}
    if "layout" not in option:
        assert noted(cluster, job, "waiting")["why"] == "segment"
        assert "cannot start" in cluster.out("railyard", "start", job, status=1)
    cluster.cancel([blocker])
    cluster.wait_for_state(job, "RUNNING")
    assert pieces(cluster, job) == {0: 3, 1: 3}


@pytest.mark.parametrize("rails", ["auto", "now"])
def test_a_layout_gives_way_where_no_domain_will_have_room_soon(cluster, rails):
    occupy(cluster, "n[1,5-6,9-10]")
    job = cluster.submit("-N6", WHOLE, f"--rails={rails}", "-t60", "--rails-layout=tp=12,dp=2")
    assert "stock" not in noted(cluster, job, "placed")


def test_segments_that_no_domain_could_hold_are_refused_at_submission(cluster):
    for timing in ((), ("--begin=now+1hour",)):
        request = ("-N10", WHOLE, "--rails-segment=5", *timing)
        said = cluster.run("sbatch", *request, "--wrap=:", status=1)
        assert "node configuration is not available" in said.stderr
    said = cluster.run("sbatch", "-N4", "--rails-segment=3", "--wrap=:", status=None)
    assert said.returncode != 0 and "--rails-segment" in said.stderr


def test_a_job_waits_for_one_domain(cluster):
    occupy(cluster, "n[5-6,9-10]")
    blocker = occupy(cluster, "n[1-2]", 10)
    job = cluster.submit("-N3", WHOLE, "-t600")
    verdict = noted(cluster, job, "waiting")
    assert (verdict["domains"], verdict["now_domains"]) == ("1", "2")
    cluster.cancel([blocker])
    cluster.wait_for_state(job, "RUNNING")
    assert pieces(cluster, job) == {0: 3}


@pytest.mark.parametrize(("lines", "second"), [([], "waiting"), (["MaxIdlePercent=20"], "placed")])
def test_several_jobs_wait_for_domains_unless_the_site_has_a_cap(cluster, lines, second):
    # Each job keeps three half-free trays, which is an eighth of the GPUs.
    cluster.allocate("-wn[1-2,5-6,9-10]", "--gpus-per-node=2", "-t10")
    occupy(cluster, "n[3-4,7-8,11-12]", 10)
    with settings(cluster, *lines):
        for kind in ("waiting", second):
            noted(cluster, cluster.submit("-N3", "--gpus-per-node=2", "-t600"), kind)


def test_an_urgent_job_evicts_one_domain(cluster):
    for node in (1, 5, 9, 2, 6, 10, 3, 7, 11, 4, 8, 12):
        occupy(cluster, f"n{node}")
    job = cluster.submit("-purgent", "-N4", WHOLE, "-t600")
    cluster.wait_for_state(job, "RUNNING")
    assert list(pieces(cluster, job).values()) == [4]
    assert len(cluster.out("squeue", "--noheader", "--states=running").split("\n")) == 9


def test_sick_nvlink_is_avoided_and_shown(cluster):
    cluster.publish_fabric(*FABRIC, "--degraded-nvlink=n2")
    try:
        job = cluster.allocate("-N3", WHOLE, "-xn[5-12]")
        assert set(cluster.gpus(job)) == {"n1", "n3", "n4"}
        assert "n2: its NVLink is not healthy" in cluster.out("railyard", "explain", job)
        wait_for(lambda: "Slow=n2" in cluster.out("scontrol", "show", "topology"), "the row")
    finally:
        cluster.publish_fabric(*FABRIC)


def test_on_exported_blocks_a_job_gets_one_rack_its_hints_and_an_imex_channel(new_cluster):
    cluster = new_cluster("n[1-12]", gpus=4)
    if cluster.version() < (24, 5):
        pytest.skip("this Slurm does not read the form block")
    cluster.append("railyard.conf", make_nodes(cluster.state_dir, {}, *FABRIC))
    railyard("export", "--map", cluster.map, "--format=block", "-o", cluster.dir / "topology.conf")
    cluster.append("slurm.conf", "TopologyPlugin=topology/block")
    # Slurm 24.11 logs a job's channel at the level debug, and 26.05 under the flag.
    cluster.append("slurm.conf", "SlurmctldDebug=debug", "DebugFlags=Switch")
    cluster.append("slurm.conf", "SwitchType=switch/nvidia_imex")
    cluster.boot()
    # With blocks, a job this small cannot have nodes of two.
    for node in ("n1", "n9"):
        occupy(cluster, node)
    script = "echo $RAILYARD_NVLINK_DOMAIN $RAILYARD_HCAS"
    job = cluster.submit("-N4", WHOLE, script=script)
    cluster.wait_for_state(job, "COMPLETED")
    verdict = cluster.verdict(job)
    assert (verdict["racks"], verdict["hosts"]) == ("nvl1", "n[5-8]")
    hints = (cluster.dir / f"slurm-{job}.out").read_text().strip()
    assert hints == "nvl1 " + ",".join(f"mlx5_{rail}:1" for rail in range(4))
    assert re.search(rf"nvidia_imex: .*allocating channel [1-9] to JobId={job}\b", cluster.log())
