#!/usr/bin/env python3
"""Compare railyard-probe's bandwidth with ib_write_bw's, in turns, in one Soft-RoCE guest.

RAILYARD_BUILD names the build. Both stream 64 KiB writes over 16 RC queue pairs.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from rig.guest import Guest

# The server listens on the guest's own loopback, on port 18515 (0x4853).
PERFTEST = """
options="-q16 -x1 --duration=4 --margin=1 --report_gbits --output=bandwidth --CPU-freq"
ib_write_bw -d n2r0 $options $0 >/dev/null &
until grep -q ':4853 0*:0000 0A' /proc/net/tcp /proc/net/tcp6; do kill -0 $! || exit; sleep .1; done
ib_write_bw -d n1r0 $options $0 127.0.0.1
wait
"""


def perftest_gbps(guest: Guest) -> float:
    return float(guest.out("bash", "-c", PERFTEST, "--size=65536").split()[-1])


def probe_gbps(guest: Guest, *options: str) -> float:
    report = json.loads(guest.out("railyard-probe", "--local", "--json", *options))
    return float(report["ports"][0]["gbps"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=5)
    turns = parser.parse_args().turns
    rows = []
    with tempfile.TemporaryDirectory(prefix="ry-") as folder:
        guest = Guest(Path(folder))
        try:
            guest.rails("create", 2, 1)
            probe_gbps(guest)  # loads the programs through the slow shared folder
            print("Gb/s: ib_write_bw  probe (default)  probe (--seconds=2)")
            for _ in range(turns):
                rows.append(
                    (perftest_gbps(guest), probe_gbps(guest), probe_gbps(guest, "--seconds=2"))
                )
                print("{:17.3f} {:16.3f} {:20.3f}".format(*rows[-1]), flush=True)
        finally:
            guest.close()
    short, long = (statistics.median(row[i] / row[0] for row in rows) for i in (1, 2))
    print(f"median ratio      {short:16.2f} {long:20.2f}")


if __name__ == "__main__":
    main()
