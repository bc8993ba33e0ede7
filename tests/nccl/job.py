"""Runs a case as a batch job in a private Slurm with Railyard, and gives what each task got."""

import tempfile
from pathlib import Path

from nccl import fabric
from nccl.model import Case, Task
from rig.cluster import Cluster
from rig.machine import write_files
from rig.programs import wait_for

SCRIPT = """env -0 >script.env
srun {options} sh -c 'env -0 >task-$SLURM_PROCID.env'
echo $? >status"""
#: What DeepSpeed's Slurm launcher makes of the script's variables.
EXPORT = "--export=ALL$(env | sed -n 's/^NCCL_/,&/p' | tr -d '\\n')"


def leave_free(cluster: Cluster, case: Case, wanted: list[int]) -> None:
    """Slurm cannot be asked for GPUs by index, so one-GPU jobs take all, and some are canceled."""
    for host in case.hosts:
        jobs = [cluster.allocate("-w", host, "--gpus-per-node=1") for _ in case.node.gpus]
        cluster.cancel([job for job in jobs if cluster.gpus(job)[host] <= set(wanted)])


def variables_in(path: Path) -> dict[str, str]:
    return dict(entry.split("=", 1) for entry in path.read_text().split("\0") if entry)


def run_job(cluster: Cluster, case: Case) -> list[Task]:
    count = len(case.gpus) if isinstance(case.gpus, list) else case.gpus or len(case.node.gpus)
    hosts = case.step or case.hosts
    options = f"-N{len(hosts)} -n{count * len(hosts)} -w{','.join(hosts)} "
    script = SCRIPT.format(options=options + EXPORT * (case.launcher == "export"))
    sizes = f"--gpus-per-node={count}", f"--ntasks-per-node={count}"
    cluster.submit(f"-N{case.nodes}", "-w", ",".join(case.hosts), *sizes, script=script)
    status = cluster.dir / "status"
    if wait_for(lambda: status.exists() and status.read_text(), "the job to end") != "0\n":
        raise AssertionError("the step failed")
    of_script = variables_in(cluster.dir / "script.env")
    tasks = []
    for rank in range(count * len(hosts)):
        own = variables_in(cluster.dir / f"task-{rank}.env")
        gpus = [int(gpu) for gpu in own["CUDA_VISIBLE_DEVICES"].split(",")]
        assert not isinstance(case.gpus, list) or gpus == case.gpus, f"the job got GPUs {gpus}"
        # Without a plan Railyard does nothing, and most cases would pass.
        assert "RAILYARD_HCAS" in own, "Railyard did not plan the job"
        seen = {"copy": own | of_script, "ssh": of_script}.get(case.launcher, own)
        hints = {name: value for name, value in seen.items() if name.startswith("NCCL_")}
        tasks.append(Task(own["SLURMD_NODENAME"], gpus[int(own["SLURM_LOCALID"])], hints))
    return tasks


def tasks(case: Case) -> list[Task]:
    """In rank order."""
    with tempfile.TemporaryDirectory(prefix="ry-") as folder:
        cluster = Cluster(Path(folder), f"gpu[1-{case.nodes}]", gpus=len(case.node.gpus))
        try:
            cluster.append("railyard.conf", fabric.set_up(case, cluster.state_dir))
            cluster.append(
                "slurm.conf", "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0"
            )
            cluster.env["HOME"] = folder
            if case.excluded:
                write_files(cluster.dir, **{".nccl.conf": f"NCCL_IB_HCA=^{case.excluded}"})
            cluster.boot()
            if isinstance(case.gpus, list):
                leave_free(cluster, case, case.gpus)
            return run_job(cluster, case)
        finally:
            cluster.close()
