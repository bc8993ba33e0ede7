"""Fabrics of the kinds that sites have, from tests/cases, through the commands."""

import json

import pytest

from rig.programs import SOURCE, generate_map, railyard, railyard_json


class Site:
    """The map and the stand-in nodes of one case."""

    def __init__(self, folder, case):
        source = SOURCE / "tests" / "cases" / case
        self.map = ("--map", folder / "map.json")
        self.env = {"SLURM_CONF": str(folder / "slurm.conf")}
        inventory = ()
        if (source / "inv").exists():
            inventory = ("--inventory", source / "inv")
            lines = railyard("stand-in", *inventory, "-o", folder / "nodes").stdout
            (folder / "railyard.conf").write_text(lines)
        railyard("discover", "--from", source / "fabric.ibnd", *inventory, "-o", self.map[1])

    def show(self, *options):
        return railyard_json("show", *self.map, "--no-slurm", *options)

    def findings(self):
        found = railyard_json("check", *self.map, status=None)["findings"]
        return [(finding["kind"], finding.get("node")) for finding in found]

    def hints(self, node, nodes, *options):
        words = ("hints", *self.map, "--node", node, "--nodes", nodes, *options)
        return railyard_json(*words, env=self.env)["variables"]


def hcas(*numbers):
    return ",".join(f"mlx5_{number}:1" for number in numbers)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return Site(tmp_path_factory.mktemp("mixed"), "mixed-nodes")


def test_three_types_share_one_map(mixed):
    shown = mixed.show()
    assert (sum(len(group["nodes"]) for group in shown["groups"]), shown["rails"]) == (28, 8)
    assert [(t["name"], len(t["nodes"])) for t in shown["node_types"]] == [
        ("8gpu-8rail", 16),
        ("4gpu-2rail", 8),
        ("0gpu-1rail", 4),
    ]
    assert (shown["nvlink_domains"], shown["left_out"], mixed.findings()) == ([], [], [])
    nodes = mixed.show("-n", "h01,a01,c01")["nodes"]
    assert {node["name"]: len(node["ports"]) for node in nodes} == {"h01": 8, "a01": 2, "c01": 1}
    assert "Type 4gpu-2rail: a[01-08]" in railyard("show", *mixed.map, "--no-slurm").stdout
    assert json.loads(mixed.map[1].read_text())["version"] == 2


@pytest.mark.parametrize("nodes", ["{node}", "h01,a01,c01"])
def test_each_type_gets_all_of_its_own_ports(mixed, nodes):
    for node, count in (("h01", 8), ("a01", 2), ("c01", 1)):
        hints = mixed.hints(node, nodes.format(node=node))
        assert hints["RAILYARD_HCAS"] == hcas(*range(count))
        assert hints["RAILYARD_RAILS"] == ",".join(f"rail{rail}" for rail in range(count))


def test_place_and_replay_know_each_type_s_gpus(mixed, tmp_path):
    def letters(*options, status=0):
        placed = railyard_json("place", *mixed.map, *options, status=status)
        return {node[0] for node in placed.get("nodes", [])}

    assert letters("-N4", "--gpus-per-node=8") == {"h"}
    assert letters("-N4", "-x", "h[01-16]") == {"a"}
    assert letters("-N4", "--free", "c[01-04]") == {"c"}
    assert letters("-N4", "--free", "c[01-04]", "--gpus-per-node=1", status=1) == set()
    trace = tmp_path / "trace.csv"
    trace.write_text("submit,duration,gpus,nodes\n0,100,24,24\n0,100,25,25\n")
    for policy in railyard_json("replay", trace, *mixed.map, "--quiet")["policies"]:
        assert policy["started"] == 1, policy["policy"]


def test_a_job_keeps_to_one_type_even_at_the_price_of_hops(tmp_path):
    rail_map = generate_map(tmp_path, "--groups=2", "--nodes-per-group=2", "--type=a:2:4:8:shared")
    placed = railyard_json("place", "--map", rail_map, "-N3")
    assert (placed["aligned"], placed["groups"]) == (True, 2)
    assert all(node.startswith("n") for node in placed["nodes"])
    assert not railyard_json("place", "--map", rail_map, "-N5")["aligned"]


def test_a_gpu_with_two_ports_gets_both(tmp_path):
    site = Site(tmp_path, "two-ports-per-gpu")
    share = railyard_json("place", *site.map, "-N2", "--gpus-per-node=1")
    assert (share["gpus"], share["rails"]) == ([[0], [0]], ["rail0", "rail1"])
    every = hcas(0, 1, 2, 3)
    for task, ucx in (((), None), (("--gpus", "1"), hcas(2, 3) + ",lo")):
        hints = site.hints("n1", "n[1-2]", *task)
        assert (hints["RAILYARD_HCAS"], hints.get("UCX_NET_DEVICES")) == (every, ucx)


def test_a_gpu_is_avoided_when_its_second_port_is_slow(tmp_path):
    rail_map = generate_map(tmp_path, "--groups=1", "--rails=4", "--gpus=2", "--slow=n1:1")
    placed = railyard_json("place", "--map", rail_map, "-N8", "--gpus-per-node=1")
    assert (placed["rails"], placed["unhealthy_nodes"]) == (["rail2", "rail3"], 0)


def test_a_port_with_planes_is_listed_once_and_stays_while_one_is_up(tmp_path):
    options = ("--groups=1", "--rails=2", "--gpus=2", "--planes=4", "--dead=n2:1")
    rail_map = generate_map(tmp_path, *options)
    lines = railyard("stand-in", "--inventory", tmp_path / "inventory", "-o", tmp_path / "nodes")
    (tmp_path / "railyard.conf").write_text(lines.stdout)
    words = ("hints", "--map", rail_map, "--node", "n2", "--nodes", "n[1-2]")
    hints = railyard_json(*words, env={"SLURM_CONF": str(tmp_path / "slurm.conf")})
    assert hints["variables"]["RAILYARD_HCAS"] == hcas(0, 1)
    assert "n2" not in railyard_json("place", "--map", rail_map, "-N7")["nodes"]


@pytest.mark.parametrize(
    ("case", "rails", "findings", "n2_ports"),
    [
        ("extra-port", 4, [("extra_port", "n2")], hcas(0, 1, 3, 4)),
        ("dead-end-subnets", 1, [("dead_end_subnet", "n1")], hcas(4)),
        ("odd-pairing", 2, [("odd_pairing", "n2")], hcas(0, 1)),
        ("far-gpu-by-design", 2, [], hcas(0, 1)),
        ("empty-leaf", 1, [], None),
        ("one-hca-not-renamed", 4, [], None),
    ],
)
def test_an_oddity_gives_the_true_rails_and_no_false_finding(
    tmp_path, case, rails, findings, n2_ports
):
    site = Site(tmp_path, case)
    assert (site.show()["rails"], site.findings()) == (rails, findings)
    if n2_ports:
        assert site.hints("n2", "n[1-2]")["RAILYARD_HCAS"] == n2_ports


def test_a_port_that_went_down_with_its_leaf_costs_no_hops(tmp_path):
    size = ("--groups=2", "--nodes-per-group=4")
    sound = generate_map(tmp_path / "sound", *size)
    fresh = generate_map(tmp_path, *size, "--missing-leaf=n1:3")
    later = tmp_path / "later.json"
    railyard("discover", "--from", tmp_path / "fabric.ibnd", "--previous", sound, "-o", later)
    for rail_map in (fresh, later):
        placed = railyard_json("place", "--map", rail_map, "-N8")
        assert placed["pair_hops"] == pytest.approx(16 / 28)


def test_a_finding_has_its_severity_its_repair_and_its_group(tmp_path):
    stored = SOURCE / "tests/released/1b01b17/generated/missing-leaf.map.json"
    for rail_map in (stored, generate_map(tmp_path, "--missing-leaf=n9:3")):
        (finding,) = railyard_json("check", "--map", rail_map, status=1)["findings"]
        assert (finding["severity"], finding["group"]) == ("critical", "group2")
        assert finding["repair"] == "Check the switch's power and uplinks."


@pytest.mark.parametrize("value", ["a:2:2", "a:x:2:2", "n:2:2:2", "a:2:9:2", "a:2:2:2:near", ""])
def test_a_bad_type_is_refused(value):
    assert "type" in railyard("generate", "--type", value, status=2).stderr
