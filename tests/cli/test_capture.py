"""A capture gives the map that its fabric gave."""

import json
import re
from collections import Counter

import pytest

from rig.programs import BIN, railyard, run


def replay(folder):
    command = json.loads((folder / "capture.json").read_text())["replay"]
    run("sh", "-c", f'cd "$0" && {command}', folder, env={"PATH": f"{BIN}:/usr/bin:/bin"})
    return folder / "map.json"


def load(path):
    return json.loads(path.read_text()) | {"scanned_at": 0}


def structure(path):
    """All of a map but its names and GUIDs."""
    rail_map = load(path)
    return (
        [rail_map[key] for key in ("shape", "tiers", "pods", "sharp", "oversubscription")],
        [(group["pod"], len(group["nodes"])) for group in rail_map["groups"]],
        [
            (n["identity"], n["gpu_ports"], [(p["cabled_rail"], p["health"]) for p in n["ports"]])
            for n in rail_map["nodes"]
        ],
        Counter(finding["kind"] for finding in rail_map["findings"]),
    )


def contents(folder):
    return "\n".join(f"{f.name}\n{f.read_text()}" for f in folder.rglob("*") if f.is_file())


@pytest.fixture
def site(tmp_path):
    """Options and an environment with the word "secret" wherever a site has names of its own."""
    dump, inventory, names = tmp_path / "dump", tmp_path / "inventory", tmp_path / "names"
    options = (
        "--groups 3 --nodes-per-group 4 --rails 4 --storage-hcas 1 --management-hosts 1 --sharp"
    )
    faults = "--swap n2:0 --slow n7:3"
    railyard("generate", *options.split(), *faults.split(), "--inventory", inventory, "-o", dump)
    for file in [dump, *inventory.iterdir()]:
        text = re.sub(r'"(n\d|leaf|spine|mgmt)', r'"secret-\1', file.read_text())
        file.write_text(text.replace("mlx5_4", "secret_4"))
    switch = re.findall(r"switchguid=(0x\w+)", dump.read_text())[0]
    names.write_text(f'{switch} "secret hall"\n0x77 "secret-absent"\n')
    (tmp_path / "railyard.conf").write_text(
        "StateDir=/secret\nIgnoreNodes=secret-n12\nIgnoreHcas=secret_4\n"
        "GpuHcas=secret-n[1-2]/mlx5_1,mlx5_1,mlx5_0,mlx5_0,auto,auto,auto,auto\n"
    )
    nodes = "SECRET-n[1-12],secret-lost.secret.example"
    inputs = ["--from", dump, "--inventory", inventory, "--names", names, "--nodes", nodes]
    env = {"SLURM_CONF": str(tmp_path / "slurm.conf")}
    railyard("discover", *inputs, "-o", tmp_path / "map.json", env=env)
    return inputs, env


def test_a_capture_replays_to_the_same_map(site, tmp_path):
    inputs, env = site
    railyard("capture", *inputs, "-o", tmp_path / "bug", env=env)
    assert load(replay(tmp_path / "bug")) == load(tmp_path / "map.json")


def test_an_anonymous_capture_keeps_the_structure_and_no_name_or_guid(site, tmp_path):
    inputs, env = site
    railyard("capture", *inputs, "--anonymize", "-o", tmp_path / "bug", env=env)
    text = contents(tmp_path / "bug").lower()
    assert "secret" not in text and "example" not in text
    guids = set(re.findall(r"guid=0x(\w+)", (tmp_path / "dump").read_text()))
    assert guids and not [guid for guid in guids if guid in text]
    assert structure(replay(tmp_path / "bug")) == structure(tmp_path / "map.json")


@pytest.mark.parametrize(
    ("name", "names"),
    [
        ("topograph-ndr-4rail.ibnd", "dgx|ibleaf"),
        ("selene-compute.ibnd", "luna|selene|spine"),
        ("hwloc-plafrim-subnet0.ports", "mirage|devel|voltaire"),
    ],
)
def test_real_fabrics_keep_their_structure_without_their_names(public_data, tmp_path, name, names):
    dump = public_data(f"fabrics/{name}")
    railyard("discover", "--from", dump, "-o", tmp_path / "map.json")
    railyard("capture", "--from", dump, "--anonymize", "-o", tmp_path / "bug")
    assert not re.search(names, contents(tmp_path / "bug"), re.IGNORECASE)
    assert structure(replay(tmp_path / "bug")) == structure(tmp_path / "map.json")


def test_a_folder_in_use_and_a_bad_dump_leave_nothing_behind(tmp_path):
    (tmp_path / "empty").touch()
    refusal = railyard("capture", "--from", tmp_path / "empty", "-o", tmp_path, status=2)
    assert "name a new or empty folder" in refusal.stderr
    refusal = railyard("capture", "--from", tmp_path / "empty", "-o", tmp_path / "bug", status=2)
    assert "the file is empty" in refusal.stderr
    assert [file.name for file in tmp_path.iterdir()] == ["empty"]
