"""contrib/demo, end to end: ibsim, railyardd, slurmctld and a slurmd for each node."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

from rig.ethernet import require_lldpd
from rig.programs import SOURCE, run, wait_for

DEMO = SOURCE / "contrib" / "demo"


def processes_of(slurm_conf):
    """Those that have this cluster in their environment."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if f"SLURM_CONF={slurm_conf}\0".encode() in (process / "environ").read_bytes():
                found.append(process.name)
        except OSError:
            continue
    return found


def test_the_tour_shows_rails_hints_and_aligned_placements():
    tour = run(DEMO, timeout=900).stdout
    assert tour.count("Health=") == 8
    assert tour.count("RAILYARD_HCAS=mlx5_") == 2
    assert "groups=1 pair_hops=0.000" in tour
    assert "aligned=yes" in tour
    assert "aligned=no" not in tour
    assert "CHOSEN_BY" in tour


def test_the_tour_runs_on_roce_rails_too():
    require_lldpd()
    tour = run(DEMO, "--roce", timeout=900).stdout
    assert "16 nodes, 8 rails, 2 groups, 1 pod, 2 tiers; RoCE" in tour
    assert tour.count("RAILYARD_HCAS=mlx5_") == 2
    assert "groups=1 pair_hops=0.000" in tour
    assert "aligned=yes" in tour
    assert "aligned=no" not in tour


def test_the_tour_places_jobs_on_nvl72_racks():
    tour = run(DEMO, "--nvl72", timeout=900).stdout
    assert "54 nodes, 4 rails, 3 groups, 1 pod, 2 tiers, 3 NVLink domains" in tour
    on_racks = tour.split("### A job that needs two")[1].split("###")[0]
    assert re.findall(r" domains=(\d) .* racks=(\S+)", on_racks) == [
        ("2", "nvl1,nvl2"),
        ("1", "nvl0"),
    ]
    assert "Nodes=n[19-28,37-46] " in on_racks


def test_a_tenant_gets_aligned_jobs_and_avoids_a_sick_port_with_only_a_topology_conf():
    tour = run(DEMO, "--tenant", timeout=900).stdout
    assert "32 nodes, 8 rails, 4 groups, 2 pods, 3 tiers; from a topology file" in tour
    assert tour.count("RAILYARD_HCAS=mlx5_") == 2
    assert "Nodes=n[1,3-8] " in tour.split("### Whole nodes")[1].split("###")[0]
    on_sick = tour.split("### n2 reports")[1].split("###")[0]
    assert "n2 mlx5_0 has no link" in on_sick
    # GPU 0 is the one beside mlx5_0.
    assert re.search(r"Nodes=n\[2,9\] GRES=gpu\S*\(IDX:[1-7][-,][1-7]\)", on_sick)
    assert tour.count("aligned=yes") >= 2
    assert "aligned=no" not in tour


def test_stock_has_no_plugin_and_only_the_command_speaks():
    script = "read -r word; echo $word; srun -N2 --gpus-per-node=8 printenv RAILYARD_HCAS; exit 7"
    done = run(DEMO, "--stock", "--", "bash", "-c", script, stdin="hello\n", status=7, timeout=900)
    assert done.stdout == "hello\n"


def test_ctrl_c_leaves_nothing_behind():
    # A suite that is run in the background inherits an ignored SIGINT.
    script = "echo $SLURM_CONF; sleep 600"
    command = ["env", "--default-signal=INT", DEMO, "--", "sh", "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as demo:
        slurm_conf = Path(demo.stdout.readline().strip())
        assert len(processes_of(slurm_conf)) > 32
        os.killpg(demo.pid, signal.SIGINT)
        assert demo.wait(timeout=60) == 130
    wait_for(lambda: not processes_of(slurm_conf), "the last process to end", timeout=10)
    assert not slurm_conf.parent.exists()


def test_a_file_that_is_no_dump_is_refused():
    done = run(DEMO, "--fabric", SOURCE / "LICENSE", status=2, timeout=900)
    assert "LICENSE" in done.stderr
    assert done.stdout == ""


def test_sixteen_nodes_of_selene_share_a_group_and_list_their_compute_hcas(public_data):
    script = """srun -N16 --gpus-per-node=8 sh -c 'echo $SLURMD_NODENAME $RAILYARD_HCAS'
                railyard show --json"""
    dump = public_data("fabrics/selene-compute.ibnd")
    lines = run(DEMO, "--fabric", dump, "--", "sh", "-c", script, timeout=900).stdout.split("\n")
    hints = dict(line.split() for line in lines[:16])
    shown = json.loads("\n".join(lines[16:]))
    groups = [set(group["nodes"]) for group in shown["groups"]]

    assert (shown["rails"], shown["pods"], shown["tiers"]) == (8, 4, 3)
    assert (len(groups), sum(map(len, groups))) == (25, 458)
    assert len(hints) == 16
    assert any(group >= set(hints) for group in groups)
    assert set(hints.values()) == {",".join(f"mlx5_{n}:1" for n in (0, 1, 2, 3, 6, 7, 8, 9))}


def test_the_tour_runs_a_job_on_each_of_three_node_types():
    tour = run(DEMO, "--fabric", SOURCE / "tests/cases/mixed-nodes/fabric.ibnd", timeout=900).stdout
    on_types = tour.split("### Each type of node")[1].split("###")[0]
    hints = dict(re.findall(r"(\w+) RAILYARD_HCAS=(\S+)", on_types))
    assert hints == {
        f"{letter}0{number}": ",".join(f"mlx5_{rail}:1" for rail in range(rails))
        for letter, rails in (("h", 8), ("a", 2), ("c", 1))
        for number in (1, 2)
    }


def test_a_dump_of_two_subnets_gets_a_warning():
    dump = SOURCE / "tests/cases/two-subnets/two-subnets.ibnd"
    assert "3 of its 6 switches" in run(DEMO, "--fabric", dump, "--", "true", timeout=900).stderr
