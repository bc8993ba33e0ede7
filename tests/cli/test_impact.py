"""`railyard impact` without Slurm, against the maps of fabrics that really lack those switches."""

import json
import re

import pytest

from rig.programs import generate_map, railyard, railyard_json

SMALL = ("--groups=3", "--nodes-per-group=4", "--rails=2")


def impact(rail_map, *words):
    return railyard_json("impact", "--map", rail_map, *words)


def switches(rail_map):
    return {one["name"]: one for one in json.loads(rail_map.read_text())["switches"]}


def scan_without(rail_map, names):
    """The next map, once those switches and their cables have left the dump."""
    folder = rail_map.parent
    gone = re.compile("|".join(f'# "{re.escape(name)}"' for name in names))
    records = (folder / "fabric.ibnd").read_text().split("\n\n")
    lines = "\n\n".join(r for r in records if not re.search(f"Switch.*({gone.pattern})", r))
    dump, after = folder / "after.ibnd", folder / "after.json"
    dump.write_text("".join(line + "\n" for line in lines.split("\n") if not gone.search(line)))
    railyard("discover", "--from", dump, "--previous", rail_map, "-o", after)
    return after


def test_a_leaf_takes_what_the_same_fabric_without_it_lacks(tmp_path):
    sound = generate_map(tmp_path / "sound", *SMALL)
    broken = generate_map(tmp_path / "broken", *SMALL, "--missing-leaf=n5:1")
    (leaf,) = switches(sound).keys() - switches(broken).keys()
    (finding,) = railyard_json("check", "--map", broken, status=1)["findings"]
    hit = impact(sound, "--switch", leaf.upper())
    assert hit["rails"] == [{"rail": "rail1", "ports": 4, "nodes": finding["nodes"]}]
    assert [(port["node"], port["hca"]) for port in hit["ports"]] == [
        (node, "mlx5_1") for node in finding["nodes"]
    ]
    assert [(one["kind"], one["sound_after"], one["breaks"]) for one in hit["sets"]] == [
        ("group", 0, True)
    ]
    assert hit["uplinks"] == hit["cut_off_nodes"] == [] and "jobs" not in hit
    first = railyard("impact", "--map", sound, "--switch", leaf).stdout.split("\n")[0]
    assert first == hit["conclusion"]
    assert "takes down 4 node ports and breaks 1 whole group" in first


@pytest.mark.parametrize(
    ("shape", "pods", "tier", "count"),
    [
        ("fat-tree", 1, 2, 1),
        ("fat-tree", 2, 2, 3),
        ("fat-tree", 2, 3, 1),
        ("rail-only", 2, 3, 1),
        ("dragonfly+", 3, 2, 1),
    ],
)
def test_the_uplinks_that_are_left_are_those_of_the_next_scan(tmp_path, shape, pods, tier, count):
    sizes = ("--groups=3", "--nodes-per-group=8", "--rails=2")
    rail_map = generate_map(tmp_path, *sizes, "--shape", shape, "--pods", pods)
    before = switches(rail_map)
    gone = [name for name, one in before.items() if one["tier"] == tier][:count]
    expected = {
        name: (before[name]["uplink_gbps"], one["uplink_gbps"])
        for name, one in switches(scan_without(rail_map, gone)).items()
        if name not in gone and one["uplink_gbps"] != before[name]["uplink_gbps"]
    }
    hit = impact(rail_map, *(f"--switch={name}" for name in gone))
    assert expected and expected == {
        name: (row["gbps_before"], row["gbps_after"])
        for row in hit["uplinks"]
        for name in row["switches"]
    }
    assert hit["ports"] == hit["sets"] == hit["cut_off_leaves"] == []


def test_a_pod_without_its_spines_is_cut_off_only_on_those_rails(tmp_path):
    rail_map = generate_map(tmp_path, *SMALL, "--pods=2")

    def without(prefix):
        names = (name for name in switches(rail_map) if name.startswith(prefix))
        return impact(rail_map, *(f"--switch={name}" for name in names))

    one_rail, both = without("spine-p1-r0"), without("spine-p1")
    assert (len(one_rail["cut_off_leaves"]), one_rail["cut_off_nodes"]) == (3, [])
    assert both["cut_off_nodes"] == [f"n{number}" for number in range(1, 13)]
    assert without("leaf-g1-")["cut_off_nodes"] == ["n1", "n2", "n3", "n4"]


def test_one_group_needs_no_spine(tmp_path):
    rail_map = generate_map(tmp_path, "--groups=1", "--rails=2")
    spines = (f"--switch={name}" for name in switches(rail_map) if name.startswith("spine"))
    assert impact(rail_map, *spines)["cut_off_nodes"] == []


def test_a_rail_outlives_one_of_its_planes(tmp_path):
    rail_map = generate_map(tmp_path, *SMALL, "--planes=2")
    hit = impact(rail_map, "--switch=leaf-g1-r0")
    assert hit["rails"] == [{"rail": "rail0", "ports": 4, "nodes": []}]


def test_the_cheapest_nodes_are_the_sick_and_then_their_neighbors(tmp_path):
    faults = ("--slow=n23:1", "--degraded-nvlink=n22")
    rail_map = generate_map(tmp_path, "--groups=3", "--domain-size=4", *faults)
    hit = impact(rail_map, "--cheapest=9", "--for=1h")
    chosen = [(one["node"], one["gpu_hours"]) for one in hit["cheapest"]]
    # Half of 8 GPUs if sick, and 8 more for each whole rack or group.
    assert chosen[:4] == [("n22", 4), ("n23", 4), ("n21", 8), ("n24", 8)]
    assert chosen[4:] == [("n17", 16), ("n18", 8), ("n19", 8), ("n20", 8), ("n1", 24)]
    assert sorted(one["kind"] for one in hit["sets"] if one["breaks"]) == [
        "group",
        "nvlink_domain",
        "nvlink_domain",
    ]
    beside = impact(rail_map, "-n", "n14", "--cheapest=2", "--among=n[1-14]")
    assert beside["nodes"] == ["n9", "n13", "n14"]


def test_a_topology_file_gives_no_capacity(tmp_path):
    (tmp_path / "topology.conf").write_text(
        "SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n[3-4]\nSwitchName=top Switches=a,b\n"
    )
    railyard("discover", "--topology", tmp_path / "topology.conf", "-o", tmp_path / "map.json")
    hit = impact(tmp_path / "map.json", "--switch=top")
    (row,) = hit["uplinks"]
    assert (row["switches"], row["gbps_after"], row["cables_after"]) == (["a", "b"], None, None)
    assert hit["cut_off_leaves"] == ["a", "b"]


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ([], "give --switch NAME"),
        (["--switch=nowhere"], "no switch 'nowhere'"),
        (["-n", "n99"], "not in the map: n99"),
        (["-n", "n1", "--among=n2"], "go with --cheapest"),
        (["--cheapest=3", "--among=n[1-2]"], "among only 2 nodes"),
        (["--cheapest=1", "-p", "gpu"], "needs a controller"),
        (["--cheapest=1", "--for=soon"], "--for: "),
    ],
)
def test_a_question_that_cannot_be_answered_is_refused(tmp_path, words, advice):
    rail_map = generate_map(tmp_path, *SMALL)
    assert advice in railyard("impact", "--map", rail_map, *words, status=2).stderr
