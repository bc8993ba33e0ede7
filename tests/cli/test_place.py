"""railyard place, as a user runs it, and against the independent judge beside the public data."""

import importlib.util
import random
import sys

import pytest

from rig.programs import generate_map, railyard, railyard_json


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Two pods of two groups of four. n2 has a slow rail, and n6 two crossed cables."""
    shape = ["--pods", 2, "--groups", 2, "--nodes-per-group", 4]
    faults = ["--slow", "n2:3", "--swap", "n6:0"]
    return generate_map(tmp_path_factory.mktemp("small"), *shape, *faults)


@pytest.mark.parametrize(
    ("options", "ideal"),
    [("--free n[9,10,13,14]", 0), ("-x n[1-8,11,12,15,16]", 4 / 6), ("-w n[9,13]", 0.5)],
)
def test_the_ideal_goes_by_what_a_job_may_use_and_not_by_what_is_free(small, options, ideal):
    placed = railyard_json("place", "--map", small, "-N4", *options.split())
    assert placed["ideal_pair_hops"] == pytest.approx(ideal)


def test_faults_are_avoided_and_named(small):
    placed = railyard_json("place", "--map", small, "-N", 3, "--free", "n[1-6]")
    assert placed["nodes"] == ["n1", "n3", "n4"]
    assert (placed["pair_hops"], placed["ring_hops"]) == (0, 0)
    avoided = [(each["node"], each["reason"]) for each in placed["avoided"]]
    assert avoided == [("n2", "slow"), ("n6", "miscabled")]
    table = railyard("place", "--map", small, "-N3", "--free", "n[1-6]").stdout
    assert "n[1,3-4]" in table
    assert "slow" in table


@pytest.mark.parametrize(
    ("options", "nodes", "gpus"),
    [
        ("-N 2 -w N16.example.org -x n13,n14", "n15 n16", range(8)),
        ("-N 2-9 --free n[9-11],n9", "n9 n10 n11", range(8)),
        ("-N 2 --gpus-per-node 2 --used-gpus n[13-14]:0-3,5", "n13 n14", [6, 7]),
        ("-N 2 --free n[9-11] --used-gpus n9:0", "n10 n11", range(8)),
        ("-N 2 --free n[9,11-13] --contiguous", "n11 n12", range(8)),
        ("-N 4 --free n[9-11,13-14] --segment 2", "n9 n10 n13 n14", range(8)),
    ],
)
def test_options_shape_the_request(small, options, nodes, gpus):
    placed = railyard_json("place", "--map", small, *options.split())
    assert placed["nodes"] == nodes.split()
    assert placed["gpus"] == [list(gpus)] * len(placed["nodes"])


def test_a_host_list_may_be_a_saved_file(small, tmp_path):
    (tmp_path / "idle").write_bytes("n9\r\nn13\r\n".encode("utf-16"))
    placed = railyard_json("place", "--map", small, "-N", 2, "--free", tmp_path / "idle")
    assert (placed["nodes"], placed["pair_hops"]) == (["n9", "n13"], 1)


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["-N", 17], 1, "16 of the 17 nodes"),
        (["-N", 1, "--free", ""], 1, "0 of the 1 nodes"),
        (["-N", 2, "-w", "n1", "-x", "n1"], 1, "required node n1"),
        (["-N", 0], 2, "-N: expected"),
        (["-N", "4-2"], 2, "-N: expected"),
        (["-N", 3, "--segment", 2], 2, "multiple of --segment"),
        (["-N", 1, "--free", "n[1-"], 2, "--free: "),
        (["-N", 1, "--free", "n17"], 2, "--free: not in the map: n17"),
        (["-N", 1, "--used-gpus", "n1:8"], 2, "--used-gpus: expected"),
    ],
)
def test_no_placement_and_bad_input_say_why(small, options, status, message):
    assert message in railyard("place", "--map", small, *options, status=status).stderr


def test_islands_are_never_spanned(tmp_path):
    rail_map = generate_map(tmp_path, "--islands", 2, "--groups", 1)
    refused = railyard_json("place", "--map", rail_map, "-N", 9, status=1)
    assert refused["nodes"] == []
    assert "islands" in refused["reason"]


def test_selene_placements_equal_the_judges_optimum(public_data, tmp_path, monkeypatch):
    dump = public_data("fabrics/selene-compute.ibnd")
    spec = importlib.util.spec_from_file_location("judge", public_data("../judge/fabric.py"))
    judge = importlib.util.module_from_spec(spec)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    spec.loader.exec_module(judge)
    fabric = judge.Fabric(str(dump))
    rail_map = tmp_path / "map.json"
    railyard("discover", "--from", dump, "-o", rail_map)

    chance, hosts = random.Random(1), sorted(fabric.leaves)
    for _ in range(25):
        free = chance.sample(hosts, chance.randint(20, len(hosts)))
        count = chance.randint(2, chance.choice([20, len(free)]))
        placed = railyard_json("place", "--map", rail_map, "-N", count, "--free", ",".join(free))
        nodes, least = placed["nodes"], fabric.least_pair_hops(free, count)
        assert len(set(nodes).intersection(free)) == len(nodes) == count
        assert fabric.pair_hops(nodes) == pytest.approx(least, abs=1e-9)
        assert placed["pair_hops"] == pytest.approx(least, abs=1e-9)
        ring = [fabric.hops(a, b) for a, b in zip(nodes, nodes[1:] + nodes[:1], strict=True)]
        assert placed["ring_hops"] == pytest.approx(sum(ring) / count, abs=1e-9)
