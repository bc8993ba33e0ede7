"""show and export, without Slurm."""

import json
import os
import pty
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from rig.browser import evaluate
from rig.programs import BIN, generate_map, railyard, railyard_json, run

HOSTILE = "</script><img src=x onerror=errors.push('ran')>\"\\N &lt; \x1b[2J\x9b\n} y=1 #"
HOSTILE_SHOWN = "</script><img src=x onerror=errors.push('ran')>\"\\N &lt; ?[2J???} y=1 #"


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    """Two pods of two groups of four nodes on four rails, with a fault in each group."""
    size = "--pods 2 --groups 2 --nodes-per-group 4 --rails 4 --gpus 8"
    faults = "--slow n2:1 --swap n6:2 --dead n9:0 --lost-uplink n13:3"
    return generate_map(tmp_path_factory.mktemp("faulty"), *size.split(), *faults.split())


@pytest.fixture(scope="module")
def hostile(faulty):
    """The same map, with markup and control characters in every kind of name."""
    rail_map = json.loads(faulty.read_text())
    for switch in rail_map["switches"]:
        switch["name"] = HOSTILE + switch["name"]
    for finding in rail_map["findings"]:
        finding["message"] = HOSTILE
    node = rail_map["nodes"][1]
    node["name"] = re.sub("[\x1b\n]", "?", HOSTILE)
    node["ports"][1]["hca"] = rail_map["nodes"][0]["ports"][1]["hca"] = HOSTILE
    path = faulty.with_name("hostile.json")
    path.write_text(json.dumps(rail_map))
    return path


def export(rail_map, form, *options):
    return railyard("export", "--map", rail_map, "--format", form, *options).stdout


def rows(*arguments):
    return [line.split() for line in railyard("show", *arguments, "-h").stdout.splitlines()]


def test_show_marks_each_fault_under_its_group_and_rail(faulty):
    assert rows("--map", faulty) == [
        ["group1", "0", "4", ".", "1s", ".", ".", "n[1-4]"],
        ["group2", "0", "4", ".", ".", "1c", "1c", "n[5-8]"],
        ["group3", "1", "4", "1d", ".", ".", ".", "n[9-12]"],
        ["group4", "1", "4", ".", ".", ".", "!", "n[13-16]"],
    ]
    text = railyard("show", "--map", faulty).stdout
    assert "16 nodes, 4 rails, 4 groups, 2 pods, 3 tiers" in text
    assert "s ports slow" in text and "4 findings" in text


def test_show_json_keeps_the_stable_interface(faulty):
    view = railyard_json("show", "--map", faulty)
    facts = [view[key] for key in ("shape", "rail_optimized", "rails", "tiers", "pods")]
    assert facts == ["fat-tree", True, 4, 3, 2]
    assert [group["name"] for group in view["groups"]] == [f"group{g}" for g in (1, 2, 3, 4)]
    assert view["groups"][2]["nodes"] == ["n9", "n10", "n11", "n12"]
    assert view["groups"][2]["rails"][0]["ports"]["down"] == 1


def test_show_gives_every_port_of_the_named_nodes(faulty):
    table = rows("--map", faulty, "-n", "N2,n[6-7]")
    assert len(table) == 12
    assert table[1][:6] == ["n2", "rail1", "mlx5_1:1", "2-3", "1xHDR", "slow"]
    (node,) = railyard_json("show", "--map", faulty, "--nodes", "n6")["nodes"]
    assert [port["cabled_rail"] for port in node["ports"]] == ["rail0", "rail1", "rail3", "rail2"]
    assert [finding["kind"] for finding in node["findings"]] == ["crossed_rails"]


def test_the_map_may_come_from_standard_input_or_the_state_folder(faulty, tmp_path):
    expected = railyard("show", "--map", faulty).stdout
    assert railyard("show", "--map", "-", stdin=faulty.read_text()).stdout == expected
    site = {"SLURM_CONF": str(tmp_path / "slurm.conf")}
    (tmp_path / "railyard.conf").write_text(f"StateDir={tmp_path}\n")
    assert "no map yet" in railyard("show", env=site, status=2).stderr
    shutil.copy(faulty, tmp_path)
    assert railyard("show", env=site).stdout == expected


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("show -n n[16-18]", "not in the map: n[17-18]"),
        ("show -n n[1-", "bad host list"),
        ("show -j 7", "needs Slurm"),
        ("export --format dot --nodes n1", "--nodes is for"),
        ("export --format tree --placement n1", "for the format html"),
        ("export --format svg", "expected tree|block"),
    ],
)
def test_bad_requests_are_explained(faulty, arguments, cause):
    refusal = railyard(*arguments.split(), "--map", faulty, status=2)
    assert cause in refusal.stderr and not refusal.stdout


@pytest.mark.parametrize(
    ("env", "colored"),
    [({}, True), ({"NO_COLOR": ""}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)],
)
def test_color_is_for_terminals_that_want_it(faulty, env, colored):
    ours, theirs = pty.openpty()
    command = [BIN / "railyard", "show", "--map", faulty, "--no-slurm"]
    subprocess.run(command, stdout=theirs, env={"TERM": "xterm", **env}, check=True)
    assert (b"\x1b[" in os.read(ours, 65536)) == colored
    os.close(ours)
    os.close(theirs)
    assert "\x1b" not in railyard("show", "--map", faulty, env={"TERM": "xterm"}).stdout


def test_writing_to_dev_stdout_appends_to_the_shells_file(faulty, tmp_path):
    script = '{ echo first; "$0" export --map "$1" --format tree -o /dev/stdout; } >"$2"'
    run("sh", "-c", script, BIN / "railyard", faulty, tmp_path / "out")
    assert (tmp_path / "out").read_text() == "first\n" + export(faulty, "tree")


def test_hostile_names_do_not_reach_the_terminal_or_slurm(hostile):
    for arguments in ([], ["-n", "n[1,6]"]):
        text = railyard("show", "--map", hostile, *arguments).stdout
        assert "<img" in text and re.fullmatch(r"[ -~\n]*", text)
    assert {len(row) for row in rows("--map", hostile, "-n", "n1")} == {8}
    for form in ("tree", "block", "yaml"):
        assert "n[1,3-4]" in export(hostile, form) and "img" not in export(hostile, form)


def test_prometheus_reads_the_metrics(hostile):
    parser = pytest.importorskip("prometheus_client.parser")
    families = parser.text_string_to_metric_families(export(hostile, "prometheus"))
    samples = {family.name: family.samples for family in families}
    assert samples["railyard_nodes"][0].value == 16
    assert samples["railyard_nodes_unhealthy"][0].value == 2
    assert samples["railyard_findings"][0].value == 4
    assert sum(sample.value for sample in samples["railyard_rail_ports"]) == 64
    assert samples["railyard_port_unhealthy"][0].labels == {
        "node": HOSTILE_SHOWN,
        "rail": "rail1",
        "hca": HOSTILE_SHOWN,
        "health": "slow",
    }


def rendered_labels(rail_map):
    dot = shutil.which("dot") or pytest.skip("Graphviz is not installed")
    done = run(dot, "-Tsvg", stdin=export(rail_map, "dot"))
    assert not done.stderr
    return [text.text for text in ElementTree.fromstring(done.stdout).iterfind(".//{*}text")]


def test_graphviz_draws_groups_and_names_as_text(hostile):
    labels = rendered_labels(hostile)
    assert {"group3 (pod 1)", "n[9-12]", HOSTILE_SHOWN[:60] + "..."} <= set(labels)


@pytest.mark.parametrize("name", ["selene-compute.ibnd", "ufm-director-cs8500.ibnd"])
def test_graphviz_draws_large_real_fabrics(public_data, tmp_path, name):
    rail_map = tmp_path / "map.json"
    railyard("discover", "--from", public_data(f"fabrics/{name}"), "-o", rail_map)
    groups = railyard_json("show", "--map", rail_map)["groups"]
    assert {f"{g['name']} (pod {g['pod']})" for g in groups} <= set(rendered_labels(rail_map))


def test_the_page_draws_faults_and_a_job_and_finds_nodes(faulty, tmp_path):
    page = export(faulty, "html", "--placement", "n[3-5]", "--placement", "n16")
    assert not re.search(r"https?:|src=|href=|url\(|@import", page)
    script = """
      const marks = (kind) => all(`.node .${kind}`).map((mark) =>
        `${mark.parentNode.title}:${mark.style.getPropertyValue("--rail")}`);
      const found = (query) => (enter("#search", query), titles(".node.found"));
      const seen = {linked: titles(".node.found"), pods: all("#pods section").length};
      seen.faults = ["slow", "miscabled", "down"].map(marks);
      seen.leaves = all(".leaves .leaf-fault").length;
      seen.job = [titles(".node:has(.job)"), textOf("#drawn p")];
      enter("#job", 1);
      seen.otherJob = marks("job").sort();
      seen.searches = ["N1", "n[9-10],n16", "group2", "5", "n[", "zz"].map(found);
      found("");
      all(".finding").find((entry) => entry.innerText.includes("slow_link")).click();
      seen.clicked = [textOf("#detail h2"), textOf("#detail .unsound"), textOf("#findings h2")];
      all(".node")[15].click();
      seen.chosen = titles(".chosen");
      return seen;"""
    seen = evaluate(page, script, tmp_path, "#find=n7")
    assert seen["linked"] == ["n7"] and seen["pods"] == 2 and seen["leaves"] == 1
    assert seen["faults"] == [["n2:1"], ["n6:2", "n6:3"], ["n9:0"]]
    # Two of the three pairs cross a spine.
    assert seen["job"][0] == ["n3", "n4", "n5"] and "pair hops 0.67" in seen["job"][1]
    assert seen["otherJob"] == ["n16:0", "n16:1", "n16:2", "n16:3"]
    group2 = ["n5", "n6", "n7", "n8"]
    assert seen["searches"][:3] == [["n1"], ["n9", "n10", "n16"], group2]
    assert seen["searches"][3:] == [["n5", "n15"], [], []]
    title, port, findings = seen["clicked"]
    assert title.startswith("n2") and "1xHDR slow" in port and findings == "1 of 4 findings"
    assert seen["chosen"] == ["n16"]


def test_the_page_shows_hostile_names_as_text(hostile, tmp_path):
    script = """
      all(".node")[1].click();
      return [all("img").length, textOf("#detail"), textOf(".finding")];"""
    images, detail, finding = evaluate(export(hostile, "html"), script, tmp_path)
    assert images == 0 and detail.startswith(HOSTILE_SHOWN) and HOSTILE_SHOWN in finding


def test_the_page_stays_readable_at_16384_nodes(tmp_path):
    size = "--pods 16 --groups 32 --nodes-per-group 32 --slow n16000:7"
    railyard("generate", *size.split(), "-o", tmp_path / "dump")
    railyard("discover", "--from", tmp_path / "dump", "-o", tmp_path / "map.json")
    script = """
      const main = document.querySelector("main");
      const visible = (selector) => {
        const box = document.querySelector(selector).getBoundingClientRect();
        return box.width >= 3 && box.top > 0 && box.bottom < innerHeight && box.right < innerWidth;
      };
      const seen = [all(".node").length, main.scrollWidth - main.clientWidth];
      seen.push(main.scrollHeight / innerHeight);
      seen.push(visible("#overview .faulty"), visible(".node .slow"));
      enter("#search", "n16000");
      return [...seen, visible(".node .slow")];"""
    page = export(tmp_path / "map.json", "html")
    nodes, overflow, screens, in_overview, before, after = evaluate(page, script, tmp_path)
    assert (nodes, overflow, in_overview, before, after) == (16384, 0, True, False, True)
    assert screens < 8
