"""Rank order, layouts and the slowdown under a real Slurm, on names that ignore the cabling."""

import json
import os
import re
import shutil
from collections import Counter

import pytest

from rig.cluster import PLUGINS
from rig.guide import boot_shuffled, crossings, groups_of, recipe, run_script
from rig.programs import SOURCE, run, wait_for

ALL = [f"n{n}" for n in range(1, 9)]
WHOLE = ("--gpus-per-node=2", "--exclusive", "--rails=now")
TASK = """#!/bin/sh
echo task ${1:-step} $SLURM_PROCID $SLURMD_NODENAME $RAILYARD_STEP_RANK $RAILYARD_STEP_FIRST_NODE
"""
KEPT = "railyard: the tasks keep Slurm's order: "


def add_programs(cluster):
    for name, text in {"task": TASK, "train": TASK, "probe": "#!/bin/sh\necho probed >&2"}.items():
        (cluster.dir / name).write_text(text)
        (cluster.dir / name).chmod(0o755)


@pytest.fixture(scope="module")
def shared(module_cluster):
    cluster = module_cluster("n[1-8]", gpus=2)
    add_programs(cluster)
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
    ("options", "order"),
    [
        ("", None),
        ("-n16", "topology"),
        ("--ntasks-per-node=2", "topology"),
        ("--ntasks-per-node=1", None),
        ("--mem=0", None),
        ("--rails-order", "rank"),
        ("--rails-order --rails=off --export=NONE", "rank"),
        ("--rails-order -m block", "topology"),
        ("-p ordered", "rank"),
        ("-p ordered --rails-order=no", None),
        ("-p ordered -m cyclic", None),
        ("-n16 -m cyclic", None),
    ],
)
def test_the_verdict_has_the_ring_hops_and_the_slowdown_of_the_real_tasks(cluster, options, order):
    if order == "topology" and cluster.version() < (26, 5):
        order = None
    script = f"{cluster.out('which', 'srun')} ./task"
    job, output = run_script(cluster, "-N8", *WHOLE, *options.split(), script=script)
    ring, verdict = nodes(output), cluster.verdict(job)
    by_leaves = [node for group in groups_of(cluster) for node in sorted(group)]
    rings = {"rank": cluster.hostnames(verdict["hosts"]), "topology": by_leaves, None: ALL}
    assert ring == rings[order]
    assert crossings(cluster, ring) == (2 if order else 6)
    assert float(verdict["ring_hops"]) == crossings(cluster, ring) / 8
    # Three flows leave each leaf on its two uplinks.
    assert (verdict["slowdown"], verdict.get("order")) == ("1.000" if order else "1.100", order)
    assert output.count(KEPT) == (options == "--rails-order -m block")
    told = cluster.out("railyard", "explain", job)
    assert f"{verdict['slowdown']} times the run time of an ideal placement, by a model" in told
    assert ("in rank order" if order == "rank" else "in Slurm's order") in told
    assert ("by its topology" in told) == (order == "topology")


@pytest.mark.parametrize("command", ["srun --mem=0", "salloc --mem=0", "srun -n16", "salloc -n16"])
def test_the_verdict_has_the_ring_hops_of_an_interactive_jobs_tasks_too(cluster, command):
    step = ["srun"] * command.startswith("salloc")
    task = ("sh", "-c", "./task; echo job $SLURM_JOB_ID")
    output = cluster.out(*command.split(), "-N8", *WHOLE, *step, *task)
    verdict = cluster.verdict(re.findall(r"job (\d+)", output)[0])
    assert float(verdict["ring_hops"]) == crossings(cluster, nodes(output)) / 8


def test_the_verdict_does_not_take_a_host_files_order_for_slurms(cluster):
    listed = ["n8", "n1", "n3", "n2"]
    (cluster.dir / "listed").write_text("\n".join(listed) + "\n")
    command = ("srun", "-n4", *WHOLE, "sh", "-c", "./task; echo job $SLURM_JOB_ID")
    output = cluster.out(*command, env={"SLURM_HOSTFILE": "listed"})
    job = re.findall(r"job (\d+)", output)[0]
    assert (nodes(output), cluster.verdict(job)["order"]) == (listed, "hostfile")
    assert "as the job's host file says" in cluster.out("railyard", "explain", job)


def test_an_async_step_has_its_jobs_order_or_says_why_not(new_cluster):
    cluster = new_cluster("n[1-8]", gpus=2)
    if cluster.version() < (26, 5):
        pytest.skip("this Slurm has no srun --async")
    cluster.append("slurm.conf", "SlurmctldParameters=enable_stepmgr", "PrologFlags=Contain")
    add_programs(cluster)
    boot_shuffled(cluster, 2)
    script = """
        srun --async -o %J.%t.async --rails-order ./task one
        srun --async -o %J.%t.async -n16 ./task two
        swait; cat $SLURM_JOB_ID.*.async
    """
    job, output = run_script(cluster, "-N8", *WHOLE, "--rails-layout=pp=2:1,dp=8:9", script=script)
    for label in ("one", "two"):
        assert nodes(output, label) == cluster.hostnames(cluster.verdict(job)["hosts"])
        assert [row[1] for row in tasks(output, label)] == sorted(
            row[1] for row in tasks(output, label)
        )
    assert KEPT not in output
    _, output = run_script(cluster, "-N8", *WHOLE, script=script)
    assert nodes(output, "one") == ALL
    assert re.findall(f"{KEPT}(.*)", output) == [
        "an --async step has rank order only if its job has"
    ]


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


def pmi_step(cluster, *command):
    """The output of a step that also checks what PMI-2 tells task 0 about the nodes."""
    source = SOURCE / "tests" / "cluster" / "pmi_mapping.c"
    run("cc", source, "-o", cluster.dir / "mapping", "-lpmi2")
    done = cluster.run(*command, "sh", "-c", "./task; ./mapping", timeout=400)
    (mapping,) = set(re.findall(r"\(vector.*\)\)", done.stdout))
    names = sorted(nodes(done.stdout), key=lambda name: int(name[1:]))
    told = [
        names[node]
        for first, count, each in re.findall(r"\((\d+),(\d+),(\d+)\)", mapping)
        for node in range(int(first), int(first) + int(count))
        for _ in range(int(each))
    ]
    assert told == [row[0] for row in tasks(done.stdout)]
    return done.stdout + done.stderr


def test_pmi_tells_tasks_truly_which_of_them_share_a_node(cluster):
    job = ("-N8", "-n12", *WHOLE, "--rails-order")
    assert_ordered(cluster, pmi_step(cluster, "srun", *job, "--mpi=pmi2"))
    declined = pmi_step(cluster, "salloc", *job, "srun", "--mpi=pmi2", "--rails-order=no")
    assert nodes(declined) == ALL


def test_an_order_that_pmi2_cannot_describe_is_neither_used_nor_claimed(new_cluster):
    cluster = new_cluster("n[1-120]", gpus=1)
    cluster.generate_fabric(
        "--groups=30", "--nodes-per-group=4", "--rails=1", "--gpus=1", "--shuffle-names"
    )
    cluster.replace("slurm.conf", "MpiDefault=none", "MpiDefault=pmi2")
    add_programs(cluster)
    cluster.boot()
    job = cluster.allocate("-N120", "--rails-order")
    step = ("srun", f"--jobid={job}", "-N120", "-n120")
    output = pmi_step(cluster, *step)
    assert nodes(output) == cluster.hostnames("n[1-120]")
    assert output.count(f"{KEPT}PMI-2 has no room") == 1
    assert "order" not in cluster.verdict(job)
    rows = tasks(cluster.out(*step, "--mpi=none", "./task", timeout=400))
    assert [row[1] for row in rows] == list(range(120))
    assert [row[0] for row in rows] != nodes(output)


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
        ("sbatch -N4 --gres=gpu:2 --rails-spares=1", "asks for 6 GPUs beside its spares"),
        ("sbatch -N4 --rails-spares=4", "ask for more with --nodes"),
        ("sbatch -N4 --rails-spares=some", "takes a number of nodes, not 'some'"),
        ("sbatch -N4 --rails-spares=1 --rails-segment=2", "less its spares, is not a multiple"),
        ("sbatch -N3 --gres=gpu:2 --rails-layout=tp=4,dp=auto", "a multiple of 4 ranks, but"),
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


@pytest.mark.parametrize(
    "size",
    [
        "-N4 --gres=gpu:2",
        "--gpus=8",
        "-n8 --gpus-per-task=1",
        "-N4 --exclusive",
        "-N4 --ntasks-per-node=2",
        "-N5 --gres=gpu:2 --rails-spares=1",
    ],
)
def test_an_open_size_is_filled_in_however_the_job_asks(cluster, size):
    job = cluster.allocate(*size.split(), "--rails-layout=tp=2,dp=auto,pp=2")
    assert cluster.verdict(job)["layout"] == "tp=2,dp=2,pp=2"


@pytest.mark.parametrize("lone", ["n1", "n6", "n3"])
@pytest.mark.parametrize("options", ["--rails=now", "--rails=off", "--rails=strict"])
def test_the_spare_is_the_node_that_is_alone_on_its_leaves(cluster, lone, options):
    (together,) = (sorted(group) for group in groups_of(cluster) if lone not in group)
    script = """
        echo spare $RAILYARD_SPARE_NODES hosts $(railyard hints --hostfile)
        srun -N4 -n8 ./task
        srun ./task all
    """
    job = ("-N5", "-w", ",".join([lone, *together]), *WHOLE, "--rails-spares=1", options)
    job, output = run_script(cluster, *job, script=script)
    assert nodes(output) == together
    assert f"spare {lone} hosts {' '.join(together)}\n" in output
    assert nodes(output, "all").index(lone) == (0 if lone < together[0] else 4)
    verdict = cluster.verdict(job)
    assert (verdict["spares"], verdict["groups"], verdict["ring_hops"]) == (lone, "1", "0.000")
    assert re.search(f"Spares +{lone}\n", cluster.out("railyard", "explain", job))


def test_the_guides_recipe_for_spares_keeps_rings_whole_and_a_spare_fills_a_gap(cluster):
    script = recipe("Spare nodes").replace("-N64 -n512", "-N6 -n12")
    script += "echo master $MASTER_ADDR; srun -N6 -n6 -x $RAILYARD_FIRST_NODE ./task again"
    smaller = ("-N7", "--gpus-per-node=2", "--ntasks-per-node=2")
    job, output = run_script(cluster, *smaller, "--rails-layout=tp=2,dp=auto,pp=2", script=script)
    order, again, verdict = nodes(output), nodes(output, "again"), cluster.verdict(job)
    assert order == cluster.hostnames(verdict["hosts"])
    assert f"master {order[0]}\n" in output
    assert crossings(cluster, order[:3]) == crossings(cluster, order[3:]) == 0
    assert again[0] == min(again)
    assert {frozenset(again[:3]), frozenset(again[3:])} == {
        frozenset([verdict["spares"], *order[1:3]]),
        frozenset(order[3:]),
    }
    shown = ("place", "-N7", "--spares=1", "--layout=tp=2,dp=auto,pp=2", "--json")
    placed = json.loads(cluster.out("railyard", *shown))
    assert placed["spares"] == placed["nodes"][6:]
    assert crossings(cluster, placed["nodes"][:3]) == crossings(cluster, placed["nodes"][3:6]) == 0


def test_options_in_the_comment_count_unless_spank_has_them_and_bad_ones_are_named(cluster):
    def verdict(comment, *options):
        job = cluster.allocate("-N5", *WHOLE, f"--comment={comment}", *options)
        found = cluster.verdict(job)
        found["explained"] = cluster.out("railyard", "explain", job)
        cluster.cancel([job])
        return found

    assert verdict("run 7 --rails-order")["order"] == "rank"
    assert "order" not in verdict("--rails-order", "--rails-order=no")
    assert "stock" not in verdict("--rails=off")
    job = cluster.submit("--hold", "-N5", "--comment=--rails=strict")
    cluster.run("scontrol", "update", f"job={job}", "comment=--rails=off")
    cluster.run("scontrol", "release", job)
    cluster.wait_for_state(job, "RUNNING")
    assert cluster.verdict(job)["stock"] == "off"
    cluster.cancel([job])
    for bad in ("--rails-lay=x", "--rails-layout=dq=2", "--rails-spares=5", "--rails-segment=x"):
        found = verdict(f"{bad} --rails-order")
        assert (found["ignored"], found["order"]) == (bad, "rank")
        assert f"{bad}: no such option, or a bad value" in found["explained"]


@pytest.mark.skipif(os.geteuid() != 0, reason="slurmrestd needs a user other than Slurm's")
def test_a_job_from_slurmrestd_has_the_options_of_its_comment(new_cluster):
    cluster = new_cluster("n[1-8]", gpus=2)
    if cluster.run("sh", "-c", "command -v slurmrestd", status=None).returncode != 0:
        pytest.skip("this Slurm has no slurmrestd")
    add_programs(cluster)
    cluster.append("railyard.conf", f"ProbeProgram={cluster.dir / 'probe'}")
    # That user may not be able to reach the build.
    shutil.copytree(PLUGINS, cluster.dir / "plugins")
    for name in ("slurm.conf", "plugstack.conf"):
        cluster.replace(name, str(PLUGINS), str(cluster.dir / "plugins"))
    cluster.dir.chmod(0o777)
    boot_shuffled(cluster, 2)
    old = cluster.version() < (23, 2)
    script = "#!/bin/sh\nsrun -N6 -n6 ./task; echo finished"
    variables = cluster.env.items()
    job = {
        "comment": "--rails=off --rails-probe --rails-spares=1 --rails-layout=dp=auto,pp=2",
        "nodes": 7 if old else "7",
        "current_working_directory": str(cluster.dir),
        "standard_output": str(cluster.dir / "rest.out"),
        "environment": dict(variables) if old else [f"{name}={text}" for name, text in variables],
    }
    body = json.dumps({"script": script, "job": job})
    request = (
        f"POST /slurm/v0.0.{38 if old else 42}/job/submit HTTP/1.1\r\nConnection: close\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    )
    # With no address, it answers one request on its standard input.
    server = f"cat | slurmrestd -a rest_auth/local -s {'v0.0.38' if old else 'slurmctld'} | cat"
    user = ("setpriv", "--reuid=daemon", "--regid=daemon", "--clear-groups")
    unprivileged = {"SLURMRESTD_SECURITY": "disable_unshare_sysv,disable_unshare_files"}
    answer = cluster.out(*user, "sh", "-c", server, stdin=request, env=unprivileged)
    assert '"job_id"' in answer, answer
    (job,) = set(re.findall(r'"job_id": ?(\d+)', answer))
    file = cluster.dir / "rest.out"
    wait_for(lambda: file.exists() and "finished" in file.read_text(), "the job to end")
    output, verdict = file.read_text(), cluster.verdict(job)
    assert output.startswith("probed\n")
    assert (verdict["stock"], verdict["layout"], verdict["order"]) == ("off", "dp=3,pp=2", "rank")
    assert nodes(output) == cluster.hostnames(verdict["hosts"])
    assert verdict["spares"] not in nodes(output)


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


def test_a_spare_stands_in_for_a_node_that_has_failed(new_cluster):
    cluster = new_cluster("n[1-8]", gpus=2)
    add_programs(cluster)
    boot_shuffled(cluster, 2)
    script = """
        srun -N4 -n4 ./task
        scontrol update state=down reason=test node=$(railyard hints --hostfile | sed -n 3p)
        srun -N4 -n4 ./task again
        echo spares $(scontrol show hostnames $RAILYARD_SPARE_NODES)
    """
    _, output = run_script(cluster, "-N6", *WHOLE, "--no-kill", "--rails-spares=2", script=script)
    order = nodes(output)
    assert crossings(cluster, order) == 0
    order[2] = re.findall(r"spares (\S+)", output)[0]
    turn = order.index(min(order))
    assert nodes(output, "again") == order[turn:] + order[:turn]
