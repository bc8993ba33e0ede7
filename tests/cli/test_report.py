"""railyard report on written histories. The expected figures are worked out in the comments."""

import pytest

from rig.history import cost, history, job
from rig.programs import railyard, railyard_json

DAY = 86400
JOBS = [
    # 16 GPU-hours, ideal, after a wait of 600 s that kept 2 GPU-hours idle.
    job(1, DAY, f"placed {cost()} waited=600 held_gpu_s=7200 avoided_count=3", eligible=DAY - 900),
    # 48 GPU-hours at one hop, not aligned and on a sick rail, and the only slowdown.
    job(
        2,
        2 * DAY,
        f"placed {cost('', 1, 'no', 1)} slowdown=1.25 stock=off",
        nodes=6,
        gpus=48,
        uid=54321,
    ),
    # One node has no hops to count.
    job(3, 3 * DAY, nodes=1, gpus=8, partition="debug"),
]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = history(tmp_path_factory.mktemp("history"), JOBS)
    return lambda *options: railyard_json(
        "report", "--history", folder, *options, env={"TZ": "UTC"}
    )


def test_figures_are_weighted_by_the_gpu_time_of_multi_node_jobs(report):
    assert {
        "jobs": 3,
        "multi_node_jobs": 2,
        "gpu_hours": 72,
        "pair_hops": 0.75,
        "excess_pair_hops": 0.75,
        "ideal_share": 0.25,
        "aligned_share": 0.25,
        "sick_share": 0.75,
        "slowdown": 1.25,
        "jobs_that_avoided": 1,
        "avoided_nodes": 3,
        "mean_queue_s": 300,
        "jobs_that_waited": 1,
        "waited_s": 600,
        "held_gpu_hours": 2,
        "shadow": None,
    }.items() <= report().items()


def test_each_breakdown_shares_out_all_the_jobs(report):
    whole = report()
    hours = {
        key: {row["name"]: row["gpu_hours"] for row in whole[key]}
        for key in ("by_partition", "by_user", "by_size", "by_chooser")
    }
    assert hours == {
        "by_partition": {"gpu": 64, "debug": 8},
        "by_user": {"54321": 48, "root": 24},
        "by_size": {"1": 8, "2": 16, "5-8": 48},
        "by_chooser": {"railyard": 24, "stock": 48},
    }
    assert [(step["start"], step["jobs"]) for step in whole["by_time"]] == [
        (day * DAY, 1) for day in (1, 2, 3)
    ]


@pytest.mark.parametrize(
    ("options", "jobs", "gpu_hours"),
    [
        (["--since=1970-01-03"], 2, 56),
        (["--since=3 Jan 1970 00:30", "--until=1970-01-04"], 1, 24),
        (["--until=1970-01-02T02:15:00+02:00"], 1, 4),
        (["--since=7d"], 0, 0),
        (["--since=1w"], 0, 0),
        (["--since=50000w", "--partition=debug"], 1, 8),
        (["--partition=debug,none"], 1, 8),
        (["--user=54321"], 1, 48),
    ],
)
def test_a_period_covers_only_the_gpu_time_within_it(report, options, jobs, gpu_hours):
    chosen = report(*options)
    assert (chosen["jobs"], chosen["gpu_hours"]) == (jobs, gpu_hours)


def test_shadow_mode_sets_stock_s_choices_beside_railyard_s(tmp_path):
    worse = f"shadow {cost('', 1, 'no')} {cost('would_')} would_wait=120 avoided_count=2"
    folder = history(
        tmp_path, [job(1, verdict=worse), job(2, verdict=f"shadow {cost()} {cost('would_')}")]
    )
    whole = railyard_json("report", "--history", folder)
    shadow = whole["shadow"]
    assert (shadow["jobs"], shadow["better"], shadow["worse"], shadow["would_wait_s"]) == (
        2,
        1,
        0,
        120,
    )
    assert [shadow[who]["excess_pair_hops"] for who in ("stock", "railyard")] == [0.5, 0]
    # Nothing really waited, or avoided anything.
    assert (whole["waited_s"], whole["jobs_that_avoided"]) == (0, 0)
    rows = [line.split() for line in railyard("report", "--history", folder).stdout.splitlines()]
    assert ["stock", "0.500", "0.500", "50%", "50%", "0%", "-"] in rows


@pytest.mark.parametrize(
    ("stock", "ours"),
    [
        # A layout's heaviest groups count before the hops of the whole job.
        (f"{cost('', 0.5)} spread=1", cost("would_", 0.6)),
        # One node outside the racks costs the job all NVLink between its nodes.
        (cost(), f"{cost('would_', 1)} would_domains=1"),
    ],
)
def test_shadow_mode_compares_choices_as_the_search_does(tmp_path, stock, ours):
    folder = history(tmp_path, [job(1, verdict=f"shadow {stock} {ours}")])
    shadow = railyard_json("report", "--history", folder)["shadow"]
    assert (shadow["better"], shadow["worse"]) == (1, 0)


def test_damaged_and_newer_records_are_counted_and_the_rest_are_read(tmp_path):
    history(tmp_path, [job(1), job(2, v=2), job(3, later_member={"a": [1]})])
    with (tmp_path / "jobs" / "00000001.jsonl").open("a") as file:
        file.write('{"v":1,"id":4,"ui\0\0\0\n{"v":1,"id":5,"still being wri')
    whole = railyard_json("report", "--history", tmp_path)
    assert (whole["jobs"], whole["unreadable_records"]) == (2, 2)


def test_prometheus_reads_the_job_metrics(tmp_path):
    parser = pytest.importorskip("prometheus_client.parser")
    folder = history(tmp_path, [*JOBS, job(4, partition='a"\\\nb')])
    text = railyard("report", "--history", folder, "--format=prometheus").stdout
    families = parser.text_string_to_metric_families(text)
    values = {(s.name, s.labels["partition"]): s.value for f in families for s in f.samples}
    assert values["railyard_jobs", "gpu"] == 2 and values["railyard_jobs", 'a"\\?b'] == 1
    assert values["railyard_jobs_excess_pair_hops", "gpu"] == 0.75
    assert ("railyard_jobs_excess_pair_hops", "debug") not in values


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "give --history DIR"),
        (["--history=/"], "is not a history"),
        (["--since=01/02/2026"], "the day or the month first"),
        (["--since=soon"], "--since: 'soon' is not a time"),
        (["--since=1d", "--until=2d"], "later than --since"),
    ],
)
def test_bad_requests_are_explained(options, cause):
    assert cause in railyard("report", *options, status=2).stderr
