"""`railyard inventory` on saved machines, and through real hwloc on a made-up sysfs."""

import csv
import json

import pytest

from rig.machine import ETHERNET, INSTINCT, Machine, write_files
from rig.programs import railyard, railyard_json, run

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
    ],
)
def test_gpus_have_the_indices_that_gres_conf_gives_them(machine, gres, order):
    assert column(inventory(machine, "--json", gres=gres), "bus_id") == [
        BUS_ORDER[i] for i in order
    ]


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
