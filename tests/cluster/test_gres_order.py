"""`railyard inventory` numbers GPUs as the real slurmd does."""

import json
import re

from rig.machine import Machine

MINORS = [2, 10, 0, 1]


def test_indices_agree_with_slurmd_where_minors_are_not_in_bus_order(new_cluster):
    cluster = new_cluster("n1", stock=True, gpus=4)
    cluster.replace("slurm.conf", "CoresPerSocket=16", "CoresPerSocket=2")
    (cluster.dir / "dev/nvidia10").symlink_to("/dev/null")
    machine = Machine(cluster.dir / "root")
    for position, minor in enumerate(MINORS):
        machine.nvidia(None, f"0000:{0x40 * position + 1:02x}:01.0", minor)
    inventory = ("railyard", "inventory", "--root", machine.root, "--node", "n1")

    def minors_by_index(gres_conf):
        (cluster.dir / "gres.conf").write_text(
            gres_conf.replace("/dev", f"{cluster.dir}/dev") + "\n"
        )
        said = cluster.run("slurmd", "-G", "-N", "n1").stderr
        gpus = json.loads(cluster.out(*inventory, "--json"))["gpus"]
        ours = [int(gpu["device_file"].removeprefix("/dev/nvidia")) for gpu in gpus]
        assert ours == [int(minor) for minor in re.findall(r"Gres Name=gpu .*/nvidia(\d+)", said)]
        return ours

    listed = "\n".join(f"Name=gpu File=/dev/nvidia{minor}" for minor in (1, 0, 10, 2))
    assert minors_by_index(listed) == [1, 0, 10, 2]
    assert minors_by_index(cluster.out(*inventory, "--gres-conf")) == MINORS
    cluster.replace("slurm.conf", "Gres=gpu:4", "Gres=gpu:b:2,gpu:a:2")
    typed = listed.replace("gpu File", "gpu Type=a File", 2).replace("gpu File", "gpu Type=b File")
    assert minors_by_index(typed) == [10, 2, 1, 0]
