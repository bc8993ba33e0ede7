"""railyard generate, discover, check and diff, as a user runs them."""

import json

import pytest

from rig.programs import generate_map, railyard, railyard_json


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return generate_map(tmp_path_factory.mktemp("sound"))


def groups_of(rail_map):
    return [group["nodes"] for group in railyard_json("show", "--map", rail_map)["groups"]]


def findings_of(rail_map):
    return railyard_json("check", "--map", rail_map, status=1)["findings"]


def test_the_default_fabric_is_32_sound_nodes_in_4_groups(sound):
    assert groups_of(sound) == [[f"n{8 * g + i}" for i in range(1, 9)] for g in range(4)]
    assert railyard_json("check", "--map", sound) == {"findings": []}
    assert railyard("check", "--map", sound).stdout == "No findings.\n"
    assert len(json.loads((sound.parent / "inventory" / "n32.json").read_text())["gpus"]) == 8


@pytest.mark.parametrize(
    ("layout", "shape", "rail_optimized", "tiers"),
    [
        ("fat-tree", "fat-tree", True, 3),
        ("rail-only", "rail-only", True, 3),
        ("shared-leaf", "fat-tree", False, 3),
        ("director", "fat-tree", False, 3),
        ("dragonfly+", "dragonfly+", False, 2),
        ("torus", "torus", False, 1),
        ("irregular", "irregular", False, 1),
    ],
)
def test_each_shape_goes_through_a_pipe(layout, shape, rail_optimized, tiers):
    size = ("--pods=3", "--groups=3", "--nodes-per-group=2", "--rails=2")
    dump = railyard("generate", "--shape", layout, *size).stdout
    rail_map = railyard("discover", "--from", "-", "-o", "-", stdin=dump).stdout
    shown = railyard_json("show", "--map", "-", stdin=rail_map)
    assert (shown["shape"], shown["rail_optimized"]) == (shape, rail_optimized)
    assert (shown["rails"], shown["tiers"]) == (2, tiers)


def test_check_names_host_hca_switch_and_port(tmp_path):
    faults = ("--slow=n1:3", "--dead=n10:0", "--swap=n20", "--inactive=n30:7")
    findings = findings_of(generate_map(tmp_path, *faults))
    assert {(f["kind"], f["node"], f["hca"], f["switch"], f["port"]) for f in findings} == {
        ("slow_link", "n1", "mlx5_3", "leaf-g1-r3", 1),
        ("missing_rail", "n10", "mlx5_0", "leaf-g2-r0", 2),
        ("crossed_rails", "n20", "mlx5_0", "leaf-g3-r1", 4),
        ("inactive_rail", "n30", "mlx5_7", "leaf-g4-r7", 6),
    }
    table = railyard("check", "--map", tmp_path / "map.json", "--noheader", status=1).stdout
    assert [line.split(None, 1) for line in table.splitlines()] == [
        [f["kind"], f["message"]] for f in findings
    ]


def test_nodes_decides_the_map_and_reports_the_absent_and_the_left_out(tmp_path):
    dump, rail_map = railyard("generate", "--management-hosts=1").stdout, tmp_path / "map.json"
    nodes = ("--nodes", "N[1-3],n40,mgmt1")
    done = railyard("discover", "--from", "-", *nodes, "-o", rail_map, stdin=dump)
    assert groups_of(rail_map) == [["N1", "N2", "N3"], ["mgmt1"]]
    assert [(f["kind"], f["node"]) for f in findings_of(rail_map)] == [("absent_node", "n40")]
    assert done.stderr == ""
    done = railyard("discover", "--from", "-", "-o", rail_map, stdin=dump)
    assert "left out" in done.stderr and "mgmt1" in done.stderr


def test_discover_obeys_railyard_conf(sound, tmp_path):
    (tmp_path / "railyard.conf").write_text("IgnoreHcas=mlx5_[4-7]\nIgnoreNodes=n[9-32]\n")
    site = {"SLURM_CONF": str(tmp_path / "slurm.conf")}
    dump = sound.parent / "fabric.ibnd"
    done = railyard("discover", "--from", dump, "-o", tmp_path / "map.json", env=site)
    assert "8 nodes, 4 rails, 1 group" in done.stdout


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("", (), "empty"),
        ("SwitchName=s1 Nodes=n[1-4]\n", (), "ibnetdiscover"),
        (None, ("--nodes", "gpu[1-4]"), "no compute node"),
        (None, ("--nodes", ""), "--nodes"),
        (None, ("--nodes", "n[1-"), "n[1-"),
        (None, ("--inventory", "no-such-folder"), "no-such-folder"),
        (None, ("--names", "no-such-file"), "no-such-file"),
    ],
)
def test_bad_input_says_why_and_leaves_the_old_map(sound, tmp_path, text, options, cause):
    dump, rail_map = tmp_path / "fabric.ibnd", tmp_path / "map.json"
    dump.write_text((sound.parent / "fabric.ibnd").read_text() if text is None else text)
    rail_map.write_text("the old map")
    assert cause in railyard("discover", "--from", dump, *options, "-o", rail_map, status=2).stderr
    assert rail_map.read_text() == "the old map"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--slow=n99:0",), "n1 to n32"),
        (("--dead=n1:x",), "NODE:RAIL"),
        (("--shape=ring",), "torus"),
        (("--groups=0",), "at least one"),
        (("--groups=40", "--nodes-per-group=1"), "--pods"),
        (("--pods=100000", "--groups=100000"), "too large"),
        (("--from", "fabric.ibnd"), "--inventory"),
    ],
)
def test_generate_refuses_what_it_cannot_make(options, cause):
    done = railyard("generate", *options, status=2)
    assert cause in done.stderr and not done.stdout


def test_diff_tells_a_node_that_is_down_from_one_that_is_gone(sound, tmp_path):
    assert railyard("diff", sound, sound).stdout == "No changes.\n"
    dump = railyard("generate", "--dead", ",".join(f"n5:{rail}" for rail in range(8))).stdout
    after, inventory = tmp_path / "after.json", sound.parent / "inventory"

    def changes(*options):
        railyard(
            "discover", "--from=-", "--inventory", inventory, *options, "-o", after, stdin=dump
        )
        found = railyard_json("diff", sound, after, status=1)["changes"]
        return {(change["kind"], change["node"], change["structural"]) for change in found}

    absent = ("finding_added", "n5", False)
    assert changes() == {("node_removed", "n5", True), absent}
    assert changes("--previous", sound) == {("health_changed", "n5", False), absent}


def test_stand_in_inventories_give_real_device_names(public_data, tmp_path):
    dump, inventory = public_data("fabrics/topograph-ndr-4rail.ibnd"), tmp_path / "inventory"
    railyard("generate", "--from", dump, "--inventory", inventory)
    assert len(list(inventory.iterdir())) == 119
    hcas = json.loads((inventory / "b08-p1-dgx-08-c01.json").read_text())["hcas"]
    assert [hca["name"] for hca in hcas] == ["mlx5_0", "mlx5_1", "mlx5_4", "mlx5_5"]
    railyard("discover", "--from", dump, "--inventory", inventory, "-o", tmp_path / "map.json")
    named = [f for f in findings_of(tmp_path / "map.json") if "node" in f]
    assert [(f["kind"], f["node"]) for f in named] == [("crossed_rails", "b08-p1-dgx-08-c01")]


def test_a_dump_with_no_host_names_says_how_to_name_them(public_data, tmp_path):
    command = ("discover", "--from", public_data("fabrics/psmn-x5.ibnd"), "-o", tmp_path / "map")
    assert "--names" in railyard(*command).stderr
    assert not railyard(*command, "--names", public_data("fabrics/psmn-x5.guidmap")).stderr
    assert ["r510gluster1", "r510gluster2"] in [nodes[:2] for nodes in groups_of(tmp_path / "map")]
