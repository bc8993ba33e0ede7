"""Rank order, layouts and the slowdown under a real Slurm, on names that ignore the cabling."""

import json
import re
from collections import Counter

import pytest

from rig.guide import boot_shuffled, crossings, groups_of, recipe, run_script
from rig.programs import SOURCE, run, wait_for

ALL = [f"n{n}" for n in range(1, 9)]
WHOLE = ("--gpus-per-node=2", "--exclusive", "--rails=now")
TASK = """#!/bin/sh
echo task ${1:-step} $SLURM_PROCID $SLURMD_NODENAME $RAILYARD_STEP_RANK $RAILYARD_STEP_FIRST_NODE
"""
KEPT = "railyard: the tasks keep Slurm's order: "


@pytest.fixture(scope="module")
def shared(module_cluster):
    cluster = module_cluster("n[1-8]", gpus=2)
    for name in ("task", "train"):
        (cluster.dir / name).write_text(TASK)
        (cluster.dir / name).chmod(0o755)
    cluster.append("slurm.conf", "PartitionName=ordered Nodes=ALL")
    cluster.append("railyard.conf", "PartitionName=ordered RankOrder=yes")
    boot_shuffled(cluster, 2)
    assert crossings(cluster, ALL) == 6
    return cluster


def tasks(output, label="step"):
    """By task number: its node, the node's step rank, and the step's first node."""
    rows = sorted(
        (int(n), *rest) for n, *rest in re.findall(rf"task {label} (\d+) (\S+) (\d+) (\S+)", output)
    )
    assert [row[0] for row in rows] == list(range(len(rows)))
    assert rows, output
    return [(node, int(rank), first) for _, node, rank, first in rows]


def nodes(output, label="step"):
    return list(dict.fromkeys(node for node, _, _ in tasks(output, label)))


def assert_ordered(cluster, output, label="step"):
    ring, rows = nodes(output, label), tasks(output, label)
    assert ring[0] == min(ring)
    assert crossings(cluster, ring) <= 2
    assert rows == sorted((row for row in rows), key=lambda row: ring.index(row[0]))
    assert set(rows) == {(node, rank, ring[0]) for rank, node in enumerate(ring)}


def test_every_step_is_ordered_and_has_the_task_counts_that_slurm_gives(cluster):
    steps = {
        "plain": "",
        "one": "-N8 -n8 --ntasks-per-node=1",
        "uneven": "-N7 -n10 -x n1",
        "named": "-N5 -n5 -w n[3-7]",
        "bare": "--export=NONE",
    }
    script = "".join(
        f"srun {options} ./task {name}; srun --rails-order=no {options} ./task stock-{name}\n"
        for name, options in steps.items()
    )
    _, output = run_script(cluster, "-N8", "-n16", *WHOLE, "--rails-order", script=script)
    assert KEPT not in output
    for name in steps:
        assert_ordered(cluster, output, name)
        ours, stock = (
            [row[0] for row in tasks(output, label)] for label in (name, f"stock-{name}")
        )
        assert Counter(ours) == Counter(stock)
        assert stock == sorted(stock)


@pytest.mark.parametrize(
    ("options", "ordered"),
    [
        ("", False),
        ("--rails-order", True),
        ("--rails-order --rails=off --export=NONE", True),
        ("--rails-order -m block", False),
        ("-p ordered", True),
        ("-p ordered --rails-order=no", False),
        ("-p ordered -m cyclic", False),
    ],
)
def test_the_verdict_has_the_ring_hops_and_the_slowdown_of_the_real_tasks(
    cluster, options, ordered
):
    script = f"{cluster.out('which', 'srun')} ./task"
    job, output = run_script(cluster, "-N8", *WHOLE, *options.split(), script=script)
    ring, verdict = nodes(output), cluster.verdict(job)
    assert ring == (cluster.hostnames(verdict["hosts"]) if ordered else ALL)
    assert crossings(cluster, ring) == (2 if ordered else 6)
    assert float(verdict["ring_hops"]) == crossings(cluster, ring) / 8
    # Three flows leave each leaf on its two uplinks.
    assert (verdict["slowdown"], verdict.get("order")) == (
        ("1.000", "rank") if ordered else ("1.100", None)
    )
    assert output.count(KEPT) == (options == "--rails-order -m block")
    told = cluster.out("railyard", "explain", job)
    assert f"{verdict['slowdown']} times the run time of an ideal placement, by a model" in told
    assert ("in rank order" if ordered else "in Slurm's order") in told


def test_srun_alone_salloc_and_one_step_of_a_plain_job_are_ordered_too(cluster):
    job = ("-N8", *WHOLE)
    assert_ordered(cluster, cluster.out("srun", *job, "--rails-order", "./task"))
    assert_ordered(cluster, cluster.out("salloc", *job, "--rails-order", "srun", "./task"))
    assert_ordered(cluster, cluster.out("salloc", *job, "srun", "--rails-order", "./task"))
    running = cluster.allocate(*job, "--rails-order")
    assert_ordered(cluster, cluster.out("srun", f"--jobid={running}", "./task"))


def test_a_steps_own_distribution_wins_and_one_line_says_where_order_cannot_apply(cluster):
    script = """
        srun -m cyclic ./task cyclic
        printf 'n8\\nn1\\n' > hosts; SLURM_HOSTFILE=hosts srun -n2 ./task listed
        env SLURM_RAILYARD_PLAN_$SLURM_JOB_ID= srun true
        srun -N4 -n4 true : -N4 -n4 true
        srun -N1 -n1 -m block true
    """
    _, output = run_script(cluster, "-N8", "-n16", *WHOLE, "--rails-order", script=script)
    assert [row[0] for row in tasks(output, "cyclic")] == ALL * 2
    assert nodes(output, "listed") == ["n8", "n1"]
    assert re.findall(f"{KEPT}(.*)", output) == [
        "the step has a distribution of its own",
        "the step has a distribution of its own",
        "the job has no plan from the controller",
        "the job or the step is heterogeneous",
    ]


def test_a_job_that_a_job_submits_inherits_neither_order_nor_layout(cluster):
    script = "sbatch --parsable -N7 --gpus-per-node=2 -o child --wrap='srun ./task; echo finished'"
    _, output = run_script(cluster, "-N2", *WHOLE, "--rails-layout=tp=2,dp=2", script=script)
    child = cluster.dir / "child"
    wait_for(lambda: child.exists() and "finished" in child.read_text(), "the second job to end")
    assert nodes(child.read_text()) == sorted(nodes(child.read_text()))
    assert len(nodes(child.read_text())) == 7
    assert {"order", "layout", "unfit_layout"}.isdisjoint(cluster.verdict(output.strip()))


def test_pmi_tells_ordered_tasks_truly_which_of_them_share_a_node(cluster):
    source = SOURCE / "tests" / "cluster" / "pmi_mapping.c"
    run("cc", source, "-o", cluster.dir / "mapping", "-lpmi2")
    output = cluster.out(
        "srun",
        "-N8",
        "-n12",
        *WHOLE,
        "--rails-order",
        "--mpi=pmi2",
        "sh",
        "-c",
        "./task; ./mapping",
    )
    (mapping,) = set(re.findall(r"\(vector.*", output))
    told = [
        ALL[node]
        for first, count, each in re.findall(r"\((\d+),(\d+),(\d+)\)", mapping)
        for node in range(int(first), int(first) + int(count))
        for _ in range(int(each))
    ]
    assert told == [row[0] for row in tasks(output)]
    assert_ordered(cluster, output)


@pytest.mark.parametrize(("layout", "stride"), [("tp=2,dp=3,pp=2", 1), ("tp=2,pp=2:2,dp=3:19", 2)])
def test_a_layouts_heaviest_groups_get_whole_leaves_and_the_tasks_follow(cluster, layout, stride):
    job, output = run_script(
        cluster, "-N6", *WHOLE, "--rails=strict", f"--rails-layout={layout}", script="srun ./task"
    )
    order, verdict = nodes(output), cluster.verdict(job)
    assert (order[0], order) == (min(order), cluster.hostnames(verdict["hosts"]))
    for first in (0, 3 if stride == 1 else 1):
        assert crossings(cluster, order[first::stride][:3]) == 0
    assert (verdict["layout"], verdict["ideal_hops"]) == (layout, verdict["pair_hops"])
    assert json.loads(cluster.out("railyard", "explain", job, "--json"))["layout"] == layout


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("sbatch -N3 --gpus-per-node=2", "tp=2,dp=4 makes 8 ranks, but the job asks for 6 GPUs"),
        ("salloc -N2 --gres=gpu:2", "the job asks for 4 GPUs"),
        ("srun -n6 --gpus-per-task=1", "the job asks for 6 GPUs"),
        ("sbatch --gpus=10", "the job asks for 10 GPUs"),
        ("sbatch -w n[1-5] --gres=gpu:2", "the job asks for 10 GPUs"),
        ("sbatch -N2-4 --gpus-per-node=2", "from 2 to 4 nodes"),
        ("sbatch -N3 --exclusive", "among the job's 3 nodes"),
        ("sbatch -N4 --rails-layout=tp=2,dq=4", "'dq=4': the names are"),
        ("srun -N4 --rails-order=maybe", "takes yes, no or no value, not 'maybe'"),
    ],
)
def test_a_layout_that_does_not_fit_is_refused_with_the_cause(cluster, command, message):
    program, *options = command.split()
    last = "--wrap=true" if program == "sbatch" else "true"
    done = cluster.run(program, "--rails-layout=tp=2,dp=4", *options, last, status=None)
    assert done.returncode != 0
    assert message in done.stderr
    assert not cluster.out("squeue", "--noheader")


def test_a_layout_that_fits_is_taken_however_the_job_asks_and_ignored_once_it_does_not(cluster):
    layout = "--rails-layout=tp=2,dp=4"
    for size in (
        "-N4 --gres=gpu:2",
        "--gpus=8",
        "-n8 --gpus-per-task=1",
        "-w n[2-5] --gpus-per-node=2",
    ):
        job = cluster.allocate(*size.split(), layout)
        assert cluster.verdict(job)["layout"] == "tp=2,dp=4"
        cluster.cancel([job])
    cluster.run("salloc", "-N4", *WHOLE, layout, ":", "-N3", *WHOLE, "true")
    job = cluster.submit("--hold", "-N4", *WHOLE, layout)
    cluster.run("scontrol", "update", f"job={job}", "numnodes=3-3", "numtasks=3", "numcpus=3")
    cluster.run("scontrol", "release", job)
    cluster.wait_for_state(job, "RUNNING")
    assert cluster.verdict(job)["unfit_layout"] == "tp=2,dp=4"
    assert "ignored: its ranks do not divide" in cluster.out("railyard", "explain", job)


def test_the_slowdown_counts_a_running_job_also_after_a_restart_and_not_after_its_end(cluster):
    first = groups_of(cluster)[0]
    zigzag = [n for i, n in enumerate(ALL) if i == 0 or (n in first) != (ALL[i - 1] in first)][:4]
    rest = [n for n in ALL if n not in zigzag]
    pair = ",".join([next(n for n in rest if n in first), next(n for n in rest if n not in first)])

    def slowdown():
        asked = json.loads(cluster.out("railyard", "place", "--live", "-N2", "-w", pair, "--json"))
        job = cluster.allocate("-w", pair, *WHOLE)
        told = float(cluster.verdict(job)["slowdown"])
        cluster.cancel([job])
        assert asked["slowdown"] == pytest.approx(told)
        return told

    # The other job has two flows on each leaf's two uplinks, or in rank order one.
    for options, expected in (((), 1.1), (("--rails-order",), 1)):
        other = cluster.allocate("-w", ",".join(zigzag), *WHOLE, *options)
        assert slowdown() == expected
        cluster.restart_controller()
        idle = ("sinfo", "--noheader", "--partition=all", "--nodes", pair, "--format=%T")
        wait_for(lambda idle=idle: cluster.out(*idle) == "idle", "the nodes to register")
        assert slowdown() == expected
        cluster.cancel([other])
        assert slowdown() == 1


def test_the_guides_recipe_for_rank_order(cluster):
    smaller = ("-N8", "--gpus-per-node=2", "--ntasks-per-node=2")
    _, output = run_script(cluster, *smaller, script=recipe("Rank order"))
    assert len(tasks(output)) == 16
    assert_ordered(cluster, output)


def test_the_guides_recipe_for_ssh(cluster):
    """Like ssh, the stand-in passes on none of the job's variables."""
    (cluster.dir / "worker").write_text("#!/bin/sh\necho at $RAILYARD_NODE_RANK $RAILYARD_HCAS\n")
    (cluster.dir / "worker").chmod(0o755)
    ssh = 'ssh() { env -i PATH=$PATH SLURM_CONF=$SLURM_CONF SLURMD_NODENAME=$1 sh -c "$2"; }\n'
    _, output = run_script(cluster, "-N3", *WHOLE, script=ssh + recipe("Launchers that use ssh"))
    assert sorted(output.splitlines()) == [f"at {rank} mlx5_0:1,mlx5_1:1" for rank in range(3)]


def assert_step_ranks(output, label, job_order):
    rows = tasks(output, label)
    order = [node for node in job_order if node in nodes(output, label)]
    assert sorted(rows, key=lambda row: row[1]) == [(n, i, order[0]) for i, n in enumerate(order)]


def test_step_ranks_have_no_gaps_on_some_nodes_or_after_a_shrink_or_a_lost_node(cluster):
    """It comes last, because the node stays down."""
    script = """
        echo order $RAILYARD_NODELIST $RAILYARD_STEP_RANK
        srun -N3 -x $RAILYARD_FIRST_NODE ./task some
        srun -N2 ./task parts : -N2 ./task parts
        scontrol update job=$SLURM_JOB_ID nodelist=n[1,3-7]
        . ./slurm_job_${SLURM_JOB_ID}_resize.sh
        srun ./task shrunk
        echo hosts $(railyard hints --hostfile)
        scontrol update node=n4 state=down reason=test
        srun -N5 ./task lost
    """
    _, output = run_script(cluster, "-N8", *WHOLE, "--no-kill", script=script)
    order = cluster.hostnames(re.findall(r"^order (\S+)$", output, re.M)[0])
    for label, size in {"some": 3, "shrunk": 6, "lost": 5}.items():
        assert len(tasks(output, label)) == size, output
        assert_step_ranks(output, label, order)
    assert sorted(row[1] for row in tasks(output, "parts")) == [0, 1, 2, 3]
    assert f"hosts {' '.join(n for n in order if n in nodes(output, 'shrunk'))}\n" in output
