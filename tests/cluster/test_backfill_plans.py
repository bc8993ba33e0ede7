"""What backfill reserves for a large job that must queue, with Railyard and with stock Slurm."""

import pytest

from rig.programs import wait_for
from rig.waiting import FABRIC, QUICK_SCHEDULERS, WHOLE


@pytest.mark.parametrize("stock", [False, True], ids=["railyard", "stock"])
def test_a_queued_job_gets_a_compact_reservation_that_later_jobs_keep_off(new_cluster, stock):
    cluster = new_cluster("n[1-12]", stock=stock)
    cluster.generate_fabric(*FABRIC)
    cluster.append("slurm.conf", QUICK_SCHEDULERS)
    cluster.boot()
    cluster.allocate("-N4", "-w", "n[3-4,11-12]", WHOLE, "--time=6000")
    # Its end frees a whole group, and half of each of the others.
    blocker = cluster.allocate("-N5", "-w", "n[1,5-7,9]", WHOLE, "--time=60")
    large = cluster.submit("-N4", WHOLE, "--time=600")
    wait_for(lambda: cluster.field(large, "SchedNodeList") == "n[5-8]", "backfill's plan")
    assert cluster.field(large, "StartTime") == cluster.field(blocker, "EndTime")

    # Three nodes are idle, but these would still run at the planned start.
    first, second, third = (cluster.submit(WHOLE, "--time=600") for _ in range(3))
    # Backfill comes to this one after them.
    short = cluster.submit(WHOLE, "--time=10")
    cluster.wait_for_state(short, "RUNNING")
    assert {cluster.field(job, "NodeList") for job in (first, second)} == {"n2", "n10"}
    assert cluster.field(third, "JobState") == "PENDING"
    assert cluster.field(short, "NodeList") == "n8"
