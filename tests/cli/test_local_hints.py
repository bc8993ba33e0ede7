"""What `railyard inventory` and `railyard hints --local` make of one machine."""

import json
import re
import struct

import pytest

from rig.machine import ETHERNET, Machine, link, write_files
from rig.programs import BIN, generate_map, railyard, railyard_json, run

DOWN = "1: DOWN"
PLANES = (3, 6, 9, 12)


def ask(machine, *command, status=0, env=None, **files):
    """The JSON of a command. Each of `files` becomes NAME.conf beside slurm.conf."""
    for name, text in files.items():
        (machine.root / f"{name}.conf").write_text(text)
    env = {"SLURM_CONF": str(machine.root / "slurm.conf"), **(env or {})}
    words = (*command, "--root", machine.root, "--node", "n1", "--json")
    return json.loads(railyard(*words, env=env, status=status).stdout)


def hints(machine, *options, **keywords):
    return ask(machine, "hints", "--local", *options, **keywords)["variables"]


def findings(machine, **keywords):
    return {f["kind"]: f["message"] for f in ask(machine, "inventory", **keywords)["findings"]}


def paired(root, minors=(0, 1, 2, 3), **hca):
    """Each GPU shares a switch with its own HCA; the first half are on one socket."""
    machine = Machine(root)
    for i, minor in enumerate(minors):
        slots = machine.switch(0x10 + 0x80 * (2 * i // len(minors)) + 0x10 * i, 2)
        machine.nvidia(*slots[0], minor=minor)
        machine.hca(*slots[1], f"mlx5_{i}", **hca)
    return machine


def with_storage(root):
    """Two pairs, and an Ethernet port on the first one's switch."""
    machine = paired(root, (0, 1))
    switch = root / "sys/devices/pci0000:10/0000:10:00.0/0000:11:00.0"
    machine.hca(
        machine.bridge(switch, "0000:12:02.0", 0x15, 0x15), "0000:15:00.0", "mlx5_2", ETHERNET
    )
    write_files(machine.port("mlx5_2"), rate="200 Gb/sec")
    return machine


def test_a_storage_port_beside_a_gpu_is_kept_from_every_library(tmp_path):
    machine = with_storage(tmp_path)
    assert hints(machine).items() >= {
        ("NCCL_IB_HCA", "=mlx5_0:1,mlx5_1:1"),
        ("NVSHMEM_HCA_LIST", "mlx5_0:1,mlx5_1:1"),
        ("UCX_NET_DEVICES", "mlx5_0:1,mlx5_1:1,lo"),
    }
    assert "NVSHMEM_HCA_LIST" not in hints(machine, env={"NVSHMEM_HCA_PE_MAPPING": "mlx5_0:1:2"})


def test_a_slow_port_far_from_the_gpus_is_kept_from_ucx_alone(tmp_path):
    machine = paired(tmp_path, (0, 1))
    machine.hca(None, "0000:70:01.0", "mlx5_2", ETHERNET)
    variables = hints(machine)
    assert variables["UCX_NET_DEVICES"] == "mlx5_0:1,mlx5_1:1,lo"
    assert variables.keys().isdisjoint({"NCCL_IB_HCA", "NVSHMEM_HCA_LIST"})


@pytest.mark.parametrize(
    ("file", "name", "value"),
    [
        ("home/.nccl.conf", "NCCL_IB_HCA", "mlx5"),
        ("etc/nccl.conf", "NCCL_IB_HCA", "^mlx5_1"),
        ("home/ucx.conf", "UCX_NET_DEVICES", "all"),
        ("etc/ucx/ucx.conf", "UCX_NET_DEVICES", "mlx5_2:1"),
    ],
)
def test_a_librarys_own_file_wins_and_a_bad_port_in_it_is_named(tmp_path, file, name, value):
    machine, path = with_storage(tmp_path), tmp_path / file
    write_files(path.parent, **{path.name: f"{name}={value}"})
    said = ask(machine, "hints", "--local", env={"HOME": str(tmp_path / "home")})
    assert (name in said["variables"], said["kept"]) == (False, [name])
    assert said["notice"] == f"{name}, as set in {path}, keeps mlx5_2:1 (on no working rail)"


def test_a_copy_of_a_nodes_files_gives_ucx_every_interface(tmp_path):
    header = "Iface Destination Gateway Flags RefCnt Use Metric Mask"
    routes = "ib0 0000010A 00000000 0001 0 0 0 0000FFFF\neno1 00000000 0100000A 3 0 0 0 00000000"
    addresses = f"fd{'0' * 29}1 04 40 00 80    eno2\nfe80{'0' * 27}1 05 40 20 80   veth0"
    write_files(tmp_path / "proc/net", route=f"{header}\n{routes}", if_inet6=addresses)
    listed = hints(paired(tmp_path, (0, 1)), "--gpus", 1)["UCX_NET_DEVICES"]
    assert listed == "mlx5_1:1,ib0,eno1,eno2,lo"


def test_real_ucx_has_the_same_interfaces_with_the_list_as_without(tmp_path):
    paired(tmp_path, (0, 1))
    (tmp_path / "railyard.conf").write_text("LocalRails=mlx5_0,mlx5_1")
    script = """
        mount -t sysfs none /sys; ip link set lo up
        ip link add four type veth peer name six; ip link add bare type veth peer name unrouted
        for name in four six bare unrouted; do ip link set $name up; done
        ip address add 10.0.0.1/24 dev four; ip address add fd00::1/64 dev six nodad
        ip address add 10.1.0.1/32 dev unrouted
        until [ "$(ip -o link show up | grep -c 'state UP')" = 4 ]; do sleep .1; done
        UCX_TLS=tcp ucx_info -p -u t; echo hinted
        mount --bind "$1/sys" /sys
        hints=$("$0" hints --local --gpus 1); umount /sys; eval "$hints"
        echo "list $UCX_NET_DEVICES"; UCX_TLS=tcp ucx_info -p -u t"""
    if run("unshare", "-rnm", "ip", "link", "add", "type", "veth", status=None).returncode:
        pytest.skip("cannot make interfaces in a private network namespace")
    words = ("unshare", "-rnm", "sh", "-ec", script, BIN / "railyard", tmp_path)
    stock, hinted = run(*words, env={"SLURM_CONF": str(tmp_path / "slurm.conf")}).stdout.split(
        "hinted"
    )
    assert set(hinted.split()[1].split(",")) == {"mlx5_1:1", "four", "six", "unrouted", "lo"}
    assert set(re.findall(r"tcp/(\w+)", hinted)) == set(re.findall(r"tcp/(\w+)", stock)) != set()


@pytest.mark.parametrize(
    ("transports", "listed"),
    [("tcp", False), ("TCP,sm,cuda", False), ("^ib", False), ("^tcp", True), ("rc_x,sm", True)],
)
def test_ucx_gets_no_list_where_it_may_not_use_the_hcas(tmp_path, transports, listed):
    machine = with_storage(tmp_path)
    assert ("UCX_NET_DEVICES" in hints(machine, env={"UCX_TLS": transports})) == listed
    by_site = hints(machine, railyard=f"HintVariable=UCX_TLS={transports}")
    assert ("UCX_NET_DEVICES" in by_site) == listed


def test_real_ucx_still_has_tcp_where_the_listed_hca_is_absent(tmp_path):
    env = {"UCX_NET_DEVICES": hints(with_storage(tmp_path))["UCX_NET_DEVICES"], "UCX_TLS": "tcp"}
    assert "tcp/lo" in run("ucx_info", "-p", "-u", "t", env=env).stdout


def test_unbound_ranks_follow_the_bus_and_not_the_minors(tmp_path):
    machine = paired(tmp_path, (2, 3, 0, 1))
    for rank in range(4):
        env = {"SLURM_LOCALID": str(rank), "SLURM_STEP_TASKS_PER_NODE": "4"}
        variables = hints(machine, env=env, gres="Name=gpu File=/dev/nvidia[0-3]")
        assert variables["UCX_NET_DEVICES"] == f"mlx5_{rank}:1,lo"


def test_a_task_whose_gpu_cannot_be_told_gets_every_port(tmp_path):
    machine = paired(tmp_path, (0, 1))
    env = {"SLURM_STEP_GPUS": "0", "CUDA_VISIBLE_DEVICES": "0"}
    files = {"cgroup": "ConstrainDevices=yes", "gres": f"Name=gpu File={tmp_path}/nvidia[0-1]"}
    assert hints(machine, env=env, **files)["UCX_NET_DEVICES"] == "mlx5_0:1,lo"
    confined = hints(machine, env=env, slurm="TaskPlugin=task/affinity,task/cgroup")
    assert confined["UCX_NET_DEVICES"] == "mlx5_0:1,mlx5_1:1,lo"


@pytest.mark.parametrize(
    ("line", "hcas"),
    [
        ("", "00123"),
        ("GpuHcas=mlx5_1,mlx5_0,auto,auto", "11023"),
        ("GpuHcas=mlx5_0,mlx5_1,mlx5_1,auto,auto", "01123"),
        ("LocalRails=mlx5_1,mlx5_0,mlx5_2,mlx5_3", "11023"),
    ],
)
def test_mig_instances_take_no_port_from_other_gpus(tmp_path, line, hcas):
    machine = paired(tmp_path)
    machine.mig(minor=0, instances=2)
    variables = hints(machine, gres="AutoDetect=nvml", railyard=line)
    assert variables["RAILYARD_GPU_HCAS"] == ",".join(f"{i}=mlx5_{h}:1" for i, h in enumerate(hcas))


def own_ports(machine, count, **files):
    """For each of Slurm's indices, the numbers of the HCAs that a task on that GPU gets."""
    lists = (hints(machine, f"--gpus={i}", **files)["UCX_NET_DEVICES"] for i in range(count))
    return ["".join(re.findall(r"mlx5_(\d)", each)) for each in lists]


def instincts(root, *cards):
    """Each card is a mode and its partitions' minors, and shares a switch with its own HCA."""
    machine = Machine(root)
    for i, (mode, minors) in enumerate(cards):
        slots = machine.switch(0x10 + 0x10 * i, 2)
        machine.amd(*slots[0], minors, mode)
        machine.hca(*slots[1], f"mlx5_{i}")
    return machine


@pytest.mark.parametrize("hidden", [False, True], ids=["kfd", "kfd-hidden-by-a-cgroup"])
@pytest.mark.parametrize(
    ("gres", "hcas"),
    [
        ("AutoDetect=rsmi", "00111222222"),
        ("Name=gpu File=/dev/dri/renderD[128-130,136-137,144-149]", "11100222222"),
        ("Name=gpu File=/dev/dri/renderD[149,137,129]", "201"),
    ],
)
def test_a_partition_of_an_amd_gpu_gets_its_own_cards_port(tmp_path, gres, hcas, hidden):
    cards = ("DPX", [136, 137]), ("TPX", [128, 129, 130]), ("CPX", list(range(144, 150)))
    machine = instincts(tmp_path, *cards)
    for node in range(2, 12) if hidden else ():
        (tmp_path / f"sys/class/kfd/kfd/topology/nodes/{node}/properties").unlink()
    assert own_ports(machine, len(hcas), gres=gres) == list(hcas)


def test_kfd_says_which_card_a_partition_is_of(tmp_path):
    machine = instincts(tmp_path, ("DPX", [128, 131]), ("DPX", [129, 130]))
    assert own_ports(machine, 4, gres="Name=gpu File=/dev/dri/renderD[128-131]") == list("0110")


def test_more_files_than_the_driver_knows_give_every_port(tmp_path):
    machine = instincts(tmp_path, ("SPX", [128]), ("SPX", [136]))
    gres = "Name=gpu File=/dev/dri/renderD[128-129,136-137]"
    assert own_ports(machine, 4, gres=gres) == ["01"] * 4


@pytest.mark.parametrize(
    ("gres", "counted", "minors"),
    [
        ("AutoDetect=nvml", "gpu:h100:3", [3, 2, 1]),
        ("AutoDetect=nvidia", "gpu:H100:3", [1, 2, 3]),
        ("AutoDetect=nvml", "shard:8,gpu:h100:2", [2, 1]),
        ("AutoDetect=nvml", "gpu:h100:no_consume:3,gpu:t400", [0, 3, 2, 1]),
        # The longer type chooses first.
        ("AutoDetect=nvml", "gpu:h100:1,gpu:h100_nvl:1", [2, 1]),
        # Without a type Slurm takes the first files, and so the display card too.
        ("AutoDetect=nvml", "gpu:3", [0, 2, 1]),
        ("AutoDetect=nvml\nName=gpu Type=h100 File=/dev/nvidia3", "gpu:h100:2", [3, 1]),
        # A type that is not part of the model's name keeps Slurm from learning the bus order.
        ("AutoDetect=nvml\nName=gpu Type=big File=/dev/nvidia[1-3]", "gpu:big:3", [1, 2, 3]),
        ("Name=gpu File=/dev/nvidia[1-3]", "gpu:2", [1, 2]),
        (
            "Name=gpu Type=t400 File=/dev/nvidia0\nName=gpu Type=h100 File=/dev/nvidia[1-3]",
            "gpu:h100:3",
            [1, 2, 3],
        ),
    ],
)
def test_only_the_gpus_that_slurm_counts_have_an_index(tmp_path, gres, counted, minors):
    machine = Machine(tmp_path)
    machine.amd(None, "0000:01:00.0", [128])
    machine.nvidia(None, "0000:02:00.0", minor=0, model="NVIDIA T400 4GB")
    for minor, model in {3: "H100 PCIe", 2: "H100 PCIe", 1: "H100 NVL"}.items():
        slots = machine.switch(0x40 - 0x10 * minor, 2)
        machine.nvidia(*slots[0], minor=minor, model=f"NVIDIA {model}")
        machine.hca(*slots[1], f"mlx5_{minor}")
    slurm = f"NodeName=DEFAULT Gres={counted}\nNodeName=n0 Gres=gpu:1\nNodeName=n[1-2]"
    gpus = ask(machine, "inventory", gres=gres, slurm=slurm)["gpus"]
    assert [gpu["device_file"] for gpu in gpus] == [f"/dev/nvidia{minor}" for minor in minors]


def test_cuda_is_told_the_bus_order_in_which_a_display_card_has_no_place(tmp_path):
    """The card is first on the bus, and the device cgroup keeps it from CUDA."""
    machine = paired(tmp_path, (3, 1, 2))
    machine.nvidia(None, "0000:02:00.0", minor=0, model="NVIDIA T400 4GB")
    write_files(tmp_path / "dev", nvidia1="", nvidia2="", nvidia3="")
    files = {
        "gres": f"Name=gpu File={tmp_path}/dev/nvidia[1-3]",
        "slurm": "TaskPlugin=task/cgroup\nNodeName=n1 Gres=gpu:3",
        "cgroup": "ConstrainDevices=yes",
    }
    step = {"SLURM_STEP_GPUS": "0,1,2", "SLURM_STEP_TASKS_PER_NODE": "3"}
    for rank in range(3):
        variables = hints(machine, env=step | {"SLURM_LOCALID": str(rank)}, **files)
        assert variables["CUDA_DEVICE_ORDER"] == "PCI_BUS_ID"
        assert variables["UCX_NET_DEVICES"] == f"mlx5_{rank}:1,lo"
    own = ask(machine, "hints", "--local", env=step | {"CUDA_DEVICE_ORDER": "FASTEST_FIRST"})
    assert ("CUDA_DEVICE_ORDER" in own["variables"], own["kept"]) == (False, ["CUDA_DEVICE_ORDER"])
    files["cgroup"] = "ConstrainDevices=no"
    assert "CUDA_DEVICE_ORDER" not in hints(machine, env=step | {"SLURM_LOCALID": "0"}, **files)


def test_a_display_card_is_not_taken_for_a_mig_instance(tmp_path):
    machine = paired(tmp_path, (1, 2))
    machine.nvidia(None, "0000:02:00.0", minor=0, model="NVIDIA T400 4GB")
    machine.mig(minor=1, instances=2)
    slurm = "NodeName=n1 Gres=gpu:stand-in:1,gpu:3g.40gb:2"
    assert own_ports(machine, 3, gres="AutoDetect=nvml", slurm=slurm) == list("001")


def test_a_virtual_function_counts_only_without_its_parent_or_by_name(tmp_path):
    machine = Machine(tmp_path)
    slots = machine.switch(0x10, 3)
    for minor in (0, 1):
        machine.nvidia(*slots[minor], minor=minor)
    parent = machine.hca(*slots[2], "mlx5_0")
    link(machine.hca(slots[2][0], "0000:15:00.1", "mlx5_1") / "physfn", parent)
    assert hints(machine)["RAILYARD_HCAS"] == "mlx5_0:1"
    assert hints(machine, railyard="ComputeHcas=mlx5_1")["RAILYARD_HCAS"] == "mlx5_1:1"
    (tmp_path / "sys/class/infiniband/mlx5_0").unlink()
    assert hints(machine, railyard="")["RAILYARD_HCAS"] == "mlx5_1:1"


@pytest.mark.parametrize("line", ["", "LocalRails=n1/mlx5_0,mlx5_1"])
@pytest.mark.parametrize("lost", [(), (6,), PLANES])
def test_every_plane_is_listed_and_a_lost_one_does_not_shorten_the_list(tmp_path, line, lost):
    machine = paired(tmp_path, (0, 1), kind=ETHERNET)
    for hca, working in {"mlx5_0": PLANES, "mlx5_1": set(PLANES) - set(lost)}.items():
        for number in range(12, 0, -1):
            write_files(machine.port(hca, number), state="4: ACTIVE" if number in working else DOWN)
    said = ask(machine, "hints", "--local", "--gpus", 0, status=1 if lost else 0, railyard=line)
    ports = [f"mlx5_{hca}:{plane}" for hca in (0, 1) for plane in PLANES]
    assert said["variables"]["RAILYARD_HCAS"] == ",".join(ports)
    assert said["variables"]["UCX_NET_DEVICES"] == ",".join([*ports[:4], "lo"])
    assert ("has lost mlx5_1:" in (said["warning"] or "")) == bool(lost)


@pytest.mark.parametrize("line", ["", "LocalRails=mlx5_0+mlx5_1,mlx5_2+mlx5_3"])
def test_a_gpu_with_two_hcas_gets_both_until_one_is_lost(tmp_path, line):
    machine = Machine(tmp_path)
    for gpu in (0, 1):
        slots = machine.switch(0x10 + 0x80 * gpu, 2)
        machine.nvidia(*slots[0], minor=gpu)
        for function in (0, 1):
            machine.hca(slots[1][0], f"{slots[1][1][:-1]}{function}", f"mlx5_{2 * gpu + function}")
    whole = hints(machine, "--gpus", 1, railyard=line)
    assert whole["UCX_NET_DEVICES"] == "mlx5_2:1,mlx5_3:1,lo"
    write_files(machine.port("mlx5_2"), state=DOWN)
    after = hints(machine, "--gpus", 1, status=1)
    assert after["UCX_NET_DEVICES"] == "mlx5_3:1,lo"
    assert after["RAILYARD_HCAS"] == whole["RAILYARD_HCAS"] == "mlx5_0:1,mlx5_1:1,mlx5_2:1,mlx5_3:1"


@pytest.mark.parametrize("key", ["LocalRails", "GpuHcas"])
def test_a_node_that_lacks_a_listed_hca_gives_no_list_and_fails_its_check(tmp_path, key):
    machine = paired(tmp_path, (0, 1), kind=ETHERNET)
    (tmp_path / "sys/class/infiniband/mlx5_1").unlink()
    assert "RAILYARD_HCAS" not in hints(machine, status=1, railyard=f"{key}=mlx5_0,mlx5_1")
    assert "mlx5_1" in str(ask(machine, "inventory", "--check", status=1)["findings"])


def test_fast_roce_beside_the_gpus_wins_over_infiniband_for_storage(tmp_path):
    machine = paired(tmp_path, kind=ETHERNET)
    machine.hca(None, "0000:70:01.0", "mlx5_4")
    assert hints(machine)["RAILYARD_HCAS"] == "mlx5_4:1"
    for hca in range(4):
        write_files(machine.port(f"mlx5_{hca}"), rate="200 Gb/sec")
    assert hints(machine)["RAILYARD_HCAS"] == "mlx5_0:1,mlx5_1:1,mlx5_2:1,mlx5_3:1"
    assert findings(machine) == {}


def test_a_map_of_the_storage_network_gives_no_lists_to_nodes_that_compute_on_roce(tmp_path):
    generate_map(tmp_path, "--groups", 1, "--nodes-per-group", 2, "--rails", 1, "--gpus", 2)
    for path in (tmp_path / "inventory").iterdir():
        stored = json.loads(path.read_text())
        for i, gpu in enumerate(stored["gpus"]):
            port = {"number": 1, "link_layer": "Ethernet", "state": "Active", "gbps": 400}
            stored["hcas"].append({"name": f"roce{i}", "ports": [port]})
            gpu["distances"] = ["NODE", "SYS", "SYS"]
            gpu["distances"][1 + i] = "PIX"
        path.write_text(json.dumps(stored))
    folders = ("--inventory", tmp_path / "inventory", "-o")
    conf = railyard("stand-in", *folders, tmp_path / "nodes").stdout
    env = {"SLURM_CONF": str(tmp_path / "slurm.conf")}

    def listed(line, status):
        (tmp_path / "railyard.conf").write_text(conf + line)
        rail_map = tmp_path / "map.json"
        railyard("discover", "--from", tmp_path / "fabric.ibnd", *folders, rail_map, env=env)
        railyard("place", "--map", rail_map, "-N2", "--gpus-per-node=1", env=env)
        said = railyard_json("hints", "--map", rail_map, "--node", "n1", env=env, status=status)
        return said["variables"].get("RAILYARD_HCAS")

    assert listed("", status=1) is None
    assert listed("LocalRails=roce0,roce1", status=0) == "roce0:1,roce1:1"
    assert listed("ComputeHcas=mlx5_0", status=0) == "mlx5_0:1"


def set_acs(machine, bridge, control):
    """ACS is the second extended capability."""
    path = machine.root / "sys/bus/pci/devices" / bridge / "config"
    config = bytearray(path.read_bytes()[:256].ljust(4096, b"\0"))
    struct.pack_into("<I", config, 0x100, 0x140 << 20 | 0x10001)
    struct.pack_into("<IHH", config, 0x140, 0x1000D, 0x5F, control)
    path.write_bytes(config)


@pytest.mark.parametrize(
    ("bridge", "control", "reported"),
    [
        ("0000:12:00.0", 0x1D, True),
        ("0000:12:01.0", 0x08, True),
        ("0000:12:01.0", 0x11, False),
        ("0000:10:00.0", 0x1D, False),
    ],
)
def test_acs_is_reported_where_it_redirects_between_a_gpu_and_its_hca(
    tmp_path, bridge, control, reported
):
    machine = paired(tmp_path, (0, 1))
    set_acs(machine, bridge, control)
    found = findings(machine)
    assert list(found) == ["acs_redirect"] * reported
    assert all(bridge in message for message in found.values())


def test_the_table_says_when_acs_could_not_be_read(tmp_path):
    machine = paired(tmp_path, (0, 1))
    assert "as root" not in railyard("inventory", "--root", tmp_path).stdout
    config = machine.root / "sys/bus/pci/devices/0000:12:00.0/config"
    config.write_bytes(config.read_bytes()[:64])
    assert "as root" in railyard("inventory", "--root", tmp_path, "--check").stdout


@pytest.mark.parametrize(
    ("driver", "kernel", "module", "reported"),
    [
        ("x86_64 Kernel Module", "6.8.0-45-generic", "none", True),
        ("x86_64 Kernel Module", "6.8.0-45-generic", "nvidia_peermem", False),
        ("x86_64 Kernel Module", "6.8.0-45-generic", "efa", False),
        ("Open Kernel Module for x86_64", "5.12.0", "none", False),
        ("Open Kernel Module for x86_64", "5.4.0-200-generic", "none", True),
        ("Open Kernel Module for x86_64", "4.18.0-553.el8_10.x86_64", "none", False),
    ],
)
def test_neither_peer_memory_nor_dma_buf_is_reported(tmp_path, driver, kernel, module, reported):
    machine = paired(tmp_path, (0, 1))
    write_files(tmp_path / "proc/driver/nvidia", version=f"NVRM version: NVIDIA UNIX {driver} 550")
    write_files(tmp_path / "proc/sys/kernel", osrelease=kernel)
    write_files(tmp_path / "sys/module" / module, version=1)
    assert list(findings(machine)) == ["no_gpu_direct"] * reported
