"""The traffic counters of a node's inventory, under real RDMA writes."""

import json

from pytest import approx

WRITES, SIZE = 200, 65536
# The server listens on the guest's own loopback, on port 18515 (0x4853).
PERFTEST = f"""
options="-x1 --iters={WRITES} --size={SIZE} --CPU-freq"
ib_write_bw -d n2r0 $options >/dev/null &
until grep -q ':4853 0*:0000 0A' /proc/net/tcp /proc/net/tcp6; do kill -0 $! || exit; sleep .1; done
ib_write_bw -d n1r0 $options 127.0.0.1
wait
"""


def counts(guest):
    hcas = json.loads(guest.out("railyard", "inventory", "--json"))["hcas"]
    return {hca["name"]: hca["ports"][0]["traffic"] for hca in hcas}


def test_only_the_ports_that_carried_the_writes_count_them(guest):
    before = counts(guest)
    guest.run("bash", "-c", PERFTEST)
    after = counts(guest)

    def rise(device, member):
        return after[device][member] - before[device][member]

    # Each packet has headers too, and a slow guest may send some twice.
    assert WRITES * SIZE <= rise("n1r0", "sent") < 2 * WRITES * SIZE
    assert rise("n2r0", "received") == approx(rise("n1r0", "sent"), rel=0.1)
    assert max(rise("n1r0", "received"), rise("n1r1", "sent")) < WRITES * SIZE / 20
    assert "waits" not in after["n1r0"]
