"""Hints and rank order under a real Slurm, on nodes whose HCA names differ."""

import json
import re
from contextlib import contextmanager

import pytest

from rig.cluster import PLUGINS
from rig.nodes import hca_folder, make_nodes
from rig.programs import railyard, run, wait_for

# By rail, then the storage HCA. Rail 2 of n4 has no cable.
NAMES = {
    "n1": ["mlx5_ib0", "mlx5_3", "mlx5_5", "mlx5_8", "mlx5_1"],
    "n2": ["mlx5_0", "mlx5_1", "mlx5_4", "mlx5_5", "mlx5_10"],
    "n3": ["ibp9s0", "ibp8s0", "ibp7s0", "ibp6s0", "mlx5_0"],
}
FABRIC = "--groups 2 --nodes-per-group 3 --rails 4 --gpus 4 --storage-hcas 1 --shuffle-names"
OURS = "NCCL|UCX|NVSHMEM|EP_|CUDA_DEV|SITE|RAILYARD_(NODE|FIRST|STEP|G|HCAS|RAILS|DROPPED)"
PRINT = f"echo $SLURMD_NODENAME/$SLURM_LOCALID $(env | grep -E '^({OURS})')"
GREET = '[ -z "$GREETING" ] || echo "print $GREETING"'
LISTS = {"NCCL_IB_HCA", "UCX_NET_DEVICES", "NVSHMEM_HCA_LIST", "EP_NIC_NAME"}
WHOLE = ("--gpus-per-node=4", "--rails=now")


def ports(node, rails=(0, 1, 2, 3)):
    names = NAMES.get(node, [f"mlx5_{rail}" for rail in range(4)])
    return ",".join(f"{names[rail]}:1" for rail in rails)


def parse(output):
    """The variables of each "node/task" that ran PRINT."""
    lines = [line.split() for line in output.splitlines() if re.match(r"n\d+/", line)]
    return {task: dict(word.split("=", 1) for word in words) for task, *words in lines}


@pytest.fixture(scope="module")
def cluster(module_cluster):
    cluster = module_cluster("n[1-6]", gpus=4)
    lines = make_nodes(cluster.state_dir, NAMES, *FABRIC.split(), "--dead", "n4:2")
    cluster.append("slurm.conf", "PartitionName=pilot Nodes=ALL")
    cluster.append("railyard.conf", lines, "HintVariable=SITE_TIMEOUT=22")
    tree = railyard("export", "--map", cluster.map, "--format", "tree").stdout
    (cluster.dir / "topology.conf").write_text(tree)
    cluster.append("slurm.conf", "SchedulerParameters=batch_sched_delay=0,bf_interval=1")
    cluster.append("slurm.conf", f"TaskProlog={cluster.dir / 'greet'}")
    for name, script in {"print": PRINT, "greet": GREET}.items():
        (cluster.dir / name).write_text(f"#!/bin/sh\n{script}\n")
        (cluster.dir / name).chmod(0o755)
    cluster.boot()
    wait_for_plans(cluster)
    return cluster


def wait_for_plans(cluster):
    wait_for(lambda: "NCCL_IB_HCA" in srun(cluster, "-wn1")["n1/0"], "the controller to give plans")


def srun(cluster, *options, **keywords):
    return parse(cluster.out("srun", *options, "./print", **keywords))


def batch(cluster, *options, script):
    """The output of a batch job, as soon as its script has run."""
    job = cluster.submit(*options, script=f"{script}; echo finished")
    output = cluster.dir / f"slurm-{job}.out"
    wait_for(lambda: output.exists() and "finished" in output.read_text(), f"job {job} to end")
    return output.read_text()


@contextmanager
def changed(path, text):
    old = path.read_text()
    path.write_text(text)
    try:
        yield
    finally:
        path.write_text(old)


def with_setting(cluster, line):
    conf = cluster.dir / "railyard.conf"
    return changed(conf, f"{conf.read_text()}{line}\n")


def assert_own_lists(tasks, nodes):
    lists = {task.split("/")[0]: variables["NCCL_IB_HCA"] for task, variables in tasks.items()}
    assert lists == {node: "=" + ports(node) for node in nodes}


def ucx_lists(tasks):
    return [tasks[task]["UCX_NET_DEVICES"] for task in sorted(tasks)]


def test_srun_gives_each_node_its_own_names_and_each_task_its_nearest_device(cluster):
    tasks = srun(cluster, "-wn[1-3]", "--ntasks-per-node=4", "--gpus-per-task=1", "-n12")
    assert len(tasks) == 12
    for task, variables in tasks.items():
        node, gpu = task.split("/")
        assert variables["NCCL_IB_HCA"] == "=" + ports(node)
        assert variables["UCX_NET_DEVICES"] == ports(node, [int(gpu)]) + ",lo"
        assert variables["NVSHMEM_HCA_LIST"] == ports(node)
        assert variables.get("EP_NIC_NAME", "mlx5_0") in NAMES[node][:4]
        assert variables["RAILYARD_GPU_HCAS"].split(",")[2] == "2=" + ports(node, [2])
        assert variables["CUDA_DEVICE_ORDER"] == "PCI_BUS_ID"
        assert variables["SITE_TIMEOUT"] == "22"
        assert "NCCL_CROSS_NIC" not in variables


def test_the_ucx_device_follows_gpu_binding_or_else_the_local_rank(cluster):
    bound = srun(cluster, "-wn1", *WHOLE, "-n2", "--gpu-bind=map_gpu:3,1")
    assert ucx_lists(bound) == ["mlx5_8:1,lo", "mlx5_3:1,lo"]
    unbound = srun(cluster, "-wn1", *WHOLE, "-n4")
    assert ucx_lists(unbound) == [f"{name}:1,lo" for name in NAMES["n1"][:4]]


def test_a_step_that_turns_to_tcp_loses_the_scripts_ucx_list(cluster):
    tasks = parse(batch(cluster, "-wn[1-2]", *WHOLE, script="UCX_TLS=tcp srun ./print"))
    assert_own_lists(tasks, ["n1", "n2"])
    assert not any("UCX_NET_DEVICES" in variables for variables in tasks.values())


def test_a_part_node_job_gets_only_its_rails(cluster):
    output = cluster.out(
        "srun", "-wn[1-2]", "--gpus-per-node=2", "sh", "-c", "RAILYARD_G=$SLURM_STEP_GPUS ./print"
    )
    tasks = parse(output)
    assert len(tasks) == 2
    for task, variables in tasks.items():
        gpus = [int(gpu) for gpu in variables["RAILYARD_G"].split(",")]
        assert len(gpus) == 2
        assert variables["RAILYARD_HCAS"] == ports(task[:2], gpus)
        assert variables["UCX_NET_DEVICES"] == ports(task[:2], gpus) + ",lo"


@pytest.mark.parametrize("export", ["ALL", "NONE"])
def test_the_batch_hosts_value_stays_on_the_batch_host(cluster, export):
    launcher = cluster.out("sh", "-c", "command -v srun")
    script = f"./print | sed s,/0,/batch,; {launcher} ./print"
    tasks = parse(batch(cluster, "-wn[1-3]", *WHOLE, f"--export={export}", script=script))
    script_has = tasks.pop("n1/batch")
    assert script_has["RAILYARD_HCAS"] == ports("n1")
    assert LISTS.isdisjoint(script_has), "a launcher could copy them to nodes with other names"
    assert_own_lists(tasks, ["n1", "n2", "n3"])


def test_a_script_or_a_lone_task_has_lists_only_if_they_hold_on_every_node(cluster):
    script = "./print | sed s,/0,/batch,; srun -N1 -n1 -wn5 ./print"
    assert_own_lists(parse(batch(cluster, "-wn[5-6]", *WHOLE, script=script)), ["n5"])
    tasks = parse(batch(cluster, "-wn2,n5", *WHOLE, script=script))
    assert [LISTS.isdisjoint(variables) for variables in tasks.values()] == [True, True]


def test_a_head_and_its_workers_on_unlike_nodes_all_go_without_lists(cluster):
    script = "srun -N1 -n1 -wn1 ./print; srun -N2 -n2 -xn1 ./print;"
    script += "echo apart; srun -N2 -n2 -xn3 ./print"
    parts, with_spare = batch(cluster, "-wn[1-3]", *WHOLE, script=script).split("apart")
    assert [LISTS.isdisjoint(variables) for variables in parse(parts).values()] == [True] * 3
    assert_own_lists(parse(with_spare), ["n1", "n2"])


@pytest.mark.parametrize("export", ["ALL,{}", "{}"])
@pytest.mark.parametrize("quote", ["", '\\"'])
def test_lists_that_srun_export_cuts_at_their_commas_arrive_whole(cluster, export, quote):
    named = ",".join(f"{name}={quote}${name}{quote}" for name in ("NCCL_IB_HCA", "UCX_NET_DEVICES"))
    script = f"test $NCCL_IB_HCA && srun --export={export.format(named)} ./print"
    tasks = parse(batch(cluster, "-wn[5-6]", *WHOLE, script=script))
    assert_own_lists(tasks, ["n5", "n6"])
    assert ucx_lists(tasks) == [ports("n5") + ",lo"] * 2


def test_one_port_that_a_user_gives_to_srun_export_is_kept(cluster):
    script = "srun --export=ALL,UCX_NET_DEVICES=mlx5_0:1 ./print"
    assert ucx_lists(parse(batch(cluster, "-wn[5-6]", *WHOLE, script=script))) == ["mlx5_0:1"] * 2


def test_salloc_and_railyard_hints_give_what_srun_gives(cluster):
    script = "./print; railyard hints --json > hints-$SLURMD_NODENAME-$SLURM_LOCALID"
    output = cluster.out(
        "salloc", "-wn[2-3]", *WHOLE, "-n8", "--ntasks-per-node=4", "srun", "sh", "-c", script
    )
    tasks = parse(output)
    assert_own_lists(tasks, ["n2", "n3"])
    for task, variables in tasks.items():
        printed = json.loads((cluster.dir / f"hints-{task.replace('/', '-')}").read_text())
        del printed["variables"]["SLURM_RAILYARD_SET"]
        assert printed["variables"] == variables


def test_a_step_started_from_outside_the_job_gets_hints_too(cluster):
    job = cluster.allocate("-wn[2-3]", *WHOLE)
    assert_own_lists(srun(cluster, f"--jobid={job}"), ["n2", "n3"])
    cluster.cancel([job])


def test_a_users_own_value_wins_wherever_it_was_set(cluster):
    tasks = srun(cluster, "-wn[1-2]", *WHOLE, env={"NCCL_IB_HCA": "mine", "SITE_TIMEOUT": ""})
    assert [(v["NCCL_IB_HCA"], v["SITE_TIMEOUT"]) for v in tasks.values()] == [("mine", "")] * 2
    tasks = parse(batch(cluster, "-wn[1-2]", *WHOLE, script="UCX_NET_DEVICES=all srun ./print"))
    assert [variables["UCX_NET_DEVICES"] for variables in tasks.values()] == ["all", "all"]
    assert_own_lists(tasks, ["n1", "n2"])


def test_a_rail_that_is_dead_on_one_node_is_dropped_on_all_with_one_line(cluster):
    done = cluster.run("srun", "-wn1,n4", *WHOLE, "-n4", "./print")
    tasks = parse(done.stdout)
    assert len(tasks) == 4
    for task, variables in tasks.items():
        assert variables["NCCL_IB_HCA"] == "=" + ports(task[:2], [0, 1, 3])
        assert variables["RAILYARD_DROPPED_RAILS"] == "rail2"
    assert done.stderr.count("dropped on all of the job's nodes: rail2 (not working on n4)") == 1


def test_a_step_without_the_sick_node_keeps_the_rail(cluster):
    output = batch(cluster, "-wn[4-6]", *WHOLE, script="srun -N2 -n2 -wn[5-6] ./print")
    assert_own_lists(parse(output), ["n5", "n6"])
    assert "DROPPED" not in output


def test_nccl_conf_wins_and_one_line_says_that_it_keeps_the_dead_rail(cluster):
    conf = cluster.dir / "nccl.conf"
    conf.write_text("NCCL_IB_HCA=^mlx5_4\n")
    done = cluster.run(
        "srun", "-wn[4-5]", *WHOLE, "-n4", "./print", env={"NCCL_CONF_FILE": str(conf)}
    )
    assert ["NCCL_IB_HCA" in variables for variables in parse(done.stdout).values()] == [False] * 4
    (line,) = re.findall(r"railyard: (.*)", done.stderr)
    assert line == f"NCCL_IB_HCA, as set in {conf}, keeps mlx5_2:1 (rail2 is not working on n4)"


def test_ucx_conf_in_the_working_folder_wins(cluster):
    folder = cluster.dir / "work"
    folder.mkdir()
    (folder / "ucx.conf").write_text("UCX_NET_DEVICES=mlx5_0:1\n")
    tasks = parse(cluster.out("srun", "-wn5", *WHOLE, "-n4", f"-D{folder}", cluster.dir / "print"))
    assert ["UCX_NET_DEVICES" in variables for variables in tasks.values()] == [False] * 4
    assert_own_lists(tasks, ["n5"])


def test_a_stale_node_gets_no_list_not_even_the_batch_hosts(cluster):
    gid = hca_folder(cluster.state_dir, "n2", "mlx5_4") / "ports/1/gids/0"
    with changed(gid, "fe80:0000:0000:0000:0000:0000:0000:0bad"):
        output = batch(
            cluster, "-wn[1-2]", "-n4", "--ntasks-per-node=2", *WHOLE, script="srun ./print"
        )
    tasks = parse(output)
    assert tasks["n1/0"]["NCCL_IB_HCA"] == "=" + ports("n1")
    assert LISTS.isdisjoint(tasks["n2/0"] | tasks["n2/1"])
    assert "RAILYARD_NODE_RANK" in tasks["n2/0"]
    assert cluster.log("n2").count("on n2: the node's HCAs are not those in the map") == 1
    assert output.count("n2 gets no device lists") == 1


def test_a_port_lost_between_steps_leaves_the_lists_equal_and_the_output_says_so(cluster):
    state = hca_folder(cluster.state_dir, "n2", "mlx5_4") / "ports/1/state"
    script = f"srun true; echo 1: DOWN > {state}; echo lost; srun ./print"
    with changed(state, state.read_text()):
        output = batch(cluster, "-wn[1-2]", "-n8", "--ntasks-per-node=4", *WHOLE, script=script)
    before, after = output.split("lost\n")
    tasks = parse(after)
    assert_own_lists(tasks, ["n1", "n2"])
    assert tasks["n2/2"]["UCX_NET_DEVICES"] == ports("n2", [0, 1, 3]) + ",lo"
    assert (before, after.count("n2 has lost mlx5_4:1")) == ("", 1)


def test_a_damaged_or_missing_plan_gives_no_list_and_the_job_runs(cluster):
    script = (
        "plan=SLURM_RAILYARD_PLAN_$SLURM_JOB_ID;"
        'env $plan="$(printenv $plan | sed s,mlx5_3,../../../etc/passwd,)" srun ./print;'
        "env $plan= srun ./print | sed s,/0,/missing,"
    )
    tasks = parse(batch(cluster, "-wn[1-2]", *WHOLE, script=script))
    assert list(tasks.values()) == [{"SITE_TIMEOUT": "22", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}] * 4
    assert "plan is damaged" in cluster.log("n2")
    assert "has no plan" in cluster.log("n2")


def test_the_users_environment_does_not_choose_the_files_that_are_read(cluster):
    own = cluster.dir / "own"
    own.mkdir()
    for name in ("slurm.conf", "plugstack.conf"):
        (own / name).write_text((cluster.dir / name).read_text())
    (own / "railyard.conf").write_text("HintVariable=SITE_TIMEOUT=1\n")
    env = {"SLURM_CONF": str(own / "slurm.conf"), "SLURMD_NODENAME": "n1", "HWLOC_FSROOT": str(own)}
    variables = srun(cluster, "-wn2", *WHOLE, env=env)["n2/0"]
    assert (variables["SITE_TIMEOUT"], variables["NCCL_IB_HCA"]) == ("22", "=" + ports("n2"))


def test_users_and_sites_can_turn_hints_off(cluster):
    script = "export CUDA_DEVICE_ORDER=PCI_BUS_ID; RAILYARD_HINTS=off srun ./print"
    for_step = parse(batch(cluster, "-wn1", *WHOLE, script=script))
    assert for_step["n1/0"].pop("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    for_job = srun(cluster, "-wn1", *WHOLE, env={"RAILYARD_HINTS": "off"})
    with with_setting(cluster, "Hints=no"):
        by_site = srun(cluster, "-wn1", *WHOLE)
    for tasks in (for_step, for_job, by_site):
        assert "RAILYARD_NODE_RANK" in tasks["n1/0"]
        assert all(name.startswith("RAILYARD_") for name in tasks["n1/0"])


def test_plugstack_conf_can_name_the_file_of_settings(cluster):
    other, stack = cluster.dir / "other.conf", cluster.dir / "plugstack.conf"
    other.write_text((cluster.dir / "railyard.conf").read_text().replace("OUT=22", "OUT=7"))
    with changed(stack, f"{stack.read_text().rstrip()} conf={other}\n"):
        variables = srun(cluster, "-wn2", *WHOLE)["n2/0"]
    assert (variables["SITE_TIMEOUT"], variables["NCCL_IB_HCA"]) == ("7", "=" + ports("n2"))


def test_local_rails_and_the_wiring_reach_the_task(cluster):
    script = (
        "plan=SLURM_RAILYARD_PLAN_$SLURM_JOB_ID;"
        'env $plan="$(printenv $plan | sed s,=joined,=separate,)" srun -n1 ./print'
        " | sed s,/0,/separate,;"
        "env $plan= srun -n4 ./print"
    )
    with with_setting(cluster, "LocalRails=n2/mlx5_10,mlx5_10,mlx5_4,mlx5_4"):
        tasks = parse(batch(cluster, "-wn2", "-n4", *WHOLE, script=script))
    assert tasks["n2/separate"]["NCCL_CROSS_NIC"] == "0"
    assert tasks["n2/separate"]["NCCL_IB_HCA"] == "=" + ports("n2")
    assert tasks["n2/3"]["NCCL_IB_HCA"] == "=mlx5_10:1,mlx5_4:1"
    assert tasks["n2/3"]["UCX_NET_DEVICES"] == "mlx5_4:1,lo"


def test_a_job_submitted_from_a_step_of_an_array_has_its_own_hints_and_probe(cluster):
    """No node has a verbs device, so each shows in the probe's report by saying so."""
    script = (
        "./print; railyard-probe --retest=always; echo status $?;"
        "srun -n1 -N1 --mpi=none railyard-probe; echo status $?; echo finished"
    )
    child = f"sbatch -N2 -n2 -wn[2-3] --gpus-per-node=2 --rails-probe -o child --wrap='{script}'"
    parent = cluster.submit(
        "-a1", "-wn1", *WHOLE, "--export=ALL,GREETING=hello", script=f"srun --mpi=pmi2 {child}"
    )
    path = cluster.dir / "child"
    wait_for(lambda: path.exists() and "finished" in path.read_text(), "the second job to end")
    before, during = path.read_text().split("\nn2/0 ")
    variables = parse(f"n2/0 {during}")["n2/0"]
    rails = [int(rail[-1]) for rail in variables["RAILYARD_RAILS"].split(",")]
    assert (len(rails), variables["RAILYARD_HCAS"]) == (2, ports("n2", rails))
    assert "hello" in before
    for report in (before, during):
        assert "ports: 4 inconclusive" in report
    assert re.findall(r"status (\d+)", during) == ["1", "2"]
    assert cluster.field(str(int(parent) + 1), "Comment").startswith("railyard:retest=n2,n3;")
    assert cluster.field(parent, "Comment") == ""


@pytest.mark.parametrize("line", ["Mode=shadow", "not a setting"])
def test_shadow_mode_and_a_bad_configuration_set_nothing(cluster, line):
    with with_setting(cluster, line):
        assert srun(cluster, "-wn1", *WHOLE) == {"n1/0": {}}
    # The controller may have read the line too, and goes by it for up to a second more.
    wait_for_plans(cluster)


@pytest.mark.parametrize("mode", ["off", "shadow"])
def test_a_partition_with_its_own_mode_gets_hints_alone(cluster, mode):
    with with_setting(cluster, f"Mode={mode}\nPartitionName=pilot Mode=on"):
        assert_own_lists(srun(cluster, "-wn1", "-ppilot", *WHOLE), ["n1"])
        assert srun(cluster, "-wn1", *WHOLE) == {"n1/0": {}}
        output = batch(cluster, "-wn[5-6]", "-ppilot", *WHOLE, script="./print; srun ./print")
        assert output.count("NCCL_IB_HCA==" + ports("n5")) == 3
        job = cluster.allocate("-wn[2-3]", "-ppilot", *WHOLE)
        assert_own_lists(srun(cluster, f"--jobid={job}"), ["n2", "n3"])
        cluster.cancel([job])
    wait_for_plans(cluster)


def test_ranks_follow_the_fabric_and_not_the_host_names(cluster):
    groups = json.loads(railyard("show", "--map", cluster.map, "--json").stdout)["groups"]
    group_of = {node: group["name"] for group in groups for node in group["nodes"]}

    def crossings(order):
        return sum(group_of[a] != group_of[b] for a, b in zip(order, order[1:], strict=False))

    assert crossings(sorted(group_of)) > 1
    script = (
        "srun ./print; railyard hints --hostfile --ntasks-per-node 2 > hosts;"
        "SLURM_HOSTFILE=hosts srun -n12 -m arbitrary sh -c 'echo at $SLURM_PROCID $SLURMD_NODENAME'"
    )
    output = batch(cluster, "-N6", "-n12", "--exclusive", *WHOLE, script=script)
    tasks = parse(output)
    order = cluster.hostnames(tasks["n1/0"]["RAILYARD_NODELIST"])
    assert sorted(order) == sorted(group_of)
    assert crossings(order) == 1
    for rank, node in enumerate(order):
        variables = tasks[f"{node}/0"]
        assert variables["RAILYARD_NODE_RANK"] == str(rank)
        assert variables["RAILYARD_FIRST_NODE"] == order[0]
        assert variables["RAILYARD_GROUP"] == group_of[node]
    placed = {int(task): node for task, node in re.findall(r"at (\d+) (\S+)", output)}
    assert placed == {task: order[task // 2] for task in range(12)}


def test_array_tasks_and_heterogeneous_parts_have_plans_of_their_own(cluster):
    cluster.submit("-a1-2", "-wn3", *WHOLE, "-o", "array-%a", script="./print")
    cluster.wait_for_empty_queue()
    for task in (1, 2):
        assert_own_lists(parse((cluster.dir / f"array-{task}").read_text()), ["n3"])
    parts = ("-wn1", *WHOLE, ":", "-wn2", *WHOLE)
    assert_own_lists(
        parse(cluster.out("salloc", *parts, "srun", "./print", ":", "./print")), ["n1", "n2"]
    )
    # Slurm sets a heterogeneous job back by two minutes if it starts one part and then finds the
    # other's node still completing. A step that finds its predecessor there may sleep as long.
    cluster.wait_for_empty_queue()
    script = (
        "export SLURM_OVERLAP=1;"
        "srun ./print : ./print; srun true : railyard hints --json > second;"
        "srun --mpi=pmi2 railyard-probe : railyard-probe"
    )
    output = batch(cluster, f"--wrap={script}", *parts, script=script)
    assert_own_lists(parse(output), ["n1", "n2"])
    second = json.loads((cluster.dir / "second").read_text())
    assert second["variables"]["NCCL_IB_HCA"] == "=" + ports("n2")
    assert "ports: 8 inconclusive" in output


def test_a_node_reports_the_inventory_that_it_stands_in_for(cluster):
    reported = json.loads(cluster.out("srun", "-wn3", "railyard", "inventory", "--json"))
    assert reported["node"] == "n3"
    assert [gpu["hca"] for gpu in reported["gpus"]] == NAMES["n3"][:4]


@pytest.mark.parametrize("command", [["sbatch", "--wrap=true"], ["salloc"], ["srun"]])
def test_a_bad_rails_value_is_refused_by_name(cluster, command):
    tail = [] if command[0] == "sbatch" else ["true"]
    done = cluster.run(*command, "--rails=fast", *tail, status=None)
    assert done.returncode != 0
    assert "--rails takes auto, now, strict or off, not 'fast'" in done.stderr
    assert "--rails-probe" in cluster.out(command[0], "--help")


def test_the_plugin_needs_no_function_of_ours_that_it_lacks():
    """Slurm binds lazily, so such a function would end slurmstepd at its first call."""
    needed = run("nm", "-DC", "--undefined-only", PLUGINS / "spank_railyard.so").stdout
    assert "spank_setenv" in needed
    assert not re.findall(r"railyard|fmt::|Json::", needed)
