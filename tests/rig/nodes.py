"""Stand-in nodes whose HCAs have names of the test's choosing."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from rig.programs import Word, railyard


def make_nodes(folder: Path, names: Mapping[str, Sequence[str]], *options: Word) -> str:
    """Write fabric.ibnd, inventory/, map.json and nodes/; return their railyard.conf lines.

    `options` are for `railyard generate`. `names` renames some nodes' first HCAs, rails first.
    """
    dump, inventories = folder / "fabric.ibnd", folder / "inventory"
    railyard("generate", *options, "--inventory", inventories, "-o", dump)
    for node, renamed in names.items():
        path = inventories / f"{node}.json"
        inventory = json.loads(path.read_text())
        for hca, name in zip(inventory["hcas"], renamed, strict=False):
            hca["name"] = name
        path.write_text(json.dumps(inventory))
    railyard("discover", "--from", dump, "--inventory", inventories, "-o", folder / "map.json")
    return railyard("stand-in", "--inventory", inventories, "-o", folder / "nodes").stdout


def hca_folder(folder: Path, node: str, hca: str) -> Path:
    """Where `make_nodes` put the HCA's sysfs files."""
    return folder / "nodes" / node / "sys" / "class" / "infiniband" / hca
