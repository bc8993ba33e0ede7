"""Two subnets and a router, from the scan or from dumps to placements and exports."""

import re

from rig.daemon import Cabling
from rig.programs import railyard, railyard_json
from rig.subnet import Subnet

ROUTER = "R-00000000000beef0"


def add_router(text, switches):
    """Gives each of these switches one more port, with a cable to the router."""
    record = f'\nrtguid=0xbeef0\nRt\t{len(switches)} "{ROUTER}"\t\t# "router"\n'
    for number, name in enumerate(switches, 1):
        found = re.search(rf'^Switch\s+(\d+) ("S-\w+")(\s+# "{name}".*\n)', text, re.M)
        port, guid = int(found[1]) + 1, f"{0xBEEF0 + number:x}"
        cable = f'[{port}]\t"{ROUTER}"[{number}]({guid}) \t\t# "router" lid 0 4xEDR\n'
        text = text.replace(found[0], f"Switch\t{port} {found[2]}{found[3]}{cable}")
        record += f'[{number}]({guid}) \t{found[2]}[{port}]\t\t# lid 0 lmc 0 "{name}" lid 0 4xEDR\n'
    return text + record


def test_a_job_crosses_the_router_only_when_no_subnet_holds_it(sandbox, intercept):
    dump, live, saved = (sandbox.dir / name for name in ("fabric.ibnd", "live.json", "saved.json"))
    railyard("generate", "--islands=2", "--groups=2", "--rails=2", "-o", dump)
    dump.write_text(add_router(dump.read_text(), ["i1-spine-1", "i2-spine-1"]))
    cabling = Cabling(dump)
    subnet = Subnet(sandbox, dump, sweep=False)
    ports, dumps = [], []
    for node in ("n1", "n17"):
        hca = sandbox.env["SIM_HOST"] = cabling.hca(node, 0)
        ports.append(hca + ":" + re.search(rf'"{hca}"\[1\]\((\w+)\)', cabling.text)[1])
        subnet.sweep()
        part = sandbox.dir / f"{node}.ibnd"
        part.write_text(subnet.run("ibnetdiscover").stdout)
        assert part.read_text().count("\nCa\t") == 32
        dumps += ["--from", part]
    env = intercept(LOCAL_PORTS=",".join(ports), SCAN_LOG=sandbox.dir / "scans")
    subnet.run("railyard", "discover", "-o", live, env=env)
    railyard("discover", *dumps, "-o", saved)

    for path in (live, saved):
        shown = railyard_json("show", "--map", path, "--no-slurm")
        assert (shown["islands"], shown["pods"]) == (1, 2)
        assert railyard_json("check", "--map", path)["findings"] == []
    assert [railyard_json("place", "--map", live, f"-N{n}")["pods"] for n in (16, 17)] == [1, 2]
    tree = railyard("export", "--map", live, "--format=tree").stdout
    assert re.search(r"^SwitchName=\S+ Switches=pod\[0-1\]$", tree, re.M)
