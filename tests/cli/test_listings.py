"""Maps from topology files and tables of links, and `railyard diff` between any two sources."""

import json
import re

import pytest

from rig.programs import generate_map, railyard, railyard_json

TREE = """SwitchName=a Nodes=n[1-8]
SwitchName=b Nodes=n[9-16]
SwitchName=c Nodes=n[17-24]
SwitchName=d Nodes=n[25-32]
SwitchName=p1 Switches=a,b
SwitchName=p2 Switches=c,d
SwitchName=top Switches=p[1-2]
"""


def hosts(first, last):
    return [f"n{number}" for number in range(first, last + 1)]


GROUPS = [hosts(1, 8), hosts(9, 16), hosts(17, 24), hosts(25, 32)]


class Site:
    """Two pods of two groups, as TREE has them."""

    def __init__(self, folder, *options):
        self.folder = folder
        self.scanned = generate_map(folder, "--pods=2", "--groups=2", *options)
        self.dump = folder / "fabric.ibnd"
        self.inventory = f"--inventory={folder}/inventory"
        self.map = folder / "listed.json"

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name

    def discover(self, option, text, *more):
        railyard("discover", option, self.write("given", text), *more, "-o", self.map)
        return json.loads(self.map.read_text())

    def edit_port(self, node, hca, **members):
        path = self.folder / "inventory" / f"{node}.json"
        inventory = json.loads(path.read_text())
        next(one for one in inventory["hcas"] if one["name"] == hca)["ports"][0].update(members)
        path.write_text(json.dumps(inventory))

    def cables(self):
        """The dump's cables from each switch, as two ends of GUID, description and port."""
        for record in self.dump.read_text().split("\n\n"):
            if own := re.search(r'^Switch\s+\d+ "S-(\w+)"\s+# "(.*?)"', record, re.M):
                far = r'^\[(\d+)\]\s*"[SH]-(\w+)"\[(\d+)\].*?# "(.*?)"'
                for port, guid, far_port, name in re.findall(far, record, re.M):
                    yield (own[1], own[2], port), (guid, name, far_port)

    def table(self):
        rows = [(*far[1].split(), *own[1:]) for own, far in self.cables() if " mlx5" in far[1]]
        return "Host,HCA,Switch,Port\n" + "".join(",".join(row) + "\n" for row in rows)

    def ufm(self):
        def end(side, guid, name, port):
            described = name if " " in name else f"{name}:{port}"
            return {
                f"{side}_guid": guid,
                f"{side}_port": port,
                f"{side}_port_node_description": described,
            }

        return json.dumps([end("source", *a) | end("destination", *b) for a, b in self.cables()])


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def groups_in(rail_map):
    return [[rail_map["nodes"][at]["name"] for at in one["nodes"]] for one in rail_map["groups"]]


def pods_in(rail_map):
    return [group["pod"] for group in rail_map["groups"]]


def faults_in(rail_map):
    return [(one["kind"], one.get("node"), one.get("hca")) for one in rail_map["findings"]]


def changes(*files):
    found = railyard_json("diff", *files, status=None)["changes"]
    return sorted((change["kind"], change.get("node")) for change in found)


def test_a_tree_gives_groups_and_pods_and_inventories_add_the_rails(site):
    bare = site.discover("--topology", TREE)
    assert (groups_in(bare), pods_in(bare), bare["findings"]) == (GROUPS, [0, 0, 1, 1], [])
    full = site.discover("--topology", TREE, site.inventory, "--previous", site.map)
    assert (groups_in(full), pods_in(full), full["findings"]) == (GROUPS, [0, 0, 1, 1], [])
    assert all(node["gpu_ports"] == list(range(8)) for node in full["nodes"])
    assert "uplink capacity unknown" in railyard("show", "--map", site.map).stdout


@pytest.mark.parametrize("form", ["tree", "block", "yaml"])
def test_each_export_reads_back(site, form):
    text = railyard("export", "--map", site.scanned, "--format", form).stdout
    assert groups_in(site.discover("--topology", text)) == GROUPS
    assert changes(site.folder / "given", site.scanned) == []


def test_a_block_export_reads_back_with_its_pods_and_exports_alike(site):
    text = railyard("export", "--map", site.scanned, "--format", "block").stdout
    rail_map = site.discover("--topology", text, site.inventory)
    assert (pods_in(rail_map), rail_map["findings"]) == ([0, 0, 1, 1], [])
    assert railyard("export", "--map", site.map, "--format", "block").stdout == text
    yaml = railyard("export", "--map", site.scanned, "--format", "yaml").stdout
    blocks = yaml[yaml.index("- topology: railyard-block") :]
    assert pods_in(site.discover("--topology", blocks)) == [0, 0, 1, 1]


def printed_blocks(*sizes):
    lines = [f"BlockName=b{i} BlockIndex={i} Nodes=n{i + 1} BlockSize=1\n" for i in range(5)]
    return "".join(lines + [f"AggregatedBlock=b[0-1] Nodes=n1 BlockSize={n}\n" for n in sizes])


BLOCKS = "".join(f"BlockName=b{i} Nodes=n[{2 * i + 1}-{2 * i + 2}]\n" for i in range(5))


@pytest.mark.parametrize(
    ("text", "pods"),
    [
        (BLOCKS, [0, 0, 0, 0, 0]),
        (BLOCKS + "BlockSizes=2\n", [0, 0, 0, 0, 0]),
        (BLOCKS + "BlockSizes=2,16\n", [0, 0, 0, 0, 0]),
        (BLOCKS + "BlockSizes=2,8\n", [0, 0, 0, 0, 1]),
        ("BlockSizes=2,4,8\n" + BLOCKS, [0, 0, 1, 1, 2]),
        ("BlockName=empty\n" + BLOCKS + "BlockSizes=2,4\n", [0, 1, 1, 2, 2]),
        (printed_blocks(2, 2), [0, 0, 1, 1, 2]),
        (printed_blocks(2, 2, 4, 8), [0, 0, 0, 0, 0]),
    ],
)
def test_larger_block_sizes_make_pods_of_one_fabric(site, text, pods):
    rail_map = site.discover("--topology", text)
    assert (pods_in(rail_map), rail_map["findings"]) == (pods, [])
    assert {group.get("island", 0) for group in rail_map["groups"]} == {0}


def test_yaml_s_default_topology_counts_and_the_others_add_their_own_nodes(site):
    text = """- topology: racks
  block:
    blocks:
      - {block: b1, nodes: "n[1,3,5-6]"}
- topology: fabric
  cluster_default: true
  tree:
    switches:
      - switch: s1
        nodes: n[1-2]
      - switch: s2
        nodes: n[3-4]
"""
    assert groups_in(site.discover("--topology", text)) == [hosts(1, 2), hosts(3, 4), hosts(5, 6)]


def test_leaves_that_list_the_same_nodes_are_one_group(site):
    text = "".join(
        f"SwitchName=g{group}r{rail} Nodes=n[{first}-{first + 7}]\n"
        for group, first in enumerate((1, 9))
        for rail in range(4)
    )
    text += "".join(f"SwitchName=s{rail} Switches=g[0-1]r{rail}\n" for rail in range(4))
    rail_map = site.discover("--topology", text, site.inventory)
    assert (groups_in(rail_map), pods_in(rail_map), faults_in(rail_map)) == (GROUPS[:2], [0, 0], [])


@pytest.mark.parametrize("source", ["--topology", "--links"])
def test_the_nodes_own_ports_give_health(site, source):
    site.edit_port("n3", "mlx5_2", state="Down", gbps=10)
    site.edit_port("n12", "mlx5_5", gbps=50)
    rail_map = site.discover(
        source, TREE if source == "--topology" else site.table(), site.inventory
    )
    assert faults_in(rail_map) == [("missing_rail", "n3", "mlx5_2"), ("slow_link", "n12", "mlx5_5")]


def test_what_is_unknown_is_no_finding_and_costs_nothing(site):
    (site.folder / "inventory" / "n2.json").unlink()
    uneven = TREE.replace("Switches=c,d", "Switches=c,d,e") + "SwitchName=e Nodes=login1\n"
    rail_map = site.discover("--topology", uneven, site.inventory, "--nodes=n[1-33],login1")
    assert rail_map["findings"] == []
    assert rail_map["left_out"] == [{"reason": "the topology does not list them", "hosts": "n33"}]
    for nodes in ("n[1-8]", "n[5-12]"):
        listed, scanned = (
            railyard_json("place", "-N8", "--free", nodes, "--map", path)
            for path in (site.map, site.scanned)
        )
        assert 1 <= listed["slowdown"] <= scanned["slowdown"]


def test_nodes_come_go_and_move_without_a_finding(site):
    site.discover("--topology", TREE, site.inventory)
    later = "SwitchName=a Nodes=n[1-7]\nSwitchName=b Nodes=n[8-16]\nSwitchName=p Switches=a,b\n"
    rail_map = site.discover("--topology", later, site.inventory, "--previous", site.map)
    assert (groups_in(rail_map), rail_map["findings"]) == ([hosts(1, 7), hosts(8, 16)], [])


def test_a_cable_that_leaves_a_table_is_down_where_it_was(site):
    site.discover("--links", site.table())
    later = re.sub(r"^n([1-8],mlx5_0|20,mlx5_3),.*\n", "", site.table(), flags=re.M)
    rail_map = site.discover("--links", later, "--previous", site.map)
    assert groups_in(rail_map) == GROUPS
    assert faults_in(rail_map) == [
        ("missing_leaf", None, "mlx5_0"),
        ("missing_rail", "n20", "mlx5_3"),
    ]


def test_roce_nodes_without_lldp_get_their_rails_from_a_tree(site):
    roce = site.folder / "roce"
    railyard("generate", "--pods=2", "--groups=2", "--lldp", roce / "lldp", "--inventory", roce)
    for path in roce.glob("*.json"):
        inventory = json.loads(path.read_text())
        for hca in inventory["hcas"]:
            for link in hca["ports"][0]["links"]:
                link.update(neighbor=None, up=(path.stem, hca["name"]) != ("n4", "mlx5_1"))
        path.write_text(json.dumps(inventory))
    rail_map = site.discover("--topology", TREE, "--inventory", roce)
    assert (groups_in(rail_map), len(rail_map["rails"]), rail_map["ethernet"]) == (GROUPS, 8, True)
    assert faults_in(rail_map) == [("missing_rail", "n4", "mlx5_1")]


def test_a_real_file_whose_upper_switches_list_each_other(public_data, site):
    text = public_data("fabrics/psmn-x5.topology.conf").read_text()
    rail_map = site.discover("--topology", text)
    assert sorted(map(len, groups_in(rail_map))) == [5, 6, 9, 21, 24, 24]
    assert (set(pods_in(rail_map)), rail_map["findings"]) == ({0}, [])


def test_azure_s_port_guids_give_true_rails(public_data, site):
    text = public_data("fabrics/azure-sharp.topology").read_text()
    names = public_data("fabrics/azure-sharp.guids")
    rail_map = site.discover("--topology", text, "--names", names)
    assert (len(rail_map["nodes"]), len(rail_map["groups"]), len(rail_map["rails"])) == (16, 5, 8)
    assert rail_map["rail_optimized"] and rail_map["findings"] == []


@pytest.mark.parametrize("form", ["table", "ufm"])
def test_links_show_a_crossed_cable_and_agree_with_the_dump(tmp_path, form):
    site = Site(tmp_path, "--swap=n5:2", "--sharp")
    rail_map = site.discover("--links", getattr(site, form)())
    assert groups_in(rail_map) == GROUPS and rail_map["rail_optimized"]
    assert [fault[:2] for fault in faults_in(rail_map)] == [("crossed_rails", "n5")]
    assert pods_in(rail_map) == ([0, 0, 1, 1] if form == "ufm" else [0, 0, 0, 0])
    assert changes(site.folder / "given", site.dump) == []


@pytest.mark.parametrize(
    ("option", "text", "said"),
    [
        ("--topology", "", "given lists no node"),
        ("--topology", TREE + "Switch", "given:8: 'Switch': expected SwitchName="),
        ("--topology", TREE.replace("=d N", "=x N"), "given:6: the switch d is not defined"),
        ("--topology", TREE.replace("=d N", "=c N"), "given:4: c is defined twice"),
        ("--topology", "SwitchName=a Nodes=n[1-", "given:1: "),
        ("--topology", "SwitchName=a Nodes=n[1-99999999]", "given:1: "),
        ("--topology", "SwitchName=a Nodes=n1,0x12", "mixes node names and port GUIDs"),
        ("--topology", "SwitchName=a Nodes=n1,$(id)", "given:1: no node can be called"),
        ("--topology", "---\n- topology: a\n  tree: [\n", "given:4: this is not valid YAML"),
        ("--topology", "- topology: a\n  flat: true\n", "given lists no node"),
        ("--links", "n1,mlx5_0,l,1\n", "expected a table with the headings"),
        ("--links", "host,hca,switch,port\nn1,mlx5_0,l,1\nn2,mlx", "given:3: "),
        ("--links", "host hca switch port\nn1 ib0 l 1\nn2 ib0 l 1\n", "given:3: l port 1 has two"),
        ("--links", '[{"source_guid": "12"', "given"),
        ("--topology", "BlockName=b Nodes=n1\nBlockSizes=4,12\n", "given:2: '12' is no block size"),
        ("--topology", "- block:\n    block_sizes: [0]\n", "given:2: '0' is no block size"),
        ("--links", '[{"source_guid": "no", "source_port": "1"}]', "a GUID"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(tmp_path, option, text, said):
    (tmp_path / "given").write_text(text)
    done = railyard("discover", option, tmp_path / "given", "-o", tmp_path / "map", status=2)
    assert said in done.stderr and not (tmp_path / "map").exists()


def test_one_of_ufms_links_may_have_an_empty_port_but_must_have_one(site):
    links = json.loads(site.ufm())
    links[0]["source_port"] = ""
    assert groups_in(site.discover("--links", json.dumps(links))) == GROUPS
    del links[0]["source_port"]
    given = site.write("ufm.json", json.dumps(links))
    assert "has no port" in railyard("discover", "--links", given, "-o", site.map, status=2).stderr


def test_diff_names_just_the_nodes_on_the_wrong_leaf_or_in_the_wrong_pod(site):
    swapped = TREE.replace("n[1-8]", "n[1-7,9]").replace("n[9-16]", "n[8,10-16]")
    for other in (site.scanned, site.dump, site.write("ufm.json", site.ufm())):
        assert changes(site.write("conf", TREE), other) == []
        assert changes(site.write("conf", swapped), other) == [
            ("node_moved", "n8"),
            ("node_moved", "n9"),
        ]
    smaller = TREE.replace("n[9-16]", "n[9-15]")
    moved = smaller.replace("Switches=a,b", "Switches=a").replace("Switches=c,d", "Switches=b,c,d")
    expected = [("node_added", "n16")] + [("pod_changed", node) for node in hosts(9, 15)]
    assert changes(site.write("conf", moved), site.dump) == sorted(expected)


def test_diff_names_the_cables_that_differ_from_a_plan(site, tmp_path):
    plan = site.write("plan.csv", site.table())
    built = Site(tmp_path / "built", "--swap=n5:2", "--dead=n20:7")
    assert changes(plan, built.dump) == [("cable_moved", "n5")] * 2 + [("cable_removed", "n20")]
    said = railyard("diff", plan, built.scanned, status=1).stdout
    leaf, port = re.search(r"^n20,mlx5_7,(.*),(.*)", site.table(), re.M).groups()
    assert f"n20 mlx5_7 has no cable; it had one to {leaf} port {port}" in said


def test_a_plan_may_have_its_own_names_for_the_switches(site):
    plan = site.write("plan.csv", site.table().replace(",leaf", ",rack-switch"))
    assert "rack-switch" in plan.read_text() and changes(plan, site.dump) == []


def test_diff_tells_a_lost_uplink_where_both_know_the_trunks(site, tmp_path):
    built = Site(tmp_path / "built", "--lost-uplink=n1:0")
    assert changes(site.write("ufm.json", site.ufm()), built.dump) == [("trunk_changed", None)]


def test_cabled_hosts_that_slurm_lacks_are_listed_with_their_faults(tmp_path):
    site = Site(tmp_path, "--dead=n30:3", "--management-hosts=2")
    rail_map = site.discover("--from", site.dump.read_text(), "--nodes=n[1-24]")
    assert rail_map["findings"] == []
    assert [entry["hosts"] for entry in rail_map["left_out"]] == ["n[25-32]", "n30"]
    assert "n30 mlx5_3 has no link" in railyard("show", "--map", site.map).stdout
