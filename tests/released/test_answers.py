"""What a release stored and answered, this build opens and answers alike. It may say more."""

import json
import re
from pathlib import Path

import pytest

from rig.programs import BIN, generate_map, railyard, run

RELEASE = Path(__file__).parent / "1b01b17"
RECORDED = sorted((RELEASE / "generated").glob("*.answers"))
INTERFACE = json.loads((RELEASE / "interface.json").read_text())


def assert_holds(now, released, where):
    """Objects may gain members; all else stays."""
    if isinstance(released, dict):
        for name, value in released.items():
            assert name in now, f"{where} lacks {name}"
            assert_holds(now[name], value, f"{where}/{name}")
    elif isinstance(released, list):
        assert len(now) == len(released), f"{where}: {now} was {released}"
        for position, (one, old) in enumerate(zip(now, released, strict=True)):
            assert_holds(one, old, f"{where}/{position}")
    else:
        assert now == (pytest.approx(released) if isinstance(released, float) else released), where


def assert_answer(words, released):
    done = railyard(*words, status=None)
    assert done.returncode in (0, 1), done.stderr
    lines = done.stdout.splitlines()
    if "--json" in words:
        assert_holds(json.loads(done.stdout), released, " ".join(words))
    elif "prometheus" in words:
        assert set(released) <= set(lines)
    else:
        assert without_comments(lines) == without_comments(released)


def without_comments(lines):
    return [line for line in lines if line and not line.startswith("#")]


@pytest.mark.parametrize("source", ["stored", "discovered"])
@pytest.mark.parametrize("answers", RECORDED, ids=lambda path: path.stem)
def test_a_generated_fabric_gets_the_released_answers(answers, source, tmp_path):
    options, *questions = map(json.loads, answers.read_text().splitlines())
    rail_map = answers.with_suffix(".map.json")
    if source == "discovered":
        rail_map = generate_map(tmp_path, *options.split())
    for question, released in questions:
        if source == "discovered" and "scanned_at" in released:
            del released["scanned_at"]
        words = question.replace("@TRACE@", str(answers.with_name("trace.csv"))).split()
        assert_answer([*words, "--map", str(rail_map)], released)


@pytest.mark.parametrize("question", [key for key in INTERFACE if "map.json" in key])
def test_a_site_s_stored_map_gets_the_released_answers(question):
    words = [word.replace("state/", f"{RELEASE}/state/") for word in question.split()]
    assert_answer(words, INTERFACE[question])


@pytest.mark.parametrize("command", INTERFACE["options"])
def test_every_released_option_is_still_offered(command):
    program = [BIN / command] if command.startswith("railyard") else [BIN / "railyard", command]
    offered = set(re.findall(r"(?<![\w-])--?[A-Za-z][\w-]*", run(*program, "--help").stdout))
    assert set(INTERFACE["options"][command]) <= offered
