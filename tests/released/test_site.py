"""A site that a release left behind goes on as it did."""

import json
import os
import shutil

import pytest
from test_answers import RELEASES, assert_holds, interface

from rig.daemon import Cabling, Daemon
from rig.programs import BIN, railyard, railyard_json, run, wait_for
from rig.subnet import Subnet


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


def stored_json(release, name):
    return json.loads((release / name).read_text())


def shown_groups(release):
    return interface(release)["show --map state/map.json --no-slurm --json"]["groups"]


def pairs(text):
    return dict(line.split("=", 1) for line in text.splitlines() if "=" in line)


def task_variables(release):
    """What task 0 of the recorded job saw, less what Railyard only passes on to itself."""
    task = pairs((release / "job.env").read_text())
    # The list of 0.1 left UCX no TCP, so a task that lacked the HCA had no transport.
    task["UCX_NET_DEVICES"] = task["UCX_NET_DEVICES"].removesuffix(",lo") + ",lo"
    return {name: value for name, value in task.items() if not name.startswith("SLURM_")}


def assert_same_variables(seen, release, may_lack):
    """A library gets its list only where it would choose worse without one."""
    for name, value in task_variables(release).items():
        assert seen.get(name, value if name in may_lack else None) == value, name


def stand_ins(release, folder):
    return railyard("stand-in", "--inventory", release / "state/inventory", "-o", folder).stdout


def test_every_released_key_is_still_taken(release, tmp_path):
    text = (release / "railyard.conf").read_text()
    assert pairs(text).keys() == interface(release)["keys"].keys()
    (tmp_path / "railyard.conf").write_text(text)
    env = {"SLURM_CONF": str(tmp_path / "slurm.conf")}
    railyard("discover", "--from", release / "fabric.ibnd", "-o", tmp_path / "map.json", env=env)
    (tmp_path / "railyard.conf").write_text(text + "NoSuchKey=1\n")
    railyard("discover", "--from", release / "fabric.ibnd", "-o", "-", env=env, status=2)


def test_a_capture_s_own_command_makes_the_same_map(release, tmp_path):
    shutil.copy(release / "fabric.ibnd", tmp_path)
    for marks in release.glob("state/railyard_marks.json"):
        shutil.copy(marks, tmp_path)
    replay = stored_json(release, "capture.json")["replay"]
    run("sh", "-c", f'cd "$0"; PATH={BIN}:$PATH; {replay}', tmp_path)
    shown = railyard_json("show", "--no-slurm", "--map", tmp_path / "map.json")
    assert_holds(shown["groups"], shown_groups(release), "groups")


def test_a_running_job_s_plan_gives_its_tasks_the_same_variables(release, tmp_path):
    (tmp_path / "railyard.conf").write_text(stand_ins(release, tmp_path / "nodes"))
    plan = (release / "plan.txt").read_text().strip()
    env = {"SLURM_CONF": str(tmp_path / "slurm.conf")}
    hints = railyard_json("hints", "--plan", plan, "--node=n1", "--gpus=0,1", env=env)
    assert_same_variables(hints["variables"], release, may_lack={"EP_NIC_NAME"})

    # In a step of that job, the release's values still count as Railyard's and not the user's.
    env |= pairs((release / "job.env").read_text())
    env["SLURM_JOB_ID"] = stored_json(release, "explain.json")["job"]
    hints = railyard_json("hints", "--node=n3", "--gpus=0,1", env=env)
    assert (hints["variables"]["RAILYARD_NODE_RANK"], hints["kept"]) == ("1", [])


def test_the_history_and_the_marks_go_on(tmp_path):
    release = RELEASES[1]
    shutil.copytree(release / "state", tmp_path / "railyard")
    shutil.copytree(release / "history", tmp_path / "slurm/railyard_history")
    shutil.copy(release / "railyard_marks.json", tmp_path / "slurm")
    (tmp_path / "railyard.conf").write_text(f"StateDir={tmp_path}/railyard\n")
    (tmp_path / "slurm.conf").write_text(
        f"SlurmUser={os.getuid()}\nStateSaveLocation={tmp_path}/slurm\n"
    )
    site = {"env": {"SLURM_CONF": str(tmp_path / "slurm.conf"), "PATH": "/nowhere"}}
    assert railyard_json("report", **site)["jobs"] == 3
    explained = railyard_json("explain", 3, **site)
    assert_holds(explained, stored_json(release, "explain.json"), "explain")

    railyard("mark", "n5", "mlx5_0", "--reason=new", **site)
    checked = railyard_json("check", status=1, **site)
    by_node = {finding["node"]: finding for finding in checked["findings"]}
    assert by_node.keys() == {"n5", "n7"}
    (_, marked) = stored_json(release, "history/faults.json")["faults"]
    assert by_node["n7"]["first_seen"] == marked["first_seen"]
    assert [finding["reason"] for finding in checked["silenced"]] == ["ticket 12"]


def test_the_controller_places_and_explains_alike_on_the_stored_map(release, new_cluster):
    groups = shown_groups(release)
    cluster = new_cluster(",".join(node for group in groups for node in group["nodes"]))
    shutil.copytree(release / "state", cluster.state_dir, dirs_exist_ok=True)
    tree = interface(release)["export --map state/map.json --format tree"]
    cluster.append("topology.conf", *tree)
    cluster.append("railyard.conf", stand_ins(release, cluster.dir / "nodes"))
    cluster.boot()

    def rows():
        shown = cluster.out("scontrol", "show", "topology")
        return [row.strip() for row in shown.splitlines()]

    wait_for(lambda: len(rows()) > len(tree), "the rail rows")
    for recorded in release.glob("topology.txt"):
        assert rows() == recorded.read_text().splitlines()
    script = "srun -N1 -n1 -wn1 env >env.new && mv env.new env; sleep 3600"
    recorded = stored_json(release, "explain.json")
    order = ["--rails-order=yes"] if recorded.get("ordered") else []
    job = cluster.submit("-N3", "--gpus-per-node=2", "-wn[1,3-4]", *order, script=script)
    wait_for((cluster.dir / "env").exists, "the task")
    seen = pairs((cluster.dir / "env").read_text())
    assert_same_variables(seen, release, {"NCCL_IB_HCA", "NVSHMEM_HCA_LIST", "EP_NIC_NAME"})
    comment = cluster.field(job, "SystemComment").split()
    assert set((release / "comment.txt").read_text().split()) <= set(comment)
    explained = json.loads(cluster.out("railyard", "explain", job, "--json"))
    for of_that_run in ("job", "state", "start", "end"):
        recorded.pop(of_that_run, None)
    assert_holds(explained, recorded, "explain")


def test_railyardd_goes_on_from_the_stored_state(release, sandbox):
    dump = release / "fabric.ibnd"
    sandbox.env["SIM_HOST"] = Cabling(dump).hca("n1", 0)
    daemon = Daemon(Subnet(sandbox, dump))
    shutil.copytree(release / "state", daemon.state_dir)
    daemon.once(status=None)
    status = daemon.status()
    assert (status["problem"], status["structure_changed_at"]) == ("", 0)
    assert status["swept_at"] != stored_json(release, "state/status.json")["swept_at"]
    assert daemon.groups() == {group["name"]: group["nodes"] for group in shown_groups(release)}
    findings = interface(release)["check --map state/map.json --json"]["findings"]
    assert_holds(daemon.findings(), findings, "findings")
    stored = (release / "state/railyard.prom").read_text().splitlines()
    # Those of jobs cover only the last day.
    lasting = [line for line in stored if not line.startswith(("#", "railyard_jobs"))]
    assert {line.rsplit(" ", 1)[0] for line in lasting} <= daemon.metrics().keys()
