#!/usr/bin/env python3
"""Print what real NCCL plans without the hints and with them. Exit 1 if a case is worse.

Each cell is GB/s for a node, then the shares of paths that change leaf and that are barred.
RAILYARD_BUILD names the build, and RAILYARD_NCCL the versions.
"""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from nccl import model, ranks
from nccl.judge import judge
from nccl.plan import Plan

ROW = "{:<29}{:<8}{:<6}{:<49}{:<49}{}"


def cells(plan: Plan) -> str:
    return "".join(
        f"{paths.bandwidth:g} {paths.crossing:.0%} {paths.barred:.0%}".ljust(16)
        for paths in plan.paths.values()
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=Path, metavar="FILE", help="in place of cases.toml")
    parser.add_argument("names", nargs="*", metavar="CASE")
    options = parser.parse_args()
    cases = model.load(options.cases) if options.cases else model.load()
    if unknown := set(options.names) - set(cases):
        parser.error(f"no case {', '.join(unknown)}; there are {', '.join(cases)}")
    if ranks.obstacle():
        parser.error(ranks.obstacle())
    sides = (f"{side}: ring, tree, send" for side in ("without", "with"))
    print(ROW.format("case", "NCCL", "hints", *sides, "verdict"))
    worse = False
    with tempfile.TemporaryDirectory(prefix="nccl-") as built:
        ranks.build(Path(built))
        for name in options.names or cases:
            for each in judge(cases[name], Path(built)):
                worse |= each.verdict == "worse"
                plans = cells(each.stock), cells(each.hinted)
                verdict = f"{each.verdict}: {each.reason}".rstrip(": ")
                hints = "yes" if each.variables else "none"
                print(ROW.format(name, each.version, hints, *plans, verdict), flush=True)
    return int(worse)


if __name__ == "__main__":
    sys.exit(main())
