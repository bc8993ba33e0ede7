"""railyard discover on a simulated subnet, through the real libibnetdisc."""

from rig.programs import BIN, generate_map, railyard, railyard_json
from rig.subnet import Subnet


def test_a_live_scan_gives_the_map_of_the_generated_dump(sandbox):
    faults = ("--slow=n1:1", "--swap=n6", "--dead=n9:3", "--lost-uplink=n13:0")
    size = ("--pods=2", "--groups=2", "--nodes-per-group=4", "--rails=4")
    saved = generate_map(sandbox.dir, *size, "--sharp", "--management-hosts=1", *faults)
    live, inventory = sandbox.dir / "live.json", sandbox.dir / "inventory"
    subnet = Subnet(sandbox, sandbox.dir / "fabric.ibnd")
    subnet.run(BIN / "railyard", "discover", "--inventory", inventory, "-o", live)
    assert railyard("diff", saved, live).stdout == "No changes.\n"
    findings = railyard_json("check", "--map", live, status=1)["findings"]
    assert sorted(finding["kind"] for finding in findings) == [
        "crossed_rails",
        "lost_uplinks",
        "missing_rail",
        "slow_link",
    ]
