"""`railyard doctor` on a site's files, beside a script that answers for the controller."""

import json
import os
import time

import pytest

from rig.programs import BUILD, generate_map, railyard, railyard_json

DAY = 86400


class Site:
    def __init__(self, folder):
        self.folder = folder
        generate_map(folder, "--groups=1", "--nodes-per-group=2")
        (folder / "bin").mkdir()
        scontrol = folder / "bin" / "scontrol"
        scontrol.write_text(f'#!/bin/sh\ncase "$*" in *config) /bin/cat {folder}/running;; esac\n')
        scontrol.chmod(0o755)
        (folder / "railyard.conf").write_text(f"StateDir={folder}\nLldpDir={folder}/tables\n")
        self.configure("topology/tree")

    def configure(self, topology):
        plugins = (
            f"PluginDir={BUILD}/lib/railyard/slurm:/usr/lib/slurm\nTopologyPlugin={topology}\n"
        )
        (self.folder / "slurm.conf").write_text(
            f"SlurmctldHost=head\nStateSaveLocation={self.folder}\nNodeName=n[1-3]\n{plugins}"
        )
        (self.folder / "running").write_text(
            f"SLURM_VERSION=24.11.6\n{plugins}".replace("=", " = ")
        )

    def check(self, name):
        env = {"SLURM_CONF": str(self.folder / "slurm.conf"), "PATH": str(self.folder / "bin")}
        checks = railyard_json("doctor", env=env, status=1)["checks"]
        return next(check for check in checks if check["check"] == name)


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def test_a_map_is_fresh_until_the_daemon_s_own_deadline(site):
    usual = {"version": 1, "problem": "", "structure_changed_at": 0}

    def freshness(seconds_left):
        now = int(time.time())
        times = {"swept_at": now, "confirmed_at": now - 180, "fresh_until": now + seconds_left}
        (site.folder / "status.json").write_text(json.dumps(usual | times))
        return site.check("freshness")

    assert freshness(60)["outcome"] == "ok"
    stale = freshness(-1)
    assert stale["outcome"] == "failed"
    assert stale["message"] == (
        "stale: a scan confirmed the map 3 minutes ago; its faults no longer count"
    )


def test_an_old_or_empty_lldp_table_is_named_with_its_age(site):
    railyard("generate", "--groups=1", "--nodes-per-group=2", "--lldp", site.folder / "tables")
    table = site.folder / "tables" / "leaf-g1-r0.json"

    def at_age(seconds):
        os.utime(table, (time.time() - seconds,) * 2)
        return site.check("lldp_tables")

    fresh, old = at_age(3 * 3600), at_age(30 * DAY)
    assert fresh["outcome"] == "ok" and f"{table}, is 3.0 hours old" in fresh["message"]
    assert old["outcome"] == "warning" and f"{table}, is 30 days old" in old["message"]
    table.write_text("")
    empty = at_age(600)
    assert empty["outcome"] == "warning" and f"10 minutes old: {table}" in empty["message"]


def test_a_plugin_that_is_configured_but_not_loaded_points_at_the_slurm_version(site):
    (site.folder / "clustername").touch()
    found = site.check("select_plugin")
    assert found["outcome"] == "failed" and "built for Slurm 24.11.6" in found["fix"]


def test_away_from_the_controller_the_plugin_is_unknown_rather_than_failed(site):
    found = site.check("select_plugin")
    assert found["outcome"] == "unknown" and "on the controller" in found["fix"]


@pytest.mark.parametrize("plugin", ["topology/block", "topology/ring", "topology/torus3d"])
def test_a_site_s_blocks_are_never_to_be_overwritten(site, plugin):
    site.configure(plugin)
    (site.folder / "topology.conf").write_text("BlockName=a Nodes=n1\nBlockName=b Nodes=n2\n")
    found = site.check("topology_conf")
    assert found["outcome"] == ("warning" if plugin == "topology/block" else "unknown")
    assert "export" not in found.get("fix", "")
    assert site.check("topology_plugin")["fix"] == "Use `railyard show`."


@pytest.mark.parametrize(("below", "joined"), [(["l[1-2]", "l[1-2]"], True), (["l1", "l2"], False)])
def test_the_advised_tree_joins_the_nodes_that_the_site_s_tree_joins(site, below, joined):
    (site.folder / "topology.conf").write_text(
        "SwitchName=l1 Nodes=n1\nSwitchName=l2 Nodes=n2\n"
        f"SwitchName=s1 Switches={below[0]}\nSwitchName=s2 Switches={below[1]}\n"
    )
    assert ("--one-root" in site.check("topology_conf")["fix"]) == joined


def test_only_the_nodes_on_a_wrong_leaf_or_in_a_wrong_pod_are_blamed(site):
    generate_map(site.folder, "--pods=2", "--groups=2")

    def check(*lines):
        lines = (*lines, "c Nodes=n[17-24]", "d Nodes=n[25-32]", "top Switches=p,q")
        (site.folder / "topology.conf").write_text("".join(f"SwitchName={x}\n" for x in lines))
        found = site.check("topology_conf")
        return found["outcome"], found["message"]

    leaves, pods = ("a Nodes=n[1-8]", "b Nodes=n[9-16]"), ("p Switches=a,b", "q Switches=c,d")
    assert check(*leaves, *pods)[0] == "ok"
    assert check("a Nodes=n[1-7,9]", "b Nodes=n[8,10-16]", *pods) == (
        "failed",
        "its leaves differ from the groups of n[8-9]",
    )
    assert check(*leaves, "p Switches=a", "q Switches=b,c,d") == (
        "failed",
        "its pods differ from those of n[9-16]",
    )


@pytest.mark.parametrize("form", ["block", "yaml"])
@pytest.mark.parametrize("racks", [0, 4])
def test_blocks_and_topology_yaml_are_compared_with_the_map(site, form, racks):
    rail_map = generate_map(site.folder, "--pods=2", "--groups=2", f"--domain-size={racks}")
    site.configure("topology/block")
    file = site.folder / ("topology.yaml" if form == "yaml" else "topology.conf")
    railyard("export", "--map", rail_map, "--format", form, "-o", file)
    assert site.check("topology_conf")["outcome"] == "ok"
    file.write_text(file.read_text().replace("n[1-", "n[9,2-").replace("n[9-", "n[1,10-"))
    found = site.check("topology_conf")
    assert found["outcome"] == "warning" and found["message"].endswith("domains of n[1,9]")


def test_a_topology_yaml_with_no_tree_or_blocks_is_not_judged(site):
    (site.folder / "topology.yaml").write_text("- topology: plain\n  flat: true\n")
    assert site.check("topology_conf")["outcome"] == "unknown"


ISLANDS = """- topology: apart
  tree: {switches: [{switch: a, nodes: n1}, {switch: b, nodes: n2}]}
- topology: joined
  tree: {switches: [{switch: a, nodes: n1}, {switch: b, nodes: n2}, {switch: c, children: "a,b"}]}
- topology: racks
  block: {block_sizes: 1, blocks: [{block: a, nodes: n1}, {block: b, nodes: n2}]}
- topology: plain
  flat: true
- topology: round
  ring: {rings: [{ring: a, nodes: "n[1-2]"}]}
"""


@pytest.mark.parametrize(
    ("default", "partitions", "outcome"),
    [
        ("", [], "ok"),
        ("joined", [], "warning"),
        ("racks", ["Nodes=ALL"], "warning"),
        ("plain", ["Nodes=n[1-3]"], "warning"),
        ("round", [], "unknown"),
        ("racks", ["Nodes=n1", "Nodes=n2"], "ok"),
        ("plain", ["Nodes=n3", "Nodes=n[1-2] Topology=apart"], "ok"),
        ("apart", ["Nodes=ALL", "Nodes=n[1-2] Topology=joined"], "warning"),
    ],
)
def test_islands_are_checked_against_each_partition_s_topology(site, default, partitions, outcome):
    generate_map(site.folder, "--islands=2", "--groups=1", "--nodes-per-group=1")
    text = ISLANDS.replace(f": {default}\n", f": {default}\n  cluster_default: true\n")
    (site.folder / "topology.yaml").write_text(text)
    with (site.folder / "slurm.conf").open("a") as file:
        file.writelines(f"PartitionName=p{i} {keys}\n" for i, keys in enumerate(partitions))
    found = site.check("islands")
    assert found["outcome"] == outcome
    assert ("n1 and n2" in found["message"]) == (outcome == "warning")
    assert "topology.conf" not in found.get("fix", "")
