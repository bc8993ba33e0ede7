"""A site that release 1b01b17 left behind goes on as it did."""

import json
import shutil

from test_answers import INTERFACE, RELEASE, assert_holds

from rig.daemon import Cabling, Daemon
from rig.programs import BIN, railyard, railyard_json, run, wait_for
from rig.subnet import Subnet

SHOWN = INTERFACE["show --map state/map.json --no-slurm --json"]
FINDINGS = INTERFACE["check --map state/map.json --json"]


def pairs(text):
    return dict(line.split("=", 1) for line in text.splitlines() if "=" in line)


#: What task 0 of the recorded job saw, less what Railyard only passes on to itself.
TASK = {
    name: value
    for name, value in pairs((RELEASE / "job.env").read_text()).items()
    if not name.startswith("SLURM_")
}
# The release's list left UCX no TCP, so a task that lacked the HCA had no transport.
TASK["UCX_NET_DEVICES"] += ",lo"


def stand_ins(folder):
    return railyard("stand-in", "--inventory", RELEASE / "state/inventory", "-o", folder).stdout


def test_every_released_key_is_still_taken(tmp_path):
    text = (RELEASE / "railyard.conf").read_text()
    assert pairs(text).keys() == INTERFACE["keys"].keys()
    (tmp_path / "railyard.conf").write_text(text)
    env = {"SLURM_CONF": str(tmp_path / "slurm.conf")}
    railyard("discover", "--from", RELEASE / "fabric.ibnd", "-o", tmp_path / "map.json", env=env)
    (tmp_path / "railyard.conf").write_text(text + "NoSuchKey=1\n")
    railyard("discover", "--from", RELEASE / "fabric.ibnd", "-o", "-", env=env, status=2)


def test_a_capture_s_own_command_makes_the_same_map(tmp_path):
    shutil.copy(RELEASE / "fabric.ibnd", tmp_path)
    replay = json.loads((RELEASE / "capture.json").read_text())["replay"]
    run("sh", "-c", f'cd "$0"; PATH={BIN}:$PATH; {replay}', tmp_path)
    shown = railyard_json("show", "--no-slurm", "--map", tmp_path / "map.json")
    assert_holds(shown["groups"], SHOWN["groups"], "groups")


def test_a_running_job_s_plan_gives_its_tasks_the_same_variables(tmp_path):
    (tmp_path / "railyard.conf").write_text(stand_ins(tmp_path / "nodes"))
    plan = (RELEASE / "plan.txt").read_text().strip()
    env = {"SLURM_CONF": str(tmp_path / "slurm.conf")}
    hints = railyard_json("hints", "--plan", plan, "--node=n1", "--gpus=0,1", env=env)
    assert TASK.items() <= hints["variables"].items()

    # In a step of that job, the release's values still count as Railyard's and not the user's.
    env |= pairs((RELEASE / "job.env").read_text()) | {"SLURM_JOB_ID": "1"}
    hints = railyard_json("hints", "--node=n3", "--gpus=0,1", env=env)
    assert (hints["variables"]["RAILYARD_NODE_RANK"], hints["kept"]) == ("1", [])


def test_the_controller_places_and_explains_alike_on_the_stored_map(new_cluster):
    cluster = new_cluster("n[1-8]")
    shutil.copytree(RELEASE / "state", cluster.state_dir, dirs_exist_ok=True)
    cluster.append("topology.conf", *INTERFACE["export --map state/map.json --format tree"])
    cluster.append("railyard.conf", stand_ins(cluster.dir / "nodes"))
    cluster.boot()

    def rows():
        shown = cluster.out("scontrol", "show", "topology")
        return [row.strip() for row in shown.splitlines()]

    wait_for(lambda: len(rows()) > 3, "the rail rows")
    assert rows() == (RELEASE / "topology.txt").read_text().splitlines()
    script = "srun -N1 -n1 -wn1 env >env.new && mv env.new env; sleep 3600"
    job = cluster.submit("-N3", "--gpus-per-node=2", "--exclude=n[2,5-8]", script=script)
    wait_for((cluster.dir / "env").exists, "the task")
    # On these nodes NCCL needs no list.
    seen = pairs((cluster.dir / "env").read_text())
    assert {name for name, value in TASK.items() if seen.get(name) != value} == {"NCCL_IB_HCA"}
    assert "NCCL_IB_HCA" not in seen
    comment = cluster.field(job, "SystemComment").split()
    assert set((RELEASE / "comment.txt").read_text().split()) <= set(comment)
    explained = json.loads(cluster.out("railyard", "explain", job, "--json"))
    assert_holds(explained, json.loads((RELEASE / "explain.json").read_text()), "explain")


def test_railyardd_goes_on_from_the_stored_state(sandbox):
    dump = RELEASE / "fabric.ibnd"
    sandbox.env["SIM_HOST"] = Cabling(dump).hca("n1", 0)
    daemon = Daemon(Subnet(sandbox, dump))
    shutil.copytree(RELEASE / "state", daemon.state_dir)
    daemon.once(status=None)
    status = daemon.status()
    assert (status["problem"], status["structure_changed_at"]) == ("", 0)
    assert status["swept_at"] != 1798200057
    assert daemon.groups() == {group["name"]: group["nodes"] for group in SHOWN["groups"]}
    assert_holds(daemon.findings(), FINDINGS["findings"], "findings")
    stored = (RELEASE / "state/railyard.prom").read_text().splitlines()
    assert {line.rsplit(" ", 1)[0] for line in stored if line[0] != "#"} <= daemon.metrics().keys()
