"""ibsim loads what Railyard writes, and Railyard reads each form that ibnetdiscover prints."""

import json

from rig.programs import railyard
from rig.subnet import Subnet


def cabling(dump, folder, stdin=""):
    path = folder / "map.json"
    done = railyard("discover", "--from", dump, "-o", path, stdin=stdin)
    assert not done.stderr
    rail_map = json.loads(path.read_text())
    names = [switch["name"] for switch in rail_map["switches"]]
    ports = {
        (node["name"], port["hca"]): (names[port["leaf"]], port["leaf_port"], port["rate"])
        for node in rail_map["nodes"]
        for port in node["ports"]
    }
    trunks = {
        (frozenset((names[t["a"]], names[t["b"]])), t.get("cables", 1)) for t in rail_map["trunks"]
    }
    return ports, trunks


def test_every_form_of_a_simulated_fabric_gives_its_cabling(sandbox):
    dump = sandbox.dir / "fabric.ibnd"
    options = "--shape director --groups 3 --nodes-per-group 3 --rails 2 --sharp --slow n2:1"
    railyard("generate", *options.split(), "-o", dump)
    expected = cabling(dump, sandbox.dir)
    assert len(expected[0]) == 18
    # ibsim must skip the comment in which a written dump keeps a port's state.
    dump.write_text(dump.read_text().replace("1xHDR\n", "1xHDR\n# port state: Init\n"))
    subnet = Subnet(sandbox, dump)
    for flags in ([], ["-g"], ["-p"], ["-f", "-m"], ["-s"]):
        text = subnet.run("ibnetdiscover", *flags).stdout
        assert cabling("-", sandbox.dir, stdin=text) == expected, flags
    subnet.run("railyard", "capture", "-o", sandbox.dir / "live")
    assert cabling(sandbox.dir / "live" / "fabric.ibnd", sandbox.dir) == expected
