"""railyard report on written histories. The expected figures are worked out in the comments."""

import re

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


def test_a_requeued_job_is_one_job_with_several_runs(tmp_path):
    runs = [
        job(7, DAY, state="REQUEUED"),
        job(8, DAY),
        # Job 7 is held for a day, and then moves to another partition and loses a node.
        job(7, 2 * DAY, state="NODE_FAIL", partition="other"),
        job(7, 3 * DAY, eligible=2 * DAY + 3720, partition="other"),
        # Slurm has lost its state, and gives the same ids to other jobs.
        job(7, 5 * DAY, state="REQUEUED"),
        job(7, 5 * DAY + 7200, uid=54321),
        job(7 + 2**20, 6 * DAY, uid=54321),
    ]
    folder = history(tmp_path, runs)
    whole = railyard_json("report", "--history", folder)
    assert (whole["distinct_jobs"], whole["jobs"]) == (5, 7)
    rows = {row["name"]: (row["distinct_jobs"], row["jobs"]) for row in whole["by_partition"]}
    assert rows == {"gpu": (5, 5), "other": (0, 2)}
    period = ("--since=1970-01-03T00:00Z", "--until=1970-01-05T00:00Z")
    assert "2 runs of 1 job from" in railyard("report", "--history", folder, *period).stdout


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


def priced(prefix="", congestion=0, rails=0):
    slowdown = 1 + congestion + rails
    return f"{cost(prefix)} {prefix}slowdown={slowdown} {prefix}loss=0/{congestion}/{rails}/0"


def conclusion(folder, *options):
    return railyard("report", "--history", folder, *options).stdout.split("\n\n")[0]


def test_lost_gpu_hours_are_the_time_beyond_the_ideal_and_the_time_held_idle(tmp_path):
    canceled = "waiting for a better placement: held_gpu_s=10800"
    jobs = [
        *JOBS,  # 2 held idle, and a fifth of 48 to an old verdict's slowdown.
        job(
            4, verdict=f"placed {priced('', 0.2, 0.05)}", gpus=100, partition="big"
        ),  # 80 is ideal.
        job(5, verdict=canceled, gpus=0, hosts="", state="CANCELLED", partition="big"),
    ]
    whole = railyard_json("report", "--history", history(tmp_path, jobs))
    assert whole["lost_gpu_hours_by_cause"] == pytest.approx(
        {"distance": 0, "congestion": 16, "rails": 4, "nvlink": 0, "waiting": 5, "unknown": 9.6}
    )
    assert (whole["jobs"], whole["canceled_waits"], whole["held_gpu_hours"]) == (4, 1, 5)
    for rows in ([whole], *(whole[key] for key in whole if key.startswith("by_"))):
        assert sum(row["lost_gpu_hours"] for row in rows) == pytest.approx(34.6)
    assert conclusion(tmp_path).startswith(
        "With Railyard on, jobs lost 34.6 GPU-hours, or 20% of the 172 that they ran: "
        "congestion 16.0, unknown 9.6, waiting 5.0, rails 4.0."
    )
    metrics = railyard("report", "--history", tmp_path, "--format=prometheus").stdout
    assert 'railyard_jobs_lost_gpu_hours{partition="big",cause="waiting"} 3\n' in metrics


def test_shadow_jobs_give_a_month_s_gain_and_the_rate_that_later_jobs_are_compared_with(tmp_path):
    # Each takes 20 GPU-hours for 16 of work. Railyard's choice loses 0.8, and idles 1 for its wait.
    verdict = f"shadow {priced('', 0.25)} {priced('would_', 0, 0.05)} would_wait=180"
    history(tmp_path, [job(n + 1, 3600 * n, verdict, gpus=20) for n in range(72)])
    gain = railyard_json("report", "--history", tmp_path)["shadow_gain"]
    assert gain["gpu_hours_per_month"] == pytest.approx(2.2 * 720)
    assert 0 < gain["low_per_month"] < 2.2 * 720 < gain["high_per_month"]
    assert conclusion(tmp_path).startswith("Railyard would gain 1,584 GPU-hours a month")
    assert "congestion 2,880, waiting -720, rails -576" in conclusion(tmp_path)
    history(tmp_path, [job(99, 10 * DAY, f"placed {priced()}", gpus=50)])
    for options in ([], ["--since=1970-01-09"]):
        assert conclusion(tmp_path, *options).startswith("With Railyard on, jobs lost none of 50.0")
        assert "lost 20%. At that rate these jobs would have lost 10.0" in conclusion(
            tmp_path, *options
        )


@pytest.mark.parametrize(
    ("record", "said"),
    [
        (job(1, verdict=f"shadow {priced()} {priced('would_')}"), "would gain nothing"),
        (job(1, verdict=f"shadow {priced()}", gpus=0, end=1000), "would gain nothing"),
        (job(1, verdict=f"shadow {cost()} {cost('would_')}"), "No slowdown is on record"),
        (job(1, verdict=f"placed {priced()}", gpus=0), "lost none of 0 GPU-hours"),
        (job(1, verdict="waiting held_gpu_s=3600", gpus=0), "lost 1.0 GPU-hours: waiting 1.0"),
    ],
)
def test_a_report_with_nothing_to_divide_says_so(tmp_path, record, said):
    assert said in conclusion(history(tmp_path, [record]))
    for form in ("table", "json", "prometheus"):
        text = railyard("report", "--history", tmp_path, "--format", form).stdout
        assert not re.search(r"\b(nan|inf|1e\+9999)\b", text, re.I)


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
