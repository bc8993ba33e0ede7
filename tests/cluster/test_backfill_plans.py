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


@pytest.mark.parametrize(
    ("options", "waits"), [("-t7-0", True), ("-t1-0", False), ("-t7-0 --rails=now", False)]
)
def test_a_later_reservation_is_made_only_where_it_saves_more_than_it_delays(
    new_cluster, options, waits
):
    cluster = new_cluster("n[1-12]")
    cluster.generate_fabric(*FABRIC)
    cluster.append("slurm.conf", QUICK_SCHEDULERS)
    cluster.boot()
    cluster.allocate("-N5", "-w", "n[1-2,9-11]", WHOLE, "--time=10-0")
    # Backfill asks again about the time at which another job's plan ends.
    cluster.allocate("-wn12", WHOLE, "--time=55")
    cluster.submit("-wn12", WHOLE, "--time=10")
    first = cluster.allocate("-N3", "-w", "n[3,5-6]", WHOLE, "--time=60")
    second = cluster.allocate("-N2", "-w", "n[7-8]", WHOLE, "--time=70")
    # Two groups in place of one cost 0.2%, which is 20 minutes of a week and 3 of a day.
    large = cluster.submit("-N4", WHOLE, *options.split())
    nodes, blocker = ("n[5-8]", second) if waits else ("n[3-6]", first)
    wait_for(lambda: cluster.field(large, "SchedNodeList") == nodes, "backfill's plan")
    assert cluster.field(large, "StartTime") == cluster.field(blocker, "EndTime")
    assert f"{nodes} from " in cluster.out("railyard", "explain", large, status=1)

    # It keeps nothing meanwhile, so a long job may have the idle node if that is not planned.
    long = cluster.submit(WHOLE, "--time=2-0")
    cluster.wait_for_state(cluster.submit("-wn1", "--time=1"), "RUNNING")
    assert cluster.field(long, "JobState") == ("RUNNING" if waits else "PENDING")
