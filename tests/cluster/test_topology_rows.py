"""`scontrol show topology` with the topology plugin."""

import json
import re
import shutil

import pytest

from rig.cluster import PLUGINS
from rig.programs import generate_map, wait_for

FABRIC = ("--groups", 3, "--nodes-per-group", 4)


def shown(cluster, *selection):
    """The stock lines, and the rail rows as dictionaries."""
    lines = cluster.out("scontrol", "show", "topology", *selection).splitlines()
    rows = [dict(w.split("=", 1) for w in line.split()) for line in lines if "Health=" in line]
    return [line for line in lines if "Health=" not in line], rows


def rows_when(cluster, condition):
    return wait_for(lambda: condition(rows := shown(cluster)[1]) and [rows], "the rail rows")[0]


def install(cluster, rail_map):
    shutil.copy(rail_map, cluster.state_dir / "next")
    (cluster.state_dir / "next").rename(cluster.map)


def placements(cluster, *options):
    """Where a series of jobs lands that makes the stock search weigh several switches."""
    requests = (["-N3"], ["-N2", "--switches=1"], ["-N3", "-wn4"], ["-N4", "--gpus-per-node=2"])
    jobs = [cluster.allocate("--gres=gpu:8", *options, *r) for r in requests[:3]]
    jobs.append(cluster.allocate(*options, *requests[3]))
    held = [cluster.gpus(job) for job in jobs]
    cluster.cancel(jobs)
    reservation = ("reservationname=r", "users=root", "starttime=now", "duration=5", "nodecnt=5")
    cluster.run("scontrol", "create", "reservation", *reservation)
    reserved = re.findall(r"Nodes=(\S+)", cluster.out("scontrol", "show", "reservation"))
    cluster.run("scontrol", "delete", "reservation", "r")
    return held, reserved


@pytest.fixture(scope="module")
def sound_map(tmp_path_factory):
    return generate_map(tmp_path_factory.mktemp("sound"), *FABRIC)


@pytest.fixture(scope="module")
def stock(module_cluster):
    cluster = module_cluster("n[1-12]", stock=True)
    cluster.generate_fabric(*FABRIC)
    cluster.boot()
    return cluster


@pytest.fixture(scope="module")
def shared(module_cluster):
    cluster = module_cluster("n[1-12]")
    cluster.generate_fabric(*FABRIC)
    cluster.boot()
    return cluster


@pytest.fixture
def cluster(shared, sound_map):
    install(shared, sound_map)
    rows_when(shared, lambda rows: [row["Health"] for row in rows] == ["ok"] * 24)
    return shared


def test_every_rail_of_every_group_follows_the_stock_lines(cluster, stock):
    lines, rows = shown(cluster)
    assert lines == shown(stock)[0]
    dump = (cluster.state_dir / "fabric.ibnd").read_text()
    for number, row in enumerate(rows):
        group, rail = divmod(number, 8)
        assert row["Nodes"] == f"n[{4 * group + 1}-{4 * group + 4}]"
        assert row["LinkSpeed"] == "200"
        cabled = re.search(rf'^Ca.*"n{4 * group + 1} mlx5_{rail}"\n.*lmc \d+ "([^"]+)"', dump, re.M)
        assert row["Switches"] == cabled[1]
    assert len({row["SwitchName"] for row in rows}) == 24


def test_rows_can_be_chosen_by_name_or_node(cluster):
    rows = shown(cluster)[1]
    switch, node = ("switch=", "node=") if cluster.version() >= (25, 5) else ("", "")
    assert shown(cluster, switch + rows[9]["SwitchName"]) == ([], [rows[9]])
    assert shown(cluster, node + "n6")[1] == rows[8:16]


def test_health_changes_with_no_reconfigure(cluster, tmp_path):
    install(cluster, generate_map(tmp_path, *FABRIC, "--slow", "n6:2", "--dead", "n12:7"))
    rows = rows_when(cluster, lambda rows: rows[10]["Health"] != "ok")
    assert [n for n, row in enumerate(rows) if row["Health"] != "ok"] == [10, 23]
    assert (rows[10]["Slow"], rows[23]["Down"]) == ("n6", "n12")


def test_rows_grow_and_shrink_with_the_map_and_outlast_a_reconfigure(cluster, tmp_path):
    for groups in (6, 2):
        install(cluster, generate_map(tmp_path / str(groups), "--groups", groups))
        rows = rows_when(cluster, lambda rows, wanted=8 * groups: len(rows) == wanted)
    cluster.run("scontrol", "reconfigure")
    assert shown(cluster)[1] == rows


def test_rows_do_not_change_scheduling(cluster, stock):
    assert placements(cluster, "--rails=off") == placements(stock)


def test_rows_are_harmless_to_the_stock_select_plugin(new_cluster, stock):
    cluster = new_cluster("n[1-12]", stock=True)
    (cluster.dir / "plugins").mkdir()
    shutil.copy(PLUGINS / "slurm" / "topology_tree.so", cluster.dir / "plugins")
    cluster.replace("slurm.conf", "PluginDir=", f"PluginDir={cluster.dir / 'plugins'}:")
    cluster.generate_fabric(*FABRIC)
    cluster.boot()
    assert len(shown(cluster)[1]) == 24
    assert placements(cluster) == placements(stock)


def test_without_a_good_map_or_when_off_it_is_stock(new_cluster, stock, sound_map):
    cluster = new_cluster("n[1-12]", ghost=True)
    cluster.generate_fabric(*FABRIC)
    cluster.map.unlink()
    cluster.boot()
    assert shown(cluster) == shown(stock)

    cluster.map.write_text(json.dumps({"version": 1, "groups": "none"}))
    cluster.restart_controller()
    assert shown(cluster) == shown(stock)

    install(cluster, sound_map)
    rows_when(cluster, lambda rows: len(rows) == 24)
    cluster.append("railyard.conf", "Mode=off")
    rows_when(cluster, lambda rows: not rows)
    assert shown(cluster) == shown(stock)
