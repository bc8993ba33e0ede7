"""Jobs of mixed shapes flow through slurmctld while everything around the plugins goes wrong.

RAILYARD_SOAK_JOBS sets the length. The full soak takes 5000.
"""

import json
import os
import re
import shlex
import shutil
from itertools import cycle
from random import Random

import pytest

from rig.cluster import SANITIZED
from rig.programs import generate_map, wait_for
from rig.requests import common_forms
from rig.subnet import Subnet

JOBS = int(os.environ.get("RAILYARD_SOAK_JOBS", "160"))
BATCH = 10
NODES = 16
FABRIC = ("--groups", 4, "--nodes-per-group", 4)


class Site:
    """A cluster with railyardd on a simulated subnet, and the things that can happen to it."""

    def __init__(self, cluster, folder):
        self.cluster, self.rng, self.pulled, self.kills = cluster, Random(7), None, 0
        cluster.generate_fabric(*FABRIC)
        cluster.append(
            "slurm.conf",
            "SchedulerParameters=bf_interval=1,batch_sched_delay=0,sched_min_interval=0",
            "MinJobAge=2",
        )
        cluster.append("railyard.conf", "ScanInterval=1", "CollectInventories=no", "FlapLimit=0")
        cluster.append("railyard.conf", "WaitFactor=0.1")
        files = f"Name=gpu File={cluster.dir}/dev/nvidia"
        (cluster.dir / "gres.conf").write_text(
            f"NodeName=n[1-8] {files}[0-3] Cores=0-15\n"
            f"NodeName=n[1-8] {files}[4-7] Cores=16-31\n"
            f"NodeName=n[9-16] {files}[0-7]\n"
        )
        # One arena, so that the size of the heap does not depend on how threads happened to meet.
        cluster.env["MALLOC_ARENA_MAX"] = "1"
        self.other_map = generate_map(folder, "--groups", 2, "--rails", 4, "--shuffle-names")
        self.dump = dump = cluster.state_dir / "fabric.ibnd"
        self.adapters = re.findall(r'^Ca\s+\d+ ("\S+")', dump.read_text(), re.M)
        self.subnet = Subnet(cluster, dump)
        cluster.boot()
        self.start_daemon()

    def start_daemon(self):
        script = "railyardd >>railyardd.log 2>&1 & echo $! >railyardd.pid"
        self.subnet.run("sh", "-c", f"cd {self.cluster.dir}; {script}")

    def kill_daemon(self):
        self.cluster.run("sh", "-c", 'kill -9 "$(cat railyardd.pid)"')
        # ibsim has ten places for clients, and never frees that of one that was killed.
        self.kills += 1
        if self.kills % 3 == 0:
            self.subnet.stop()
            self.subnet, self.pulled = Subnet(self.cluster, self.dump), None
        self.start_daemon()

    def replace_map(self):
        shutil.copy(self.other_map, self.cluster.state_dir / "next")
        (self.cluster.state_dir / "next").rename(self.cluster.map)

    def corrupt_map(self):
        text = self.other_map.read_text()
        self.cluster.map.write_text(text[: self.rng.randrange(len(text))])

    def delete_map(self):
        self.cluster.map.unlink(missing_ok=True)

    def pull_cable(self):
        self.restore_cable()
        self.pulled = self.rng.choice(self.adapters)
        self.subnet.type(f"Unlink {self.pulled}[1]")

    def restore_cable(self):
        if self.pulled:
            self.subnet.type(f"ReLink {self.pulled}[1]")
            self.subnet.sweep()
        self.pulled = None

    def clear_marks(self):
        for mark in self.ask("mark")["marks"]:
            self.cluster.run("railyard", "mark", mark["node"], mark["hca"], "--clear")

    def move_mark(self):
        self.clear_marks()
        # The map may be damaged or another fabric's just now.
        port = (f"n{self.rng.randint(1, NODES)}", f"mlx5_{self.rng.randrange(4)}")
        self.cluster.run("railyard", "mark", *port, "--reason=soak", status=None)

    def ask(self, *words):
        return json.loads(self.cluster.out("railyard", *words, "--json"))

    def reconfigure(self):
        self.cluster.run("scontrol", "reconfigure")

    def restart_controller(self):
        """With a queue and a running job, but no launch or ending on its way.

        Slurm can lose those at shutdown. The job then counts as running until its node registers
        again, which with SlurmdTimeout=0 takes longer than this test.
        """
        cluster = self.cluster
        kept = cluster.submit("-N2", "--gpus-per-node=1", "--rails=now", "--priority=TOP", "-t60")
        cluster.wait_for_state(kept, "RUNNING")
        held = cluster.gpus(kept)
        cluster.run("scontrol", "update", "PartitionName=all", "State=DOWN")
        active = ("squeue", "--noheader", "--states=running,completing", "--format=%i")
        wait_for(lambda: cluster.out(*active) == kept, "the short jobs to end")
        cluster.replace("slurm.conf", "State=UP", "State=DOWN")
        cluster.restart_controller()
        # Until a node has registered, its GPUs belong to no socket: see `submit`.
        nodes = ("scontrol", "show", "nodes")
        wait_for(lambda: "SlurmdStartTime=None" not in cluster.out(*nodes), "the nodes to register")
        cluster.replace("slurm.conf", "State=DOWN", "State=UP")
        cluster.run("scontrol", "update", "PartitionName=all", "State=UP")
        assert cluster.gpus(kept) == held
        cluster.cancel([kept])

    def submit(self, count):
        named = common_forms(self.rng, NODES)
        per_socket = named.pop("per-socket")
        # Stock 22.05 books this form twice on nodes whose GPUs belong to no socket.
        forms = [*named.values(), lambda: [*per_socket(), "-xn[9-16]"]]
        verdict = "$(squeue --noheader --job=$SLURM_JOB_ID --Format=system_comment:999)"
        script = f"echo $SLURM_JOB_ID {verdict} >>ran; sleep 0.$((SLURM_JOB_ID % 4))"
        lines = []
        for _ in range(count):
            rails = self.rng.choice(("auto", "auto", "auto", "now", "now", "off"))
            words = ["sbatch", "--parsable", "-o/dev/null", f"-t{self.rng.randint(5, 600)}"]
            words += [f"--rails={rails}", *self.rng.choice(forms)(), f"--wrap={script}"]
            lines.append(shlex.join(words))
        return self.cluster.out("sh", "-e", stdin="\n".join(lines)).split()

    def drain_to(self, length):
        def short_enough():
            return len(self.cluster.out("squeue", "--noheader", "--format=%i").split()) <= length

        try:
            wait_for(short_enough, f"the queue to shrink to {length}", timeout=180)
        except TimeoutError:
            fields = "JobID:6,State:11,Reason:12,NumNodes:4,tres-per-node:14,NodeList,SchedNodes"
            queue = self.cluster.out("squeue", "--sort=-t,i", f"--Format={fields}")
            first = self.cluster.job(queue.split("\n")[1].split()[0])
            nodes = self.cluster.out("sinfo", "--Format=NodeList,StateLong,GresUsed:40,Reason:60")
            pytest.fail("\n".join(("stuck:", queue, first, nodes, self.cluster.log()[-4000:])))

    def controller_kib(self):
        status = self.cluster.out("cat", f"/proc/{self.cluster.controller_pid()}/status")
        return int(re.findall(r"RssAnon:\s+(\d+)", status)[0])


@pytest.mark.skipif(
    bool(os.environ.get("RAILYARD_SLURM_ROOT")), reason="the other Slurm's root has no ibsim"
)
def test_no_job_is_lost_and_nothing_leaks(new_cluster, tmp_path):
    site = Site(cluster := new_cluster(f"n[1-{NODES}]"), tmp_path)
    outside = [site.pull_cable, site.replace_map, site.corrupt_map, site.kill_daemon]
    outside += [site.delete_map, site.restore_cable]
    # A restart would hide a leak, so the controller is left alone in the second half.
    early = cycle([*outside[:3], site.reconfigure, *outside[3:], site.restart_controller])
    late = cycle(outside)
    submitted, sizes = [], []
    while len(submitted) < JOBS:
        second_half = len(submitted) >= JOBS / 2
        submitted += site.submit(BATCH)
        site.move_mark()
        next(late if second_half else early)()
        site.drain_to(2 * BATCH)
        if second_half:
            sizes.append(site.controller_kib())
    site.drain_to(0)

    ran = [line.split() for line in (cluster.dir / "ran").read_text().splitlines()]
    assert sorted(words[0] for words in ran) == sorted(submitted)
    # Only a controller that was restarted with no map may leave a job without a verdict.
    verdicts = {words[0]: " ".join(words[1:]) for words in ran}
    late_verdicts = [verdicts[job] for job in submitted[-(JOBS // 4) :]]
    assert all(verdict.startswith("railyard: placed") for verdict in late_verdicts)
    chosen = sum("placed" in verdict and "stock=" not in verdict for verdict in verdicts.values())
    print(f"Railyard chose the nodes of {chosen} jobs")
    assert chosen > len(submitted) / 2
    with_verdicts = {job for job, verdict in verdicts.items() if "placed" in verdict}
    files = cluster.dir / "state" / "railyard_history" / "jobs"

    def recorded():
        lines = [line for file in files.iterdir() for line in file.read_text().split("\n")[:-1]]
        return [str(run["id"]) for run in map(json.loads, lines) if "hosts" in run]

    wait_for(lambda: with_verdicts <= set(recorded()), "the last records")
    assert len(set(recorded())) == len(recorded()) == site.ask("report")["jobs"]
    assert cluster.gpus_in_use() == 0
    assert cluster.out("sinfo", "--noheader", "--format=%T %C") == "idle 0/512/0/512"
    trouble = "underflow|overallocated|under-allocated|fatal:|the engine failed"
    assert re.findall(f".*(?:{trouble}).*", cluster.log()) == []

    quarter = len(sizes) // 4
    warm, last = max(sizes[quarter : 2 * quarter]), max(sizes[-quarter:])
    print(f"{len(submitted)} jobs; slurmctld's heap went from {warm} KiB to {last} KiB")
    # The heap's size shows only a gross leak in a short soak. Under ASan, where it means nothing,
    # every lost byte is reported instead.
    assert SANITIZED or last <= warm + 2048

    site.restore_cable()
    site.clear_marks()
    topology = ("scontrol", "show", "topology")
    wait_for(lambda: cluster.out(*topology).count("Health=ok") == 32, "the true map to return")
