"""railyard-probe --local on real verbs. The guest's eight devices are one node's ports here."""

import json
from pathlib import Path

from rig.programs import run

DEVICES = [f"n{node}r{rail}" for node in range(1, 5) for rail in range(2)]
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
