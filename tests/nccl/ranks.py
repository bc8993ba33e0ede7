"""Installs NCCL, and runs a job's ranks on a modeled node until they agree on their graphs."""

import os
import platform
import re
import shutil
import subprocess
import time
from pathlib import Path

from nccl.model import BRIDGE, CLASSES, Case, Device, Task
from rig import programs
from rig.machine import write_files

HERE = Path(__file__).resolve().parent
VERSIONS = os.environ.get("RAILYARD_NCCL", "2.22.3 2.26.5 2.27.3 2.29.3 2.30.7").split()
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "railyard"
HEADERS = "cuda-version=12.9", "cuda-cudart-dev_linux-64", "cuda-crt-dev_linux-64", "cuda-nvml-dev"
CPUS = {
    "intel": 'arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="143"',
    "amd": 'arch="x86_64" vendor="AuthenticAMD" familyid="143" modelid="49"',
    "grace": 'arch="arm64"',
}
NVSWITCH = "fffffff:ffff:ff"  # what NVML gives for a switch that is not on the host's PCIe
# The stand-ins cannot serve these features.
UNMODELED = {"NCCL_NET_PLUGIN": "none", "NCCL_CUMEM_HOST_ENABLE": 0, "NCCL_GIN_TYPE": 0}


class NoPlanError(Exception):
    """NCCL gave up before its ranks agreed."""


def obstacle() -> str:
    """Why NCCL cannot run here, or ""."""
    if platform.machine() != "x86_64":
        return "NCCL's CUDA calls can be replaced only on x86-64"
    return "" if shutil.which("micromamba") else "micromamba, which fetches NCCL, is not installed"


def install(name: str, file: str, *packages: str) -> Path:
    if not (CACHE / name / file).exists():
        create = "micromamba", "create", "-y", "-p", CACHE / name, "-c", "conda-forge"
        programs.run(*create, *packages, timeout=1800)
    return CACHE / name / file


def build(folder: Path) -> None:
    include = install("cuda-headers", "targets/x86_64-linux/include/nvml.h", *HEADERS).parent
    compiler = "g++", "-std=c++20", "-isystem", include
    programs.run(*compiler, "-rdynamic", HERE / "rank.cc", "-o", folder / "rank")
    shared = "-shared", "-fPIC", f"-Wl,--version-script={HERE / 'devices.map'}"
    programs.run(*compiler, *shared, HERE / "devices.cc", "-o", folder / "libibverbs.so")
    # libmlx5 too, so that NCCL finds none of its functions rather than the machine's.
    for name in "libibverbs.so.1", "libmlx5.so", "libmlx5.so.1", "libnvidia-ml.so.1":
        (folder / name).symlink_to("libibverbs.so")


def write_root(case: Case, host: str, root: Path) -> None:
    """The files that NCCL reads on a node."""
    node = case.node

    def link(name: str, target: Path) -> None:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        target.mkdir(parents=True, exist_ok=True)
        if not (root / name).is_symlink():
            (root / name).symlink_to(target)

    for device in node.devices:
        folder = root / f"sys/devices/pci{device.path[0][:7]}"
        for bus in device.path:
            link(f"sys/class/pci_bus/{bus[:7]}", folder / "pci_bus" / bus[:7])
            folder /= bus
            link(f"sys/bus/pci/devices/{bus}", folder)
            link(f"{folder}/subsystem", root / "sys/bus/pci")
            vendor = "0x10b5" if bus != device.bus else "0x15b3" if device.name else "0x10de"
            files = {
                "class": CLASSES[device.kind] if bus == device.bus else BRIDGE,
                "vendor": vendor,
            }
            files |= dict.fromkeys(("device", "subsystem_vendor", "subsystem_device"), "0x0000")
            speed = f"{2**node.pcie}.0 GT/s PCIe"
            write_files(
                folder, numa_node=device.numa, max_link_speed=speed, max_link_width=16, **files
            )
        if device.name:
            link(f"sys/class/infiniband/{case.name_on(host, device)}/device", folder)
    write_files(root / "sys/module/nvidia_peermem", version=1)
    if case.excluded:
        write_files(root / "home", **{".nccl.conf": f"NCCL_IB_HCA=^{case.excluded}"})
    # Only this file can stop NCCL from asking the real processor for its model.
    cpus = "".join(
        f'<cpu numaid="{n}" affinity="ffffffff" {CPUS[node.cpu]}/>' for n in range(len(node.numa))
    )
    system = f'<system version="1">{cpus}</system>'
    write_files(root / "var/run/nvidia-topologyd", **{"virtualTopology.xml": system})


def describe(case: Case, host: str, gpus: list[int]) -> dict[str, object]:
    """The variables that node.h and devices.cc read."""
    node = case.node

    def nvlinks(gpu: Device) -> list[str]:
        peers = [NVSWITCH] if node.nvswitch else [other.bus for other in node.gpus if other != gpu]
        return peers * (node.nvlinks // len(peers))

    return {
        "JUDGE_SM": node.sm,
        "JUDGE_PCIE": node.pcie,
        "JUDGE_NVLINKS": node.nvlinks,
        "JUDGE_C2C": 5 if node.cpu == "grace" else 0,
        "JUDGE_GPUS": " ".join(" ".join([node.gpus[n].bus, *nvlinks(node.gpus[n])]) for n in gpus),
        "JUDGE_HCAS": " ".join(
            f"{case.name_on(host, p)} {p.gbps} {p.kind == 'eth':d} {case.is_up(host, p):d}"
            for p in node.ports
        ),
    }


def run(case: Case, tasks: list[Task], version: str, built: Path, folder: Path) -> None:
    """Leaves RANK.log, RANK.topo.xml and RANK.graph.xml in the folder."""
    lib = install(f"nccl-{version}", "lib/libnccl.so.2", f"nccl={version}")
    roots = {
        task.host: folder / ("renamed" if task.host == case.renamed else "root") for task in tasks
    }
    for root, host in {root: host for host, root in roots.items()}.items():
        write_root(case, host, root)
    symbols = built / f"{version}.symbols"
    if not symbols.exists():
        wanted = r"^(\w+) [tT] (cuda[A-Z]\w+|_Z17ncclTopoGetNetDev\w+)$"
        found = re.findall(wanted, programs.run("nm", lib).stdout, re.M)
        symbols.write_text("".join(f"{offset} {name}\n" for offset, name in found))
    ranks: list[subprocess.Popen[bytes]] = []
    try:
        for rank, task in enumerate(tasks):
            gpus = [other.gpu for other in tasks if other.host == task.host]
            # The judge's own come last: they keep NCCL on loopback, and make it show its choices.
            env = {
                **UNMODELED,
                **task.variables,
                **describe(case, task.host, gpus),
                "JUDGE_ROOT": roots[task.host],
                "LD_LIBRARY_PATH": f"{built}:{lib.parent}",
                "HOME": "/home",
                "NCCL_HOSTID": task.host,
                "NCCL_SOCKET_IFNAME": "lo",
                "NCCL_RAS_ENABLE": 0,
                "NCCL_DEBUG": "INFO",
                "NCCL_DEBUG_SUBSYS": "INIT,GRAPH,ENV,NET",
                "NCCL_DEBUG_FILE": "",
                "NCCL_TOPO_DUMP_FILE": folder / f"{rank}.topo.xml",
                "NCCL_TOPO_DUMP_FILE_RANK": rank,
                "NCCL_GRAPH_DUMP_FILE": folder / f"{rank}.graph.xml",
                "NCCL_GRAPH_DUMP_FILE_RANK": rank,
            }
            command = (
                built / "rank",
                lib,
                symbols,
                folder / "id",
                rank,
                len(tasks),
                gpus.index(task.gpu),
            )
            with (folder / f"{rank}.log").open("w") as log:
                ranks.append(
                    subprocess.Popen(
                        list(map(str, command)),
                        stdout=log,
                        stderr=log,
                        env={name: str(value) for name, value in env.items()},
                    )
                )
        while any(codes := [process.poll() for process in ranks]) or None in codes:
            for rank, code in enumerate(codes):
                if code:
                    said = re.findall(
                        r"WARN (?!.*mlx5dv)(.*)", (folder / f"{rank}.log").read_text()
                    )
                    raise NoPlanError(f"rank {rank} ended with {code}. {''.join(said[-1:])}")
            time.sleep(0.05)
    finally:
        for process in ranks:
            process.kill()
            process.wait()
