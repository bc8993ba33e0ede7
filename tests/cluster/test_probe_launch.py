"""How the SPANK plugin starts the probe before a script. A script stands in for the probe."""

import os
import shutil
from pathlib import Path

import pytest

from rig.cluster import PLUGINS
from rig.programs import run, wait_for

PROBE = """#!/bin/sh
echo "probe: uid $(id -u), $(id -G), rails $RAILYARD_RAILS, image ${IMAGE_VARIABLE:-unset}" >&2
[ "$(cut -d' ' -f5 /proc/$$/stat)" = $PPID ] || echo "probe: outside the task's group" >&2
[ -z "$LINGER" ] || exec sleep 3600
"""


@pytest.fixture
def cluster(new_cluster):
    cluster = new_cluster("n[1-2]", gpus=2)
    cluster.generate_fabric("--groups=1", "--nodes-per-group=2", "--rails=2", "--gpus=2")
    program = cluster.dir / "host" / "probe"
    program.parent.mkdir()
    program.write_text(PROBE)
    program.chmod(0o755)
    cluster.append("railyard.conf", f"ProbeProgram={program}")
    return cluster


def output_of(cluster, job):
    cluster.wait_for_state(job, "COMPLETED")
    return (cluster.dir / f"slurm-{job}.out").read_text()


@pytest.mark.skipif("RAILYARD_PLUGINS" in os.environ, reason="the stub fits only this Slurm")
def test_the_probe_runs_outside_a_container_that_an_earlier_plugin_enters(cluster):
    stub, host = cluster.dir / "stub.so", cluster.dir / "host"
    source = Path(__file__).with_name("container_stub.c")
    run("cc", "-shared", "-fPIC", f'-DHIDDEN="{host}"', source, "-o", stub)
    cluster.replace("plugstack.conf", "optional", f"required {stub}\noptional")
    cluster.boot()
    script = f"echo script: rails $RAILYARD_RAILS, image $IMAGE_VARIABLE, sees $(ls {host})"
    job = cluster.submit("-N2", "--gpus-per-node=2", "--rails-probe", script=script)
    probe, script = output_of(cluster, job).splitlines()
    assert probe.endswith("rails rail0,rail1, image unset")
    assert script == "script: rails rail0,rail1, image set, sees"


@pytest.mark.skipif(os.geteuid() != 0, reason="a job of another user needs root")
def test_the_probe_has_only_the_users_rights(cluster):
    # The user may not be able to reach the build.
    shutil.copy(PLUGINS / "spank_railyard.so", cluster.dir)
    cluster.replace("plugstack.conf", str(PLUGINS), str(cluster.dir))
    cluster.dir.chmod(0o777)
    cluster.boot()
    cluster.replace("slurm.conf", f"{PLUGINS}/slurm:", "")
    user = ("setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups")
    job = cluster.out(*user, "sbatch", "--parsable", "--rails-probe", "--wrap=:")
    assert output_of(cluster, job).startswith("probe: uid 65534, 65534, rails")


def test_cancelling_the_job_ends_its_probe(cluster):
    cluster.boot()
    job = cluster.submit("--rails-probe", "--export=ALL,LINGER=1", script="echo the script ran")
    wait_for(lambda: cluster.out("pgrep", "-f", "^sleep 3600", status=None), "the probe")
    cluster.cancel([job])
    assert cluster.out("pgrep", "-f", "^sleep 3600", status=None) == ""
    said = (cluster.dir / f"slurm-{job}.out").read_text()
    assert "outside" not in said
    assert "the script ran" not in said


def test_a_node_runs_no_program_that_another_user_could_have_chosen(cluster):
    cluster.boot()
    (cluster.dir / "host").chmod(0o777)
    said = output_of(cluster, cluster.submit("--rails-probe", script=":"))
    assert said.startswith("railyard-probe: inconclusive: refusing")
    (cluster.dir / "host").chmod(0o755)
    (cluster.dir / "railyard.conf").chmod(0o666)
    assert output_of(cluster, cluster.submit("--rails-probe", script=":")) == ""
    assert "railyard.conf is writable by everyone" in cluster.log("n1") + cluster.log("n2")
