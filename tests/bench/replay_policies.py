"""Excess hops, alignment, wait and utilization of each policy, over windows of the public traces.

The results do not depend on the machine. Use an optimized build:
    RAILYARD_BUILD=build python3 tests/bench/replay_policies.py
"""

import argparse
import itertools
import json
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from rig.programs import DATA, Word, generate_map, railyard

HELIOS = DATA / "traces" / "trace-helios-venus.csv"
PHILLY = DATA / "traces" / "trace-philly.csv"
SELENE = DATA / "fabrics" / "selene-compute.ibnd"
SUPERPOD = ("--groups=7", "--nodes-per-group=20")
#: Three of 140 nodes, in different groups and on different rails.
SLOW_RAILS = ("--slow=n7:1", "--slow=n68:4", "--slow=n115:6")

#: For each policy, what `railyard replay --json` says of it.
Window = dict[str, dict[str, Any]]


@dataclass
class Scenario:
    title: str
    trace: Path
    rail_map: Path
    load: float
    jobs: int = 2500


def replay_windows(scenario: Scenario, set_aside: bool, options: list[str]) -> dict[int, Window]:
    """Every whole window of the trace, end to end, by the job at which it starts.

    Waiting was tuned on the first, third and so on, which `set_aside` leaves out.
    """
    windows: dict[int, Window] = {}
    for number in itertools.count():
        skip = number * scenario.jobs
        workload = f"--shortest=600 --skip={skip} --jobs={scenario.jobs} --load={scenario.load}"
        command: list[Word] = [
            "replay",
            scenario.trace,
            "--map",
            scenario.rail_map,
            *workload.split(),
        ]
        # One policy is enough to find the end of the trace.
        wanted = number % 2 == 1 or not set_aside
        more = options if wanted else ["--policy=tree-model"]
        report = json.loads(railyard(*command, "--spread=0.25", "--json", *more).stdout)
        if report["jobs"] < scenario.jobs:
            break
        if wanted:
            windows[skip] = {each["policy"]: each for each in report["policies"]}
    return windows


def ratio(value: float, base: float) -> str:
    return f"{value / base:.2f}x" if base > 0 else "-"


def print_means(title: str, windows: list[Window]) -> None:
    def mean(policy: str, measure: str) -> float:
        return statistics.fmean(window[policy][measure] for window in windows)

    def compared(policy: str, measure: str, form: str) -> str:
        value = mean(policy, measure)
        return f"{value:{form}} ({ratio(value, mean('tree-model', measure))})"

    print(f"\n{title}\n")
    waits = "GPU wait, s | Mean wait, s | Chosen waiting | Over own run, p95"
    print(f"| Policy | Excess | Aligned | {waits} | Utilization | Unhealthy |\n{'|---' * 9}|")
    for policy in windows[0]:
        cells = [
            policy,
            compared(policy, "excess_pair_hops", ".3f"),
            f"{mean(policy, 'aligned_share'):.0%}",
            compared(policy, "gpu_weighted_wait_s", ",.0f"),
            compared(policy, "mean_wait_s", ",.0f"),
            f"{mean(policy, 'deferred_share'):.2%}",
            f"{mean(policy, 'deferral_ratio_p95'):.2f}",
            f"{mean(policy, 'utilization'):.1%}",
            compared(policy, "unhealthy_share", ".2%"),
        ]
        print(f"| {' | '.join(cells)} |")


def print_each(windows: dict[int, Window]) -> None:
    print("\n| Skip | tree-model: excess, aligned, GPU wait | now | auto |\n|---|---|---|---|")
    for skip, window in windows.items():
        stock = window["tree-model"]
        excess, wait = stock["excess_pair_hops"], stock["gpu_weighted_wait_s"]
        cells = [f"{excess:.3f}, {stock['aligned_share']:.0%}, {wait:,.0f} s"]
        cells += [
            f"{ratio(each['excess_pair_hops'], excess)}, {each['aligned_share']:.0%}, "
            f"{ratio(each['gpu_weighted_wait_s'], wait)}"
            for each in (window["now"], window["auto"])
        ]
        print(f"| {skip} | {' | '.join(cells)} |")


def scenarios(folder: Path) -> list[Scenario]:
    sound = generate_map(folder / "sound", *SUPERPOD)
    slow = generate_map(folder / "slow", *SUPERPOD, *SLOW_RAILS)
    selene = folder / "selene.json"
    railyard("discover", "--from", SELENE, "-o", selene)
    return [
        Scenario("Helios on 7 groups of 20", HELIOS, sound, 0.95),
        Scenario("Helios on 7 groups of 20", HELIOS, sound, 0.75),
        Scenario("Helios on 7 groups of 20, with 3 slow rails", HELIOS, slow, 0.70),
        Scenario("Helios on Selene", HELIOS, selene, 0.95, jobs=7500),
        Scenario("Helios on Selene", HELIOS, selene, 0.75, jobs=7500),
        Scenario("Philly on 7 groups of 20", PHILLY, sound, 0.95, jobs=7500),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to replay.")
    parser.add_argument("--each", action="store_true", help="also print every window")
    parser.add_argument("--cases", type=int, nargs="+", default=range(6), help="from 0 to 5")
    parser.add_argument("--set-aside", action="store_true", help="only every second window")
    arguments, options = parser.parse_known_args()
    for path in (HELIOS, PHILLY, SELENE):
        if not path.exists():
            sys.exit(f"{path} is missing; set RAILYARD_TEST_DATA")
    with tempfile.TemporaryDirectory() as folder:
        every = scenarios(Path(folder))
        for scenario in (every[case] for case in arguments.cases):
            windows = replay_windows(scenario, arguments.set_aside, options)
            size = f"{scenario.load:.0%} load, {len(windows)} windows of {scenario.jobs} jobs"
            print_means(f"{scenario.title}; {size}", list(windows.values()))
            if arguments.each:
                print_each(windows)


if __name__ == "__main__":
    main()
