"""The GPU-hours that each policy loses in `railyard replay`, for each public trace on each fabric.

The results do not depend on the machine. Use an optimized build. Other options go to replay.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from rig.fabrics import Cable, edited_map, unplug
from rig.programs import DATA, Word, generate_map, railyard, railyard_json

#: Each trace's file, and the jobs in a window.
TRACES = {
    "Helios": ("trace-helios-venus.csv", 2500),
    "Philly": ("trace-philly.csv", 5000),
    "Theta": ("trace-alcf-theta-scaled.csv", 1000),
}
FLAT = ("--groups=7", "--nodes-per-group=20")
#: 140 nodes again, on 26 leaves as a cloud gives them to a tenant.
UNEVEN = (11, 1, 4, 7, 2, 9, 3, 5, 10, 1, 6, 2, 8, 4, 11, 3, 7, 1, 5, 9, 2, 6, 4, 8, 3, 8)
WINDOWS = 4
STOCK = ("tree-model", "block-model", "switches-model")

#: For each policy, what `railyard replay --json` says of it.
Window = dict[str, dict[str, Any]]


def without_half_the_spines(dump: str) -> str:
    return unplug(dump, lambda cable: cable.name.startswith("spine") and cable.name[-1] in "13579")


def thin_out(dump: str) -> str:
    def is_foreign(cable: Cable) -> bool:
        if not cable.device.startswith("H-"):
            return False
        group, place = divmod(int(cable.name.split()[0][1:]) - 1, max(UNEVEN))
        return place >= UNEVEN[group]

    return unplug(dump, is_foreign)


def fabrics(folder: Path) -> dict[str, list[Word]]:
    """The options that give each."""
    flat = generate_map(folder / "flat", *FLAT)
    thin = edited_map(folder / "thin", without_half_the_spines, *FLAT)
    shape = (f"--groups={len(UNEVEN)}", f"--nodes-per-group={max(UNEVEN)}")
    selene = folder / "selene.json"
    railyard("discover", "--from", DATA / "fabrics" / "selene-compute.ibnd", "-o", selene)
    return {
        "Flat": ["--map", flat],
        "2:1 leaves": ["--map", thin],
        "Selene": ["--map", selene],
        "Uneven groups": ["--map", edited_map(folder / "uneven", thin_out, *shape)],
        "NVL72 racks": ["--map", generate_map(folder / "racks", "--nvl72", "--groups=8")],
        "Flat, static routes": ["--map", flat, "--routing=static"],
    }


def replay_words(trace: str, window: int) -> list[Word]:
    """The command for one window, less the fabric and the policies."""
    file, jobs = TRACES[trace]
    # Theta's jobs come with their numbers of nodes, of 8 GPUs each.
    workload = ["--shortest=600", f"--jobs={jobs}", "--load=0.95", "--spread=0.25"]
    workload += ["--node-gpus=8"] * (trace == "Theta")
    return ["replay", DATA / "traces" / file, *workload, f"--skip={window * jobs}"]


def replay(trace: str, first: int, options: list[Word]) -> list[Window]:
    """Every second window from the `first` on."""
    policies = "--policy=" + ",".join([*STOCK, "now", "auto"])
    windows = []
    for number in range(first, 2 * WINDOWS, 2):
        report = railyard_json(*replay_words(trace, number), policies, *options)
        assert report["jobs"] == TRACES[trace][1], f"{trace} has too few jobs"
        windows.append({each["policy"]: each for each in report["policies"]})
    return windows


def row(windows: list[Window]) -> list[str]:
    def mean(policy: str, measure: str = "lost_gpu_hours") -> float:
        return statistics.fmean(window[policy][measure] for window in windows)

    def ratio(value: float, base: float) -> str:
        return f"{value / base:.2f}x" if base > 0 else "-"

    tree, wait = mean("tree-model"), "gpu_weighted_wait_s"
    lost: list[list[float]] = [
        [each[name]["lost_gpu_hours"] for name in ("auto", "tree-model")] for each in windows
    ]
    return [
        f"{tree:,.0f}",
        ratio(mean("now"), tree),
        ratio(mean("auto"), tree),
        ratio(*max(lost, key=lambda pair: pair[0] / max(pair[1], 1e-9))),
        ratio(mean("auto"), min(mean("block-model"), mean("switches-model"))),
        ratio(mean("auto", wait), mean("tree-model", wait)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true", help="the windows that are not set aside")
    parser.add_argument("--only", default="", help="the rows with these words")
    arguments, options = parser.parse_known_args()
    print("| Fabric | Trace | Tree loses | now | auto | Worst window | Over rivals | Wait |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for fabric, words in fabrics(Path(folder)).items():
            for trace in TRACES:
                if arguments.only in f"{fabric} {trace}":
                    windows = replay(trace, 0 if arguments.tuning else 1, [*words, *options])
                    print(f"| {' | '.join([fabric, trace, *row(windows)])} |", flush=True)


if __name__ == "__main__":
    main()
