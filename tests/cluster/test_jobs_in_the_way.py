"""The jobs that `place --live` names, on a real controller."""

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


def test_place_names_only_the_nodes_of_hidden_jobs(cluster):
    hold(cluster, "n1", 10, "--gpus-per-node=2")
    (fits,) = ask_as_nobody(cluster, "place", "--live", "-N1", "-wn1", status=1)["better"]
    assert fits["free_at"] is None
    assert fits["jobs"] == [
        {"job": None, "user": None, "state": "hidden", "until": None, "nodes": ["n1"]}
    ]
