"""Typed, bound, linked and shared GPUs. Each kind has one group of two nodes."""

import re

import pytest

from rig.cluster import numbers

TYPED, BOUND, LINKED, SHARDS, MPS, MIG = (f"n[{2 * i + 1}-{2 * i + 2}]" for i in range(6))


def gres_lines(device):
    def gpus(nodes, indices, more=""):
        return f"NodeName={nodes} Name=gpu File={device}{indices} Flags=nvidia_gpu_env {more}"

    yield gpus(TYPED, "[0-3]", "Type=fast")
    yield gpus(TYPED, "[4-7]", "Type=slow")
    yield gpus(BOUND, "[0-3]", "Cores=0-15")
    yield gpus(BOUND, "[4-7]", "Cores=16-31")
    for gpu in range(8):
        # Even GPUs form one NVLink island and odd GPUs another. Slurm wants Cores with Links.
        links = (-1 if peer == gpu else 2 * (peer % 2 == gpu % 2) for peer in range(8))
        yield gpus(LINKED, gpu, f"Cores=0-31 Links={','.join(map(str, links))}")
    yield gpus(SHARDS, "[0-7]")
    yield f"NodeName={SHARDS} Name=shard Count=16"
    yield gpus(MPS, "[0-7]")
    yield f"NodeName={MPS} Name=mps Count=800"
    yield gpus(MIG, "[0-7]", "Type=1g.5gb")


@pytest.fixture(scope="module")
def shared(module_cluster):
    cluster = module_cluster("n[1-12]")
    cluster.generate_fabric("--groups", 6, "--nodes-per-group", 2)
    (cluster.dir / "gres.conf").write_text("\n".join(gres_lines(cluster.dir / "dev/nvidia")) + "\n")
    cluster.replace("slurm.conf", "GresTypes=gpu", "GresTypes=gpu,shard,mps")
    kinds = {
        1: "gpu:fast:4,gpu:slow:4",
        7: "gpu:8,shard:16",
        9: "gpu:8,mps:800",
        11: "gpu:1g.5gb:8",
    }
    for first, gres in kinds.items():
        for node in (f"NodeName=n{first} ", f"NodeName=n{first + 1} "):
            cluster.replace("slurm.conf", node, f"{node}Gres={gres} ")
    cluster.boot()
    return cluster


@pytest.fixture
def cluster(cluster):
    yield cluster
    assert "error: railyard" not in cluster.log()


def test_typed_gpus_are_aligned_within_their_type(cluster):
    cluster.allocate("-w", "n1", "--gres=gpu:slow:1", "--rails=off")
    held = cluster.gpus(cluster.allocate("-N2", "--gres=gpu:slow:2"))
    assert held["n1"] == held["n2"] and held["n1"] <= {5, 6, 7}
    # The counters of both types are whole again.
    assert cluster.gpus(cluster.allocate("-N2", "--gres=gpu:fast:4"))["n2"] == {0, 1, 2, 3}
    assert len(cluster.gpus(cluster.allocate("-w", "n2", "--gres=gpu:slow:2"))["n2"]) == 2


def test_two_types_in_one_job_are_left_to_slurm(cluster):
    job = cluster.allocate("-N2", "--gres=gpu:fast:1,gpu:slow:2")
    assert [len(gpus) for gpus in cluster.gpus(job).values()] == [3, 3]
    assert cluster.verdict(job)["stock"] == "request"


def test_bound_gpus_are_aligned_where_both_nodes_have_their_cores(cluster):
    bind = "--gres-flags=enforce-binding"
    hog = cluster.allocate("-w", "n3", "--gpus=1", "-c16", bind, "--rails=off")
    taken = min(cluster.gpus(hog)["n3"]) // 4
    job = cluster.allocate("-N2", "-w", BOUND, "--gpus-per-node=2", "-c4", bind)
    held = cluster.gpus(job)
    assert held["n3"] == held["n4"] and {gpu // 4 for gpu in held["n3"]} == {1 - taken}
    for cpus in re.findall(r"CPU_IDs=(\S+)", cluster.job(job)):
        assert {cpu // 16 for cpu in numbers(cpus)} == {1 - taken}


def test_gpus_per_socket(cluster):
    job = cluster.allocate("-N2", "-w", BOUND, "--sockets-per-node=2", "--gpus-per-socket=1", "-c2")
    assert [sorted(gpu // 4 for gpu in gpus) for gpus in cluster.gpus(job).values()] == [[0, 1]] * 2


def test_gpus_come_from_one_nvlink_island(cluster):
    first = cluster.gpus(cluster.allocate("-w", "n5", "--gpus=1", "--rails=off"))["n5"]
    held = cluster.gpus(cluster.allocate("-N2", "-w", LINKED, "--gpus-per-node=4"))
    assert held["n5"] == held["n6"] == {gpu for gpu in range(8) if gpu % 2 != min(first) % 2}


@pytest.mark.parametrize(("nodes", "share"), [(("n7", "n8"), "shard:1"), (("n9", "n10"), "mps:50")])
def test_shares_of_a_gpu_pass_through_and_keep_it_from_others(cluster, nodes, share):
    sharer = cluster.allocate("-w", nodes[0], f"--gres={share}")
    assert cluster.verdict(sharer)["stock"] == "request"
    held = cluster.gpus(cluster.allocate("-N2", "-w", ",".join(nodes), "--gpus-per-node=7"))
    # Slurm gives out shares of the first GPU first.
    assert held == dict.fromkeys(nodes, frozenset(range(1, 8)))


def test_mig_instances_pass_through(cluster):
    job = cluster.allocate("--gres=gpu:1g.5gb:3")
    assert [len(gpus) for gpus in cluster.gpus(job).values()] == [3]
    assert cluster.verdict(job)["stock"] == "request"


@pytest.mark.parametrize("cpus", [["-c8"], ["--ntasks-per-node=8"], ["--cpus-per-gpu=4"]])
def test_a_node_with_few_cores_beside_its_gpus_stays_in_the_job(new_cluster, cpus):
    cluster = new_cluster("n[1-4]")
    cluster.generate_fabric("--groups", 1, "--nodes-per-group", 4)
    files = f"Name=gpu File={cluster.dir}/dev/nvidia"
    (cluster.dir / "gres.conf").write_text(f"{files}[0-3] Cores=0-15\n{files}[4-7] Cores=16-31\n")
    cluster.boot()
    # One socket of the last node keeps three GPUs and seven cores, and the other four cores.
    cluster.allocate("-wn4", "--gpus=1", "-c9")
    cluster.allocate("-wn4", "--gpus=4", "--gres-flags=enforce-binding", "--cpus-per-gpu=3")
    job = cluster.allocate("-N4", "--gpus-per-node=2", *cpus)
    assert (cluster.field(job, "NodeList"), cluster.field(job, "NumCPUs")) == ("n[1-4]", "32")
    assert cluster.verdict(job)["aligned"] == "yes"
    assert re.findall(".*(?:underflow|oversubscribe).*", cluster.log()) == []


def test_an_idle_node_whose_gpus_share_a_small_socket_stays_in_the_job(new_cluster):
    cluster = new_cluster("n[1-4]")
    cluster.generate_fabric("--groups", 1, "--nodes-per-group", 4)
    files = f"Name=gpu File={cluster.dir}/dev/nvidia[0-7]"
    lines = f"NodeName=n[1-3] {files}\nNodeName=n4 {files} Cores=0-7\n"
    (cluster.dir / "gres.conf").write_text(lines)
    cluster.replace("slurm.conf", "NodeName=n4 ", "NodeName=n4 Sockets=4 CoresPerSocket=8 ")
    cluster.boot()
    request = ("-N4", "--gpus-per-node=2", "-c9")
    job = cluster.allocate(*request)
    assert (cluster.field(job, "NodeList"), cluster.field(job, "NumCPUs")) == ("n[1-4]", "36")
    verdict = cluster.verdict(job)
    cluster.cancel()

    # Railyard hands its choice to the code of --spread-job, which drops n4 in older releases.
    spread = cluster.allocate("--rails=off", "--spread-job", *request)
    if cluster.field(spread, "NodeList") == "n[1-4]":
        assert "stock" not in verdict and verdict["aligned"] == "yes"
    else:
        assert "stock" in verdict, "Railyard saw its choice cut short, and gave way"
