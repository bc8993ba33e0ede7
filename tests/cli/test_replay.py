"""railyard replay, as a user runs it, and its model of stock against a real controller."""

import csv
import json

import pytest

from rig.programs import generate_map, railyard, railyard_json

SACCT = """\
$ sacct -aXP -o JobID,Submit,Elapsed,Timelimit,NNodes,AllocTRES
JobID|Submit|Elapsed|Timelimit|NNodes|AllocTRES
1|2024-05-01T00:00:00|00:01:00|00:10:00|1|cpu=8,gres/gpu=8,node=1
2|2024-05-01T00:00:00|00:05:00|00:10:00|1|cpu=8,gres/gpu=8,node=1
3|2024-05-01T00:00:00|00:01:00|00:10:00|1|cpu=8,gres/gpu=8,node=1
4|2024-05-01T00:00:00|00:09:00|00:10:00|1|cpu=8,gres/gpu=8,node=1
5|2024-05-01T00:00:30|01:00:00|02:00:00|2|cpu=8,gres/gpu=8,node=2
6|2024-05-01T00:00:30|01:00:00|02:00:00|1|cpu=8,node=1
7|2024-05-01T00:00:30|01:00:00|02:00:00|9|cpu=9,gres/gpu=9,node=9
"""


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return generate_map(tmp_path_factory.mktemp("tiny"), "--groups", 2, "--nodes-per-group", 2)


def test_a_saved_sacct_gives_a_comparison_and_each_jobs_placement(tiny, tmp_path):
    trace, rows = tmp_path / "sacct.txt", tmp_path / "jobs.csv"
    trace.write_bytes(SACCT.replace("\n", "\r\n").encode("utf-16"))
    done = railyard("replay", trace, "--map", tiny, "--wait-factor", 0.1, "-o", rows)
    assert "auto: 6 of 6 jobs" in done.stderr
    for words in ("left out 1 without GPUs", "a model of stock", "auto leaves out 1 of the jobs"):
        assert words in done.stdout
    fifth = {
        row["policy"]: (float(row["start"]), row["nodes"], row["gpus"])
        for row in csv.DictReader(rows.read_text().splitlines())
        if row["id"] == "5"
    }
    assert fifth["tree-model"] == fifth["now"] == (60, "n1 n3", "0-3 0-3")
    assert fifth["auto"] == (300, "n1 n2", "0-3 0-3")


def test_the_report_begins_with_the_gain_or_says_that_there_is_none(tiny, tmp_path):
    said = railyard("replay", "-", "--map", tiny, stdin=SACCT).stdout
    assert said.startswith("Railyard would gain nothing here")
    # Stock puts the job of two trays in two racks, where Railyard waits a minute for one.
    racks = generate_map(tmp_path, "--groups=2", "--nodes-per-group=2", "--domain-size=2")
    trace = "submit,duration,gpus,time_limit\n0,60,8,60\n0,120,8,120\n0,60,8,60\n0,120,8,120\n"
    trace += "1,36000,16,36000\n"
    report = railyard_json("replay", "-", "--map", racks, stdin=trace)
    lost = {each["policy"]: each["lost_gpu_hours"] for each in report["policies"]}
    assert lost["tree-model"] == pytest.approx(160 * (0.6 + 0.003))
    assert lost["auto"] == pytest.approx(16 / 60)
    assert report["gain"]["gpu_hours"] == pytest.approx(lost["tree-model"] - lost["auto"])
    said = railyard("replay", "-", "--map", racks, stdin=trace).stdout.split("\n")[0]
    assert "GPU-hours a month" in said and "nvlink" in said


def test_a_wrong_topology_conf_costs_stock_and_not_railyard(tiny, tmp_path):
    wrong = tmp_path / "topology.conf"
    leaves = "SwitchName=a Nodes=n[1,3]\nSwitchName=b Nodes=n[2,4]\n"
    wrong.write_text(leaves + "SwitchName=top Switches=a,b\n")
    replay = ("replay", "-", "--map", tiny, "--policy=tree-model,auto")
    trace = "submit,duration,gpus\n0,3600,16\n"
    for options, expected in (([], [0, 0]), (["--topology", wrong], [16 * 0.003, 0])):
        policies = railyard_json(*replay, *options, stdin=trace)["policies"]
        assert [each["lost_gpu_hours"] for each in policies] == pytest.approx(expected)
    wrong.write_text("SwitchName=a Nodes=other[1-2]\n")
    said = railyard(*replay, "--topology", wrong, stdin=trace, status=2).stderr
    assert "none of the map's nodes" in said


def test_the_sites_cap_holds_unless_an_option_replaces_it(tiny, tmp_path):
    (tmp_path / "railyard.conf").write_text("MaxWait=1m\nWaitFactor=0.1\n")
    site = {"SLURM_CONF": str(tmp_path / "slurm.conf")}
    for options, deferral in (([], 0), (["--max-wait", "1h"], 240)):
        command = ["replay", "-", "--map", tiny, "--policy", "auto", *options]
        (result,) = railyard_json(*command, stdin=SACCT, env=site)["policies"]
        assert result["longest_deferral_s"] == deferral


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--policy", "now,best"], "--policy: "),
        (["--max-wait", "soon"], "--max-wait: "),
        (["--skip", 99], "leave none of the 6 jobs"),
        (["--load", 0], "--load"),
        (["-o", "TRACE"], "would replace"),
    ],
)
def test_bad_options_say_why_and_lose_nothing(tiny, tmp_path, options, message):
    trace = tmp_path / "sacct.txt"
    trace.write_text(SACCT)
    options = [trace if word == "TRACE" else word for word in options]
    assert message in railyard("replay", trace, "--map", tiny, *options, status=2).stderr
    assert trace.read_text() == SACCT


@pytest.mark.parametrize(
    ("skip", "measured"), [(10000, (0.273, 0.21, 9606)), (20000, (0.314, 0.30, 12655))]
)
def test_the_tree_model_gives_a_real_controllers_figures(public_data, tmp_path, skip, measured):
    """The figures are those of slurmctld 22.05 and 24.11 with topology/tree on the same jobs."""
    trace = public_data("traces/trace-helios-venus.csv")
    rail_map = generate_map(tmp_path, "--groups", 7, "--nodes-per-group", 20)
    workload = f"--shortest 600 --skip {skip} --jobs 2500 --load 0.95 --spread 0.25".split()
    workload.append("--fixed-durations")
    done = railyard("replay", trace, "--map", rail_map, *workload, "--policy=tree-model", "--json")
    (stock,) = json.loads(done.stdout)["policies"]
    assert measured == (
        round(stock["excess_pair_hops"], 3),
        round(stock["aligned_share"], 2),
        round(stock["gpu_weighted_wait_s"]),
    )


def test_where_jobs_really_ran_is_scored_from_their_node_lists(tiny):
    trace = """JobID|Submit|Elapsed|AllocTRES|NodeList
1|0|100|gres/gpu=16,node=2|n[1-2]
2|0|300|gres/gpu=16,node=2|n[2-3]
3|0|900|gres/gpu=8,node=1|n4
4|0|900|gres/gpu=16,node=2|n[4-5]
"""
    real = railyard_json("replay", "-", "--map", tiny, stdin=trace)["real_placements"]
    # Job 2 crosses a spine, and has three quarters of the GPU time that can be scored.
    assert real == {
        "jobs": 2,
        "unscored_jobs": 1,
        "pair_hops": 0.75,
        "excess_pair_hops": 0.75,
        "ideal_share": 0.25,
    }


def test_ids_stay_text_in_a_spreadsheet(tiny):
    trace = 'id,submit,duration,gpus\n"=cmd|x",0,10,2\n"a,""b",1,10,4\n@x,2,10,2\n'
    rows = railyard("replay", "-", "--map", tiny, "--policy=now", "-o", "-", stdin=trace).stdout
    assert [row["id"] for row in csv.DictReader(rows.splitlines())] == ["'=cmd|x", 'a,"b', "'@x"]


def test_a_map_with_several_kinds_of_node_gives_a_warning(tiny, tmp_path):
    mixed = generate_map(tmp_path, "--groups=1", "--type=small:4:2:4")
    for rail_map, warned in ((mixed, True), (tiny, False)):
        said = railyard("replay", "-", "--map", rail_map, "--policy=now", stdin=SACCT).stderr
        assert ("nodes with 4 and 8 GPUs" in said) == warned
