"""A subnet for each rail, and a bad cable on railyardd's own host."""

import re

import pytest

from rig.daemon import Cabling, Daemon
from rig.programs import railyard, railyard_json
from rig.subnet import Subnet


@pytest.mark.parametrize(
    ("settings", "cable", "down"),
    [({}, "n1 mlx5_1", ["n1"]), ({"IgnoreNodes": "n1"}, "the scanning host's 1 port 1", [])],
    ids=["on-a-node", "on-a-server"],
)
def test_the_rail_keeps_its_last_state_and_the_cable_is_named(
    sandbox, intercept, settings, cable, down
):
    dump = sandbox.dir / "fabric.ibnd"
    railyard("generate", "--shape=rail-only", "--groups=2", "--rails=2", "-o", dump)
    cabling = Cabling(dump)
    daemon = Daemon(Subnet(sandbox, dump, sweep=False), FlapLimit=2, **settings)
    hcas = [cabling.hca("n1", rail) for rail in (0, 1)]
    for hca in hcas:
        sandbox.env["SIM_HOST"] = hca
        daemon.subnet.sweep()
    guids = [re.search(rf'"{hca}"\[1\]\((\w+)\)', cabling.text)[1] for hca in hcas]
    ports = ",".join(f"{hca}:{guid}" for hca, guid in zip(hcas, guids, strict=True))
    linked = intercept(LOCAL_PORTS=ports, SCAN_LOG=sandbox.dir / "scans")
    daemon.once(env=linked)

    def ports_of_rail_1():
        nodes = railyard_json("show", "--map", daemon.map, "--no-slurm", "-n", "n[2-16]")["nodes"]
        return {(node["ports"][1]["health"], node["ports"][1]["stale"]) for node in nodes}

    # Twice, since the links of the unseen subnet must not count as flapping.
    for _ in range(2):
        sweeps = [daemon.once(env=linked | {"UNLINKED": "1"}, status=None) for _ in range(4)]
        assert [sweep.returncode for sweep in sweeps] == [1, 1, 0, 0]
        assert ports_of_rail_1() == {("ok", True)}
        (finding,) = daemon.findings()
        assert finding["kind"] == "missing_subnet"
        assert finding["message"].endswith(f"check the cable from {cable} to leaf-g1-r1 port 1")
        assert daemon.metrics()["railyard_nodes_unhealthy"] == len(down)
        assert daemon.metrics()["railyard_ports_stale"] == 15
        assert railyard_json("place", "--map", daemon.map, "-N15")["unhealthy_nodes"] == 0
        daemon.once(env=linked)
        assert (ports_of_rail_1(), daemon.findings()) == ({("ok", False)}, [])
