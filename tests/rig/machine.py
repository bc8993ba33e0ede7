"""A made-up sysfs, complete enough for hwloc to load it."""

import os
import shutil
from pathlib import Path

GPU, INSTINCT, INFINIBAND, ETHERNET, BRIDGE = 0x0302, 0x1200, 0x0207, 0x0200, 0x0604


def write_files(folder: Path, **files: object) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(f"{text}\n")


def link(name: Path, target: Path) -> None:
    name.parent.mkdir(parents=True, exist_ok=True)
    name.symlink_to(os.path.relpath(target, name.parent))


class Machine:
    """Two sockets of two cores. CPUs alternate between the sockets, as on many servers."""

    def __init__(self, root: Path) -> None:
        self.root = root
        system = root / "sys/devices/system"
        write_files(root / "proc", cpuinfo="")
        write_files(system / "cpu", online="0-3", possible="0-3")
        write_files(system / "node", online="0-1")
        for cpu in range(4):
            own, socket = f"{1 << cpu:x}", self._cpus(cpu % 2)
            folder = system / f"cpu/cpu{cpu}/topology"
            write_files(folder, physical_package_id=cpu % 2, core_id=cpu // 2)
            write_files(folder, core_cpus=own, thread_siblings=own)
            write_files(folder, package_cpus=socket, core_siblings=socket)
        for numa in range(2):
            memory = f"Node {numa} MemTotal: 1048576 kB"
            write_files(system / f"node/node{numa}", cpumap=self._cpus(numa), meminfo=memory)

    @staticmethod
    def _cpus(socket: int) -> str:
        return f"{0b0101 << socket:x}"

    def device(self, parent: Path | None, bus_id: str, kind: int, vendor: int = 0x15B3) -> Path:
        """Buses from 80 up are on the second socket."""
        folder = (parent or self.root / f"sys/devices/pci{bus_id[:7]}") / bus_id
        cpus = self._cpus(int(bus_id[5:7], 16) // 0x80)
        write_files(folder, vendor=hex(vendor), device="0x1000", local_cpus=cpus)
        write_files(folder, current_link_speed="16.0 GT/s PCIe", max_link_speed="16.0 GT/s PCIe")
        write_files(folder, current_link_width=16, max_link_width=16)
        (folder / "class").write_text(f"0x{kind:04x}00\n")
        (folder / "config").write_bytes(bytes(256))
        link(self.root / "sys/bus/pci/devices" / bus_id, folder)
        return folder

    def bridge(self, parent: Path | None, bus_id: str, first_bus: int, last_bus: int) -> Path:
        folder = self.device(parent, bus_id, BRIDGE)
        config = bytearray(256)
        config[0x0E] = 1
        config[0x18:0x1B] = int(bus_id[5:7], 16), first_bus, last_bus
        (folder / "config").write_bytes(config)
        return folder

    def switch(self, bus: int, ports: int) -> list[tuple[Path, str]]:
        """A PCIe switch below a root port; gives the parent and bus id for each of its slots."""
        last = bus + 2 + ports
        top = self.bridge(None, f"0000:{bus:02x}:00.0", bus + 1, last)
        top = self.bridge(top, f"0000:{bus + 1:02x}:00.0", bus + 2, last)
        slots = []
        for port, below in enumerate(range(bus + 3, last + 1)):
            parent = self.bridge(top, f"0000:{bus + 2:02x}:{port:02x}.0", below, below)
            slots.append((parent, f"0000:{below:02x}:00.0"))
        return slots

    def nvidia(self, parent: Path | None, bus_id: str, minor: int, model: str = "Stand-in") -> Path:
        text = f"Model: \t\t {model}\nBus Location: \t {bus_id}\nDevice Minor: \t {minor}"
        write_files(self.root / "proc/driver/nvidia/gpus" / bus_id, information=text)
        return self.device(parent, bus_id, GPU, 0x10DE)

    def amd(self, parent: Path | None, bus_id: str, minors: list[int], mode: str = "SPX") -> Path:
        """An Instinct with the render node of each of its partitions."""
        device = self.device(parent, bus_id, INSTINCT, 0x1002)
        (device / f"drm/renderD{minors[0]}").mkdir(parents=True)
        write_files(device, current_compute_partition=mode)
        link(self.root / "sys/bus/pci/drivers/amdgpu" / bus_id, device)
        nodes = self.root / "sys/class/kfd/kfd/topology/nodes"
        write_files(nodes / "0", properties="location_id 0\ndomain 0\ndrm_render_minor 0")
        for partition, minor in enumerate(minors):
            location = int(bus_id[5:7], 16) << 8 | partition
            text = f"location_id {location}\ndomain 0\ndrm_render_minor {minor}"
            write_files(nodes / str(len(list(nodes.iterdir()))), properties=text)
        return device

    def port(self, hca: str, number: int = 1) -> Path:
        """The folder of a port. A new one starts as a copy of port 1."""
        ports = self.root / "sys/class/infiniband" / hca / "ports"
        if not (ports / str(number)).exists():
            shutil.copytree(ports / "1", ports / str(number))
        return ports / str(number)

    def mig(self, minor: int, instances: int) -> None:
        """Split the GPU of that minor. Instance i has the capability files 100 * minor + 10 * i
        and the next."""
        for i in range(1, instances + 1):
            folder = self.root / f"proc/driver/nvidia/capabilities/gpu{minor}/mig/gi{i}"
            write_files(folder, access=f"DeviceFileMinor: {100 * minor + 10 * i}")
            write_files(folder / "ci0", access=f"DeviceFileMinor: {100 * minor + 10 * i + 1}")

    def hca(self, parent: Path | None, bus_id: str, name: str, kind: int = INFINIBAND) -> Path:
        device = self.device(parent, bus_id, kind)
        folder = device / "infiniband" / name
        guid = f"0c42:a103:0000:{bus_id[-1]:0>2}{bus_id[5:7]}"
        layer, rate = ("InfiniBand", 200) if kind == INFINIBAND else ("Ethernet", 25)
        write_files(folder, node_guid=guid, node_desc=f"host {name}")
        write_files(
            folder / "ports/1", state="4: ACTIVE", link_layer=layer, rate=f"{rate} Gb/sec (4X)"
        )
        write_files(folder / "ports/1/gids", **{"0": f"fe80:0000:0000:0000:{guid}"})
        link(folder / "device", device)
        link(self.root / "sys/class/infiniband" / name, folder)
        return device
