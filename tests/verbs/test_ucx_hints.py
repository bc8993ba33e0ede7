"""Real UCX on Soft-RoCE obeys the hints, which come from the guest's own sysfs."""

import json
import re

from rig.programs import generate_map

DEVICES = ["n1r0", "n1r1"]


def chosen_by_ucx(guest, *options, env=None):
    """The verbs ports of a UCX context that is made under `railyard hints`."""
    script = 'hints=$(railyard hints "$@") && eval "$hints" && ucx_info -p -u t'
    said = guest.out("sh", "-c", script, "sh", *options, env=env)
    return set(re.findall(r"resource .*/(n\dr\d:\d)", said))


def test_inventory_lists_soft_roce_ports_which_hwloc_does_not(guest):
    hcas = {
        hca["name"]: hca for hca in json.loads(guest.out("railyard", "inventory", "--json"))["hcas"]
    }
    assert len(hcas) == 8
    port = hcas["n1r1"]["ports"][0]
    assert (port["link_layer"], port["state"]) == ("Ethernet", "Active")
    gid = guest.out("cat", "/sys/class/infiniband/n1r1/ports/1/gids/0")
    assert port["guid"] == "0x" + gid.replace(":", "")[16:]


def test_ucx_selects_exactly_the_device_of_the_tasks_gpu(guest):
    (guest.dir / "roce").mkdir()
    (guest.dir / "roce" / "railyard.conf").write_text("LocalRails=n2r0,n2r1\n")
    env = {"SLURM_CONF": str(guest.dir / "roce" / "slurm.conf")}
    assert chosen_by_ucx(guest, "--gpus", 1, env=env) == {"n2r1:1"}


def test_ucx_selects_exactly_the_device_that_a_plan_gives(guest):
    path = generate_map(guest.dir / "planned", "--rails", 2, "--gpus", 2)
    rail_map = json.loads(path.read_text())
    for port, device in zip(rail_map["nodes"][0]["ports"], DEVICES, strict=True):
        gid = guest.out("cat", f"/sys/class/infiniband/{device}/ports/1/gids/0")
        port |= {"hca": device, "guid": "0x" + gid.replace(":", "")[16:]}
    path.write_text(json.dumps(rail_map))
    assert chosen_by_ucx(guest, "--map", path, "--node", "n1", "--gpus", 0) == {"n1r0:1"}
