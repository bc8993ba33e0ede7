"""The controller when Railyard's code crashes, its files hang, or its map grows old."""

import json
import os
import time
from pathlib import Path

import pytest

from rig.programs import run, wait_for
from rig.waiting import (
    FABRIC,
    PATIENT,
    PRICE_OF_A_HOP,
    QUICK_SCHEDULERS,
    WHOLE,
    configure,
    fragment,
    noted,
)


@pytest.fixture
def cluster(new_cluster):
    """Not yet booted. Its programs run with mishaps.c."""
    cluster = new_cluster("n[1-12]")
    cluster.generate_fabric(*FABRIC)
    cluster.append("slurm.conf", QUICK_SCHEDULERS)
    cluster.append("railyard.conf", PRICE_OF_A_HOP)
    library = cluster.dir / "mishaps.so"
    run("cc", "-shared", "-fPIC", Path(__file__).with_name("mishaps.c"), "-o", library)
    cluster.env |= {"LD_PRELOAD": str(library), "MISHAPS": str(cluster.dir)}
    return cluster


def doctor(cluster, name):
    checks = json.loads(cluster.out("railyard", "doctor", "--json", status=None))["checks"]
    (check,) = (each for each in checks if each["check"] == name)
    return check


def is_alive(cluster, pid):
    return cluster.run("kill", "-0", pid, status=None).returncode == 0


@pytest.mark.parametrize(("mishap", "signal"), [("crash", "SIGSEGV"), ("abort", "SIGABRT")])
def test_a_crash_in_railyards_code_does_not_repeat(cluster, mishap, signal):
    cluster.boot()
    fragment(cluster)
    waiting = cluster.submit(*PATIENT)
    noted(cluster, waiting, "waiting")
    saved = cluster.dir / "state" / "job_state"
    wait_for(lambda: saved.exists() and b"railyard: waiting" in saved.read_bytes(), "a saved wait")
    pid, cause = cluster.controller_pid(), cluster.dir / f"{mishap}_in_railyard"
    cause.touch()
    cluster.run("timeout", 5, "sbatch", "-N2", WHOLE, "--wrap=true", status=None)
    wait_for(lambda: not is_alive(cluster, pid), "the crash")

    cluster.start_controller()
    cluster.wait_for_state(waiting, "RUNNING")
    assert not cluster.verdict(waiting)
    assert not cluster.verdict(cluster.allocate("-N2", WHOLE))
    record = cluster.dir / "state" / "railyard_crashed"
    assert f"so jobs are placed by stock Slurm. To go on, delete {record}" in cluster.log()
    check = doctor(cluster, "select_plugin")
    assert check["outcome"] == "failed"
    assert f"{signal} on job" in check["message"]
    assert str(record) in check["fix"]

    cause.unlink()
    record.unlink()
    wait_for(lambda: doctor(cluster, "select_plugin")["outcome"] == "ok", "Railyard to go on")
    assert cluster.verdict(cluster.allocate("-N2", WHOLE))["kind"] == "placed"


@pytest.mark.parametrize("signal", ["SEGV", "KILL"])
def test_a_death_outside_railyards_code_leaves_it_on(cluster, signal):
    cluster.boot()
    cluster.allocate("-N2", WHOLE)
    cluster.restart_controller(signal)
    assert cluster.verdict(cluster.allocate("-N2", WHOLE))["kind"] == "placed"


@pytest.mark.parametrize(
    ("path", "said"),
    [("railyard/", "does not answer"), ("state/railyard_history", "cannot write the history")],
)
def test_a_folder_that_hangs_holds_up_no_job_no_stop_no_start_and_not_mode_off(cluster, path, said):
    cluster.env["HANGING"] = f"{cluster.dir}/{path}"
    cluster.boot()
    (cluster.dir / "hang").touch()
    job = cluster.allocate("-N2", WHOLE)
    assert cluster.verdict(job)["kind"] == "placed"
    cluster.cancel([job])
    wait_for(lambda: said in doctor(cluster, "select_plugin")["message"], "doctor to tell")
    configure(cluster, "Mode=off")
    assert not cluster.verdict(cluster.allocate("-N2", WHOLE))
    configure(cluster, PRICE_OF_A_HOP)
    cluster.restart_controller()
    cluster.allocate("-N2", WHOLE)
    (cluster.dir / "hang").unlink()
    wait_for(lambda: doctor(cluster, "select_plugin")["outcome"] == "ok", "the plugin to recover")


def test_settings_that_hang_leave_jobs_to_stock_slurm(cluster):
    cluster.boot()
    cluster.stop_daemon(cluster.controller_pid())
    (cluster.dir / "hang").touch()
    cluster.run("slurmctld", env={"HANGING": f"{cluster.dir}/railyard.conf"})
    assert not cluster.verdict(cluster.allocate("-N2", WHOLE))
    told = "railyard.conf does not answer"
    wait_for(lambda: told in doctor(cluster, "select_plugin")["message"], "doctor to tell")
    cluster.restart_controller()


def test_with_mode_off_railyard_takes_none_of_slurms_locks(cluster):
    cluster.append("railyard.conf", "Mode=off")
    locks = cluster.dir / "locks"
    locks.touch()
    cluster.boot()
    cluster.cancel([cluster.allocate("-N2", WHOLE)])
    time.sleep(2)
    assert locks.read_text() == ""
    configure(cluster, PRICE_OF_A_HOP)
    cluster.allocate("-N2", WHOLE)
    wait_for(locks.read_text, "a lock once it is on")


def test_the_faults_of_a_stale_map_stop_counting_and_its_groups_stay(cluster):
    cluster.generate_fabric(*FABRIC, "--dead", "n1:3")
    cluster.boot()

    def place():
        job = cluster.allocate("-N4", WHOLE, "-xn[6-8,10-12]")
        verdict = cluster.verdict(job)
        cluster.cancel([job])
        return verdict["groups"], "avoided" in verdict

    def advice():
        return cluster.out("railyard", "place", "--live", "-N4", WHOLE, "-wn1")

    assert place() == ("2", True)
    assert "Unhealthy" in advice()
    times = dict.fromkeys(("swept_at", "confirmed_at", "fresh_until", "structure_changed_at"), 1)
    (cluster.dir / "status").write_text(json.dumps({"version": 1, **times}))
    os.rename(cluster.dir / "status", cluster.state_dir / "status.json")
    wait_for(lambda: "the map is stale" in cluster.log(), "the map to expire")
    assert place() == ("1", False)
    assert "Unhealthy" not in advice()
    assert "faults no longer count" in doctor(cluster, "freshness")["message"]
