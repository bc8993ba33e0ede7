"""NVLink domains: from nvidia-smi and from lists, to the map and its views."""

import json
import re
from pathlib import Path

import pytest

from rig.machine import ETHERNET, Machine
from rig.programs import generate_map, railyard, run

UUID = "0a1b2c3d-0000-4000-8000-00000000000f"
SOUND = {
    "state": "Completed",
    "status": "Success",
    "cliqueId": "7",
    "clusterUuid": UUID,
    "summary": "Healthy",
    "bandwidth": "Full",
    "route_unhealthy": "False",
    "incorrect_configuration": "None",
}


def smi_log(**last_gpu):
    """Two GPUs. The second has these values in place of the sound ones."""

    def gpu(values):
        tags = [f"<{name}>{value}</{name}>" for name, value in values.items()]
        return (
            f"<gpu><fabric>{''.join(tags[:4])}<health>{''.join(tags[4:])}</health></fabric></gpu>"
        )

    return f"<nvidia_smi_log>\n{gpu(SOUND)}\n{gpu(SOUND | last_gpu)}\n</nvidia_smi_log>\n"


def inventory(tmp_path, *options, **env):
    root = tmp_path / "root"
    if not root.exists():
        Machine(root).nvidia(None, "0000:10:00.0", 0)
    done = railyard("inventory", "--root", root, "--json", *options, env=env)
    return json.loads(done.stdout), "".join(re.findall(r"railyard: .*", done.stderr))


def from_log(tmp_path, text):
    (tmp_path / "smi.xml").write_text(text)
    return inventory(tmp_path, "--nvidia-smi", tmp_path / "smi.xml")


@pytest.mark.parametrize(("tray", "clique"), [("gb200", 2), ("gb300", 32766), ("h100", None)])
def test_real_trays_give_their_domains_and_an_h100_none(tmp_path, public_data, tray, clique):
    found, said = inventory(
        tmp_path, "--nvidia-smi", public_data(f"nodes/nvidia-smi-qx-{tray}.xml")
    )
    assert found["nvlink_domain"] == (clique and f"00000001-0000-0000-0000-000000000001.{clique}")
    assert (found["nvlink"]["state"], found["findings"], said) == ("sound", [], "")


@pytest.mark.parametrize(
    ("values", "has_domain", "kind"),
    [
        (
            {"cliqueId": "7 [Deprecated; see field Cliques]", "clusterUuid": UUID.upper()},
            True,
            None,
        ),
        ({"bandwidth": "Degraded"}, True, "nvlink_degraded"),
        ({"summary": "Limited Capacity"}, True, "nvlink_degraded"),
        ({"route_unhealthy": "True"}, True, "nvlink_unhealthy"),
        ({"summary": "Unhealthy"}, True, "nvlink_unhealthy"),
        ({"incorrect_configuration": "Incorrect SysGUID"}, True, "nvlink_unhealthy"),
        ({"state": "GPU is lost", "clusterUuid": "GPU is lost"}, True, "nvlink_unhealthy"),
        ({"state": "Unknown Error"}, True, "nvlink_unhealthy"),
        ({"cliqueId": "[GPU requires reset]"}, True, "nvlink_unhealthy"),
        ({"state": "In Progress", "cliqueId": "N/A"}, False, "nvlink_unregistered"),
        ({"status": "Insufficient Resources"}, False, "nvlink_unregistered"),
        ({"cliqueId": "8"}, False, "nvlink_gpus_disagree"),
        ({"clusterUuid": re.sub(r"\w", "0", UUID)}, False, "nvlink_gpus_disagree"),
    ],
)
def test_what_one_gpu_says_decides_for_the_node(tmp_path, values, has_domain, kind):
    found, _ = from_log(tmp_path, smi_log(**values))
    assert found["nvlink_domain"] == (f"{UUID}.7" if has_domain else None)
    assert [finding["kind"] for finding in found["findings"]] == ([kind] if kind else [])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        (smi_log()[:200], "incomplete"),
        ("==============NVSMI LOG==============\n", "not XML"),
        ("<system/>", "not the output of nvidia-smi"),
        ("<nvidia_smi_log/>", "no GPU"),
        (smi_log(cliqueId="N/A"), "not a clique id"),
        (smi_log(clusterUuid="$(reboot)"), "not a cluster UUID"),
        (smi_log(state="Dormant"), "dormant"),
    ],
)
def test_odd_output_gives_no_domain_and_says_why(tmp_path, text, cause):
    found, said = from_log(tmp_path, text)
    assert found["nvlink_domain"] is None
    assert cause in said and cause in found["nvlink"]["detail"]


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ('[ "$*" = "-q -x" ] && cat "$0.xml"', None),
        ("echo Failed to initialize NVML; exit 18", "status 18: Failed to initialize NVML"),
        ("sleep 600", "did not answer"),
    ],
)
def test_the_program_is_asked_under_a_deadline(tmp_path, script, cause):
    (tmp_path / "nvidia-smi.xml").write_text(smi_log())
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    found, said = inventory(tmp_path, PATH=f"{tmp_path}:/usr/bin:/bin")
    assert found["nvlink_domain"] == (None if cause else f"{UUID}.7")
    assert len(found["gpus"]) == 1
    assert cause in said if cause else said == ""


def test_a_program_that_fails_on_a_lost_gpu_gives_a_finding(tmp_path):
    said = "Unable to determine the device handle for GPU0000:10:00.0: Unknown Error"
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho {said}; exit 255\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    (finding,) = inventory(tmp_path, PATH=f"{tmp_path}:/usr/bin:/bin")[0]["findings"]
    assert finding["kind"] == "nvlink_unhealthy" and said in finding["message"]


def product_data(chip):
    fields = b"PN\x03cx8V3" + bytes([len(chip)]) + chip.encode()
    return b"\x82\x04\x00card\x90" + len(fields).to_bytes(2, "little") + fields + b"\x78"


def gb300(root):
    """As a real tray: each GPU's Data Direct function belongs to the other HCA of its socket."""
    machine = Machine(root)
    for index in range(4):
        first_bus = 0x80 * (index // 2) + 8 * (index % 2)
        card = machine.hca(*machine.switch(first_bus, 1)[0], f"mlx5_{index}")
        (card / "vpd").write_bytes(product_data(f"chip{index}"))
        direct_slot, gpu_slot = machine.switch(first_bus + 0x20, 2)
        direct = machine.device(*direct_slot, 0x0801)
        (direct / "device").write_text("0x2100\n")
        (direct / "vpd").write_bytes(product_data(f"chip{index ^ 1}"))
        machine.nvidia(*gpu_slot, index)
    machine.hca(None, "0000:f0:00.0", "mlx5_4", ETHERNET)


def pairs(found):
    return [(gpu["hca"], gpu["hca_guessed"]) for gpu in found["gpus"]]


def test_data_direct_functions_pair_a_gb300_tray(tmp_path):
    gb300(tmp_path / "root")
    found, _ = inventory(tmp_path)
    assert pairs(found) == [(f"mlx5_{index}", True) for index in (1, 0, 3, 2)]
    assert found["findings"] == []
    assert "mlx5_1:1 ?" in railyard("inventory", "--root", tmp_path / "root").stdout

    for vpd in (tmp_path / "root/sys/devices").rglob("vpd"):
        vpd.unlink()
    assert pairs(inventory(tmp_path)[0]) == [(f"mlx5_{index}", True) for index in range(4)]


def test_the_drivers_word_on_data_direct_beats_the_product_data(tmp_path):
    gb300(tmp_path / "root")
    stub = tmp_path / "libmlx5.so.1"
    source = Path(__file__).with_name("mlx5_stub.c")
    options = (f'-DROOT="{tmp_path}/root"', "-Wl,-soname,libmlx5.so.1")
    run("cc", "-shared", "-fPIC", *options, source, "-o", stub)
    found, _ = inventory(tmp_path, LD_PRELOAD=str(stub))
    assert pairs(found) == [(f"mlx5_{index}", False) for index in range(4)]


def test_a_gb200_tray_with_every_path_at_sys_is_paired_in_order_as_a_guess(tmp_path):
    def devices(numa, kind, buses):
        lines = [f'<pci busid="{bus}:01:00.0" class="{kind}"/>' for bus in buses]
        return f'<cpu numaid="{numa}">{"".join(lines)}</cpu>'

    hcas = devices(0, "0x020700", ["0000", "0002", "0010", "0012"])
    gpus = devices(2, "0x030200", ["0008", "0009", "0018", "0019"])
    (tmp_path / "tray.xml").write_text(f"<system>{hcas}{gpus}</system>")
    (tmp_path / "smi.xml").write_text(smi_log())
    saved = ("--hwloc-xml", tmp_path / "tray.xml", "--nvidia-smi", tmp_path / "smi.xml")
    found = json.loads(railyard("inventory", *saved, "--json").stdout)
    assert {distance for gpu in found["gpus"] for distance in gpu["distances"]} == {"SYS"}
    assert pairs(found) == [(f"{bus}:01:00.0", True) for bus in ("0000", "0002", "0010", "0012")]
    assert found["findings"] == []


def discover(tmp_path, text, status=0):
    dump, listed = tmp_path / "dump", tmp_path / "list"
    railyard("generate", "--groups=3", "--nodes-per-group=2", "--rails=4", "-o", dump)
    listed.write_text(text)
    options = ("--from", dump, "--nvlink", listed, "-o", tmp_path / "map.json")
    return railyard("discover", *options, status=status).stderr


def domains(rail_map):
    shown = json.loads(railyard("show", "--map", rail_map, "--no-slurm", "--json").stdout)
    return {domain["name"]: domain["nodes"] for domain in shown["nvlink_domains"]}


@pytest.mark.parametrize(
    "form",
    [
        "{0} {1} {2}\n",
        "{0}: {1}, {2}\n" * 4,
        "{0}: 0, {1}, {2}\n{0}: 1, GPU-" + UUID + ", {1}, {2}\n",
        "{0},0,{1},{2}\n",
        "3: {0} {1} {2}\n",
        "{0}: name, fabric.cliqueId, uuid, fabric.clusterUuid\n{0}: GB200, {2}, GPU-0, {1}\n",
        '"{0}","{1}","{2}"\r\n',
        "node\tcluster_uuid\tclique\n{0}.example.org\t{1}\t{2}  # a tray\n",
        "Clique ID;Host name;Cluster UUID;Note\n{2}.0;{0};{1};checked\n;;;\n",
    ],
)
def test_a_list_gives_the_domains_however_it_was_made(tmp_path, form):
    lines = [form.format(f"n{n}", UUID, 1 + n // 4) for n in range(1, 6)]
    assert discover(tmp_path, "".join(lines) + form.format("n6", "N/A", "N/A")) == ""
    assert domains(tmp_path / "map.json") == {"nvl0": ["n1", "n2", "n3"], "nvl1": ["n4", "n5"]}


def test_a_list_may_have_host_lists_and_is_told_of_its_strangers(tmp_path):
    assert "lacks: n[7-9]" in discover(tmp_path, f"n[1-2,5-9] {UUID} 1\n")
    assert domains(tmp_path / "map.json") == {"nvl0": ["n1", "n2", "n5", "n6"]}


def test_a_node_that_prints_an_error_is_named_and_costs_no_other_its_domain(tmp_path):
    said = discover(
        tmp_path,
        "Date: 2026-03-01\nn2: NVIDIA-SMI has failed\nn2: \n"
        + "".join(f"n{n}: {UUID}, 1\n" for n in (1, 3, 4))
        + "n4: [GPU is lost], [GPU is lost]\npdsh@head: n5: ssh exited with exit code 255\n"
        + f"n6: {UUID}, [N/A]\n",
    )
    assert re.findall(r"no domain for (\w+), which printed '(\S+)", said) == [
        ("n2", "NVIDIA-SMI"),
        ("n5", "ssh"),
        ("n6", f"{UUID},"),
    ]
    assert "Date" not in said
    rail_map = tmp_path / "map.json"
    assert domains(rail_map) == {"nvl0": ["n1", "n3", "n4"]}
    assert "n4 has an unhealthy NVLink" in railyard("check", "--map", rail_map, status=1).stdout
    placed = railyard("place", "--map", rail_map, "-N2", "--free=n[1,3,4]", "--json").stdout
    assert sorted(json.loads(placed)["nodes"]) == ["n1", "n3"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no line has"),
        ("n1: NVIDIA-SMI has failed\n", "no line has"),
        (f"n1: {UUID}, 0, 7\n", "either number could be the clique"),
        (f"n1 {UUID}\n", ":1: 'n1"),
        (f"n1 {UUID} 1\nn2 {UUID[:-1]} 1\n", "not a cluster UUID"),
        (f"n1 {UUID} one\n", "not a clique id"),
    ],
)
def test_a_bad_list_is_refused_with_its_line(tmp_path, text, cause):
    assert cause in discover(tmp_path, text, status=2)


def test_racks_show_in_every_view(tmp_path):
    options = ("--nvl72", "--groups=2", "--nodes-per-group=36", "--degraded-nvlink=n20")
    rail_map = generate_map(tmp_path, *options)

    def output(*words, status=0):
        return railyard(*words, "--map", rail_map, status=status).stdout

    racks = {f"nvl{i}": f"n[{18 * i + 1}-{18 * i + 18}]" for i in range(4)}
    assert [len(nodes) for nodes in domains(rail_map).values()] == [18] * 4
    assert re.search(r"nvl1 +18 +n20 +n\[19-36\]", output("show", "--no-slurm"))
    assert "NVLink domain nvl1, slow" in output("show", "--no-slurm", "-n", "n20")
    assert "n20 has degraded NVLink" in output("check", status=1)
    blocks = output("export", "--format=block")
    assert dict(re.findall(r"BlockName=(\S+) Nodes=(\S+)", blocks)) == racks
    assert "BlockSizes=18,72" in blocks
    assert (
        dict(re.findall(r'block: "(\S+)"\s+nodes: "(\S+)"', output("export", "--format=yaml")))
        == racks
    )
    metrics = output("export", "--format=prometheus")
    assert 'railyard_nvlink_domain_nodes{domain="nvl3"} 18' in metrics
    assert 'railyard_nvlink_unhealthy{node="n20",domain="nvl1",health="slow"} 1' in metrics

    placed = json.loads(output("place", "-N20", "--free=n[1-36]", "--json"))
    assert (placed["domains"], placed["ideal_domains"]) == (2, 2)
    assert placed["nvlink_domains"] == ["nvl0", "nvl1"]
    assert sum(int(node[1:]) <= 18 for node in placed["nodes"]) == 10
    assert placed["avoided"] == [{"node": "n20", "rail": None, "reason": "nvlink"}]
    assert "nvl2,nvl3" in output("place", "-N24", "--segment=12", "--free=n[8-18,37-72]")
    output("place", "-N24", "--segment=12", "--free=n[8-18,44-72]", status=1)


def test_an_anonymized_capture_keeps_the_racks_but_not_their_ids(tmp_path):
    made = ("--nvl72", "--groups=2", "--inventory", tmp_path / "inv", "-o", tmp_path / "dump")
    railyard("generate", *made)
    inputs = ("--from", tmp_path / "dump", "--inventory", tmp_path / "inv")
    railyard("capture", *inputs, "--anonymize", "-o", tmp_path / "bug")
    found = [json.loads(file.read_text()) for file in (tmp_path / "bug/inventory").iterdir()]
    assert len({(each["nvlink_domain"], each["nvlink"]["chassis"]) for each in found}) == 2
    assert all(each["nvlink_domain"].startswith("rack") for each in found)
    assert all(each["nvlink"]["chassis"].startswith("rack") for each in found)
