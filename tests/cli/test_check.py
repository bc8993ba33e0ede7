"""railyard check as a list of work, with mark and silence, on a site where no daemon runs."""

import contextlib
import fcntl
import json
import os
import pty
import re
import struct
import subprocess
import termios
from concurrent.futures import ThreadPoolExecutor

import pytest

from rig.history import cost, history, job
from rig.programs import BIN, SOURCE, generate_map, railyard, railyard_json, wait_for

SIZE = ("--groups=4", "--nodes-per-group=4", "--rails=2")


class Site:
    def __init__(self, folder, *faults):
        self.map = generate_map(folder / "railyard", *SIZE, *faults)
        self.saved = folder / "state"
        self.saved.mkdir()
        (folder / "railyard.conf").write_text(f"StateDir={self.map.parent}\n")
        (folder / "slurm.conf").write_text(
            f"SlurmUser={os.getuid()}\nStateSaveLocation={self.saved}\n"
        )
        self.env = {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": "/nowhere"}

    def run(self, *words, **options):
        return railyard(*words, env=self.env, **options)

    def json(self, *words):
        return railyard_json(*words, env=self.env, status=None)

    def kinds(self, *filters):
        return [finding["kind"] for finding in self.json("check", *filters)["findings"]]


@pytest.fixture
def site(tmp_path):
    faults = "--unnamed=n1:0 --slow=n2:1 --dead=n6:0 --lost-uplink=n9:1 --missing-leaf=n13:1"
    return Site(tmp_path, *faults.split())


def test_findings_come_worst_first_and_can_be_filtered(site):
    site.run("discover", "--from", site.map.with_name("fabric.ibnd"), "-o", site.map)
    by_harm = ["missing_leaf", "missing_rail", "slow_link", "lost_uplinks", "unnamed_adapter"]
    assert site.kinds() == by_harm
    table = [line.split() for line in site.run("check", status=1).stdout.splitlines()[1:]]
    assert [(row[1], row[4]) for row in table] == [
        ("critical", "n[13-16]"),
        ("fault", "n6"),
        ("fault", "n2"),
        ("fault", "n[9-12]"),
        ("note", "n1"),
    ]
    assert site.kinds("--severity=fault") == by_harm[:4]
    assert site.kinds("--kind=slow_link,missing_leaf") == ["missing_leaf", "slow_link"]
    assert site.kinds("--nodes=N[10-13]") == ["missing_leaf", "lost_uplinks"]
    assert site.kinds("--switch=leaf-g1-r1") == ["slow_link"]
    assert site.kinds(table[1][2]) == ["missing_rail"]
    assert site.run("check", "-n", "n5").stdout == "No finding matches.\n"


def test_a_spine_that_several_leaves_have_lost_is_named_as_their_cause(tmp_path):
    site = Site(tmp_path, "--slow=n2:1", *(f"--lost-uplink=n{node}:0" for node in (1, 5, 9)))
    listed = site.json("check")
    (cause,) = listed["causes"]
    assert sorted(cause["switches"]) == [f"leaf-g{group}-r0" for group in (1, 2, 3)]
    assert [finding.get("cause") for finding in listed["findings"]] == [cause["switch"]] * 3 + [
        None
    ]
    assert site.run("check", status=1).stdout.startswith(f"{cause['switch']} is the likely cause")
    assert site.kinds(f"--switch={cause['switch']}") == ["lost_uplinks"] * 3


def test_on_a_real_fabric_lost_uplinks_precede_cosmetic_entries(public_data, tmp_path):
    dump, rail_map = public_data("fabrics/topograph-ndr-4rail.ibnd"), tmp_path / "map.json"
    railyard("discover", "--from", dump, "-o", rail_map)
    listed = railyard_json("check", "--map", rail_map, status=1)
    kinds = [finding["kind"] for finding in listed["findings"]]
    assert kinds[:7] == ["missing_leaf"] + ["lost_uplinks"] * 6
    assert set(kinds[14:]) == {"unnamed_adapter"} and kinds.count("lost_uplinks") == 12
    assert len(listed["causes"][0]["switches"]) == 6


def test_a_fault_names_the_jobs_that_ran_on_it_while_it_lasted(site):
    seen = json.loads(site.map.read_text())["scanned_at"]
    apart = f"placed {cost(pair_hops=1)}"
    jobs = [
        job(1, seen, hosts="n[2-3]"),
        job(2, seen - 4000, hosts="n[2-3]"),  # It ended before.
        job(3, seen, f"placed {cost()} rails=0", hosts="n[2-3]"),  # It used the other rail.
        job(4, seen, hosts="n2", nodes=1),
        job(5, seen, hosts="n[9-10]"),  # It stayed below the thin uplinks.
        job(6, seen, apart, hosts="n[3,10]", alias="6_1"),
    ]
    history(site.saved / "railyard_history", jobs)
    named = {f["kind"]: f["jobs"] for f in site.json("check")["findings"] if f["jobs"]}
    assert named == {"slow_link": ["1"], "lost_uplinks": ["6_1"]}
    assert site.kinds("--job=6_1") == ["lost_uplinks"]
    explained = site.json("explain", "6_1")
    assert [fault["kind"] for fault in explained["faults"]] == ["lost_uplinks"]
    assert "Faults met     lost_uplinks from its start" in site.run("explain", "6").stdout


def test_a_finding_is_priced_by_the_jobs_that_met_it(site):
    seen = json.loads(site.map.read_text())["scanned_at"]
    slowed = f"placed {cost(pair_hops=1)} slowdown=1.25 loss=0/0.05/0.2/0"
    jobs = [
        # Of 100 GPU-hours, 80 are ideal. Two ports share the 16 for rails; 4 are for the uplinks.
        job(1, seen, slowed, hosts="n[2,6,9]", nodes=3, gpus=100),
        # The leaf died halfway. That doubles the fifth of its time in which a job communicates.
        job(2, seen - 3600, hosts="n[13-14]", gpus=12, end=seen + 3600),
    ]
    assert {f["lost_gpu_hours"] for f in site.json("check")["findings"]} == {None}
    history(site.saved / "railyard_history", jobs)
    findings = site.json("check")["findings"]
    assert [f["gpu_hours"] for f in findings] == [12, 100, 100, 100]
    assert [f["lost_gpu_hours"] for f in findings] == pytest.approx([2, 8, 8, 4])
    table = [line.split() for line in site.run("check", status=1).stdout.splitlines()]
    assert [row[6] for row in table] == ["LOST_GPU_H", "2.0", "8.0", "8.0", "4.0"]
    assert "100 GPU-hours ran on it, and lost 4.0" in site.run("check", "-l", status=1).stdout


@pytest.mark.parametrize("options", [[], ["--long"]])
@pytest.mark.parametrize("columns", [40, 80, 130])
def test_on_a_terminal_the_same_words_fit_its_width(site, columns, options):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    subprocess.run([BIN / "railyard", "check", *options], stdout=theirs, env=site.env, check=False)
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError):
        while more := os.read(ours, 65536):
            shown += more
    os.close(ours)
    piped = site.run("check", *options, status=1).stdout
    # The findings grow older between the two runs.
    age = re.compile(r"(?<!\S)\d+s(?!\S)")
    assert age.sub("AGE", shown.decode()).split() == age.sub("AGE", piped).split()
    assert max(map(len, shown.splitlines())) <= columns < max(map(len, piped.splitlines()))


def test_explain_names_the_causes_of_a_slowdown_and_what_a_canceled_wait_idled(site):
    slow = job(1, verdict=f"placed {cost()} slowdown=1.25 loss=0/0.05/0.2/0 waited=3000")
    canceled = {"verdict": "waiting held_gpu_s=5400", "hosts": "", "state": "CANCELLED"}
    history(site.saved / "railyard_history", [slow, job(1, 9000, **canceled), job(2, **canceled)])
    text = site.run("explain", "1").stdout
    assert re.findall(r"(\S+) from (\w+):", text) == [("20%", "rails"), ("5.0%", "congestion")]
    assert "50 minutes" in text
    assert "1.50 GPU-hours while it waited" in site.run("explain", "2").stdout


def test_the_first_release_s_verdict_gets_the_same_explanation(site):
    release = SOURCE / "tests" / "released" / "1b01b17"
    record = job(1, state="RUNNING", hosts="n[1,3-4]", nodes=3)
    record["verdict"] = (release / "comment.txt").read_text().strip()
    history(site.saved / "railyard_history", [record])
    released = json.loads((release / "explain.json").read_text())
    explained = site.json("explain", "1")
    assert {name: explained[name] for name in released} == released


def test_a_marked_port_is_down_for_every_command_until_it_is_cleared(tmp_path):
    site = Site(tmp_path)
    before = site.map.read_text()
    assert site.json("place", "-N4")["nodes"] == ["n1", "n2", "n3", "n4"]
    site.run("mark", "n[1-2]", "mlx5_1", "--reason", "ticket 7")
    assert {"n1", "n2"}.isdisjoint(site.json("place", "-N4")["nodes"])
    (node,) = site.json("show", "-n", "n1", "--no-slurm")["nodes"]
    assert [port["health"] for port in node["ports"]] == ["ok", "down"]
    assert "ticket 7" in node["findings"][0]["message"]
    assert len(railyard_json("check", "--map", site.map, status=1)["findings"]) == 2
    site.run("mark", "n1", "rail1", "--clear")
    assert [(m["node"], m["hca"], m["reason"]) for m in site.json("mark")["marks"]] == [
        ("n2", "mlx5_1", "ticket 7")
    ]
    assert site.map.read_text() == before
    site.map.unlink()
    site.run("mark", "n2", "mlx5_1", "--clear")
    assert site.json("mark")["marks"] == []


def test_marks_that_are_made_at_once_are_all_kept(tmp_path):
    site = Site(tmp_path)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: site.run("mark", f"n{n}", "mlx5_0", "--reason=x"), range(1, 9)))
    assert len(site.json("mark")["marks"]) == 8


def test_a_silence_hides_a_finding_until_it_ends_but_leaves_the_port_avoided(tmp_path):
    site = Site(tmp_path, "--slow=n2:1")
    (finding,) = site.json("check")["findings"]
    site.run("silence", finding["id"], "--reason=cable on order", "--for=7d")
    assert "1 silenced finding left out" in site.run("check").stdout
    (silenced,) = site.json("check")["silenced"]
    assert (silenced["reason"], silenced["id"]) == ("cable on order", finding["id"])
    assert "railyard_findings 0\n" in site.run("export", "--format=prometheus").stdout
    assert "n2" not in site.json("place", "-N4")["nodes"]
    site.run("silence", finding["id"], "--clear")
    assert site.kinds() == ["slow_link"]
    site.run("silence", "--kind=slow_link", "--reason=brief", "--for=1s")
    wait_for(lambda: site.kinds() == ["slow_link"], "the silence to end")
    assert site.json("silence")["silences"] == []


def test_bad_requests_say_why_and_change_nothing(site):
    site.run("mark", "n3", "mlx5_0", "--reason=kept")
    stored = (site.saved / "railyard_marks.json").read_text()
    for words, cause in {
        "mark n1 mlx5_0": "--reason",
        "mark n1 --reason=x": "a node and an HCA",
        "mark n[4,99] mlx5_0 --reason=x": "not in the map: n99",
        "mark n4 mlx5_7 --reason=x": "it has mlx5_0, mlx5_1",
        "silence --kind=slow_link --reason=x": "--for",
        "silence --kind=slow_link --reason=x --until=2020-01-01": "in the future",
        "silence 0123abcd --reason=x --for=1d": "no finding 0123abcd",
        "silence --reason=x --for=1d": "name findings",
        "check --kind=slow": "no kind 'slow'",
        "check map.json": "after --map",
    }.items():
        assert cause in site.run(*words.split(), status=2).stderr
    assert (site.saved / "railyard_marks.json").read_text() == stored
    (site.saved / "railyard_marks.json").write_text(stored[:40])
    refusal = site.run("mark", "n4", "mlx5_0", "--reason=x", status=2).stderr
    assert re.search(r"railyard_marks.json:\d+: the file is incomplete.*correct the file", refusal)
    assert "marks and silences are left out" in site.run("check", status=1).stderr
