"""railyard-probe --local on real verbs. The guest's eight devices are one node's ports here."""

import json
from pathlib import Path

import pytest

from rig.programs import run

DEVICES = [f"n{node}r{rail}" for node in range(1, 5) for rail in range(2)]
GPUS = [f"0000:{bus}:00.0" for bus in ("1a", "3b", "5c", "7d")]
RAIL_0 = "--hca=n1r0,n2r0,n3r0,n4r0"


def probe(guest, *options, prefix=(), **expected):
    command = (*prefix, "railyard-probe", "--local", "--json", *options)
    return json.loads(guest.out(*command, **expected))


def by_hca(report, field="verdict"):
    return {port["hca"]: port[field] for port in report["ports"]}


def test_sound_rails_pass_again_and_again(guest):
    for _ in range(3):
        report = probe(guest)
        assert by_hca(report) == dict.fromkeys(DEVICES, "ok")
        assert by_hca(report, "rail") == {name: f"10.{name[3]}.0.0/24" for name in DEVICES}
        assert all(port["gbps"] > 0 and port["latency_us"] > 0 for port in report["ports"])


def test_a_slow_a_dead_and_a_down_port_are_named_and_no_other(guest, fault):
    faults = {"n1r0": "slow", "n3r1": "dead", "n4r0": "down"}
    for device, kind in faults.items():
        fault(kind, device)
    report = probe(guest, status=1)
    assert by_hca(report) == dict.fromkeys(DEVICES, "ok") | faults
    assert by_hca(report, "gbps")["n1r0"] < 0.006, "the rig limits it to 4 Mb/s"


def test_with_two_ports_it_says_that_it_cannot_tell(guest, fault):
    fault("dead", "n2r0")
    table = guest.out("railyard-probe", "--local", "--hca=n1r0,n2r0", status=1)
    for device in ("n1r0", "n2r0"):
        assert f"{device} is inconclusive: nothing arrives; with only two ports, cannot" in table


def scribbling(guest, device):
    library = guest.dir / "scribble.so"
    if not library.exists():
        run("cc", "-shared", "-fPIC", Path(__file__).with_name("scribble.c"), "-o", library)
    options = "ASAN_OPTIONS=verify_asan_link_order=0"
    return ("env", f"LD_PRELOAD={library}", f"SCRIBBLE_ON={device}", options)


def test_memory_is_registered_as_nccl_would(guest):
    command = ("railyard-probe", "--local", "--hca=n1r0,n2r0", "--seconds=0.05")
    for wish, ordering in (("", "relaxed"), ("0", "strict")):
        env = {"NCCL_IB_PCI_RELAXED_ORDERING": wish}
        said = guest.run(*scribbling(guest, "none"), *command, env=env).stderr
        assert set(said.splitlines()) == {f"{ordering} ordering"}


def test_wrong_bytes_convict_the_port_that_received_them(guest):
    preload = scribbling(guest, "n3r0")
    report = probe(guest, RAIL_0, "--seconds=0.1", prefix=preload, status=1)
    assert by_hca(report) == {"n1r0": "ok", "n2r0": "ok", "n3r0": "dead", "n4r0": "ok"}
    assert "bytes that arrive are wrong" in by_hca(report, "note")["n3r0"]


def test_ports_that_agree_are_still_slow_against_the_link_rate(guest):
    report = probe(guest, "--hca=n1r0,n2r0", "--link-rate=400", "--seconds=0.05", status=1)
    assert set(by_hca(report, "doubt").values()) == {"either_end"}
    assert all(port["note"].startswith("slow") for port in report["ports"])


def test_a_low_memlock_limit_is_named(guest):
    # The limit does not bind a process with CAP_IPC_LOCK.
    limited = ("prlimit", "--memlock=65536", "setpriv", "--bounding-set=-ipc_lock")
    report = probe(guest, RAIL_0, prefix=limited, status=1)
    assert set(by_hca(report).values()) == {"inconclusive"}
    assert all("memlock limit of 64 KiB" in port["note"] for port in report["ports"])


def test_the_deadline_ends_a_run_with_what_is_known(guest, fault):
    fault("down", "n4r0")
    report = probe(guest, RAIL_0, "--seconds=600", "--deadline=4", status=1, timeout=120)
    assert "deadline of 4 s" in report["problem"]
    assert list(by_hca(report).values()) == ["inconclusive"] * 3 + ["down"]


def test_a_port_with_no_partner_is_no_failure(guest):
    report = probe(guest, prefix=("env", "NCCL_IB_HCA==n2r1:1"))
    assert by_hca(report, "doubt") == {"n2r1": "no_partner"}


def test_the_path_is_that_of_nccls_settings_in_the_environment_and_its_file(guest):
    conf = guest.dir / "nccl.conf"
    conf.write_text("NCCL_IB_SL=5\nNCCL_IB_TC=1\nNCCL_IB_HCA==n1r0,n2r0\n")
    prefix = (*scribbling(guest, "none"), "SHOW_PATHS=1", f"NCCL_CONF_FILE={conf}")
    said = guest.run(*prefix, "NCCL_IB_TC=0x68", "railyard-probe", "--local", "--seconds=0.05")
    paths = [line for line in said.stderr.splitlines() if line.startswith("sl")]
    assert paths == ["sl 5, tc 104, to 10.0"] * 32
    for setting in ("NCCL_IB_PKEY=1", "NCCL_IB_ADDR_RANGE=10.1.0.0/16"):
        report = probe(guest, prefix=(*prefix, setting), status=1)
        assert by_hca(report, "doubt") == {"n1r0": "not_tested", "n2r0": "not_tested"}
        assert setting.split("=")[0] in by_hca(report, "note")["n1r0"]


@pytest.fixture
def bond(guest):
    guest.rails("bond", 5, 0)
    yield "n5r0"
    guest.rails("remove", 5, 0)


def test_a_bond_with_one_sick_member_is_named(guest, bond):
    ports = ("--hca=n1r0,n2r0,n3r0,n5r0", "--seconds=0.1")
    sound = dict.fromkeys(("n1r0", "n2r0", "n3r0", bond), "ok")
    assert by_hca(probe(guest, *ports)) == sound
    guest.rails("slow", f"{bond}b")
    assert by_hca(probe(guest, *ports, status=1)) == sound | {bond: "slow"}
    guest.rails("dead", f"{bond}b")
    report = probe(guest, *ports, status=1)
    assert by_hca(report) == sound | {bond: "dead"}
    assert "only some queue pairs fail" in by_hca(report, "note")[bond]


@pytest.mark.parametrize(
    ("settings", "memory", "why"),
    [
        ({}, "peer_memory", ""),
        ({"FAKE_DMA_BUF": "1", "FAKE_NO_PEER_MEMORY": "1"}, "dma_buf", ""),
        ({"FAKE_DMA_BUF": "1", "NCCL_DMABUF_ENABLE": "0"}, "peer_memory", ""),
        ({"FAKE_NO_PEER_MEMORY": "1"}, "host", "load nvidia-peermem"),
        ({"LD_PRELOAD": ""}, "host", "libcuda.so.1 cannot be loaded"),
        ({"NCCL_NET_GDR_LEVEL": "LOC"}, "host", "turns GPUDirect off"),
        ({"CUDA_VISIBLE_DEVICES": ""}, "host", "the job has no GPUs"),
        ({"SLURM_JOB_ID": "4294901761", "SLURM_JOB_GPUS": "0"}, "host", "the job has no GPUs"),
    ],
)
def test_gpu_memory_is_used_where_it_can_be_and_else_the_report_says_why(
    guest, fake_cuda, settings, memory, why
):
    env = fake_cuda(GPUS) | {"CUDA_VISIBLE_DEVICES": "0,1,2,3"} | settings
    prefix = ("env", *(f"{name}={value}" for name, value in env.items()))
    report = probe(guest, "--hca=n1r0,n2r0", "--seconds=0.05", prefix=prefix)
    assert set(by_hca(report, "memory").values()) == {memory}
    assert list(by_hca(report, "gpu").values()) == ([None, None] if why else GPUS[:2])
    assert all(why in (port["why_no_gpu"] or "") for port in report["ports"])


def test_a_bad_path_to_a_gpu_is_told_from_a_bad_cable(guest, fake_cuda, fault):
    fault("dead", "n1r1")
    env = fake_cuda([*GPUS, "0000:9e:00.0"]) | {"CUDA_VISIBLE_DEVICES": "0", "FAKE_SLOW_GPU": "1"}
    prefix = ("env", *(f"{name}={value}" for name, value in env.items()))
    ports = "--hca=n1r0,n2r0,n3r0,n1r1,n2r1,n3r1"
    report = probe(guest, ports, "--seconds=0.1", "--deadline=200", prefix=prefix, status=1)
    faults = {
        port["hca"]: (port["verdict"], port["gpu_path"], port["memory"])
        for port in report["ports"]
        if port["verdict"] != "ok"
    }
    assert faults == {"n2r0": ("slow", True, "peer_memory"), "n1r1": ("dead", False, "host")}
    assert f"GPU {GPUS[1]}" in by_hca(report, "note")["n2r0"]
