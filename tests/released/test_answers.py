"""What a release stored, this build opens, and its answers keep what that release's docs promise.

Facts stay, and objects may gain members. Sentences for people may change. A placement or a replay
may differ, as long as it is no worse.
"""

import json
import re
from pathlib import Path

import pytest

from rig.programs import BIN, generate_map, railyard, run

RELEASES = [Path(__file__).parent / name for name in ("1b01b17", "49c822d")]
RECORDED = sorted(RELEASES[0].glob("generated/*.answers"))
FOR_PEOPLE = {"message", "repair"}
#: One tie that falls the other way changes the rest of a queue, so its sums move by chance.
REPLAY_NOISE = 0.1
#: The released replays lengthened no job, and their jobs waited for hops.
AS_RELEASED = ("--fixed-durations", "--wait-factor=0.1")


def interface(release):
    return json.loads((release / "interface.json").read_text())


def assert_holds(now, released, where):
    if isinstance(released, dict):
        for name, value in released.items():
            assert name in now, f"{where} lacks {name}"
            if name not in FOR_PEOPLE:
                assert_holds(now[name], value, f"{where}/{name}")
    elif isinstance(released, list):
        assert len(now) == len(released), f"{where}: {now} was {released}"
        for position, (one, old) in enumerate(zip(now, released, strict=True)):
            assert_holds(one, old, f"{where}/{position}")
    else:
        assert now == (pytest.approx(released) if isinstance(released, float) else released), where


def assert_placed_no_worse(now, released):
    assert now.keys() >= released.keys()
    if not released.get("nodes"):
        return
    assert len(set(now["nodes"])) == len(released["nodes"])
    assert list(map(len, now["gpus"])) == list(map(len, released["gpus"]))
    assert now["unhealthy_nodes"] <= released["unhealthy_nodes"]
    assert now["aligned"] >= released["aligned"]
    assert now["pair_hops"] <= released["pair_hops"] + 1e-9


def assert_replayed_no_worse(now, released):
    assert_holds(now, {name: released[name] for name in released.keys() - {"policies"}}, "replay")
    for policy, old in zip(now["policies"], released["policies"], strict=True):
        assert policy.keys() >= old.keys()
        assert (policy["policy"], policy["model"]) == (old["policy"], old["model"])
        assert policy["started"] >= old["started"]
        for name in ("pair_hops", "unhealthy_share", "gpu_weighted_wait_s", "mean_wait_s"):
            assert policy[name] <= old[name] * (1 + REPLAY_NOISE), (old["policy"], name)
        for name in ("aligned_share", "utilization"):
            assert policy[name] >= old[name] * (1 - REPLAY_NOISE), (old["policy"], name)


def assert_answer(words, released):
    if words[0] == "replay":
        words = [*words, *AS_RELEASED]
    done = railyard(*words, status=None)
    assert done.returncode in (0, 1), done.stderr
    lines = done.stdout.splitlines()
    if words[0] == "place":
        assert_placed_no_worse(json.loads(done.stdout), released)
    elif words[0] == "replay":
        assert_replayed_no_worse(json.loads(done.stdout), released)
    elif "--json" in words:
        assert_holds(json.loads(done.stdout), released, " ".join(words))
    elif "prometheus" in words:
        assert set(released) <= set(lines)
    else:
        assert without_comments(lines) == without_comments(released)


def answers_about_the_site():
    for release in RELEASES:
        for question in sorted(interface(release).keys() - {"options", "keys"}):
            yield pytest.param(release, question, id=f"{release.name} {question}")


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


@pytest.mark.parametrize(("release", "question"), answers_about_the_site())
def test_a_site_s_stored_map_gets_the_released_answers(release, question):
    words = [word.replace("state/", f"{release}/state/") for word in question.split()]
    assert_answer(words, interface(release)[question])


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_every_released_option_is_still_offered(release):
    for command, options in interface(release)["options"].items():
        program = [BIN / command] if command.startswith("railyard") else [BIN / "railyard", command]
        offered = re.findall(r"(?<![\w-])--?[A-Za-z][\w-]*", run(*program, "--help").stdout)
        assert set(options) <= set(offered), command
