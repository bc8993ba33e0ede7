"""The cables of a dump that `railyard generate` wrote, and fabrics with some of them taken out."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rig.programs import Word, railyard

DEVICE = re.compile(r'^(?:Switch|Ca)\s+\d+ "(\S+)"\s+# "([^"]*)"')
PORT = re.compile(r'^\[(\d+)\]\S*\s+"(\S+)"\[(\d+)\].*"([^"]*)" lid \d+ (\d+)x')


@dataclass(frozen=True, eq=False)
class Cable:
    """One direction. A device is an id such as S-0002c90300000000; its name is its description."""

    device: str
    name: str
    port: int
    peer: str
    peer_name: str
    peer_port: int
    lanes: int


def cables_by_line(dump: str) -> dict[int, Cable]:
    cables, device, name = {}, "", ""
    for number, line in enumerate(dump.split("\n")):
        if found := DEVICE.match(line):
            device, name = found[1], found[2]
        elif found := PORT.match(line):
            port, peer_port, lanes = int(found[1]), int(found[3]), int(found[5])
            cables[number] = Cable(device, name, port, found[2], found[4], peer_port, lanes)
    return cables


def unplug(dump: str, doomed: Callable[[Cable], bool]) -> str:
    """Without both directions of each cable that `doomed` picks."""
    cables = cables_by_line(dump)
    ends = {(cable.device, cable.port) for cable in cables.values() if doomed(cable)}
    gone = {
        number
        for number, cable in cables.items()
        if (cable.device, cable.port) in ends or (cable.peer, cable.peer_port) in ends
    }
    return "\n".join(line for number, line in enumerate(dump.split("\n")) if number not in gone)


def halve(dump: str, lower: str, upper: str) -> str:
    """2:1 between two tiers, such as "leaf" and "spine", by one of each pair of cables."""
    seen: Counter[tuple[str, str]] = Counter()

    def is_second(cable: Cable) -> bool:
        if not (cable.name.startswith(lower) and cable.peer_name.startswith(upper)):
            return False
        seen[cable.device, cable.peer] += 1
        return seen[cable.device, cable.peer] % 2 == 0

    thinned = unplug(dump, is_second)
    assert set(seen.values()) == {2}, f"not every {lower} has two cables to each {upper}"
    return thinned


def edited_map(folder: Path, edit: Callable[[str], str], *options: Word) -> Path:
    """As rig.programs.generate_map, with the dump changed by `edit`."""
    folder.mkdir(parents=True, exist_ok=True)
    dump, inventory, rail_map = folder / "fabric.ibnd", folder / "inventory", folder / "map.json"
    dump.write_text(edit(railyard("generate", *options, "--inventory", inventory).stdout))
    railyard("discover", "--from", dump, "--inventory", inventory, "-o", rail_map)
    return rail_map
