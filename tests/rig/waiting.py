"""For the tests of waiting: three groups of four nodes, and a job that would rather have one."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from rig.cluster import Cluster
from rig.programs import wait_for

FABRIC = ("--groups", 3, "--nodes-per-group", 4)
QUICK_SCHEDULERS = "SchedulerParameters=bf_interval=1,batch_sched_delay=0"
#: By default a hop is worth too little for these jobs to wait.
PRICE_OF_A_HOP = "WaitFactor=0.1"
WHOLE = "--gpus-per-node=8"
#: Once the cluster is fragmented, it could start 0.5 pair hops above its ideal.
PATIENT = ("-N4", WHOLE, "--time=600")
FIRST_GROUP = {"n1", "n2", "n3", "n4"}


def fragment(cluster: Cluster, minutes: int = 10, *options: str) -> str:
    """Takes a node of each group. Returns the job on n1, which ends first."""
    cluster.allocate("-N2", "-w", "n[5,9]", WHOLE, "--time=6000")
    return cluster.allocate("-w", "n1", WHOLE, f"--time={minutes}", *options)


def noted(cluster: Cluster, job: str, kind: str) -> dict[str, str]:
    def verdict() -> dict[str, str] | None:
        found = cluster.verdict(job)
        return found if found.get("kind") == kind else None

    return wait_for(verdict, f"job {job} to be noted as {kind}")


def seconds(time: str) -> float:
    return datetime.fromisoformat(time).timestamp()


def assert_starts_without_waiting(cluster: Cluster, job: str) -> None:
    cluster.wait_for_state(job, "RUNNING")
    assert f"JobId={job} waiting" not in cluster.log()


def configure(cluster: Cluster, *lines: str) -> None:
    """Replaces railyard.conf, and waits until the controller has read it."""
    reads = cluster.log().count("railyard.conf again")
    (cluster.dir / "new.conf").write_text("\n".join([f"StateDir={cluster.state_dir}", *lines]))
    (cluster.dir / "new.conf").rename(cluster.dir / "railyard.conf")
    wait_for(lambda: cluster.log().count("railyard.conf again") > reads, "the new settings")


@contextmanager
def settings(cluster: Cluster, *lines: str) -> Iterator[None]:
    before = (cluster.dir / "railyard.conf").read_text().splitlines()
    replaced = ("StateDir=", *(line.split("=")[0] + "=" for line in lines))
    configure(cluster, *(line for line in before if not line.startswith(replaced)), *lines)
    try:
        yield
    finally:
        configure(cluster, *(line for line in before if not line.startswith("StateDir=")))


@contextmanager
def drained(cluster: Cluster, nodes: str) -> Iterator[None]:
    cluster.run("scontrol", "update", f"NodeName={nodes}", "State=DRAIN", "Reason=test")
    try:
        yield
    finally:
        cluster.run("scontrol", "update", f"NodeName={nodes}", "State=UNDRAIN")
