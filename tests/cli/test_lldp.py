"""RoCE fabrics from saved LLDP tables, and a node's interfaces from a saved sysfs."""

import json
import re
import shlex
import shutil

import pytest

from rig.programs import railyard, railyard_json


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lldp")
    size = ("--groups=2", "--nodes-per-group=3", "--rails=2", "--gpus=2", "--swap=n2:0")
    railyard("generate", *size, "--lldp", folder / "tables", "--inventory", folder / "inventory")
    return folder


@pytest.fixture
def tables(generated, tmp_path):
    return shutil.copytree(generated / "tables", tmp_path / "tables")


def discover(tables, *options, **more):
    return railyard("discover", "--lldp", tables, *options, "-o", tables / "../map.json", **more)


def replace_in_all(tables, old, new):
    for table in tables.iterdir():
        table.write_text(table.read_text().replace(json.dumps(old), json.dumps(new)))


def keep_hosts_only(tables):
    for table in tables.glob("[ls]*"):
        table.unlink()


def test_hosts_alone_say_that_the_spines_are_unknown_and_jobs_span_groups(tables):
    keep_hosts_only(tables)
    done = discover(tables)
    assert "6 nodes, 2 rails, 2 groups, 1 pod" in done.stdout
    assert "the spines are unknown" in done.stderr
    placed = railyard_json("place", "--map", tables / "../map.json", "-N", 5)
    assert len(placed["nodes"]) == 5
    tree = railyard("export", "--map", tables / "../map.json", "--format=tree").stdout
    assert "SwitchName=pod0 Switches=group[1-2]" in tree


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"lldp":[{}]}', "the table is empty"),
        ("", "the file is empty"),
        ('{"lldp":[{"interface":[', "not valid JSON"),
        ("Interface: eth1, via: LLDP", "not valid JSON"),
        ('{"version":1,"hcas":[]}', "expected an LLDP neighbor table"),
        (" " * (17 << 20), "over the limit"),
    ],
    ids=["no neighbor", "empty", "truncated", "text", "foreign", "large"],
)
def test_a_bad_table_is_named_and_leaves_the_map(tables, text, words):
    (tables / "../map.json").write_text("the old map")
    (tables / "n4.json").write_text(text)
    assert re.search(f"n4.json: .*{words}", discover(tables, status=2).stderr)
    assert (tables / "../map.json").read_text() == "the old map"


def test_a_lost_uplink_is_given_by_the_names_of_its_ports(tmp_path):
    size = ("--groups=4", "--nodes-per-group=4", "--rails=2", "--lost-uplink=n1:0")
    railyard("generate", *size, "--lldp", tmp_path / "tables")
    discover(tmp_path / "tables")
    listed = railyard("check", "--map", tmp_path / "map.json", "--long", status=1).stdout
    cables = " ".join(line for line in listed.splitlines() if line.startswith("  Cable"))
    ports = re.findall(r"\S+(?<!unknown) port (\S+)", cables)
    assert ports and all(port.startswith("swp") for port in ports), listed


def test_two_switches_with_one_name_are_named_and_stay_apart(tables):
    discover(tables)
    groups = json.loads((tables / "../map.json").read_text())["groups"]
    replace_in_all(tables, "leaf-g2-r1", "leaf-g1-r1")
    assert "have the same name, leaf-g1-r1" in discover(tables).stderr
    found = json.loads((tables / "../map.json").read_text())
    assert [group["nodes"] for group in found["groups"]] == [group["nodes"] for group in groups]
    assert [(one["kind"], one["node"]) for one in found["findings"]] == [("crossed_rails", "n2")]


def test_generate_makes_nexus_leaves_beside_infiniband_storage(tmp_path):
    kind = ("--chassis-per-port", "--infiniband-storage", "--storage-hcas=1")
    tables, inventory, dump = tmp_path / "tables", tmp_path / "inventory", tmp_path / "ib"
    railyard("generate", *kind, "--lldp", tables, "--inventory", inventory, "-o", dump)
    assert '"n1 mlx5_8"' in dump.read_text() and "mlx5_7" not in dump.read_text()
    summary = discover(tables, "--inventory", inventory, "--from", dump).stdout
    assert summary.endswith("32 nodes, 8 rails, 4 groups, 1 pod, 2 tiers; RoCE\n")


def test_show_says_why_a_port_is_no_rail_and_a_host_no_node(tmp_path):
    size = ("--rails=4", "--storage-hcas=1", "--management-hosts=1")
    railyard("generate", *size, "--lldp", tmp_path / "tables")
    discover(tmp_path / "tables")
    show = ("show", "--map", tmp_path / "map.json", "-n")
    shown = railyard(*show, "n2").stdout
    assert "n2 is a node, since it is cabled like other nodes" in shown
    assert "ens5f0np0 is not a rail, since its name or its switch's is one for" in shown
    node = railyard_json(*show, "n2")["nodes"][0]
    assert [port["hca"] for port in node["other_ports"]] == ["ens5f0np0"]
    assert "since they look like servers" in railyard(*show, "mgmt1", status=2).stderr


def test_a_neighbors_name_stays_text(tables):
    keep_hosts_only(tables)
    replace_in_all(tables, "leaf-g1-r0", "</script>\x1b[2J\n$(x)")
    replace_in_all(tables, "swp2", '"</script><b>\x1b')
    discover(tables)
    rail_map = ("--map", tables / "../map.json")
    for command in (["show", "-n", "n2"], ["check"], ["export", "--format=dot"]):
        assert "\x1b" not in railyard(*command, *rail_map, status=None).stdout
    page = railyard("export", "--format=html", *rail_map).stdout
    assert page.count("</script>") == page.count("<script")


def test_a_map_without_inventories_gives_hints_by_interface_names(generated, tables, tmp_path):
    discover(tables)
    railyard("stand-in", "--inventory", generated / "inventory", "-o", tmp_path / "nodes")
    node = ("--node=n4", "--root", tmp_path / "nodes/n4")
    hints = railyard("hints", "--map", tmp_path / "map.json", "--nodes=n[4-5]", *node).stdout
    assert "RAILYARD_HCAS='mlx5_0:1,mlx5_1:1'" in hints


@pytest.mark.parametrize("with_inventories", [False, True])
def test_an_anonymous_capture_gives_the_same_map(generated, tables, tmp_path, with_inventories):
    inputs = ("--inventory", generated / "inventory") if with_inventories else ()
    summary = discover(tables, *inputs).stdout.split("\n")[0]
    folder = tmp_path / "capture"
    railyard("capture", "--lldp", tables, *inputs, "--anonymize", "-o", folder)
    everything = " ".join(f"{path.name} {path.read_text()}" for path in folder.rglob("*.json"))
    macs = re.findall(r"(?:\w\w:){5}\w\w", (tables / "leaf-g1-r0.json").read_text())
    assert [word for word in ["leaf", "spine", '"n1"', *macs] if word in everything] == []
    replay = shlex.split(json.loads((folder / "capture.json").read_text())["replay"])[2:]
    words = [
        folder / word if word in ("lldp", "inventory", "map.json") else word for word in replay
    ]
    assert railyard(*words).stdout.split("\n")[0] == summary
    findings = railyard_json("check", "--map", folder / "map.json", status=1)["findings"]
    assert [each["kind"] for each in findings] == ["crossed_rails"]


def test_real_cumulus_switches_with_made_up_bonded_hosts(public_data, tmp_path):
    """Two spines, two pairs of leaves with peer links, and exit routers with looped cables."""
    tables = tmp_path / "tables"
    tables.mkdir()
    text = public_data("lldp/lldp-cumulus-clos.output").read_text()
    for answer in json.loads(re.sub(r'\]\s*\[\s*\{\s*"status"', ',{"status"', text)):
        if answer["data"].startswith("{"):
            (tables / f"{answer['hostname']}.json").write_text(answer["data"])
    hosts = ("--nodes", "n[0-7]")
    assert "no compute node" in discover(tables, *hosts, status=2).stderr
    for node in range(8):
        heard = [
            {
                f"eth{i}": {
                    "chassis": {f"leaf0{node // 4 * 2 + i}": {"id": ""}},
                    "port": {"id": f"swp1{node}"},
                }
            }
            for i in (1, 2)
        ]
        (tables / f"n{node}.json").write_text(json.dumps({"lldp": {"interface": heard}}))
    said = discover(tables, *hosts).stdout
    assert said == "fat-tree: 8 nodes, 1 rail, 2 groups, 1 pod, 2 tiers; RoCE\n"


def test_a_real_arista_leaf_gives_its_hosts(public_data, tmp_path):
    tables = tmp_path / "tables"
    tables.mkdir()
    shutil.copy(public_data("lldp/lldp-arista-detail.json"), tables / "tor.json")
    discover(tables)
    groups = railyard_json("show", "--map", tmp_path / "map.json")["groups"]
    assert [set(group["nodes"]) for group in groups] == [
        {"ord78"} | {f"78m{n}" for n in range(1, 20)}
    ]


class Sysfs:
    """A stand-in node whose first HCA's GIDs belong to the interface `top`."""

    def __init__(self, generated, folder):
        railyard("stand-in", "--inventory", generated / "inventory", "-o", folder)
        self.root = folder / "n1"
        self.net = self.root / "sys/class/net"
        self.gid = self.root / "sys/class/infiniband/mlx5_0/ports/1/gid_attrs/ndevs/0"
        self.gid.write_text("top\n")
        self.write("top/carrier", "1")

    def write(self, path, text=""):
        (self.net / path).parent.mkdir(parents=True, exist_ok=True)
        (self.net / path).write_text(text + "\n")

    def inventory(self, *options):
        vendor = ("--nccl-topology", self.root / "nccl-topology.xml")
        return railyard_json("inventory", "--root", self.root, *vendor, *options)

    def links(self):
        links = self.inventory()["hcas"][0]["ports"][0]["links"]
        return [(link["netdev"], link["up"]) for link in links]


@pytest.fixture
def sysfs(generated, tmp_path):
    return Sysfs(generated, tmp_path)


def test_a_port_is_followed_through_a_vlan_and_a_bond(sysfs):
    sysfs.write("top/lower_bond0")
    sysfs.write("bond0/bonding/slaves", "p1 p0")
    sysfs.write("bond0/lower_top")
    sysfs.write("p0/carrier", "1")
    sysfs.write("p1/carrier", "0")
    assert sysfs.links() == [("p0", True), ("p1", False)]


def test_a_virtual_function_leads_to_its_parents_cables(sysfs):
    sysfs.write("top/device/physfn/net/p0")
    sysfs.write("top/device/physfn/net/rep0")
    for netdev, name in [("p0", "p0"), ("rep0", "pf0vf0"), ("p1", "p1")]:
        sysfs.write(f"{netdev}/phys_port_name", name)
        sysfs.write(f"{netdev}/phys_switch_id", "0a")
        sysfs.write(f"{netdev}/carrier", "1")
    assert sysfs.links() == [("p0", True), ("p1", True)]
    sysfs.write("p1/device/infiniband/mlx5_9")
    assert sysfs.links() == [("p0", True)]
    sysfs.write("p0/master/bonding/slaves", "p0 p1")
    assert sysfs.links() == [("p0", True), ("p1", True)]


def test_a_saved_table_gives_the_neighbors(generated, sysfs):
    sysfs.write("top/lower_ens1f0np0")
    port = sysfs.inventory("--lldp", generated / "tables/n1.json")["hcas"][0]["ports"][0]
    assert (port["netdev"], port["links"][0]["neighbor"]["name"]) == ("top", "leaf-g1-r0")


def test_a_missing_lldpd_is_named_by_inventory_and_discover(sysfs, tmp_path):
    (tmp_path / "railyard.conf").write_text(f"LldpSocket={tmp_path}/none.sock\n")
    env = {"SLURM_CONF": str(tmp_path / "slurm.conf"), "PATH": str(tmp_path)}
    node = ("--root", sysfs.root, "--nccl-topology", sysfs.root / "nccl-topology.xml", "--node=n1")
    (tmp_path / "inv").mkdir()
    (tmp_path / "inv/n1.json").write_text(railyard("inventory", *node, "--json", env=env).stdout)
    assert "install lldpd" in railyard("inventory", *node, env=env).stdout
    done = railyard("discover", "--inventory", tmp_path / "inv", "-o", tmp_path / "map", status=2)
    assert re.search("RoCE ports of n1 have no LLDP neighbor: .*install lldpd", done.stderr)
