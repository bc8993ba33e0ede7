"""What slurmctld says of its jobs and nodes at one moment."""

import re
import time
from dataclasses import dataclass

from rig.cluster import Cluster, numbers, verdict_in
from rig.waiting import seconds


def hosts(hostlist: str) -> frozenset[str]:
    """For nodes that are named n1, n2 and so on. Slurm's words for no nodes give none."""
    ranges = ",".join(re.findall(r"\d+(?:-\d+)?", hostlist))
    return frozenset(f"n{number}" for number in numbers(ranges)) if ranges else frozenset()


class Record:
    """One paragraph of `scontrol --details show`."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.fields = dict(reversed(re.findall(r"(?:^|\s)(\w+)=(\S*)", text)))

    def __getitem__(self, name: str) -> str:
        return str(self.fields.get(name, ""))

    def count(self, name: str) -> int:
        """The first number in a field, such as "4-4" or "gres:gpu:8". 0 if it has none."""
        return int([*re.findall(r"\d+", self[name]), "0"][0])


@dataclass(frozen=True)
class Share:
    node: str
    cpus: frozenset[int]
    gpus: frozenset[int]


class Job(Record):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.id = self["JobId"]
        #: For commands, since the number of an array's first record may stand for all its tasks.
        task = self["ArrayTaskId"]
        self.name = f"{self['ArrayJobId']}_{task}" if task.isdigit() else self.id
        self.pending = self["JobState"] == "PENDING"
        self.running = self["JobState"] == "RUNNING"
        self.verdict = verdict_in("".join(re.findall(r"SystemComment=(.*)", text)))
        #: It could have started, and waits for a better placement.
        self.waits = self.pending and "deadline" in self.verdict
        self.kept = hosts(self.verdict.get("keeps", "")) if self.waits else frozenset[str]()

    def time(self, name: str) -> float | None:
        return seconds(self[name]) if self[name][:1].isdigit() else None

    def shares(self) -> list[Share]:
        rows = re.findall(r" Nodes=(\S+) CPU_IDs=(\S+) .*IDX:([\d,-]+)", self.text)
        return [
            Share(node, numbers(cpus), numbers(gpus))
            for nodes, cpus, gpus in rows
            for node in hosts(nodes)
        ]


class Node(Record):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.in_service = not re.search("DOWN|DRAIN|UNKNOWN|NOT_RESPONDING", self["State"])
        self.gpus_used = int(re.findall(r"gpu(?::[^:\s]+)??:(\d+)", self["GresUsed"])[0])


class Snapshot:
    """The jobs are of one instant, and the nodes of the next."""

    def __init__(self, cluster: Cluster) -> None:
        self.taken = time.time()
        show = "for what in jobs nodes; do scontrol --details show $what; echo; done"
        self.text = cluster.out("sh", "-e", "-c", show)
        records = [record.strip() for record in self.text.split("\n\n")]
        jobs = [Job(record) for record in records if record.startswith("JobId=")]
        nodes = [Node(record) for record in records if record.startswith("NodeName=")]
        self.jobs = {job.id: job for job in jobs}
        self.nodes = {node["NodeName"]: node for node in nodes}
        self.pending = [job for job in jobs if job.pending]
        self.running = [job for job in jobs if job.running]
        self.waiting = [job for job in jobs if job.waits]
        #: Some job is on its way to or from its nodes.
        self.busy = bool(re.search("State=\\S*(COMPLETING|CONFIGURING)", self.text))
