"""`railyard hints` without Slurm."""

import json

import pytest

from rig.nodes import make_nodes
from rig.programs import BIN, railyard, run

AWKWARD = "it's $(touch ran) `touch ran`; \\ *"


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hints")
    options = ("--groups", 2, "--nodes-per-group", 2, "--rails", 2, "--gpus", 4)
    lines = make_nodes(folder, {"n2": ["ib0", "ib1"]}, *options)
    rail_map = folder / "map.json"
    planted = json.loads(rail_map.read_text())
    planted["nodes"][2]["ports"][1]["hca"] = "$(touch ran)"
    planted["rails"][1]["name"] = "r;'$(touch ran)"
    rail_map.write_text(json.dumps(planted))
    (folder / "railyard.conf").write_text(
        f'StateDir={folder}\n{lines}HintVariable="NOTE={AWKWARD}"\n'
    )
    return {"SLURM_CONF": str(folder / "slurm.conf")}


def variables(env, *options, status=0, **more):
    done = railyard("hints", "--json", *options, env=env | more, status=status)
    return json.loads(done.stdout)["variables"]


def test_shell_lines_set_exactly_the_json_values_and_run_nothing(env, tmp_path):
    options = ("--nodes", "n[1-3]", "--node", "n2")
    script = 'cd "$0"; eval "$("$@")"; env -0'
    said = run("sh", "-c", script, tmp_path, BIN / "railyard", "hints", *options, env=env).stdout
    seen = dict(entry.split("=", 1) for entry in said.split("\0") if entry)
    assert variables(env, *options).items() <= seen.items()
    assert (seen["RAILYARD_HCAS"], seen["NOTE"]) == ("ib0:1,ib1:1", AWKWARD)
    assert not list(tmp_path.iterdir())


def test_a_name_that_is_not_a_device_gives_no_list(env):
    assert "RAILYARD_HCAS" not in variables(env, "--nodes", "n3", "--node", "n3", status=1)


def test_a_plan_travels_to_a_node_that_has_no_map_or_slurm(env):
    plan = railyard("hints", "--nodes", "n4,n2", "--print-plan", env=env).stdout
    first = variables(env, "--plan", plan, "--node", "n4")
    second = variables(env, "--plan", plan, "--node", "n2", "--gpus", 3, **first)
    assert (second["RAILYARD_HCAS"], second["UCX_NET_DEVICES"]) == ("ib0:1,ib1:1", "ib1:1,lo")
    assert (second["RAILYARD_NODE_RANK"], second["RAILYARD_FIRST_NODE"]) == ("1", "n4")


def test_an_open_mpi_rank_gets_the_device_of_its_gpu(env):
    rank = {"OMPI_COMM_WORLD_LOCAL_SIZE": "4", "OMPI_COMM_WORLD_LOCAL_RANK": "2"}
    assert variables(env, "--nodes", "n2", "--node", "n2", **rank)["UCX_NET_DEVICES"] == "ib1:1,lo"


def test_local_needs_no_map_and_a_users_value_is_left_alone(env):
    said = railyard("hints", "--local", "--node", "n2", env=env | {"UCX_NET_DEVICES": "all"}).stdout
    assert "export RAILYARD_HCAS='ib0:1,ib1:1'\n" in said
    assert "export UCX_NET_DEVICES" not in said


def test_it_says_why_each_list_is_set_or_not_needed(env):
    options = ("--nodes", "n[1-2]", "--node", "n2", "--gpus", 3)
    said = json.loads(railyard("hints", "--json", *options, env=env).stdout)
    assert {name: reason.split(":")[0] for name, reason in said["reasons"].items()} == {
        "NCCL_IB_HCA": "not needed",
        "NVSHMEM_HCA_LIST": "not needed",
        "UCX_NET_DEVICES": "set",
        "EP_NIC_NAME": "set",
    }
    assert said["reasons"].keys() & said["variables"].keys() == {"UCX_NET_DEVICES", "EP_NIC_NAME"}
    assert "\n# NCCL_IB_HCA is not needed: " in railyard("hints", *options, env=env).stdout


def test_a_card_that_has_moved_since_the_map_was_made_goes_to_the_gpu_beside_it(tmp_path):
    shape = ("--groups", 1, "--nodes-per-group", 2, "--rails", 2, "--gpus", 2)
    lines = make_nodes(tmp_path, {}, *shape)
    (tmp_path / "railyard.conf").write_text(f"StateDir={tmp_path}\n{lines}")
    stored = tmp_path / "inventory/n1.json"
    inventory = json.loads(stored.read_text())
    for gpu in inventory["gpus"]:
        gpu["distances"].reverse()
    stored.write_text(json.dumps(inventory))
    railyard("stand-in", "--inventory", stored.parent, "-o", tmp_path / "nodes")
    env = {"SLURM_CONF": str(tmp_path / "slurm.conf")}
    for node, pairs in {"n1": "0=mlx5_1:1,1=mlx5_0:1", "n2": "0=mlx5_0:1,1=mlx5_1:1"}.items():
        assert variables(env, "--nodes=n[1-2]", "--node", node)["RAILYARD_GPU_HCAS"] == pairs


def test_outside_a_job_it_says_what_to_give(env):
    assert "--map or --local" in railyard("hints", "--node", "n1", env=env, status=1).stderr
    assert railyard("hints", "--hostfile", env=env, status=1).stdout == ""


@pytest.mark.parametrize(
    "options",
    [
        ("--plan", "version=1"),
        ("--plan", ""),
        ("--local", "--gpus", "x"),
        ("--local", "--nodes", "n1"),
        ("--nodes", "n1,n1"),
        ("--map", "absent.json"),
        ("--local", "--root", "absent"),
    ],
)
def test_bad_usage_is_status_2_and_prints_no_variable(env, options):
    assert railyard("hints", "--node", "n1", *options, env=env, status=2).stdout == ""
