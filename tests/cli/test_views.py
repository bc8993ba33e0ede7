"""show and export, without Slurm."""

import json
import os
import pty
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from rig.browser import Browser
from rig.history import cost, history, job
from rig.programs import BIN, generate_map, railyard, railyard_json, run, wait_for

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


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    opened = Browser(tmp_path_factory.mktemp("browser"))
    yield opened
    opened.close()


def test_the_page_draws_faults_and_a_job_and_finds_nodes(faulty, browser):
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
    browser.open(page, "#find=n7")
    seen = browser.run(script)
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


def test_the_page_colors_links_by_their_measured_load(faulty, browser, tmp_path):
    rail_map = shutil.copy(faulty, tmp_path)
    browser.open(export(rail_map, "html"), "#color=load")
    assert browser.value('[all(".load").length, all("#color")[0].parentNode.hidden]') == [0, True]

    nodes = {"n1": [0, 40, None, 100], "n2": [5, 5, 5, 5], "gone": [1]}
    load = {"version": 1, "measured_at": 60, "nodes": nodes, "switches": {"leaf-g1-r1": 90}}
    (tmp_path / "load.json").write_text(json.dumps(load))
    browser.open(export(rail_map, "html"))
    assert browser.value('all(".load").length') == 0
    seen = browser.run("""
      enter("#color", "load");
      const colors = (css) => all(css).map((mark) => getComputedStyle(mark).backgroundColor);
      const loads = (css) => all(css).map((mark) => mark.style.getPropertyValue("--load"));
      const seen = {n1: loads("[title=n1] .load"), leaves: loads(".measured"), hash: location.hash};
      seen.shades = new Set(colors("[title=n1] .load").concat(colors(".measured"))).size;
      seen.faults = all(".node .slow").length;
      all(".node")[0].click();
      seen.detail = all("#detail tr").map((row) => row.cells[4].innerText);
      enter("#color", "health");
      seen.left = all(".load").length;
      return seen;""")
    assert seen == {
        "n1": ["0%", "40%", "100%"],
        "leaves": ["90%"],
        "hash": "#color=load",
        "shades": 4,
        "faults": 1,
        "detail": ["Load", "0%", "40%", "unknown", "100%"],
        "left": 0,
    }

    (tmp_path / "load.json").write_text("{")
    assert "load is left out" in railyard("export", "--map", rail_map, "--format=html").stderr


def test_a_domain_on_the_page_leads_to_its_nodes_and_their_findings(tmp_path, browser):
    options = ("--nvl72", "--groups=2", "--nodes-per-group=3", "--domain-size=2")
    rail_map = generate_map(tmp_path, *options, "--degraded-nvlink=n4")
    browser.open(railyard("export", "--map", rail_map, "--format=html").stdout)
    assert browser.value('titles(".domain.leaf-fault")') == ["nvl1: 2 nodes, 1 not healthy"]
    browser.click('all(".domain")[1]')
    assert browser.value('[titles(".node.found"), location.hash]') == [["n3", "n4"], "#find=nvl1"]
    assert "n4 has degraded NVLink" in browser.value('textOf("#findings")')
    browser.click('all(".node")[3]')
    assert "NVLink domain nvl1: slow" in browser.value('textOf("#detail")')


def test_the_page_shows_hostile_names_as_text(hostile, browser):
    script = """
      const finding = textOf(".finding");
      all(".node")[1].click();
      return [all("img").length, textOf("#detail"), finding];"""
    browser.open(export(hostile, "html"))
    images, detail, finding = browser.run(script)
    assert images == 0 and detail.startswith(HOSTILE_SHOWN) and HOSTILE_SHOWN in finding


def test_the_page_stays_readable_at_16384_nodes(browser, tmp_path):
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
    browser.open(export(tmp_path / "map.json", "html"))
    nodes, overflow, screens, in_overview, before, after = browser.run(script)
    assert (nodes, overflow, in_overview, before, after) == (16384, 0, True, False, True)
    assert screens < 8


def listed(browser):
    """The messages of the findings that the side panel shows."""
    return browser.value('all(".finding > span").map((message) => message.textContent)')


def test_a_search_survives_a_copied_link_a_reload_and_back(faulty, browser):
    page = export(faulty, "html")
    browser.open(page)
    browser.press("/", *"n[2-3]", "Enter")
    link = browser.value("location.hash")
    browser.press("Tab", "/", *"n9", "Enter")
    assert (link, browser.value("location.hash")) == ("#find=n[2-3]", "#find=n9")
    browser.reload()
    assert browser.value('titles(".node.found")') == ["n9"]
    browser.back()
    assert browser.value('[titles(".node.found"), all("#search")[0].value]') == [
        ["n2", "n3"],
        "n[2-3]",
    ]
    browser.back()
    assert browser.value('titles(".found")') == [] and len(listed(browser)) == 4
    browser.open(page, link)
    assert browser.value('titles(".node.found")') == ["n2", "n3"]


def test_a_switch_is_marked_with_its_own_findings_and_unknown_names_are_listed(faulty, browser):
    (lost,) = railyard_json("check", "--map", faulty, "--kind=lost_uplinks", status=1)["findings"]
    spine = lost["cables"][0]["peer"]
    browser.open(export(faulty, "html"))
    for name, findings in (("leaf-g4-r3", 1), ("LEAF-g4-r2", 0), (spine, 1)):
        browser.run(f'enter("#search", "{name}")')
        (title,) = browser.value('all(".switch.found").filter(inView).map((one) => one.title)')
        assert title.endswith(name.lower())
        assert listed(browser) == [lost["message"]] * findings
    browser.run('enter("#search", "n[15-18],nowhere")')
    assert browser.value('textOf("#matches")').split("\n")[::2] == [
        "Found 2 nodes",
        "Nothing matches n17, n18, nowhere",
    ]


def test_on_selene_a_leaf_shows_no_neighbor_s_fault_and_a_spine_s_finding_leads_to_it(
    public_data, browser, tmp_path
):
    rail_map = tmp_path / "map.json"
    railyard("discover", "--from", public_data("fabrics/selene-compute.ibnd"), "-o", rail_map)
    findings = railyard_json("check", "--map", rail_map, status=1)["findings"]
    assert any("LG03-06" in finding["message"] for finding in findings)
    browser.open(export(rail_map, "html"), "#find=LG03-02")
    assert browser.value('all(".switch.found").filter(inView).length') == 1
    assert listed(browser) == [f["message"] for f in findings if "LG03-02" in f["message"]]
    tiers = {one["name"]: one["tier"] for one in json.loads(rail_map.read_text())["switches"]}
    position, finding = next((i, f) for i, f in enumerate(findings) if tiers[f["switch"]] == 2)
    browser.press("Escape")
    browser.click(f'all(".finding")[{position}]')
    marked = browser.value('all(".switch.found").filter(inView).map((one) => one.title)')
    assert marked == [finding["switch"]] and finding["message"] in listed(browser)


def test_a_clicked_node_s_ports_and_findings_come_into_view(browser, tmp_path):
    faults = [f"--slow=n{node}:{node % 8}" for node in range(1, 31, 2)]
    browser.open(export(generate_map(tmp_path, *faults), "html", "--placement", "n[1-9]"))
    browser.run('all("aside")[0].scrollTop = 1e6')
    browser.click('all(".node")[28]')
    assert browser.value('all("#detail tr, .finding").map(inView)') == [True] * (1 + 8 + 1)
    (message,) = listed(browser)
    assert "from n29 mlx5_5" in message and browser.value("location.hash") == "#open=n29"


def test_severity_rails_and_the_placement_are_labeled_and_no_highlight_hides_a_fault(
    faulty, browser
):
    browser.open(export(faulty, "html", "--placement", "n[1-2,13]"))
    look = """all(".node .slow, .node .down, .leaf-fault, .faulty").map((fault) => {
      const style = getComputedStyle(fault);
      const dimmed = getComputedStyle(fault.closest(".group") ?? fault).opacity;
      return [style.backgroundColor, style.borderTopColor, dimmed, inView(fault)];
    })"""
    plain = browser.value(look)
    assert len(plain) > 8 and [seen[2:] for seen in plain[:3]] == [["1", True]] * 3
    for query in ("n2", "group3", "leaf-g4-r3"):
        browser.run(f'enter("#search", "{query}")')
        assert browser.value(look) == plain
    browser.press("Escape")
    texts = "all(%r).map((one) => one.innerText)"
    assert browser.value(texts % ".severity") == ["fault"] * 4
    assert browser.value(texts % ".rails b")[:4] == ["R0", "R1", "R2", "R3"]
    assert browser.value(texts % ".badge") == ["2 placed", "1 placed"]
    assert browser.value('textOf("#placed")') == "rails used by n[1-2,13]"


def test_the_keyboard_alone_opens_a_node_and_copies_its_repair(faulty, browser):
    browser.open(export(faulty, "html"))

    def tab_to(selector):
        for _ in range(12):
            browser.press("Tab")
            if browser.value(f"document.activeElement.matches({selector!r})"):
                return
        pytest.fail(f"Tab never reaches {selector}")

    tab_to(".node")
    browser.press("ArrowDown", "ArrowRight", "Enter")
    assert browser.value('textOf("#detail h2")').startswith("n6")
    tab_to(".finding")
    browser.press("Enter")
    assert browser.value("[location.hash, document.activeElement.className]") == [
        "#find=n6",
        "finding",
    ]
    tab_to(".copy")
    browser.press("Enter")
    wait_for(lambda: browser.value('textOf(".copy")') == "Copied", "the copy")
    (message,) = listed(browser)
    assert browser.value("await navigator.clipboard.readText()") == f"crossed_rails: {message}"


def test_the_report_s_page_plots_each_step_and_shows_names_as_text(browser, tmp_path):
    stock, ours = cost(pair_hops=1), cost("would_")
    jobs = [job(n, start=3600 * n, verdict=f"shadow {stock} {ours}") for n in (1, 2, 4)]
    jobs += [job(5, start=3600 * 4, gpus=48, partition=HOSTILE)]
    page = railyard("report", "--history", history(tmp_path, jobs), "--format=html").stdout
    assert not re.search(r"https?:|<script src=|href=|url\(|@import", page)
    browser.open(page)
    heights = """all("figure:first-child .step b").map((bar) => bar.offsetHeight).filter(Boolean)"""
    low, same, high = browser.value(heights)
    assert low == same and high == pytest.approx(4 * low, abs=3)
    assert browser.value('[all("img").length, document.body.scrollWidth <= innerWidth]') == [
        0,
        True,
    ]
    assert "<img src=x" in browser.value('textOf("#tables")')
    assert "better for 3 and worse for 0" in browser.value('textOf("#shadow")')


def real_map(public_data, folder, name):
    railyard("discover", "--from", public_data(f"fabrics/{name}"), "-o", folder / "map.json")
    return folder / "map.json"


def checked(rail_map, *filters):
    found = railyard_json("check", "--map", rail_map, *filters, status=None)["findings"]
    return sorted(finding["message"] for finding in found)


def test_the_page_show_and_check_agree_on_a_node_below_faulty_spines(
    public_data, browser, tmp_path
):
    rail_map = real_map(public_data, tmp_path, "selene-compute.ibnd")
    expected = checked(rail_map, "-n", "luna-0030")
    (node,) = railyard_json("show", "--map", rail_map, "-n", "luna-0030")["nodes"]
    browser.open(export(rail_map, "html"), "#find=luna-0030")
    assert len(expected) == 4
    assert sorted(listed(browser)) == sorted(f["message"] for f in node["findings"]) == expected


def test_a_switch_has_every_finding_that_names_it_and_is_its_own_cause(
    public_data, browser, tmp_path
):
    rail_map = real_map(public_data, tmp_path, "topograph-ndr-4rail.ibnd")
    everything = checked(rail_map)
    names = [switch["name"] for switch in json.loads(rail_map.read_text())["switches"]]
    browser.open(export(rail_map, "html"))
    for part in ("IBLEAF-03-08", "IBLEAF-04-08", "IBLEAF-01-01", "IBSPINE-06"):
        (name,) = [name for name in names if part in name]
        browser.run(f'enter("#search", "{part}")')
        expected = [message for message in everything if name in message]
        assert (
            expected and sorted(listed(browser)) == checked(rail_map, "--switch", name) == expected
        )
    assert browser.value('titles(".found.leaf-fault")') == [name]
    said = railyard("check", "--map", rail_map, "--switch", name, status=1).stdout.split("\n\n")[0]
    assert browser.value('all(".cause").map((cause) => cause.lastChild.data)') == [said]
    assert said.startswith(f"{name} is the likely cause of 3 findings")


def test_a_domain_a_group_and_a_part_of_a_name_list_their_nodes(tmp_path, browser):
    options = ("--nvl72", "--groups=4", "--nodes-per-group=3", "--domain-size=2")
    browser.open(export(generate_map(tmp_path, *options, "--degraded-nvlink=n4"), "html"))
    assert browser.value('all(".node .inside").filter(inView).map((m) => m.parentNode.title)') == [
        "n4"
    ]
    for query, names in {
        "1": ["group1", "nvl1", "n1", "n10", "n11", "n12"],
        "group1": ["n1", "n2", "n3"],
        "nvl1": ["n3", "n4 (fault)"],
    }.items():
        browser.run(f'enter("#search", "{query}")')
        shown = browser.value('all(".names button").map((name) => name.innerText)')
        assert [name for name in shown if "-" not in name] == names
    browser.click('all(".names button")[1]')
    assert (
        browser.value('[textOf("#detail h2").slice(0, 2), document.activeElement.title]')
        == ["n4"] * 2
    )


@pytest.fixture(scope="module")
def tall(tmp_path_factory):
    """A page of several screens, with more findings than fit beside it."""
    faults = [f"--slow=n{node}:1" for node in range(1, 1000, 48)] + ["--missing-leaf=n1000:2"]
    size = ("--pods=4", "--groups=16", "--nodes-per-group=16")
    rail_map = generate_map(tmp_path_factory.mktemp("tall"), *size, *faults)
    return export(rail_map, "html", "--placement", "n[1-16]")


def test_size_back_and_escape_keep_the_place_and_the_focus(tall, browser):
    where = (
        '[...all("main, aside").map((pane) => pane.scrollTop), document.activeElement.innerText]'
    )
    browser.open(tall)
    browser.run('all(".group")[40].scrollIntoView(); enter("#size", "large")')
    assert browser.value('inView(all(".group h3")[40])')
    browser.run('enter("#search", "n900"); enter("#size", "medium")')
    assert browser.value('inView(all(".node.found")[0])')
    browser.press("Escape")
    browser.run('all(".finding")[15].focus()')
    before = browser.value(where)
    assert min(before[:2]) > 0
    browser.press("Enter")
    assert browser.value(where)[:2] != before[:2]
    browser.back()
    wait_for(lambda: browser.value(where) == before, "the earlier place")
    browser.press("Enter")
    top = browser.value(where)[0]
    browser.press("Escape")
    assert browser.value(where)[::2] == [top, before[2]]
    assert browser.value("inView(document.activeElement)")


def test_a_critical_group_and_a_found_node_of_a_placement_stand_out(tall, browser):
    browser.open(tall, "#find=n3&job=length")
    colors = "all(%r).map((one) => getComputedStyle(one).backgroundColor)"
    tiles = browser.value(colors % "#overview b")
    # n1000 is in the 63rd group of 16 nodes.
    assert tiles.count(tiles[62]) == 1
    found, others = (browser.value(colors % f".node{s} .job") for s in (".found", ":not(.found)"))
    assert found and others and set(found).isdisjoint(others)


def test_on_a_narrow_screen_a_node_s_details_open_in_view(tall, browser):
    with browser.narrowed(640):
        browser.open(tall)
        browser.click('all(".node")[500]')
        assert browser.value('all("#detail tr, .chosen").map(inView)') == [True] * (1 + 8 + 1)


def report_page(folder, *options):
    return railyard("report", "--history", folder, "--format=html", *options).stdout


def test_the_report_s_page_leads_with_the_result_and_marks_the_end_of_shadow_mode(
    browser, tmp_path
):
    watched = f"shadow {cost()} slowdown=1.25 {cost('would_')} would_slowdown=1"
    jobs = [job(n, 86400 * n, watched) for n in (1, 2)]
    jobs += [job(n, 86400 * n, f"placed {cost()} slowdown=1 waited={100 * n}") for n in (4, 8)]
    history(tmp_path, [*jobs, job(9, v=2)])
    browser.open(report_page(tmp_path, "--partition=gpu"))
    assert browser.value('textOf("main")').startswith("With Railyard on, jobs lost none of 32.0")
    assert browser.value('textOf("h1")') == "Placement report: only partition gpu"
    assert "Left out: 1 record" in browser.value('textOf("#damaged")')
    days = 'titles("figure:first-child .%s").map((title) => title.slice(0, 10))'
    assert browser.value(days % "in-shadow") == ["1970-01-02", "1970-01-03"]
    assert browser.value(days % "after-shadow") == ["1970-01-05"]
    totals = browser.value('textOf("#totals")')
    assert "10 min\nMean chosen wait" in totals and "20 min\nTotal chosen wait" in totals


def test_the_report_s_tables_sort_all_rows_and_begin_with_who_lost_most(browser, tmp_path):
    jobs = [job(n, uid=70000 + n, gpus=16 + n) for n in range(2, 151)]
    jobs.append(job(1, uid=70001, verdict=f"placed {cost()} slowdown=2"))
    browser.open(report_page(history(tmp_path, jobs)))
    first = 'all("#tables section:last-child td")[0].innerText'
    assert browser.value(first) == "70001"
    browser.click(
        'all("#tables section:last-child button").find((b) => b.innerText == "GPU-hours")'
    )
    assert browser.value(first) == "70150"
    browser.press("Enter")
    assert browser.value(first) == "70001"
