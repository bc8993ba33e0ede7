"""A private cluster of stock Slurm daemons, through contrib/rig/slurm-cluster."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rig.programs import BUILD, RIG, Word, generate_map, railyard, wait_for
from rig.sandbox import Sandbox

#: Holds slurm/ and spank_railyard.so, built for the Slurm under test.
PLUGINS = Path(os.environ.get("RAILYARD_PLUGINS", BUILD / "lib" / "railyard"))
#: slurmctld runs under contrib/rig/with-asan.
SANITIZED = bool(os.environ.get("RAILYARD_SANITIZED"))


def numbers(ranges: str) -> frozenset[int]:
    """The numbers in text such as "0-2,5"."""
    bounds = [part.split("-") for part in ranges.split(",")]
    return frozenset(n for b in bounds for n in range(int(b[0]), int(b[-1]) + 1))


def verdict_in(comment: str) -> dict[str, str]:
    """The pairs in Railyard's line of a job's comment, and its first word as "kind"."""
    words = comment.split()
    pairs = dict(word.split("=", 1) for word in words if "=" in word)
    return {"kind": words[1], **pairs} if words[:1] == ["railyard:"] else {}


class Cluster(Sandbox):
    """Configured but not yet running: edit the files in `dir` as needed, then call `boot`.

    `stock` leaves every Railyard plugin out. Ghost nodes have no slurmd.
    """

    def __init__(
        self,
        folder: Path,
        nodes: str = "n[1-32]",
        stock: bool = False,
        ghost: bool = False,
        gpus: int = 8,
    ) -> None:
        super().__init__(folder)
        self.state_dir = folder / "railyard"
        self.map = self.state_dir / "map.json"
        env = {"PLUGINS": "" if stock else str(PLUGINS / "slurm"), "GPUS": str(gpus)}
        mode = "ghost" if ghost else "real"
        self.run(RIG / "slurm-cluster", "configure", folder, nodes, mode, env=env)
        self.state_dir.mkdir()
        self.append("railyard.conf", f"StateDir={self.state_dir}")
        if not stock:
            self.append("plugstack.conf", f"optional {PLUGINS / 'spank_railyard.so'}")

    def append(self, name: str, *lines: str) -> None:
        """Add lines to slurm.conf, railyard.conf or another file of the cluster."""
        with (self.dir / name).open("a") as file:
            file.writelines(line + "\n" for line in lines)

    def replace(self, name: str, old: str, new: str) -> None:
        text = (self.dir / name).read_text()
        assert old in text, f"{name} lacks {old!r}"
        (self.dir / name).write_text(text.replace(old, new))

    def generate_fabric(self, *options: Word) -> None:
        """Install the map, inventories and topology.conf of a `railyard generate` fabric."""
        generate_map(self.state_dir, *options)
        tree = railyard("export", "--map", self.map, "--format", "tree").stdout
        (self.dir / "topology.conf").write_text(tree)

    def publish_fabric(self, *options: Word) -> None:
        """Replace only the map, as railyardd does, and wait until the controller uses it."""
        rail_map = json.loads(generate_map(self.dir / "next", *options).read_text())
        stamp = max(rail_map["scanned_at"], (self.plugin_status()["map_scanned_at"] or 0) + 1)
        (self.dir / "next" / "map.json").write_text(json.dumps(rail_map | {"scanned_at": stamp}))
        (self.dir / "next" / "map.json").rename(self.map)
        wait_for(lambda: bool(self.plugin_status()["map_scanned_at"] == stamp), "the new map")

    def follow_setup(self) -> str:
        """Make the edits and run the commands that `railyard setup` prints, to the letter."""
        text = self.out("railyard", "setup")
        for step, line in re.findall(r"^\d+\. (.*):\n {4}(.*)", text, re.M):
            if replace := re.fullmatch(r"Replace (.+):(\d+) with", step):
                lines = (self.dir / replace[1]).read_text().split("\n")
                lines[int(replace[2]) - 1] = line
                (self.dir / replace[1]).write_text("\n".join(lines))
            elif step.startswith("Add to "):
                self.append(step.removeprefix("Add to "), line)
            else:
                assert step.endswith("run"), step
                self.run("sh", "-c", line)
        return text

    def plugin_status(self) -> Any:
        """What the select plugin says about itself."""
        return json.loads((self.dir / "state" / "railyard_status.json").read_text())

    def version(self) -> tuple[int, ...]:
        """Slurm's release, such as (24, 11)."""
        return tuple(map(int, re.findall(r"\d+", self.out("sinfo", "-V"))[:2]))

    def boot(self) -> None:
        self.run(RIG / "slurm-cluster", "boot", self.dir, timeout=400)

    def log(self, name: str = "slurmctld") -> str:
        """The log of the controller, or of the named node."""
        return (self.dir / "log" / f"{name}.log").read_text(errors="replace")

    def situation(self) -> str:
        """The queue and the ends of the newest logs, for the report of a failed test."""
        columns = "--format=%i %T %r %S %N %k"
        queue = self.out(
            "sh", "-c", 'timeout 5 squeue "$0"; timeout 5 squeue --steps', columns, status=None
        )
        files = [*self.dir.glob("log/*.log"), *self.dir.glob("slurm-*.out")]
        newest = sorted(files, key=lambda file: file.stat().st_mtime)[-4:]
        lines = queue.splitlines()[:20]
        for file in newest:
            lines += [f"== {file.name}", *file.read_text(errors="replace").splitlines()[-12:]]
        return "\n".join(line[:200] for line in lines)

    def controller_pid(self) -> int:
        """As the sandbox numbers it."""
        return int((self.dir / "slurmctld.pid").read_text())

    def stop_daemon(self, pid: int, signal: str = "TERM") -> None:
        stop = 'kill -"$0" "$1"; while kill -0 "$1" 2>/dev/null; do sleep .05; done'
        self.run("sh", "-c", stop, signal, pid)

    def close(self) -> None:
        try:
            # Leaks are found only at an orderly exit.
            if SANITIZED and (self.dir / "slurmctld.pid").exists():
                self.stop_daemon(self.controller_pid())
        finally:
            super().close()

    def restart_node(self, node: str, *options: Word, prefix: Sequence[Word] = ()) -> None:
        self.stop_daemon(int((self.dir / "spool" / f"{node}.pid").read_text()))
        registered = self.log(node).count("slurmd started on")
        self.run(*prefix, "slurmd", "-N", node, *options)
        wait_for(lambda: self.log(node).count("slurmd started on") > registered, "slurmd to start")

    def restart_controller(self, signal: str = "TERM") -> None:
        self.stop_daemon(self.controller_pid(), signal)
        self.start_controller()

    def launch_controller(self, timeout: float = 90) -> None:
        """Waits for no node, since ghost nodes never register."""
        self.run("slurmctld")
        wait_for(lambda: self.run("sinfo", status=None).returncode == 0, "slurmctld", timeout)

    def start_controller(self) -> None:
        self.launch_controller()
        # Until a node has registered again, Slurm neither uses it nor lets it be undrained.
        wait_for(lambda: "State=UNKNOWN" not in self.out("scontrol", "show", "nodes"), "the nodes")

    def hostnames(self, hostlist: str) -> list[str]:
        if "[" not in hostlist:
            return hostlist.split(",")
        return self.out("scontrol", "show", "hostnames", hostlist).split()

    def allocate(self, *options: Word) -> str:
        """The id of an allocation that starts at once and runs nothing."""
        said = self.run("salloc", "--no-shell", "--immediate=60", *options).stderr
        return str(re.findall(r"Granted job allocation (\d+)", said)[0])

    def submit(self, *options: Word, script: str = "sleep 3600") -> str:
        """The id of a batch job. Its output goes to slurm-ID.out in `dir`."""
        return self.out("sbatch", "--parsable", *options, f"--wrap={script}")

    def job(self, job_id: str) -> str:
        return self.out("scontrol", "--details", "show", "job", job_id)

    def field(self, job_id: str, name: str) -> str:
        """One field of `scontrol show job`, or "". A comment runs to the end of its line."""
        value = r".*" if name.endswith("Comment") else r"\S*"
        found = re.search(rf"(?:^|\s){name}=({value})", self.job(job_id))
        return found[1].strip() if found else ""

    def verdict(self, job_id: str) -> dict[str, str]:
        return verdict_in(self.field(job_id, "SystemComment"))

    def wait_for_state(self, job_id: str, state: str) -> None:
        wait_for(lambda: self.field(job_id, "JobState") == state, f"job {job_id} to be {state}")

    def wait_for_empty_queue(self) -> None:
        wait_for(lambda: not self.out("squeue", "--noheader"), "all jobs to end")

    def gpus(self, job_id: str) -> dict[str, frozenset[int]]:
        """The GPU indices that the job holds on each of its nodes."""
        held: dict[str, frozenset[int]] = {}
        for hosts, gres in re.findall(r" Nodes=(\S+) .*GRES=(\S*)", self.job(job_id)):
            indices = ",".join(re.findall(r"IDX:([\d,-]+)", gres))
            gpus = numbers(indices) if indices else frozenset()
            held |= dict.fromkeys(self.hostnames(hosts), gpus)
        return held

    def gpus_in_use(self) -> int:
        """By the accounting of the nodes themselves."""
        used = self.out("sinfo", "--noheader", "--Node", "--Format=NodeList:80,GresUsed:200")
        rows = {row.strip() for row in used.split("\n")}  # one for each of a node's partitions
        counts = (re.findall(r"gpu(?::[^:,\s]+)??:(\d+)(?:\(|,|\s|$)", n) for n in rows)
        return sum(int(count) for node in counts for count in node)

    def planned_nodes(self) -> set[str]:
        """The idle nodes on which backfill's last cycle planned a queued job."""
        nodes = self.out("scontrol", "--oneliner", "show", "nodes")
        return set(re.findall(r"^NodeName=(\S+) .* State=IDLE\S*PLANNED", nodes, re.MULTILINE))

    def cancel(self, job_ids: Sequence[str] | None = None) -> None:
        """Cancel some jobs, by default all, and wait until they have left the queue."""
        if job_ids is None:
            job_ids = self.out("squeue", "--noheader", "--format=%F").split()
        if job_ids:
            self.run("scancel", *job_ids, status=None)
            queued = ("squeue", "--noheader", "--format=%A %F")
            ending = set(job_ids)
            wait_for(lambda: ending.isdisjoint(self.out(*queued).split()), "jobs to end")
