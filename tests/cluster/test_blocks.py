"""Under topology/block, Railyard takes the best of the placements that block's rules allow.

The seeded test runs a cluster with no plugin beside ours. RAILYARD_SEEDS=FIRST-LAST chooses the
seeds.
"""

from collections import Counter
from random import Random

import pytest
from test_differential import SEEDS, check_request_is_met, start, usage

from rig.nodes import make_nodes
from rig.programs import wait_for
from rig.requests import common_forms, shape, some_nodes

NODES = 22
#: Each four nodes are a group and an NVLink domain.
FABRIC = ("--groups=6", "--nodes-per-group=4", "--domain-size=4")
#: Two of them lie across the domains, and n22 is in none.
BLOCKS = [{1, 2, 3, 4}, {5, 6, 7, 8}, {9, 10, 11, 12}, {13, 14, 17, 18}, {15, 16, 19, 20, 21}]
SICK_NVLINK = {2, 17}
FAULTS = (*(f"--degraded-nvlink=n{n}" for n in SICK_NVLINK), "--slow=n10:1")
WHOLE = "--gpus-per-node=8"


def boot(make, stock):
    cluster = make(f"n[1-{NODES}]", stock=stock)
    if cluster.version() < (24, 11):
        pytest.skip("steering within blocks needs Slurm 24.11")
    cluster.append("railyard.conf", make_nodes(cluster.state_dir, {}, *FABRIC))
    cluster.generate_fabric(*FABRIC, *FAULTS)
    lines = [f"BlockName=rack{i} Nodes={names(nodes)}\n" for i, nodes in enumerate(BLOCKS)]
    (cluster.dir / "topology.conf").write_text("".join(lines) + "BlockSizes=4,8\n")
    cluster.append("slurm.conf", "TopologyPlugin=topology/block")
    cluster.replace("slurm.conf", "NodeName=n21 ", "NodeName=n21 Weight=5 ")
    cluster.boot()
    return cluster


@pytest.fixture(scope="module")
def shared(module_cluster):
    return boot(module_cluster, stock=False)


@pytest.fixture(scope="module")
def stock(module_cluster):
    return boot(module_cluster, stock=True)


def names(nodes):
    return ",".join(f"n{n}" for n in sorted(nodes))


def only(nodes):
    return "-x" + names(set(range(1, NODES + 1)) - set(nodes))


def nodes_of(cluster, job):
    return {int(name[1:]) for name in cluster.gpus(job)}


def blocks_own(cluster, *request):
    job = cluster.allocate("--rails=off", *request)
    nodes = nodes_of(cluster, job)
    cluster.cancel([job])
    return nodes


def test_a_job_goes_around_a_sick_tray_and_gets_its_verdict_and_hints(cluster):
    request = ("-N3", WHOLE, only(BLOCKS[0]))
    assert 2 in blocks_own(cluster, *request)
    job = cluster.submit(*request, script="echo $RAILYARD_HCAS end")
    output = cluster.dir / f"slurm-{job}.out"
    wait_for(lambda: output.exists() and output.read_text().endswith("end\n"), "the job's output")
    assert output.read_text().split()[0] == ",".join(f"mlx5_{rail}:1" for rail in range(8))
    assert cluster.field(job, "NodeList") == "n[1,3-4]"
    assert "stock" not in cluster.verdict(job)
    assert "n2: its NVLink is not healthy" in cluster.out("railyard", "explain", job)


def test_a_rack_sized_job_takes_a_sound_rack_then_a_sick_rail_then_sick_nvlink(cluster):
    request = ("-N4", WHOLE, "-t600", "--rails=strict", only(range(1, 13)))
    taken = [nodes_of(cluster, cluster.allocate(*request)) for _ in range(3)]
    assert taken == [BLOCKS[1], BLOCKS[2], BLOCKS[0]]


def test_a_job_stays_in_one_block_although_two_would_be_healthier(cluster):
    job = cluster.allocate("-N4", WHOLE, only(range(1, 8)))
    assert nodes_of(cluster, job) == BLOCKS[0]


def test_a_job_of_two_blocks_moves_to_a_sound_pair(cluster):
    request = ("-N7", WHOLE, only(set(range(1, 19)) - {8}))
    assert 2 in blocks_own(cluster, *request)
    assert nodes_of(cluster, cluster.allocate(*request)) == (BLOCKS[2] | BLOCKS[3]) - {17}


def test_within_a_block_a_job_takes_the_nodes_that_share_their_leaves(cluster):
    request = ("-N2", WHOLE, only({16, 19, 20}))
    assert blocks_own(cluster, *request) == {16, 19}
    assert nodes_of(cluster, cluster.allocate(*request)) == {19, 20}


def test_gpus_are_aligned(cluster):
    cluster.allocate("--rails=off", "-wn5", "--gpus-per-node=3")
    held = cluster.gpus(cluster.allocate("-N4", "--gpus-per-node=4", only(BLOCKS[1])))
    assert set(held.values()) == {frozenset({4, 5, 6, 7})}


def test_one_node_jobs_keep_out_of_whole_racks(cluster):
    cluster.allocate("-wn7", WHOLE)
    for gpus in (1, 8, 8, 7):
        assert nodes_of(cluster, cluster.allocate(f"--gpus-per-node={gpus}")) < BLOCKS[1]


def test_segments_stay_whole_and_avoid_a_sick_tray(cluster):
    request = ("-N4", "--segment=2", WHOLE, only({1, 2, 5, 6, 7, 9, 13, 14, 18}))
    assert 2 in blocks_own(cluster, *request)
    nodes = nodes_of(cluster, cluster.allocate(*request))
    assert [len(nodes & block) for block in BLOCKS] == [0, 2, 0, 2, 0]


def test_a_block_that_a_job_has_to_itself_stays_closed(cluster):
    cluster.allocate("-wn5", "--exclusive=topo")
    job = cluster.allocate("-N3", WHOLE, only({1, 2, 3, 6, 7, 8}))
    assert nodes_of(cluster, job) == {1, 2, 3}
    assert nodes_of(cluster, cluster.allocate("--gpus=1")).isdisjoint(BLOCKS[1])


def test_forecasts_are_blocks_own(cluster, stock):
    request = ("sbatch", "--test-only", "-N3", WHOLE, only(BLOCKS[0]), "--wrap=:")
    ours, theirs = (each.run(*request).stderr.split(" on nodes ")[1] for each in (cluster, stock))
    assert ours == theirs


@pytest.mark.parametrize("seed", SEEDS)
def test_a_job_starts_exactly_when_stock_block_starts_it_and_by_its_rules(cluster, stock, seed):
    rng = Random(seed)
    stock.cancel()
    fill = [
        f"salloc --no-shell --immediate -t60 $RAILS -w{some_nodes(rng, NODES, 1)} "
        f"--gres=gpu:{rng.randint(0, 8)} -c{rng.choice((1, 4, 28))} {sharing}"
        for sharing in ["--exclusive=topo"] * (seed % 2) + [""] * (6, 12, 20)[seed % 3]
    ]
    for each, rails in ((stock, ""), (cluster, "--rails=off")):
        each.run("sh", stdin="\n".join(fill), env={"RAILS": rails}, status=None)
    assert usage(cluster) == usage(stock)

    forms = common_forms(rng, NODES) | {
        "segments": lambda: [f"-N{2 * rng.randint(2, 4)}", "--segment=2", "--gpus-per-node=4"],
        "own-blocks": lambda: [*shape(rng), "--exclusive=topo"],
        "three-blocks": lambda: [f"-N{rng.randint(9, 12)}", "--gpus-per-node=1"],
    }
    seen = Counter()
    for draw in forms.values():
        request = draw()
        rails = f"--rails={rng.choice(('auto', 'now', 'strict'))}"
        theirs, ours = start(stock, request), start(cluster, [rails, *request])
        assert bool(ours) == bool(theirs), request
        if not ours:
            continue
        expected, nodes = nodes_of(stock, theirs), nodes_of(cluster, ours)
        if "--exclusive=topo" not in request:
            check_request_is_met(cluster, ours, request, stock.gpus(theirs))
        assert len(nodes) == len(expected), request
        assert len(nodes) == 1 or len(nodes & SICK_NVLINK) <= len(expected & SICK_NVLINK), request
        seen.update(
            started=1, steered="stock" not in cluster.verdict(ours), moved=nodes != expected
        )
        cluster.run("scancel", ours)
        stock.cancel([theirs])
        if nodes != expected:
            assert 22 not in nodes
            again = start(stock, [*request, only(nodes)])
            assert again, f"stock block would not give {request} the nodes {nodes}"
            stock.cancel([again])
        cluster.cancel([ours])
    print(seen)
    assert seen["steered"] > seen["started"] / 2 and seen["moved"] > 0
