"""A stock Slurm loads each export, and `railyard show` reads a running one."""

import json
import re

import pytest

from rig.programs import generate_map, railyard

#: Two pods of two groups; Slurm also has cpu1 to cpu4, which are not on the fabric.
FABRIC = ("--pods", "2", "--groups", "2", "--nodes-per-group", "4", "--slow", "n6:1")
NODES = "n[1-16],cpu[1-4]"
GROUPS = {f"group{g + 1}": f"n[{4 * g + 1}-{4 * g + 4}]" for g in range(4)}
GROUPS["unmapped"] = "cpu[1-4]"


def boot_with_export(make_cluster, form, since=(22, 5)):
    cluster = make_cluster(NODES, stock=True)
    if cluster.version() < since:
        pytest.skip(f"this Slurm does not read the form {form}")
    generate_map(cluster.state_dir, *FABRIC)
    file = cluster.dir / ("topology.yaml" if form == "yaml" else "topology.conf")
    railyard("export", "--map", cluster.map, "--format", form, "--nodes", NODES, "-o", file)
    if form == "block":
        cluster.append("slurm.conf", "TopologyPlugin=topology/block")
    cluster.boot()
    return cluster


def shown_groups(cluster, *name):
    text = cluster.out("scontrol", "show", "topology", *name)
    shown = dict(re.findall(r"Name=(\S+) .*Nodes=(\S+)", text))
    return {group: shown.get(group) for group in GROUPS}


def check_jobs_keep_to_groups(cluster, *options):
    """With n1 busy, only a Slurm that knows the groups passes over n2 to n4."""
    cluster.allocate("-w", "n1", "--exclusive", *options)
    job = cluster.allocate("-N4", "--exclusive", "-x", "cpu[1-4]", *options)
    assert cluster.field(job, "NodeList") in GROUPS.values()
    cluster.allocate("-w", "cpu1", *options)


def test_slurm_schedules_on_the_tree(new_cluster):
    cluster = boot_with_export(new_cluster, "tree")
    assert shown_groups(cluster) == GROUPS
    check_jobs_keep_to_groups(cluster)


def test_slurm_schedules_on_the_blocks(new_cluster):
    cluster = boot_with_export(new_cluster, "block", since=(24, 5))
    assert shown_groups(cluster) == GROUPS
    check_jobs_keep_to_groups(cluster)


@pytest.mark.parametrize(("form", "since"), [("block", (24, 5)), ("yaml", (25, 5))])
def test_a_login_node_does_not_let_jobs_scatter_over_racks(new_cluster, form, since):
    cluster = new_cluster("n[1-8],login1", stock=True, gpus=4)
    if cluster.version() < since:
        pytest.skip(f"this Slurm does not read the form {form}")
    generate_map(
        cluster.state_dir, "--nvl72", "--groups=1", "--nodes-per-group=8", "--domain-size=4"
    )
    file = cluster.dir / ("topology.yaml" if form == "yaml" else "topology.conf")
    railyard("export", "--map", cluster.map, "--format", form, "--nodes=n[1-8],login1", "-o", file)
    own = " Topology=railyard-block" if form == "yaml" else ""
    cluster.append("slurm.conf", "TopologyPlugin=topology/block")
    cluster.append("slurm.conf", f"PartitionName=racks Nodes=n[1-8]{own}")
    cluster.append("slurm.conf", "PartitionName=login Nodes=login1")
    cluster.boot()
    cluster.allocate("-plogin")
    for node in ("n1", "n5"):
        cluster.allocate("-pracks", "-w", node, "--exclusive")
    cluster.run("salloc", "--no-shell", "--immediate", "-pracks", "-N4", status=1)
    assert cluster.field(cluster.allocate("-pracks", "-N3"), "NodeList") in ("n[2-4]", "n[6-8]")


def test_slurm_loads_both_topologies_of_the_yaml(new_cluster):
    cluster = boot_with_export(new_cluster, "yaml", since=(25, 5))
    assert shown_groups(cluster, "railyard-tree") == GROUPS
    assert shown_groups(cluster, "railyard-block") == GROUPS
    check_jobs_keep_to_groups(cluster)


def test_show_and_the_page_have_slurms_jobs(new_cluster):
    cluster = boot_with_export(new_cluster, "tree")
    wide = cluster.allocate("-w", "n[3-6]", "--gpus-per-node=2", "-J", "<b>\x1b[2J")
    mixed = cluster.allocate("-w", "n16,cpu1", "--gpus-per-node=8")
    waiting = cluster.submit("--hold")
    cluster.run("scontrol", "update", "NodeName=n9", "State=drain", "Reason=test")

    def show(*options):
        return cluster.out("railyard", "show", *options)

    rows = [line.split() for line in show("--noheader").splitlines()]
    assert [row[-3:-1] for row in rows] == [["2", wide], ["2", wide], ["3", "-"], ["3", mixed]]
    assert json.loads(show("--json"))["groups"][2]["free"] == ["n10", "n11", "n12"]
    assert "FREE" not in show("--no-slurm")
    assert f"mixed; jobs {wide}" in show("-n", "n3")

    job = json.loads(show("-j", wide, "--json"))
    held = {node: sorted(gpus) for node, gpus in cluster.gpus(wide).items()}
    assert {node["name"]: node["gpus"] for node in job["nodes"]} == held
    assert {node["name"]: node["rails"] for node in job["nodes"]} == held
    # Four of the six pairs cross a spine, and the slow rail counts only if the job is on it.
    assert job["groups"] == 2 and job["pair_hops"] == pytest.approx(4 / 6)
    assert ("slow" in show("-j", wide)) == (1 in held["n6"])
    assert "\x1b" not in show("-j", wide)
    assert json.loads(show("-j", mixed, "--json"))["unmapped"] == ["cpu1"]
    assert "PENDING, with no nodes" in show("-j", waiting)
    assert "no job 999" in cluster.run("railyard", "show", "-j", "999", status=2).stderr

    page = cluster.out("railyard", "export", "--format", "html", "--job", "all")
    jobs = json.loads(re.findall(r'json">(.*?)</script>', page, re.DOTALL)[0])["jobs"]
    assert sorted(sorted(job["nodes"]) for job in jobs) == [[2, 3, 4, 5], [15]]
