"""A job's flows, their routes by opensm's forwarding tables, and their time by SimGrid."""

import importlib
import math
import multiprocessing
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rig.fabrics import Cable, cables_by_line
from rig.sandbox import Sandbox
from rig.subnet import Subnet

#: It has no type hints.
simgrid = importlib.import_module("simgrid")

BYTES_PER_LANE = 50e9 / 8
#: From a node, to a node, and the bytes on each rail.
Flow = tuple[str, str, float]
Route = tuple[Cable, ...]
#: A route, the bytes of a whole flow, and the part of that flow which takes the route.
Strand = tuple[Route, float, float]


@dataclass(frozen=True)
class Job:
    """Nodes of 8 GPUs. A dimension that leaves the node has a name, nodes, and GB for each HCA."""

    dimensions: tuple[tuple[str, int, float], ...]
    option: str

    @property
    def nodes(self) -> int:
        return math.prod(size for _, size, _ in self.dimensions)

    def flows(self, tasks: Sequence[str]) -> Iterator[Flow]:
        stride = 1
        for name, size, gigabytes in self.dimensions:
            steps = {"dp": [1], "pp": [1, size - 1], "ep": list(range(1, size))}[name]
            for rank, node in enumerate(tasks):
                member = rank // stride % size
                for step in steps:
                    peer = tasks[rank + ((member + step) % size - member) * stride]
                    yield node, peer, gigabytes * 1e9 / len(steps)
            stride *= size


def shares(routes: Iterator[Route]) -> dict[Route, float]:
    counts = Counter(routes)
    return {route: count / counts.total() for route, count in counts.items()}


class RoutedFabric:
    """A dump under ibsim, routed by opensm with these options."""

    def __init__(self, dump: Path, *options: str) -> None:
        self.cables = {(c.device, c.port): c for c in cables_by_line(dump.read_text()).values()}
        self.hcas: dict[str, list[Cable]] = defaultdict(list)
        for cable in sorted(self.cables.values(), key=lambda cable: cable.name):
            if cable.device.startswith("H-"):
                self.hcas[cable.name.split()[0]].append(cable)
        with tempfile.TemporaryDirectory(prefix="ry-") as folder:
            sandbox = Sandbox(Path(folder))
            try:
                subnet = Subnet(sandbox, dump, sweep=False)
                subnet.sweep("--reassign_lids", "-D", "0x43", *options)
                tables = (subnet.dir / "opensm-lfts.dump").read_text()
                log = (subnet.dir / "opensm.log").read_text(errors="replace")
            finally:
                sandbox.close()
        #: opensm falls back to minhop where the engine that it was given refuses the fabric.
        self.engine = re.findall(r"(\w+) tables configured on all switches", log)[-1]
        self.lids: dict[str, set[int]] = defaultdict(set)
        self.known: dict[tuple[str, Cable], dict[Route, float]] = {}
        self.ports: dict[str, dict[int, int]] = {}
        for table in tables.split("Unicast lids")[1:]:
            rows = re.findall(r"^0x(\w+) (\d+) # Channel Adapter .*: '(.*)'", table, re.M)
            switch = "S-" + re.findall(r"guid 0x(\w+)", table[:200])[0]
            self.ports[switch] = {int(lid, 16): int(port) for lid, port, _ in rows}
            for lid, _, name in rows if len(self.ports) == 1 else ():
                self.lids[name].add(int(lid, 16))

    def route(self, switch: str, lid: int) -> Route:
        cable = self.cables[switch, self.ports[switch][lid]]
        return (cable, *self.route(cable.peer, lid)) if cable.peer.startswith("S-") else (cable,)

    def parts(self, leaf: str, target: Cable, size: float) -> dict[Route, float]:
        """The part of a flow that takes each route. It is split evenly over its target's LIDs."""
        if (leaf, target) not in self.known:
            lids = self.lids[target.name]
            self.known[leaf, target] = shares(self.route(leaf, lid) for lid in lids)
        return self.known[leaf, target]

    def routes(self, flows: Iterator[Flow]) -> list[Strand]:
        """Each rail has its own flow."""
        split: list[Strand] = []
        for sender, receiver, size in flows:
            for source, target in zip(self.hcas[sender], self.hcas[receiver], strict=True):
                for route, part in self.parts(source.peer, target, size).items():
                    assert route[-1].peer == target.device
                    split.append(((source, *route), size, part))
        return split


class AdaptiveFabric(RoutedFabric):
    """A switch sends each of a flow's pieces by the least used port that leads nearer."""

    PIECES = 64

    def ways_to(self, target: Cable) -> dict[str, list[Cable]]:
        """For each switch, the cables after which the tables' route is shorter than its own."""
        lid = min(self.lids[target.name])
        hops = {switch: len(self.route(switch, lid)) for switch in self.ports} | {target.device: 0}
        ways = defaultdict(list)
        for cable in self.cables.values():
            if hops.get(cable.peer, math.inf) < hops.get(cable.device, 0):
                ways[cable.device].append(cable)
        return ways

    def routes(self, flows: Iterator[Flow]) -> list[Strand]:
        self.carried: dict[Cable, float] = defaultdict(float)
        return super().routes(flows)

    def parts(self, leaf: str, target: Cable, size: float) -> dict[Route, float]:
        ways = self.ways_to(target)

        def send(switch: str) -> Route:
            if switch == target.device:
                return ()
            cable = min(ways[switch], key=lambda way: self.carried[way] / way.lanes)
            self.carried[cable] += size / self.PIECES
            return (cable, *send(cable.peer))

        return shares(send(leaf) for _ in range(self.PIECES))


def simulate(own: Sequence[Strand], others: Sequence[Strand]) -> float:
    # With its default of lazy updates, SimGrid 3.32 lets these flows exceed a link's rate.
    settings = ("model:CM02", "crosstraffic:0", "TCP-gamma:0", "optim:Full")
    words = (f"--cfg=network/{setting}" for setting in settings)
    engine = simgrid.Engine(["flows", "--log=root.thres:error", *words])
    zone = simgrid.NetZone.create_full_zone("fabric")
    flows = [*own, *others]
    links = {
        cable: zone.create_link(f"{cable.device}:{cable.port}", cable.lanes * BYTES_PER_LANE).seal()
        for cable in {cable for route, _, _ in flows for cable in route}
    }
    # SimGrid shares a link in inverse proportion to latency. A nominal one gives each strand its
    # part, so that a flow with many routes gets no more than a flow with few.
    delays = {
        part: zone.create_link(f"delay{part}", 1e18).set_latency(1e-6 / part).seal()
        for part in {part for _, _, part in flows}
    }
    # SimGrid has one route for each pair of hosts, so its hosts stand only for a flow's number.
    side = math.isqrt(len(flows)) + 1
    hosts = [zone.create_host(f"h{number}", 1e9).seal() for number in range(2 * side)]
    ends = [(hosts[number // side], hosts[side + number % side]) for number in range(len(flows))]
    for (sender, receiver), (route, _, part) in zip(ends, flows, strict=True):
        hops = [simgrid.LinkInRoute(link) for link in (delays[part], *map(links.get, route))]
        zone.add_route(sender.netpoint, receiver.netpoint, None, None, hops, False)
    zone.seal()
    finished = []

    def send() -> None:
        sent = [
            simgrid.Comm.sendto_async(*pair, int(size * part))
            for pair, (_, size, part) in zip(ends, flows, strict=True)
        ]
        for number, transfer in enumerate(sent, 1):
            transfer.wait()
            if number == len(own):
                finished.append(simgrid.Engine.clock)

    simgrid.Actor.create("sender", hosts[0], send)
    engine.run()
    return float(finished[0])


def seconds(fabric: RoutedFabric, own: Iterator[Flow], others: Sequence[Flow] = ()) -> float:
    """Until the last of `own` has arrived, when all start together."""
    strands = fabric.routes(own)
    # A process can have only one engine.
    with multiprocessing.get_context("fork").Pool(1) as pool:
        time = pool.apply(simulate, (strands, fabric.routes(iter(others))))
    busy: dict[Cable, float] = defaultdict(float)
    for route, size, part in strands:
        for cable in route:
            busy[cable] += size * part / (cable.lanes * BYTES_PER_LANE)
    assert time > 0.999 * max(busy.values()), "SimGrid was quicker than the busiest link allows"
    return time
