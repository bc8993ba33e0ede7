"""The select plugin's choice of nodes and GPUs, on two pods of two groups of four nodes."""

import itertools
import json
from collections import Counter

import pytest

from rig.programs import wait_for

FABRIC = ("--pods", 2, "--groups", 2, "--nodes-per-group", 4)
WHOLE = "--gpus-per-node=8"


def start(cluster, *settings):
    cluster.generate_fabric(*FABRIC)
    cluster.append("slurm.conf", "SchedulerParameters=bf_interval=1,batch_sched_delay=0")
    cluster.append("slurm.conf", "PreemptType=preempt/partition_prio", "PreemptMode=CANCEL")
    cluster.append("slurm.conf", "PartitionName=urgent Nodes=ALL PriorityTier=9", *settings)
    for number in (2, 9, 10, 15):
        cluster.replace("slurm.conf", f"NodeName=n{number} ", f"NodeName=n{number} Feature=big ")
    cluster.boot()
    return cluster


@pytest.fixture(scope="module")
def shared(module_cluster):
    return start(module_cluster("n[1-16]"))


@pytest.fixture
def cluster(cluster):
    yield cluster
    assert "error: railyard" not in cluster.log()


@pytest.fixture
def faulty(cluster):
    """Publishes a map with faults, and the sound one afterward."""
    yield lambda *faults: cluster.publish_fabric(*FABRIC, *faults)
    cluster.publish_fabric(*FABRIC)


def group(node):
    return (int(node[1:]) - 1) // 4


def pair_hops(nodes):
    pairs = list(itertools.combinations(map(group, nodes), 2))
    return sum(0 if a == b else 1 if a // 2 == b // 2 else 3 for a, b in pairs) / len(pairs)


def aligned(held):
    return len(set(held.values())) == 1


def stagger(cluster):
    """Leaves the nodes of each group with their first 1, 2, 3 and 4 GPUs taken."""
    for position in range(1, 5):
        nodes = ",".join(f"n{position + 4 * index}" for index in range(4))
        options = ("-N4", "-w", nodes, f"--gpus-per-node={position}")
        job = cluster.allocate(*options, *off(cluster))
        assert set(cluster.gpus(job).values()) == {frozenset(range(position))}


def off(cluster):
    return ["--rails=off"] if (cluster.dir / "plugstack.conf").read_text() else []


def test_chooses_better_than_stock_and_keeps_the_accounts(cluster, new_cluster):
    stock = start(new_cluster("n[1-16]", stock=True))
    held = {}
    for each in (stock, cluster):
        stagger(each)
        held[each] = each.gpus(each.allocate("-N4", "--gpus-per-node=2"))
        assert each.gpus_in_use() == 4 * (1 + 2 + 3 + 4) + 8
    assert pair_hops(held[cluster]) == 0
    assert aligned(held[cluster])
    assert pair_hops(held[stock]) > 0 or not aligned(held[stock])
    # What was hidden from Slurm during its choice can be had again.
    node = min(held[cluster], key=lambda name: int(name[1:]))
    rest = cluster.gpus(cluster.allocate("-w", node, "--gpus=5"))[node]
    assert rest == frozenset(range(1, 8)) - held[cluster][node]


def test_part_node_request_forms_are_aligned_in_one_group(cluster):
    stagger(cluster)
    forms = [
        ("-N3", "--gres=gpu:2"),
        ("-N3", "--gpus=6"),
        ("-N3", "-n6", "--gpus-per-task=1"),
        ("-n6", "--ntasks-per-node=2", "--gpus-per-task=1"),
        ("-N3", "--gpus-per-node=2", "--ntasks-per-gpu=2"),
        ("-N3", "--gpus-per-node=2", "--cpus-per-gpu=4", "--mem-per-gpu=1G"),
        ("-N3", "--gpus-per-node=2", "--switches=1"),
        ("-N3", "--gpus-per-node=2", "--contiguous"),
        ("-N3", "--gpus-per-node=2", "-w", "n6"),
        ("-N2-3", "--gpus-per-node=2"),
    ]
    for form in forms:
        job = cluster.allocate(*form)
        held = cluster.gpus(job)
        assert [len(gpus) for gpus in held.values()] == [2, 2, 2], form
        assert aligned(held) and pair_hops(held) == 0, form
        assert "stock" not in cluster.verdict(job), form
        cluster.cancel([job])


def test_whole_node_request_forms_take_the_best_fitting_group(cluster):
    cluster.allocate("-w", "n[1,2,5,13,14]", "-N5", "--exclusive", WHOLE)
    forms = [
        ("-N3", WHOLE),
        ("--gpus=24",),
        ("--gpus=20",),
        ("-n96",),
        ("-N3", "--exclusive"),
        ("-N3", "--exclusive", "--gpus-per-node=1"),
        ("-N3", "--mem=0"),
        ("-N3", "-c32"),
    ]
    for form in forms:
        job = cluster.allocate(*form)
        assert set(cluster.gpus(job)) == {"n6", "n7", "n8"}, form
        assert "stock" not in cluster.verdict(job), form
        cluster.cancel([job])


def test_slurms_own_constraints_come_first(cluster):
    def nodes(*options):
        job = cluster.allocate(WHOLE, *options)
        held = set(cluster.gpus(job))
        cluster.cancel([job])
        return held

    assert nodes("-N4", "-x", "n[1,5,9]") == {"n13", "n14", "n15", "n16"}
    assert nodes("-N2", "-C", "big") == {"n9", "n10"}
    assert nodes("-N4", "-w", "n11") == {"n9", "n10", "n11", "n12"}
    assert len(nodes("-N3", "-C", "[big*2]") & {"n2", "n9", "n10", "n15"}) >= 2
    assert len(nodes("-N2-40")) == 16

    cluster.run("scontrol", "update", "NodeName=n[1-3,5-15]", "Weight=50")
    assert nodes("-N2") == {"n4", "n16"}
    cluster.run("scontrol", "update", "NodeName=n[1-16]", "Weight=1")

    held = ("Reservation=held", "Nodes=n[4,7,8,12,16]", "StartTime=now", "Duration=60")
    cluster.run("scontrol", "create", *held, f"Users={cluster.out('id', '-un')}")
    assert nodes("-N2", "--reservation=held") == {"n7", "n8"}
    assert nodes("-N2") == {"n5", "n6"}
    cluster.run("scontrol", "delete", "Reservation=held")


def test_nodes_short_of_memory_or_cpus_are_passed_over(cluster):
    cluster.allocate("-N2", "-w", "n[1,5]", "--mem=60000")
    cluster.allocate("-w", "n9", "-c31")
    job = cluster.allocate("-N4", "--gpus-per-node=4", "-c4", "--mem=10000")
    assert set(cluster.gpus(job)) == {"n13", "n14", "n15", "n16"}
    assert "stock" not in cluster.verdict(job)


def test_a_job_that_fits_only_unevenly_still_starts(cluster):
    cluster.allocate("-N14", "-w", "n[3-16]", WHOLE)
    cluster.allocate("-w", "n1", "--gpus=5")
    job = cluster.allocate("--gpus=11")
    assert sorted(map(len, cluster.gpus(job).values())) == [3, 8]
    assert cluster.verdict(job)["stock"] == "uneven"


def test_small_jobs_fill_one_node_before_the_next(cluster):
    jobs = [cluster.allocate(f"--gpus={count}") for count in (1, 2, 1, 4, 2, 2)]
    held = [next(iter(cluster.gpus(job).items())) for job in jobs]
    assert len({node for node, _ in held[:4]}) == 1
    assert len({node for node, _ in held}) == 2
    assert len({group(node) for node, _ in held}) == 1
    assert held[3][1] in ({0, 1, 2, 3}, {4, 5, 6, 7})


def test_arrays_and_heterogeneous_jobs(cluster):
    stagger(cluster)
    array = cluster.submit("--array=0-1", "-N2", "--gpus-per-node=2")
    parts = cluster.submit("-N2", "--gpus-per-node=3", ":", "-N3", "--gpus-per-node=1")
    for job in (f"{array}_0", f"{array}_1", f"{parts}+0", f"{parts}+1"):
        cluster.wait_for_state(job, "RUNNING")
        held = cluster.gpus(job)
        assert aligned(held) and pair_hops(held) == 0, job
        assert cluster.verdict(job)["aligned"] == "yes", job


def test_a_heterogeneous_job_has_each_plan_whichever_component_starts_first(cluster):
    script = "env | grep -c ^SLURM_RAILYARD_PLAN"
    job = cluster.submit("--gpus=1", ":", "--gpus=1", "-p", "urgent", script=script)
    output = cluster.dir / f"slurm-{job}.out"
    assert wait_for(lambda: output.exists() and output.read_text(), "the script") == "2\n"


def test_segments_stay_whole_in_their_groups(cluster):
    if cluster.version() < (24, 5):
        pytest.skip("this Slurm has no --segment")
    cluster.allocate("-N4", "-w", "n[1,5,9,13]", WHOLE)
    held = cluster.gpus(cluster.allocate("-N4", "--segment=2", WHOLE))
    assert sorted(Counter(map(group, held)).values()) == [2, 2]


def test_preemption_happens_only_when_slurm_needs_it(new_cluster):
    # Otherwise the job starts on whichever of the victim's nodes are first to report back.
    cluster = start(new_cluster("n[1-16]"), "CompleteWait=30")
    victim = cluster.allocate("-N14", "-w", "n[1-14]", WHOLE)
    gentle = cluster.allocate("-p", "urgent", "-N2", WHOLE)
    assert set(cluster.gpus(gentle)) == {"n15", "n16"}
    assert cluster.field(victim, "JobState") == "RUNNING"
    forceful = cluster.submit("-p", "urgent", "-N4", WHOLE)
    cluster.wait_for_state(forceful, "RUNNING")
    assert cluster.field(victim, "JobState") == "PREEMPTED"
    assert pair_hops(cluster.gpus(forceful)) == 0


def test_health_arrives_with_no_reconfigure(cluster, faulty):
    faulty("--slow", "n1:0", "--dead", "n6:3", "--swap", "n11:2")
    job = cluster.allocate("-N4", WHOLE)
    assert set(cluster.gpus(job)) == {"n13", "n14", "n15", "n16"}
    explained = cluster.out("railyard", "explain", job)
    assert "n1: rail 0 is slow" in explained and "n6: rail 3 is down" in explained

    assert set(cluster.gpus(cluster.allocate("-N1", WHOLE))) <= {"n1", "n6", "n11"}
    needy = cluster.allocate("-N11", WHOLE)
    assert int(cluster.verdict(needy)["unhealthy"]) >= 1


def test_a_part_node_job_keeps_off_the_slow_rail(cluster, faulty):
    faulty("--slow", "n1:0", "--slow", "n2:7")
    held = cluster.gpus(cluster.allocate("-N4", "-w", "n[1-4]", "--gpus-per-node=4"))
    assert aligned(held) and held["n1"].isdisjoint({0, 7})


def test_alignment_follows_the_cables_and_not_the_index(cluster, faulty):
    faulty("--swap", "n2:0")
    cluster.allocate("-w", "n1", "--gpus=1", "--rails=off")
    blocker = cluster.allocate("-w", "n1", "--gpus=1", "--rails=off")
    cluster.allocate("-w", "n1", "--gpus=6")
    cluster.cancel([blocker])
    job = cluster.allocate("-N2", "-w", "n[1-2]", "--gpus-per-node=1")
    assert cluster.gpus(job) == {"n1": {1}, "n2": {0}}
    assert cluster.verdict(job)["aligned"] == "yes"


def test_the_verdict_leaves_other_comments_alone(cluster):
    job = cluster.submit("--hold", "-N6", WHOLE, "--comment=mine")
    cluster.run("scontrol", "update", f"JobId={job}", "AdminComment=ticket 42")
    cluster.run("scontrol", "release", job)
    cluster.wait_for_state(job, "RUNNING")
    assert cluster.field(job, "AdminComment") == "ticket 42"
    assert cluster.field(job, "Comment") == "mine"
    verdict = cluster.verdict(job)
    assert (verdict["groups"], verdict["aligned"]) == ("2", "yes")
    assert float(verdict["pair_hops"]) == pytest.approx(8 / 15, abs=1e-3)
    assert float(verdict["ring_hops"]) == pytest.approx(2 / 6, abs=1e-3)


def test_explain_needs_no_map(cluster):
    cluster.allocate("-N14", "-w", "n[2-15]", WHOLE)
    job = cluster.allocate("-N2", WHOLE)
    login = cluster.dir / "login"
    login.mkdir()
    (login / "slurm.conf").write_text((cluster.dir / "slurm.conf").read_text())
    env = {"SLURM_CONF": str(login / "slurm.conf")}
    told = json.loads(cluster.out("railyard", "explain", job, "--json", env=env))["placement"]
    assert (told["nodes"], told["pair_hops"], told["ideal_pair_hops"]) == (["n1", "n16"], 3, 0)
    assert "excess 3.000" in cluster.out("railyard", "explain", job, env=env)
    assert "knows no job" in cluster.run("railyard", "explain", "999999", status=2).stderr
    pending = cluster.submit("--hold")
    assert "JobHeldUser" in cluster.out("railyard", "explain", pending, status=1)


def test_will_run_makes_the_same_choice(cluster):
    cluster.allocate("-w", "n[1,2,5,13]", "-N4", WHOLE)
    for form in (("-N3", WHOLE), ("-N6", WHOLE), ("-N2", "--gpus-per-node=4")):
        said = cluster.run("sbatch", "--test-only", *form, "--wrap=true").stderr
        job = cluster.allocate(*form)
        assert f"on nodes {cluster.field(job, 'NodeList')} " in said
        cluster.cancel([job])


@pytest.mark.parametrize("rails", ["auto", "off"])
def test_ranks_follow_the_fabric_and_not_the_names(cluster, faulty, rails):
    faulty("--shuffle-names")
    shown = json.loads(cluster.out("railyard", "show", "--json"))
    group_of = {node: each["name"] for each in shown["groups"] for node in each["nodes"]}
    script = "echo $RAILYARD_NODE_RANK $SLURMD_NODENAME"
    lines = cluster.out("srun", "-N16", WHOLE, f"--rails={rails}", "sh", "-c", script).split("\n")
    ranked = [node for _, node in sorted((int(r), n) for r, n in map(str.split, lines))]
    assert len(list(itertools.groupby(ranked, group_of.get))) == 4


def test_a_requeued_job_gets_the_variables_of_its_new_nodes(cluster):
    script = "env | grep -c ^SLURM_RAILYARD_PLAN; echo $RAILYARD_NODELIST; sleep 3600"
    job = cluster.submit("-N2", WHOLE, "-x", "n[3-16]", script=script)
    output = cluster.dir / f"slurm-{job}.out"
    wait_for(lambda: output.exists() and output.read_text() == "1\nn[1-2]\n", "the first run")
    cluster.run("scontrol", "requeuehold", job)
    cluster.wait_for_state(job, "PENDING")
    cluster.run("scontrol", "update", f"JobId={job}", "ExcNodeList=n[1-14]", "StartTime=now")
    cluster.run("scontrol", "release", job)
    wait_for(lambda: output.read_text().endswith("1\nn[15-16]\n"), "the second run")
    assert cluster.verdict(job)["hosts"] == "n[15-16]"
