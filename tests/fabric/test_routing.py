"""The live scan asks whether the switches adapt."""

import pytest

from rig.daemon import Cabling
from rig.programs import railyard, railyard_json
from rig.subnet import Subnet

# The first three words of AdaptiveRoutingInfo. Bit 0 of the first enables it, and with bit 28 it
# holds only for the service levels in the upper half of the third.
OFF = "2c00000e" + "00000800" + "00000122"
ON = "2c00000f" + "00000800" + "00000122"
ON_FOR_LEVEL_1 = "3c00000f" + "00000800" + "00020122"
ON_FOR_NO_LEVEL = "3c00001f" + "00000800" + "00000122"


@pytest.fixture
def answers(sandbox, intercept):
    return lambda *each: intercept(AR_INFO=",".join(each), AR_LOG=sandbox.dir / "asked")


def asked(sandbox):
    log = sandbox.dir / "asked"
    return log.read_text().split() if log.exists() else []


def routing(path):
    return railyard_json("show", "--map", path, "--no-slurm")["routing"]


@pytest.mark.parametrize(
    ("each", "expected", "queries"),
    [
        ([ON], "adaptive", 1),
        ([ON_FOR_LEVEL_1], "adaptive", 1),
        ([OFF], "static", 3),
        ([ON_FOR_NO_LEVEL], "static", 3),
        ([OFF, "-", ON], "adaptive", 3),
        (["-"], "unknown", 3),
    ],
    ids=["on", "one-level", "off", "no-level", "mixed", "silent"],
)
def test_a_few_of_16_leaves_tell_the_routing(daemon, answers, each, expected, queries):
    said = daemon.once(env=answers(*each)).stderr
    assert (routing(daemon.map), len(asked(daemon.sandbox))) == (expected, queries)
    assert "ibwarn" not in said
    shown = railyard("show", "--map", daemon.map, "--no-slurm").stdout.splitlines()[0]
    assert shown.endswith(f"; {expected} routing") == (expected != "unknown")


def test_the_map_follows_the_switches_and_keeps_what_silence_or_a_dump_does_not_say(
    daemon, answers
):
    for answer, expected in [(OFF, "static"), (ON, "adaptive"), ("-", "adaptive")]:
        daemon.once(env=answers(answer))
        assert routing(daemon.map) == expected
    dump, later = daemon.sandbox.dir / "fabric.ibnd", daemon.sandbox.dir / "later.json"
    railyard("discover", "--from", dump, "-o", later)
    assert routing(later) == "unknown"
    railyard("discover", "--from", dump, "--previous", daemon.map, "-o", later)
    assert routing(later) == "adaptive"


def test_the_query_carries_the_m_key(simulate, sandbox, answers):
    key = sandbox.dir / "m_key"
    key.write_text("0x5eed\n")
    key.chmod(0o600)
    simulate(sandbox, MKeyFile=key).once(env=answers(ON))
    assert asked(sandbox) == ["5eed"]


def test_another_vendors_switches_are_not_asked(sandbox, answers):
    dump, live = sandbox.dir / "fabric.ibnd", sandbox.dir / "live.json"
    railyard("generate", "--groups=2", "--rails=2", "-o", dump)
    dump.write_text(dump.read_text().replace("vendid=0x2c9", "vendid=0x1175"))
    sandbox.env["SIM_HOST"] = Cabling(dump).hca("n1", 0)
    Subnet(sandbox, dump).run("railyard", "discover", "-o", live, env=answers(OFF))
    assert (routing(live), asked(sandbox)) == ("unknown", [])
