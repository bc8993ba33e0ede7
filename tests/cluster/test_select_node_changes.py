"""The plugin remembers what nodes have, and must notice each way in which that changes."""

import time

FABRIC = ("--groups", 2, "--nodes-per-group", 2)
WHOLE = "--gpus-per-node=8"


def configured(new_cluster, **options):
    cluster = new_cluster("n[1-4]", **options)
    cluster.generate_fabric(*FABRIC)
    return cluster


def remember(cluster):
    """Has the plugin read all nodes, in a later second than that of their last message."""
    time.sleep(1.1)
    cluster.run("sbatch", "--test-only", "--wrap=true")


def chosen_at_once(cluster, *request):
    job = cluster.allocate("--immediate=5", *request)
    assert "stock" not in cluster.verdict(job)
    return cluster.gpus(job)


def test_gpus_that_a_job_takes_releases_or_shrinks_away_from(new_cluster):
    cluster = configured(new_cluster)
    cluster.boot()
    remember(cluster)
    first = cluster.allocate("-N4", "--gpus-per-node=6")
    remember(cluster)
    cluster.run("scontrol", "update", f"JobId={first}", "NodeList=n[1-2]")
    assert set(chosen_at_once(cluster, "-N2", WHOLE)) == {"n3", "n4"}
    rest = frozenset(range(8)) - cluster.gpus(first)["n1"]
    assert chosen_at_once(cluster, "-N2", "--gpus-per-node=2") == {"n1": rest, "n2": rest}
    remember(cluster)
    cluster.cancel()
    assert len(chosen_at_once(cluster, "-N4", WHOLE)) == 4


def test_gpus_that_an_admin_adds(new_cluster):
    cluster = configured(new_cluster, ghost=True, gpus=4)
    (cluster.dir / "gres.conf").unlink()
    cluster.boot()
    # The first change gives the nodes a configuration of their own, and the second edits that.
    for count in (8, 9):
        remember(cluster)
        cluster.run("scontrol", "update", "NodeName=n[3-4]", f"Gres=gpu:{count}")
        answer = cluster.run("sbatch", "--test-only", "-N2", f"--gres=gpu:{count}", "--wrap=true")
        assert "nodes n[3-4]" in answer.stderr
    assert set(chosen_at_once(cluster, "-N2", "--gres=gpu:9")) == {"n3", "n4"}


def test_each_type_of_gpu_in_turn(new_cluster):
    cluster = configured(new_cluster)
    cluster.replace("slurm.conf", "Gres=gpu:8", "Gres=gpu:big:4,gpu:small:4")
    files = f"Name=gpu File={cluster.dir}/dev/nvidia"
    (cluster.dir / "gres.conf").write_text(f"{files}[0-3] Type=big\n{files}[4-7] Type=small\n")
    cluster.boot()
    remember(cluster)
    assert chosen_at_once(cluster, "-wn2", "--gres=gpu:big:4") == {"n2": frozenset(range(4))}
    assert chosen_at_once(cluster, "-wn1", "--gres=gpu:small:4") == {"n1": frozenset(range(4, 8))}
