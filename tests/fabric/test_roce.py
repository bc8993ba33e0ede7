"""RoCE rails, from real lldpd daemons through railyardd to jobs under a real Slurm.

The tests share one cluster and run in order. railyardd has no InfiniBand port here.
"""

import json
import re

import pytest

from rig.ethernet import Ethernet, require_lldpd
from rig.programs import railyard, railyard_json, wait_for
from rig.waiting import noted

GROUPS = [["n1", "n2", "n3"], ["n4", "n5", "n6"]]
TOPOLOGY = """SwitchName=group1 Nodes=n[1-3]
SwitchName=group2 Nodes=n[4-6]
SwitchName=pod0 Switches=group[1-2]
"""


class Site:
    def __init__(self, cluster):
        self.cluster = cluster
        self.ethernet = Ethernet(
            cluster, "--groups=2", "--nodes-per-group=3", "--rails=4", "--gpus=4"
        )
        self.tables = cluster.dir / "switches"
        self.tables.mkdir()
        settings = ("LldpInterval=0", f"LldpDir={self.tables}", "Retest=no", "FlapLimit=0")
        cluster.append("railyard.conf", self.ethernet.settings, *settings, "HoldBackPercent=100")
        self.metrics = cluster.dir / "railyard.prom"
        cluster.append("railyard.conf", f"MetricsFile={self.metrics}")
        (cluster.dir / "topology.conf").write_text(TOPOLOGY)
        cluster.boot()

    def sweep(self, status=0):
        """Gives the log. A starved machine may be too slow for railyardd's ping of Slurm."""
        for _ in range(5):
            done = self.cluster.run("railyardd", "--once", status=None)
            if "Slurm does not answer" not in done.stderr:
                break
        assert done.returncode == status, done.stderr
        return done.stderr

    def show(self, *options):
        return railyard_json("show", "--map", self.cluster.map, *options)

    def findings(self):
        return brief_findings(self.cluster.map)

    def wait_for_row(self, words):
        wait_for(lambda: words in self.cluster.out("scontrol", "show", "topology"), words)

    def hints(self, *options):
        srun = ("srun", *options, "printenv", "RAILYARD_HCAS")
        return set(self.cluster.out(*srun).split())


def brief_findings(rail_map):
    findings = railyard_json("check", "--map", rail_map, status=None)["findings"]
    return [(each["kind"], each.get("node") or each.get("switch")) for each in findings]


@pytest.fixture(scope="module")
def site(module_cluster):
    require_lldpd()
    return Site(module_cluster("n[1-6]", gpus=4))


def test_the_inventory_has_each_ports_neighbor(site):
    inventory = json.loads(site.cluster.out("railyard", "inventory", "--node=n5", "--json"))
    links = [hca["ports"][0]["links"][0] for hca in inventory["hcas"]]
    assert [(link["netdev"], link["up"], link["gbps"]) for link in links] == [
        (f"ens{rail + 1}f0np0", True, 10) for rail in range(4)
    ]
    assert [(link["neighbor"]["name"], link["neighbor"]["port"]) for link in links] == [
        (f"leaf-g2-r{rail}", "swp2") for rail in range(4)
    ]
    assert re.search(
        r"mlx5_3:1 +ens4f0np0 +up +10Gb/s +leaf-g2-r3 +swp2",
        site.cluster.out("railyard", "inventory", "--node=n5"),
    )


def test_railyardd_maps_it_from_the_nodes_alone(site):
    site.sweep()
    shown = site.show()
    assert [group["nodes"] for group in shown["groups"]] == GROUPS
    assert (shown["rails"], shown["islands"], shown["spines_known"]) == (4, 1, False)
    assert site.findings() == []
    site.wait_for_row("Health=")
    # The select plugin reads the map by itself, and may be the later of the two.
    wait_for(lambda: f"loaded {site.cluster.map}" in site.cluster.log(), "the select plugin")
    exported = railyard("export", "--map", site.cluster.map, "--format=tree").stdout
    assert exported.endswith(TOPOLOGY)


def test_jobs_keep_to_a_group_or_span_them_and_get_their_rails(site):
    cluster = site.cluster
    cluster.allocate("--nodelist=n1", "--gpus-per-node=4")
    job = cluster.allocate("-N3", "--gpus-per-node=2")
    assert sorted(cluster.gpus(job)) == GROUPS[1]
    assert cluster.verdict(job)["aligned"] == "yes"
    cluster.cancel()
    whole = ("srun", "-N6", "--gpus-per-node=4", "env")
    variables = cluster.out(*whole).split("\n")
    assert variables.count("RAILYARD_HCAS=mlx5_0:1,mlx5_1:1,mlx5_2:1,mlx5_3:1") == 6
    assert not [line for line in variables if "GID_INDEX" in line]


def test_a_job_waits_for_one_group(site):
    cluster = site.cluster
    cluster.allocate("--nodelist=n4", "--gpus-per-node=4", "--time=6000")
    blocker = cluster.allocate("--nodelist=n1", "--gpus-per-node=4", "--time=10")
    # Two thirds of a hop cost a job of a week 20 minutes.
    job = cluster.submit("-N3", "--gpus-per-node=4", "--time=7-0")
    assert noted(cluster, job, "waiting")["hosts"] == "n[1-3]"
    cluster.cancel([blocker])
    cluster.wait_for_state(job, "RUNNING")
    assert sorted(cluster.gpus(job)) == GROUPS[0]
    cluster.cancel()


def test_a_pulled_cable_is_down_and_jobs_avoid_it(site):
    site.ethernet.do("pull", "n2", "ens2f0np0")
    site.sweep()
    assert site.findings() == [("missing_rail", "n2")]
    site.wait_for_row("Down=n2")
    metric = 'railyard_port_unhealthy{node="n2",rail="rail1",hca="mlx5_1",health="down"} 1'
    assert metric in site.metrics.read_text().splitlines()
    both, left = ("--nodelist=n[1-2]", "--gpus-per-node=4"), {"mlx5_0:1,mlx5_2:1,mlx5_3:1"}
    wait_for(lambda: site.hints(*both) == left, "both nodes to drop the rail")
    job = site.cluster.allocate("-N3", "--gpus-per-node=4")
    assert sorted(site.cluster.gpus(job)) == GROUPS[1]
    site.cluster.cancel()
    site.ethernet.do("plug", "n2", "ens2f0np0")


def test_a_silent_switch_port_is_unknown_and_stays_in_use(site):
    site.ethernet.do("mute", "leaf-g2-r1", "swp3")
    site.sweep()
    assert site.findings() == [("silent_neighbor", "n6")]
    port = site.show("-n", "n6")["nodes"][0]["ports"][1]
    assert (port["health"], port["stale"], port["leaf_port_name"]) == ("ok", True, "swp3")
    site.ethernet.do("unmute", "leaf-g2-r1", "swp3")


def test_the_switches_tables_add_the_spines_and_a_lost_uplink(site):
    site.ethernet.do("pull", "leaf-g1-r2", "swp4")
    site.ethernet.save(site.tables, "[ls]*", "json")
    site.sweep()
    shown = site.show()
    assert (shown["tiers"], shown["spines_known"]) == (2, True)
    assert site.findings() == [("lost_uplinks", "leaf-g1-r2")]
    site.ethernet.do("plug", "leaf-g1-r2", "swp4")
    site.ethernet.save(site.tables, "[ls]*")


@pytest.mark.parametrize(
    ("bad", "cause"),
    [('{"lldp":[{}]}', "the table is empty"), ('{"lldp":[{"interface":', "not valid JSON")],
)
def test_a_bad_table_holds_up_no_sweep_and_doctor_gives_its_age(site, bad, cause):
    table = site.tables / "leaf-g1-r0.json"
    text = table.read_text()
    table.write_text(bad)
    assert re.search(f"passing over .*leaf-g1-r0.json: {cause}", site.sweep())
    # The uplink that the last test pulled is seen to be back.
    assert site.findings() == []
    assert site.show()["tiers"] == 2
    checks = json.loads(site.cluster.run("railyard", "doctor", "--json", status=None).stdout)
    row = next(row for row in checks["checks"] if row["check"] == "lldp_tables")
    assert re.search(f"[0-9]+ seconds? old: .*leaf-g1-r0.json: {cause}", row["message"])
    table.write_text(text)


def test_crossed_cables_are_found_live_and_from_saved_tables(site, tmp_path):
    site.ethernet.do("cross", "n4", "ens1f0np0", "ens3f0np0")
    site.sweep()
    assert site.findings() == [("crossed_rails", "n4")]
    for form, pattern, tiers in [("json0", "*", 2), ("json", "n*", 1), ("json", "leaf*", 2)]:
        tables = site.ethernet.save(tmp_path / f"{form}-{pattern[0]}", pattern, form)
        railyard("discover", "--lldp", tables, "-o", tmp_path / "map.json")
        shown = railyard_json("show", "--map", tmp_path / "map.json")
        assert [group["nodes"] for group in shown["groups"]] == GROUPS
        assert (shown["rails"], shown["tiers"]) == (4, tiers)
        assert brief_findings(tmp_path / "map.json") == [("crossed_rails", "n4")]
    site.ethernet.do("cross", "n4", "ens1f0np0", "ens3f0np0")


def test_a_node_whose_lldpd_has_stopped_keeps_its_place(site):
    site.ethernet.do("stop", "n3")
    assert "n3 have no LLDP neighbor: lldpd does not answer" in site.sweep()
    assert site.findings() == []
    for table in site.tables.iterdir():
        table.unlink()
    site.sweep()
    assert [group["nodes"] for group in site.show()["groups"]] == GROUPS
    assert site.findings() == [("silent_neighbor", "n3")]
