"""Layouts and the predicted slowdown in railyard place and replay."""

import csv

import pytest

from rig.fabrics import edited_map, halve
from rig.programs import generate_map, railyard, railyard_json

SHAPE = ("--pods", 2, "--groups", 2, "--nodes-per-group", 4, "--rails", 2)


@pytest.fixture(scope="module")
def thin(tmp_path_factory):
    """Groups n[1-4] to n[13-16], whose leaves have two uplinks each."""
    folder = tmp_path_factory.mktemp("thin")
    return edited_map(folder, lambda dump: halve(dump, "leaf", "spine"), *SHAPE)


def numbers(placed):
    return [int(name[1:]) for name in placed["nodes"]]


def test_the_heaviest_dimension_keeps_to_its_leaves_wherever_it_stands(thin):
    job = ("place", "--map", thin, "-N6", "--free", "n[1-6,9-11]")
    assert numbers(railyard_json(*job)) == [1, 2, 3, 4, 5, 6]
    first = railyard_json(*job, "--layout", "tp=8,dp=3,pp=2")
    assert numbers(first) == [1, 2, 3, 9, 10, 11]
    # No link is short, but 9 of the 15 pairs are in different pods, where a spine would do.
    distance = pytest.approx(9 / 15 * (3 - 1) * 0.02 / 3)
    assert first["loss"] == {"distance": distance, "congestion": 0, "rails": 0, "nvlink": 0}
    last = railyard_json(*job, "--layout", "tp=8,pp=2:2.1,dp=3:19")
    assert numbers(last) == [1, 9, 2, 10, 3, 11]
    table = railyard(*job, "--layout", "tp=8,dp=6").stdout
    assert "Spread     1.000 (ideal 1.000) for tp=8,dp=6\nSlowdown   1.000 (a model)" in table


def test_the_slowdown_counts_running_jobs_and_the_share_of_communication(thin, tmp_path):
    job = ("place", "-N4", "-w", "n[3-4,7-8]", "--running", "n1,n5,n2,n6")
    assert railyard_json(*job, "--map", thin)["slowdown"] == pytest.approx(1 + 0.2 * (3 / 2 - 1))
    own = railyard_json(*job, "--map", thin, "--layout", "dp=32,comm=0.6")
    assert own["slowdown"] == pytest.approx(1.3)
    (tmp_path / "railyard.conf").write_text(f"StateDir={thin.parent}\nCommunicationShare=0.4\n")
    site = {"SLURM_CONF": str(tmp_path / "slurm.conf")}
    assert railyard_json(*job, env=site)["slowdown"] == pytest.approx(1.2)
    assert railyard_json(*job, "--map", generate_map(tmp_path, *SHAPE))["slowdown"] == 1


def test_a_slow_port_shows_in_the_slowdown_on_a_non_blocking_fabric(tmp_path):
    rail_map = generate_map(tmp_path, *SHAPE, "--slow", "n2:1")
    placed = railyard_json("place", "--map", rail_map, "-N2", "-w", "n[1-2]")
    assert placed["slowdown"] == pytest.approx(1 + 0.2 * (4 - 1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-N4 --layout tp=8,dp=8", "--layout: tp=8,dp=8 makes 64 ranks, but the job asks for 32"),
        ("-N4 --gpus-per-node 2 --layout dp=32", "asks for 8 GPUs"),
        ("-N2-4 --layout dp=32", "from 2 to 4 nodes"),
        ("-N4 --layout zp=32", "--layout: 'zp=32': the names are"),
        ("-N2 --running n[1-3]:dp=4", "--running: dp=4 makes 4 ranks"),
        ("-N2 --running n99", "--running: not in the map: n99"),
    ],
)
def test_a_layout_that_does_not_fit_is_refused_with_the_cause(thin, options, message):
    assert message in railyard("place", "--map", thin, *options.split(), status=2).stderr


def test_replay_gives_the_slowdown_of_tasks_as_each_policy_numbers_them(tmp_path):
    options = ("--groups", 2, "--nodes-per-group", 8, "--rails", 2, "--shuffle-names")
    rail_map = edited_map(tmp_path, lambda dump: halve(dump, "leaf", "spine"), *options)
    home = set(railyard_json("show", "--map", rail_map)["groups"][0]["nodes"])
    leaving = sum(f"n{n}" in home and f"n{n % 16 + 1}" not in home for n in range(1, 17))
    by_name = 1 + 0.2 * (leaving / 4 - 1)
    assert by_name > 1
    trace, rows = "submit,duration,gpus\n0,60,128\n", tmp_path / "jobs.csv"
    replay = ("replay", "-", "--map", rail_map, "--policy", "tree-model,now", "-o", rows)
    for flags, expected in (([], [by_name, by_name]), (["--rails-order"], [by_name, 1])):
        policies = railyard_json(*replay, *flags, stdin=trace)["policies"]
        assert [policy["slowdown"] for policy in policies] == pytest.approx(expected)
        written = [float(row["slowdown"]) for row in csv.DictReader(rows.read_text().splitlines())]
        assert written == pytest.approx(expected)
    assert "a model's estimate" in railyard(*replay, stdin=trace).stdout
