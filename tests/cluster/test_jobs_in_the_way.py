"""The jobs that `place --live` and `impact` name, on a real controller."""

import json
import os
import pwd
import shutil

import pytest

from rig.programs import BIN, wait_for
from rig.waiting import (
    FABRIC,
    PATIENT,
    PRICE_OF_A_HOP,
    QUICK_SCHEDULERS,
    WHOLE,
    drained,
    fragment,
    noted,
    seconds,
)


@pytest.fixture(scope="module")
def shared(module_cluster):
    cluster = module_cluster("n[1-12]")
    cluster.generate_fabric(*FABRIC)
    cluster.append("railyard.conf", PRICE_OF_A_HOP)
    cluster.append("slurm.conf", QUICK_SCHEDULERS, "PrivateData=jobs")
    cluster.append("slurm.conf", "PartitionName=last Nodes=n[9-12]")
    cluster.boot()
    return cluster


@pytest.fixture(autouse=True)
def idle(cluster):
    wait_for(lambda: cluster.out("sinfo", "-h", "-o%t").split() == ["idle"], "idle nodes")


def ask(cluster, *words, **options):
    return json.loads(cluster.out("railyard", *words, "--json", **options))


def ask_as_nobody(cluster, *words, **options):
    if os.geteuid() != 0:
        pytest.skip("only root can act as other users")
    program = shutil.copy(BIN / "railyard", cluster.dir / "railyard-for-all")
    user = pwd.getpwnam("nobody")
    ids = (f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups")
    return json.loads(cluster.out("setpriv", *ids, program, *words, "--json", **options))


def hold(cluster, nodes, minutes, gpus=WHOLE):
    count = len(cluster.hostnames(nodes))
    return cluster.allocate(f"-N{count}", "-w", nodes, gpus, f"--time={minutes}")


def end_of(cluster, job):
    return seconds(cluster.field(job, "EndTime"))


def ids(answer):
    return [str(job["job"]) for job in answer["jobs"]]


def test_the_soonest_better_placement_comes_first_and_is_what_the_job_then_gets(cluster):
    hold(cluster, "n[1-2,5-6,9]", 0)
    assert ask(cluster, "place", "--live", "-N2")["better"] == []
    (unknown,) = ask(cluster, "place", "--live", "-N4")["better"]
    assert unknown["free_at"] is None
    cluster.cancel()

    hold(cluster, "n[1-2,5-6]", 900)
    first, second = hold(cluster, "n9", 30), hold(cluster, "n10", 60)
    hold(cluster, "n3", 10)
    hold(cluster, "n[4,7]", 800)
    cluster.allocate("-wn11", "--time=5")
    now = ask(cluster, "place", "--live", "-N4", status=1)
    fits, best = now["better"]
    assert set(fits["nodes"]) == {"n3", "n8", "n11", "n12"}
    assert (ids(best), best["free_at"]) == ([first, second], end_of(cluster, second))
    assert (sorted(best["nodes"]), best["pair_hops"]) == (["n10", "n11", "n12", "n9"], 0)

    cluster.cancel(ids(fits))
    now = ask(cluster, "place", "--live", "-N4")
    better, best = now["better"]
    assert (ids(better), better["free_at"]) == ([first], end_of(cluster, first))
    text = cluster.out("railyard", "place", "--live", "-N4")
    assert f"pair hops 0.500 (now {now['pair_hops']:.3f})" in text

    cluster.cancel(ids(best))
    job = cluster.allocate("-N4", WHOLE, "--rails=now")
    assert set(cluster.gpus(job)) == set(best["nodes"])


def test_only_the_jobs_on_the_wanted_gpus_are_in_the_way(cluster):
    soon = hold(cluster, "n1", 10, "--gpus-per-node=4")
    hold(cluster, "n1", 60, "--gpus-per-node=4")
    (fits,) = ask(cluster, "place", "--live", "-N1", "-wn1", "--gpus-per-node=4", status=1)[
        "better"
    ]
    assert (ids(fits), set(fits["gpus"][0])) == ([soon], cluster.gpus(soon)["n1"])


def test_slurm_s_jobs_are_listed_once_also_where_their_traffic_counts(cluster):
    hold(cluster, "n[1,5]", 10)
    counting, calls = cluster.dir / "counting" / "squeue", cluster.dir / "squeue-calls"
    counting.parent.mkdir()
    real = cluster.out("sh", "-c", "command -v squeue").strip()
    counting.write_text(f'#!/bin/sh\necho call >>{calls}\nexec {real} "$@"\n')
    counting.chmod(0o755)
    place = "railyard place --live -N8 --routing=static"
    cluster.run("sh", "-c", f"PATH={counting.parent}:$PATH {place}")
    assert calls.read_text() == "call\n"


def test_a_job_on_gpus_beyond_those_of_the_map_still_takes_its_node(cluster):
    hold(cluster, "n1", 10)
    placed = ask(cluster, "place", "--live", "-N11", "--node-gpus=2")
    assert set(placed["nodes"]) == set(cluster.hostnames("n[2-12]"))


def test_no_job_is_blamed_for_drained_nodes(cluster):
    hold(cluster, "n2", 10)
    with drained(cluster, "n[1,5,9]"):
        assert "No job is in the way" in cluster.out("railyard", "place", "--live", "-N4")
        assert ask(cluster, "place", "--live", "-N10", status=1)["better"] == []


def test_a_waiting_job_is_in_the_way_until_its_deadline_and_its_limit(cluster):
    fragment(cluster)
    job = cluster.submit(*PATIENT)
    deadline = seconds(noted(cluster, job, "waiting")["deadline"])
    (fits,) = ask(cluster, "place", "--live", "-N1", "-wn2", status=1)["better"]
    assert (ids(fits), fits["free_at"]) == ([job], deadline + 600 * 60)
    hit = ask(cluster, "impact", "-n", "n2")
    assert (ids(hit), hit["jobs"][0]["state"], hit["quiet_at"]) == ([job], "waiting", 0)


def test_place_names_only_the_nodes_of_hidden_jobs(cluster):
    hold(cluster, "n1", 10, "--gpus-per-node=2")
    (fits,) = ask_as_nobody(cluster, "place", "--live", "-N1", "-wn1", status=1)["better"]
    assert fits["free_at"] is None
    assert fits["jobs"] == [
        {"job": None, "user": None, "state": "hidden", "until": None, "nodes": ["n1"]}
    ]


def test_a_switch_hits_the_jobs_that_then_meet_its_finding(cluster):
    inside, across = hold(cluster, "n[1-2]", 10), hold(cluster, "n[3,5]", 20)
    halves = [hold(cluster, "n[4,6]", 30, "--gpus-per-node=4") for _ in range(2)]
    (on_rail,) = (job for job in halves if 0 in cluster.gpus(job)["n4"])
    hold(cluster, "n[9-10]", 40)
    leaf = ask(cluster, "impact", "--switch=leaf-g1-r0")
    assert (ids(leaf), leaf["quiet_at"]) == ([inside, across, on_rail], end_of(cluster, on_rail))
    assert "hits 3 running jobs. It is quiet by" in leaf["conclusion"]
    assert ids(ask(cluster, "impact", "--switch=spine-1")) == [across, *halves]
    assert ids(ask(cluster, "impact", "-n", "n[2,6]")) == [inside, *halves]
    assert "no running job. It is quiet now" in ask(cluster, "impact", "-n", "n12")["conclusion"]
    try:
        cluster.publish_fabric(*FABRIC, "--missing-leaf=n1:0")
        (finding,) = ask(cluster, "check", status=1)["findings"]
        assert sorted(finding["running_jobs"]) == sorted(ids(leaf))
    finally:
        cluster.publish_fabric(*FABRIC)


def test_a_drain_costs_the_gpus_that_idle_until_the_node_is_empty(cluster):
    hold(cluster, "n9", 600, "--gpus-per-node=2")
    hold(cluster, "n10", 0)
    full = hold(cluster, "n11", 600)
    with drained(cluster, "n12"):
        hit = ask(cluster, "impact", "--cheapest=4", "--partition=last", "--for=1h")
    out, busy, part, endless = hit["cheapest"]
    assert (out["node"], out["condition"], out["gpu_hours"]) == ("n12", "out_of_service", 0)
    assert (busy["node"], busy["gpu_hours"], busy["empty_at"]) == ("n11", 8, end_of(cluster, full))
    assert (part["node"], part["idle_gpu_hours"]) == ("n9", pytest.approx(6 * 10, abs=2))
    assert (endless["node"], endless["gpu_hours"], hit["quiet_at"]) == ("n10", None, None)


def test_impact_never_calls_the_nodes_of_hidden_jobs_quiet(cluster):
    hold(cluster, "n[1,5]", 10)
    hit = ask_as_nobody(cluster, "impact", "--switch=leaf-g1-r0")
    assert [(job["state"], job["nodes"]) for job in hit["jobs"]] == [("hidden", ["n1"])]
    assert hit["quiet_at"] is None and "perhaps other users' jobs" in hit["conclusion"]


def test_gpus_that_slurm_only_counts_are_not_taken_for_free(new_cluster):
    counted = new_cluster("n[1-12]", stock=True, ghost=True)
    counted.generate_fabric(*FABRIC)
    counted.boot()
    job = hold(counted, "n1", 10)
    assert "IDX" not in counted.job(job)
    (fits,) = ask(counted, "place", "--live", "-N1", "-wn1", status=1)["better"]
    assert (ids(fits), fits["free_at"]) == ([job], end_of(counted, job))
