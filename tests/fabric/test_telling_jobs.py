"""What running jobs and the site's program hear of faults, with real Slurm on ibsim."""

import json
import re

import pytest

from rig.guide import recipe
from rig.programs import next_second, railyard, wait_for

WHOLE = "--gpus-per-node=4"
LINE = "begun on this job's paths"
LISTEN = """#!/bin/bash
trap 'echo {0} got USR1' USR1
echo {0} is ready
while :; do sleep 3600 & wait; done
"""
#: Its child must outlive a signal for the whole step.
TASK = LISTEN.format("task").replace("sleep 3600", "(trap '' USR1; exec sleep 3600)")


class Site:
    """n[1-4] and n[5-8] are the two groups, with a leaf for each of four rails."""

    def __init__(self, cluster, simulate, stock):
        self.cluster = cluster
        self.settings = {"CollectInventories": "no", "CounterRate": 0, "HoldBackPercent": 100}
        fabric = ("--groups=2", "--nodes-per-group=4", "--rails=4", "--gpus=4")
        inventory = f"--inventory={cluster.state_dir}/inventory"
        self.daemon = simulate(cluster, *fabric, inventory, **self.settings)
        self.program("task", TASK)
        self.daemon.start()
        tree = railyard("export", "--map", self.daemon.map, "--format=tree").stdout
        (cluster.dir / "topology.conf").write_text(tree)
        cluster.append(
            "slurm.conf",
            "SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1",
            "PartitionName=trial Nodes=ALL",
            "PartitionName=legacy Nodes=ALL",
        )
        cluster.boot()
        if not stock:
            wait_for(lambda: "rail" in cluster.out("scontrol", "show", "topology"), "the map")

    def program(self, name, text):
        (self.cluster.dir / name).write_text(text)
        (self.cluster.dir / name).chmod(0o755)
        return self.cluster.dir / name

    def output(self, job):
        path = self.cluster.dir / f"slurm-{job}.out"
        return path.read_text() if path.exists() else ""

    def wait_for_output(self, job, words, count=1):
        wait_for(lambda: self.output(job).count(words) >= count, f"{words!r} from job {job}")

    def start(self, nodes, *options, tasks=0):
        script = LISTEN.format("shell")
        if tasks:
            script = script.replace("while", "srun ./task &\nwhile")
        job = self.cluster.out("sbatch", "--parsable", "-w", nodes, *options, stdin=script)
        if not any(option.startswith("--array") for option in options):
            self.wait_for_output(job, "is ready", 1 + tasks)
        return job

    def mark(self, node, rail, reason="bad"):
        self.cluster.run("railyard", "mark", node, f"rail{rail}", "--reason", reason)

    def type(self, line):
        self.daemon.subnet.type(line)
        self.daemon.sweep()

    def flap(self, fault, repair):
        """Twice more, after which the link is damped."""
        for _ in range(2):
            self.type(repair)
            self.daemon.subnet.sweep()
            self.daemon.sweep()
            self.type(fault)

    def stored(self, name):
        return json.loads((self.daemon.state_dir / name).read_text())

    def settle(self):
        """Until railyardd has done all that it will for the faults in its log."""

        def settled():
            faults, notices = self.stored("faults.json")["faults"], self.stored("notices.json")
            keys = (f"{fault['id']}@{fault['first_seen']}" for fault in faults)
            return all(notices["faults"].get(key) for key in keys) and not notices["jobs"]

        wait_for(settled, "the notices to go out")

    def expect(self, job, lines, shell=0, tasks=0):
        wanted = {LINE: lines, "shell got USR1": shell, "task got USR1": tasks}
        for words, count in wanted.items():
            self.wait_for_output(job, words, count)
        self.settle()
        assert {words: self.output(job).count(words) for words in wanted} == wanted


@pytest.fixture
def new_site(new_cluster, simulate):
    return lambda stock=False: Site(new_cluster("n[1-8]", gpus=4, stock=stock), simulate, stock)


def test_each_fault_reaches_the_jobs_that_meet_it_once(new_site):
    site = new_site()
    daemon = site.daemon
    shell = site.start("n[1-2]", WHOLE, "--rails-signal=B:USR1", tasks=2)
    steps = site.start("n[3-4]", WHOLE, "--rails-signal=sigusr1", tasks=2)
    quiet = site.start("n[5-6]", WHOLE)
    other_rail = site.start("n[7-8]", "--gpus-per-node=1", "--rails-signal=B:USR1")
    unused = min({0, 1, 2, 3}.difference(*site.cluster.gpus(other_rail).values()))
    next_second()

    cable = daemon.cabling.cable("n2", 1)
    site.type(f"Unlink {cable}")
    site.expect(shell, lines=1, shell=1)
    assert re.search(rf"missing_rail: .*n2.*'railyard explain {shell}'", site.output(shell))
    site.flap(f"Unlink {cable}", f"ReLink {cable}")
    assert [finding["kind"] for finding in daemon.findings()] == ["flapping_link"]
    site.expect(shell, lines=1, shell=1)
    site.expect(steps, lines=0)

    sweeps = daemon.sweeps()
    site.mark("n[3-4]", 0, "$(touch owned) %s\x1b[2J")
    site.expect(steps, lines=1, tasks=2)
    assert "2 faults have" in site.output(steps)
    assert "($(touch owned) %s?[2J)" in site.output(steps)
    assert daemon.sweeps() == sweeps

    daemon.stop()
    leaf = daemon.cabling.leaf("n5", unused)
    daemon.subnet.type(f'Error "{leaf}" 100')
    daemon.start()
    site.expect(quiet, lines=1)
    assert "missing_leaf" in site.output(quiet)
    site.flap(f'Error "{leaf}" 100', f'Error "{leaf}" 0')
    assert "missing_leaf" not in [finding["kind"] for finding in daemon.findings()]
    site.expect(quiet, lines=1)
    site.expect(other_rail, lines=0)
    site.expect(shell, lines=1, shell=1)
    site.expect(steps, lines=1, tasks=2)


def test_jobs_with_no_verdict_hear_of_uplinks_and_of_a_mark_during_a_sweep(new_site):
    site = new_site(stock=True)
    cluster, daemon = site.cluster, site.daemon
    across, inside = site.start("n[4-5]"), site.start("n[1-2]")
    next_second()
    leaf = daemon.cabling.leaf("n4", 2)
    uplink = f'"{leaf}"[{daemon.cabling.uplinks(leaf)[0][0]}]'
    site.type(f"Unlink {uplink}")
    site.flap(f"Unlink {uplink}", f"ReLink {uplink}")
    site.expect(across, lines=1)
    site.expect(inside, lines=0)

    endless = site.program("endless", f"#!/bin/sh\ntouch {cluster.dir}/began\nexec sleep 3600\n")
    daemon.configure(**site.settings, FabricProgram=endless)
    daemon.signal("HUP")
    wait_for((cluster.dir / "began").exists, "the sweep to begin")
    site.mark("n2", 2)
    site.expect(inside, lines=1)


def test_what_cannot_be_told_now_is_told_later_but_not_to_later_jobs(new_site):
    site = new_site()
    cluster, daemon = site.cluster, site.daemon
    early = site.start("n[1-2]", "--rails-signal=B:USR1")
    paused = site.start("n[1,5]", "--rails-signal=B:USR1")
    cluster.run("scontrol", "suspend", paused)
    daemon.stop()
    site.mark("n1", 2)
    next_second()
    late = site.start("n[1-2]", "--rails-signal=B:USR1")
    cluster.stop_daemon(cluster.controller_pid())
    daemon.start()
    wait_for(lambda: site.stored("notices.json")["faults"], "the mark to be seen")
    daemon.stop()

    cluster.start_controller()
    daemon.once()
    site.wait_for_output(early, "shell got USR1")
    daemon.start()
    cluster.run("scontrol", "resume", paused)
    site.expect(paused, lines=1, shell=1)
    site.expect(early, lines=1, shell=1)
    site.expect(late, lines=0)


def test_every_kind_of_job_is_told_as_its_mode_allows(new_site):
    site = new_site()
    cluster = site.cluster
    modes = ("PartitionName=trial Mode=shadow", "PartitionName=legacy Mode=off")
    cluster.append("railyard.conf", *modes)
    site.daemon.sweep()
    # The array's last task has the array's own id, by which scancel would signal them all.
    array = site.start("n[1-2]", "--array=1-2", "--rails-signal=B:10", "-o", "slurm-%A_%a.out")
    site.wait_for_output(f"{array}_1", "is ready")
    site.wait_for_output(f"{array}_2", "is ready")
    parts = site.start("n3", ":", "-w", "n1", "--rails-signal=B:USR1")
    by_comment = site.start("n[1-2]", "--comment=x --rails-signal=B:USR1")
    two_steps = "#!/bin/sh\nsrun ./task : ./task\necho goes on\nsleep 3600\n"
    options = ("-w", "n1", "--rails-signal=KILL", ":", "-w", "n2")
    killed = cluster.out("sbatch", "--parsable", *options, stdin=two_steps)
    site.wait_for_output(killed, "is ready", 2)
    asked = site.start("n[1-2]", "-p", "trial", "--rails-signal=B:USR1")
    unasked = site.start("n[1-2]", "-p", "trial")
    off = site.start("n[1-2]", "-p", "legacy", "--rails-signal=B:USR1")
    alone = site.start("n1", "--rails-signal=B:USR1")
    cluster.allocate("-w", "n[1-2]")
    for name, *command in (("srun", "./task"), ("salloc", "srun", "./task")):
        log = cluster.dir / f"slurm-{name}.out"
        cluster.spawn(name, "-w", "n[1-2]", "--rails-signal=USR1", *command, log=log)
        site.wait_for_output(name, "is ready", 2)

    site.mark("n1", 0)
    for job in (f"{array}_1", f"{array}_2", parts, by_comment, asked):
        site.expect(job, lines=1, shell=1)
    for job in ("srun", "salloc"):
        site.expect(job, lines=1, tasks=2)
    site.wait_for_output(killed, "goes on")
    for job in (unasked, off, alone):
        site.expect(job, lines=0)


def test_the_guides_job_checkpoints_and_comes_back_on_sound_nodes(new_site):
    site = new_site()
    cluster = site.cluster
    site.program("train", "#!/bin/sh\necho training on $SLURMD_NODENAME\nexec sleep 3600\n")
    site.program("checkpoint", "#!/bin/sh\necho saved\n")
    job = cluster.out("sbatch", "--parsable", "-N2", WHOLE, stdin=recipe("When a fault begins"))
    site.wait_for_output(job, "training", 2)
    victim, sound = max(cluster.gpus(job)), cluster.out("scontrol", "show", "topology")
    site.mark(victim, 3)
    cluster.wait_for_state(job, "PENDING")
    wait_for(lambda: cluster.out("scontrol", "show", "topology") != sound, "the mark in Slurm")
    next_second()
    cluster.run("scontrol", "update", f"JobId={job}", "StartTime=now")
    site.wait_for_output(job, "training", 4)
    assert victim not in cluster.gpus(job)
    assert site.output(job).count("saved") == 1

    site.mark(min(cluster.gpus(job)), 0)
    site.wait_for_output(job, "saved", 2)


def test_a_fault_that_is_gone_when_its_job_resumes_is_told_only_if_it_returns(new_site):
    site = new_site()
    cluster = site.cluster
    job, witness = (
        site.start(nodes, WHOLE, "--rails-signal=B:USR1") for nodes in ("n[1-2]", "n[3-4]")
    )
    next_second()
    cluster.run("scontrol", "suspend", job)
    site.mark("n1", 0)
    wait_for(
        lambda: json.loads((cluster.state_dir / "notices.json").read_text())["jobs"], "a notice"
    )
    cluster.run("railyard", "mark", "n1", "rail0", "--clear")
    site.daemon.sweep()
    cluster.run("scontrol", "resume", job)
    site.mark("n3", 0)
    site.wait_for_output(witness, "got USR1")
    assert LINE not in site.output(job)
    site.mark("n1", 0)
    site.wait_for_output(job, LINE)


def test_a_bad_signal_is_refused_and_a_good_one_is_not_inherited(new_site):
    cluster = new_site().cluster
    for value in ("USR3", "0", "65", "B:", "USR1@60", "R:USR1", "-1", ""):
        said = cluster.run("sbatch", f"--rails-signal={value}", "--wrap=true", status=None)
        assert said.returncode != 0
        assert f"such as USR1 or B:USR1, not '{value}'" in said.stderr
    for command in ("salloc", "srun"):
        said = cluster.run(command, "--rails-signal=B:USR1", "true", status=None)
        assert said.returncode != 0
        assert "only sbatch has a batch shell" in said.stderr
    assert cluster.out("squeue", "--noheader", "--states=all") == ""

    step = cluster.run("salloc", "srun", "--rails-signal=USR1", "true")
    assert "give --rails-signal to sbatch or salloc" in step.stderr
    unread = cluster.allocate("--comment=--rails-signal=LOUD")
    assert cluster.verdict(unread)["ignored"] == "--rails-signal=LOUD"
    child = cluster.out("salloc", "--rails-signal=TERM", "sbatch", "--parsable", "--wrap=sleep 999")
    assert "signal" not in wait_for(lambda: cluster.verdict(child), "the verdict")


def test_the_sites_program_gets_each_finding_and_holds_nothing_up(new_site):
    site = new_site()
    cluster, daemon = site.cluster, site.daemon
    program = site.program(
        "a $hook",
        f"#!/bin/sh\ncd {cluster.dir}\ncat >>heard\n[ ! -e hang ] || sleep 3600\nexit 3\n",
    )
    daemon.configure(**site.settings, FindingProgram=program, FindingTimeout="1h")
    daemon.sweep()
    job = site.start("n[1-2]", WHOLE)
    site.start("n[5-6]", WHOLE)
    # As a job's comment it is text, whatever `scontrol show job` makes of it.
    site.start("n8", "--comment=x\n\nJobId=99 JobState=RUNNING\n   NodeList=n[1-2]")

    def heard(count):
        def read():
            path = cluster.dir / "heard"
            text = path.read_text() if path.exists() else ""
            return text.count("\n") >= count and list(map(json.loads, text.splitlines()))

        return wait_for(read, f"{count} findings")

    site.type(f"Unlink {daemon.cabling.cable('n2', 1)}")
    (first,) = heard(1)
    (listed,) = daemon.findings()
    for member in ("id", "kind", "message", "node", "hca", "severity"):
        assert first[member] == listed[member]
    user = cluster.out("id", "-un")
    assert first["jobs"] == [
        {"id": int(job), "name": job, "user": user, "partition": "all", "hosts": "n[1-2]"}
    ]
    wait_for(lambda: "has failed with status 3" in daemon.log.read_text(), "the failure")

    (cluster.dir / "hang").touch()
    site.mark("n7", 0)
    assert heard(2)[1]["jobs"] == []
    site.mark("n1", 3)
    site.expect(job, lines=2)
    daemon.sweep()
    assert len(heard(2)) == 2

    assert daemon.stop() == 0
    daemon.configure(**site.settings, FindingProgram=program, FindingTimeout=1)
    assert "FindingTimeout of 1 s" in daemon.once().stderr
    (cluster.dir / "hang").unlink()
    daemon.configure(**site.settings, FindingProgram=program)
    cluster.stop_daemon(cluster.controller_pid())
    site.mark("n3", 0)
    cluster.run("railyard", "silence", "--nodes=n3", "--for=1h", "--reason=known")
    site.mark("n4", 0)
    daemon.once()
    assert [(each["node"], each["jobs"] is None) for each in heard(1)[-2:]] == [
        ("n1", False),
        ("n4", True),
    ]

    program.chmod(0o777)
    assert "writable by everyone" in daemon.once(status=2).stderr
