"""`railyard inventory` on saved machines, and through real hwloc on a made-up sysfs."""

import csv
import json
import shutil

import pytest

from rig.machine import ETHERNET, INSTINCT, Machine, link, write_files
from rig.programs import generate_map, railyard, railyard_json, run

BUS_ORDER = ["0000:13:00.0", "0000:14:00.0", "0000:93:00.0", "0000:a0:01.0"]


@pytest.fixture
def machine(tmp_path):
    """Minors and HCA names run against the bus order, and Ethernet is nearest to the last GPU."""
    made = Machine(tmp_path / "root")
    left, right = made.switch(0x10, 4), made.switch(0x90, 2)
    made.nvidia(*left[0], minor=2)
    made.nvidia(*left[1], minor=3)
    made.hca(*left[2], "mlx5_3")
    made.hca(*left[3], "mlx5_2")
    made.nvidia(*right[0], minor=1)
    made.hca(*right[1], "mlx5_10")
    made.nvidia(None, "0000:a0:01.0", minor=0)
    made.hca(None, "0000:a0:02.0", "mlx5_0", ETHERNET)
    made.hca(None, "0000:b0:01.0", "mlx5_1")
    return made


def inventory(machine, *options, **files):
    """Each of `files` becomes NAME.conf beside slurm.conf."""
    for name, text in files.items():
        (machine.root / f"{name}.conf").write_text(text)
    env = {"SLURM_CONF": str(machine.root / "slurm.conf")}
    return railyard("inventory", "--root", machine.root, "--node", "n1", *options, env=env).stdout


def column(text, key):
    return [gpu[key] for gpu in json.loads(text)["gpus"]]


def test_public_machines_pair_as_expected(public_data):
    with public_data("nodes/EXPECTED.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    for name in sorted({row["file"] for row in rows}):
        gpus = railyard_json("inventory", "--hwloc-xml", public_data(f"nodes/{name}"))["gpus"]
        expected = [row for row in rows if row["file"] == name]
        assert [gpu["bus_id"] for gpu in gpus] == [row["gpu"] for row in expected], name
        for gpu, row in zip(gpus, expected, strict=True):
            assert (gpu["distance"] or "none") == row["class"], name
            assert (gpu["hca"] or "-") in row["nearest"].replace("(down)", "").split(","), name
        ties = {hca for row in expected for hca in row["nearest"].split(",")}
        assert len({gpu["hca"] for gpu in gpus}) == len(ties), f"{name} leaves an HCA idle"


def test_the_machine_is_read_through_hwloc_and_sysfs(machine):
    text = inventory(machine, "--json")
    assert column(text, "bus_id") == BUS_ORDER
    assert column(text, "hca") == ["mlx5_3", "mlx5_2", "mlx5_10", "mlx5_1"]
    assert column(text, "distance") == ["PIX", "PIX", "PIX", "NODE"]
    assert column(text, "distances")[3] == ["PHB", "NODE", "SYS", "SYS", "NODE"]
    assert column(text, "numa_node") == [0, 0, 1, 1]
    ethernet = json.loads(text)["hcas"][0]
    assert ethernet["pcie_link"] == {"gigatransfers": 16, "lanes": 16}
    assert ethernet["ports"] == [
        {
            "number": 1,
            "guid": "0x0c42a103000000a0",
            "link_layer": "Ethernet",
            "state": "Active",
            "gbps": 25,
        }
    ]
    header, first = (line.split() for line in inventory(machine).splitlines()[:2])
    assert dict(zip(header, first, strict=False))["mlx5_10"] == "SYS"


def test_xml_that_lstopo_saves_gives_the_same_pairing(machine):
    live = inventory(machine, "--json")
    for flags in ("0", "v1"):
        xml = run(
            "lstopo-no-graphics", "-i", machine.root, "--of", "xml", "--export-xml-flags", flags
        )
        saved = railyard("inventory", "--hwloc-xml", "-", "--json", stdin=xml.stdout).stdout
        for key in ("hca", "distances", "cores"):
            assert column(saved, key) == column(live, key)


@pytest.mark.parametrize(
    ("shape", "flags", "cores"),
    [
        ("core:4 pu:2", "0", ["0-3"]),
        ("core:4 pu:2", "v1", ["0-3"]),
        ("pack:2 [numa] [numa] core:2 pu:2", "0", ["0-1", "0-1", "2-3", "2-3"]),
        # hwloc 1 gives a core to only one NUMA node.
        ("pack:2 [numa] [numa] core:2 pu:2", "v1", ["0-1", None, "2-3", None]),
        ("pack:2 group:2 [numa] core:1 pu:2", "0", ["0", "1", "2", "3"]),
        ("pack:2 group:2 [numa] core:1 pu:2", "v1", ["0", "1", "2", "3"]),
        ("group:2 [numa] pack:2 core:2 pu:1", "0", ["0-3", "4-7"]),
        ("group:2 [numa] pack:2 core:2 pu:1", "v1", ["0-3", "4-7"]),
    ],
)
def test_a_saved_machines_numa_nodes_have_their_cores(shape, cores, flags):
    xml = run("lstopo-no-graphics", "-i", shape, "--of", "xml", "--export-xml-flags", flags).stdout
    found = railyard_json("inventory", "--hwloc-xml", "-", stdin=xml)["numa_nodes"]
    assert [node["cores"] for node in found] == cores


@pytest.mark.parametrize(
    ("gres", "order"),
    [
        ("Name=gpu File=/dev/nvidia[0-3]", [3, 2, 0, 1]),
        ("AutoDetect=nvml\nName=gpu Type=a100 File=/dev/nvidia[0-3]", [0, 1, 2, 3]),
        (
            "AutoDetect=nvml\nNodeName=n[1-2] AutoDetect=off Name=gpu File=/dev/nvidia[0-3]",
            [3, 2, 0, 1],
        ),
        (
            "NodeName=n1 Name=gpu File=/dev/nvidia[1-2]\nNodeName=n2 Name=gpu File=/dev/nvidia0",
            [2, 0],
        ),
        ("Name=gpu File=/dev/nvidia3\nName=gpu File=/dev/nvidia2", [1, 0]),
        ("AutoDetect=nvidia", [3, 2, 0, 1]),
        ("AutoDetect=nvml", [0, 1, 2, 3]),
        (
            "Name=gpu File=/dev/nvidia3\n"
            "Name=gpu MultipleFiles=/dev/nvidia0,/dev/nvidia-caps/nvidia-cap[12-13]\n"
            "Name=gpu MultipleFiles=/dev/nvidia-caps/nvidia-cap[21-22],/dev/nvidia0",
            [1, 3, 3],
        ),
    ],
)
def test_gpus_have_the_indices_that_gres_conf_gives_them(machine, gres, order):
    assert column(inventory(machine, "--json", gres=gres), "bus_id") == [
        BUS_ORDER[i] for i in order
    ]


def test_mig_instances_that_slurm_detects_have_an_index_each(machine):
    machine.mig(minor=3, instances=3)
    for gres, order in {"nvml": [0, 1, 1, 1, 2, 3], "nvidia": [3, 2, 0, 1]}.items():
        text = inventory(machine, "--json", gres=f"AutoDetect={gres}")
        assert column(text, "bus_id") == [BUS_ORDER[i] for i in order]
    assert inventory(machine, "--gres-conf", gres="AutoDetect=nvml").count("File=") == 4
    write_files(machine.root / "saved", **{"n1.json": inventory(machine, "--json")})
    railyard("stand-in", "--inventory", machine.root / "saved", "-o", machine.root / "nodes")
    topology = machine.root / "nodes/n1/nccl-topology.xml"
    assert len(railyard_json("inventory", "--hwloc-xml", topology)["gpus"]) == 4


def test_printed_gres_lines_have_logical_cores_and_put_indices_in_bus_order(machine):
    lines = inventory(machine, "--gres-conf")
    assert "NodeName=n1 Name=gpu File=/dev/nvidia2 Cores=0-1\n" in lines
    assert "NodeName=n1 Name=gpu File=/dev/nvidia0 Cores=2-3\n" in lines
    assert column(inventory(machine, "--json", gres=lines), "bus_id") == BUS_ORDER


def test_amd_gpus_are_found_by_their_render_nodes(tmp_path):
    machine = Machine(tmp_path)
    slots = machine.switch(0x10, 2)
    (machine.device(*slots[0], INSTINCT, 0x1002) / "drm/renderD136").mkdir(parents=True)
    machine.hca(*slots[1], "bnxt_re0", ETHERNET)
    write_files(machine.device(None, "0000:20:01.0", 0x0300, 0x1002), device="0x515e")
    (gpu,) = json.loads(inventory(machine, "--json"))["gpus"]
    assert (gpu["vendor"], gpu["device_file"], gpu["hca"]) == (
        "AMD",
        "/dev/dri/renderD136",
        "bnxt_re0",
    )


def test_a_narrow_link_is_a_finding_but_an_idle_gpus_low_speed_is_not(machine):
    devices = machine.root / "sys/bus/pci/devices"
    write_files(devices / BUS_ORDER[0], current_link_speed="2.5 GT/s PCIe")
    write_files(devices / "0000:15:00.0", current_link_width=8)
    findings = json.loads(inventory(machine, "--json"))["findings"]
    assert [(f["kind"], f.get("hca")) for f in findings] == [
        ("gpu_far_from_hca", None),
        ("pcie_link_degraded", "mlx5_3"),
    ]
    railyard("inventory", "--root", machine.root, "--check", status=1)


def test_a_card_that_runs_as_fast_as_its_slot_allows_is_sound(machine):
    def degraded():
        findings = json.loads(inventory(machine, "--json"))["findings"]
        return [f["hca"] for f in findings if f["kind"] == "pcie_link_degraded"]

    card = (machine.root / "sys/bus/pci/devices/0000:15:00.0").resolve()
    write_files(card, max_link_speed="32.0 GT/s PCIe", current_link_width=8)
    write_files(card.parent, max_link_width=8)
    assert degraded() == []
    write_files(card.parent, max_link_speed="32.0 GT/s PCIe")
    assert degraded() == ["mlx5_3"]


def test_an_admin_overrides_the_pairing_and_the_compute_ports(machine):
    conf = "GpuHcas=n[1-4]/mlx5_2,auto,auto,mlx5_0\nIgnoreHcas=mlx5_1"
    paired = column(inventory(machine, "--json", railyard=conf), "hca")
    assert paired == ["mlx5_2", "mlx5_3", "mlx5_10", "mlx5_0"]


def test_a_vendors_file_places_the_devices_of_a_flat_vm(tmp_path):
    machine = Machine(tmp_path)
    for i in (1, 2):
        machine.nvidia(None, f"000{i}:00:00.0", minor=i - 1)
        machine.hca(None, f"010{i}:00:00.0", f"mlx5_ib{i}")
    cpu = '<cpu numaid="{}"><pci class="0x060400"><pci busid="{}:00:00.0" class="0x030200"/>'
    cpu += '<pci busid="{}:00:00.0" class="0x020700"/></pci></cpu>'
    topology = tmp_path / "topo.xml"
    topology.write_text(
        f"<system>{cpu.format(1, '0001', '0102')}{cpu.format(0, '0002', '0101')}</system>"
    )
    assert column(inventory(machine, "--json"), "distance") == ["NODE", "NODE"]
    for text in (
        inventory(machine, "--json", "--nccl-topology", topology),
        inventory(machine, "--json", railyard=f"NcclTopologyFile={topology}"),
    ):
        assert column(text, "hca") == ["mlx5_ib2", "mlx5_ib1"]
        assert column(text, "distance") == ["PIX", "PIX"]
        assert column(text, "cores") == ["2-3", "0-1"]


@pytest.mark.parametrize("listed", [["15", "16", "94"], ["13", "14", "15", "16", "93"]])
def test_a_vendors_file_that_lists_some_devices_keeps_the_others_switches(
    machine, tmp_path, listed
):
    def cpu(numa, buses):
        devices = "".join(f'<pci busid="0000:{bus}:00.0"/>' for bus in buses)
        return f'<cpu numaid="{numa}"><pci>{devices}</pci></cpu>'

    topology = tmp_path / "topo.xml"
    topology.write_text(f"<system>{cpu(0, listed[:-1])}{cpu(1, listed[-1:])}</system>")
    plain = column(inventory(machine, "--json"), "distances")
    assert column(inventory(machine, "--json", "--nccl-topology", topology), "distances") == plain
    configured = inventory(machine, "--json", railyard=f"NcclTopologyFile={topology}")
    assert column(configured, "distances") == plain


def described(adapter):
    """The inventory of an NCCL topology file with a GPU and `adapter` on one switch."""
    gpu = '<pci busid="0000:12:00.0" class="0x030200"/>'
    text = f'<system><cpu numaid="0"><pci>{gpu}{adapter}</pci></cpu></system>'
    return railyard_json("inventory", "--hwloc-xml", "-", stdin=text)


@pytest.mark.parametrize(
    ("nets", "ports"),
    [
        ("mlx5_0/1 mlx5_1/2", "mlx5_0:1 mlx5_1:1"),
        ("mlx5_0+mlx5_1/1", "mlx5_0:1 mlx5_1:1"),
        ("mlx5_0/1 mlx5_1/2 mlx5_0+mlx5_1/1", "mlx5_0:1 mlx5_1:1"),
        ("mlx5_0_dma/1 mlx5_1_dma/1", "mlx5_0:1 mlx5_1:1"),
        ("mlx5_0_dma+mlx5_1_dma/1", "mlx5_0:1 mlx5_1:1"),
        ("mlx4_0/1 mlx4_0/3", "mlx4_0:1 mlx4_0:2"),
        ("mlx4_0+mlx4_0/1", "mlx4_0:1 mlx4_0:2"),
        ("roce0/3 roce0/7", "roce0:3 roce0:6"),
    ],
)
def test_the_names_in_nccls_own_dump_become_real_ports(nets, ports):
    entries = ""
    for name, port in (net.split("/") for net in nets.split()):
        entries += f'<net name="{name}" port="{port}" speed="{200000 * len(name.split("+"))}"/>'
    hcas = described(f'<pci busid="0000:14:00.0" class="0x020700"><nic>{entries}</nic></pci>')
    found = {f"{h['name']}:{p['number']}": p["gbps"] for h in hcas["hcas"] for p in h["ports"]}
    assert found == dict.fromkeys(ports.split(), 200)


def test_a_vendors_ethernet_adapter_is_an_hca_and_a_dumped_socket_interface_is_not():
    adapter = '<pci busid="0000:14:00.0" class="0x020000">{}</pci>'
    (gpu,) = described(adapter.format(""))["gpus"]
    assert (gpu["hca"], gpu["distance"]) == ("0000:14:00.0", "PIX")
    assert described(adapter.format('<nic><net name="eth0" port="0"/></nic>'))["hcas"] == []


@pytest.mark.parametrize(("name", "planes"), [("smi0", 1), ("a0", 4), ("a0", 1)])
def test_the_smi_twin_of_an_hca_is_not_listed(tmp_path, name, planes):
    machine = Machine(tmp_path)
    slots = machine.switch(0x10, 2)
    machine.nvidia(*slots[0], minor=0)
    device = machine.hca(*slots[1], "mlx5_0")
    shutil.copytree(device / "infiniband/mlx5_0", device / "infiniband" / name, symlinks=True)
    link(tmp_path / "sys/class/infiniband" / name, device / "infiniband" / name)
    machine.port(name, planes)
    if (name, planes) == ("a0", 1):
        write_files(machine.port("mlx5_0"), cap_mask="0xa751ec48")
        write_files(machine.port(name), cap_mask="0xa751e848")
    assert [hca["name"] for hca in json.loads(inventory(machine, "--json"))["hcas"]] == ["mlx5_0"]


def test_a_stored_inventorys_smi_devices_are_not_mapped(tmp_path):
    generate_map(tmp_path, "--groups", 1, "--nodes-per-group", 2, "--rails", 2, "--gpus", 2)
    for path in (tmp_path / "inventory").iterdir():
        stored = json.loads(path.read_text())
        stored["hcas"] += [hca | {"name": f"smi{i}"} for i, hca in enumerate(stored["hcas"])]
        for gpu in stored["gpus"]:
            gpu["distances"] *= 2
        path.write_text(json.dumps(stored))
    sources = ("--from", tmp_path / "fabric.ibnd", "--inventory", tmp_path / "inventory")
    text = railyard("discover", *sources, "-o", "-").stdout
    assert "mlx5_1" in text
    assert "smi" not in text


def test_a_value_that_can_never_match_is_an_error_that_loses_no_work(machine, tmp_path):
    before = inventory(machine, "--json")
    assert inventory(machine, "--json", railyard="IgnoreHcas=n1/mlx5_1") == before
    env = {"SLURM_CONF": str(machine.root / "slurm.conf")}
    rail_map = generate_map(tmp_path / "site")
    rail_map.unlink()
    discover = ("discover", "--from", tmp_path / "site/fabric.ibnd", "-o", rail_map)
    for command in (("inventory", "--root", machine.root), discover):
        said = railyard(*command, env=env, status=2).stderr
        assert "railyard.conf:1: 'IgnoreHcas=n1/mlx5_1': no HCA can be called" in said
    assert rail_map.exists()


def test_no_gpu_or_no_hca_is_an_ordinary_answer(tmp_path):
    machine = Machine(tmp_path)
    assert inventory(machine).split() == ["No", "GPU.", "No", "HCA."]
    machine.nvidia(None, "0000:10:01.0", minor=0)
    assert column(inventory(machine, "--json"), "hca") == [None]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "No such file"),
        ("", "empty"),
        ("GPU0 X NV12\n", "not XML"),
        ("<html></html>", "neither hwloc XML nor"),
        ('<topology version="2.0">\n<object type="Machine"', ":2: the XML is incomplete"),
        ('<topology version="4.0"/>', "version 4.0 is unknown"),
        ('<topology version="2.0"><object type="Machine"/></topology>', "no valid cpuset"),
        ('<system><cpu numaid="0">\n<pci busid="7"/></cpu></system>', ":2: expected a busid"),
    ],
)
def test_a_bad_file_is_status_2_with_the_cause(tmp_path, text, cause):
    path = tmp_path / "node.xml"
    if text is not None:
        path.write_text(text)
    said = railyard("inventory", "--hwloc-xml", path, status=2).stderr
    assert str(path) in said
    assert cause in said


def test_a_stand_in_reports_the_inventory_that_it_was_made_from(machine, tmp_path):
    original = inventory(machine, "--json", railyard="")
    write_files(tmp_path / "saved", **{"n1.json": original})
    lines = railyard("stand-in", "--inventory", tmp_path / "saved", "-o", tmp_path / "nodes").stdout
    (tmp_path / "railyard.conf").write_text(lines)
    env = {"SLURM_CONF": str(tmp_path / "slurm.conf"), "SLURMD_NODENAME": "n1"}
    again = railyard("inventory", "--json", env=env).stdout
    assert str(column(again, "distances")) == str(column(original, "distances")).replace(
        "PHB", "NODE"
    )
    ports = [[hca["ports"] for hca in json.loads(text)["hcas"]] for text in (again, original)]
    assert ports[0] == ports[1]
