"""Runs the accounts workload on each system, checks the results, and compares the times with the targets.

Sluicebox is timed as a whole process; the peers' start-up is left out. The peers always read the Avro topic.
Exits 1 on a wrong result or a missed target.
"""

import argparse
import os
import statistics
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import systems
from systems import Measurement
from workload import Shape, prepare

ROOT = Path(__file__).resolve().parent.parent
GIB = 1 << 30
SYSTEMS = {"sluicebox": "Sluicebox", "flink": "Flink + Paimon, merge on read", "spark": "Spark + Delta, MERGE"}
SPEEDUP_TARGETS = {"spark": 10, "flink": 2}
MEMORY_TARGET = GIB


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("bench/run", description=__doc__)
    parser.add_argument("--only", type=lambda text: text.split(","), default=list(SYSTEMS), metavar=",".join(SYSTEMS))
    parser.add_argument("--runs", type=int, default=1, help="report the median time and the highest memory of so many")
    parser.add_argument("--encoding", choices=["avro", "json"], default="avro")
    parser.add_argument("--rows", type=int, default=1_000_000, help="rows in the snapshot")
    parser.add_argument("--changes", type=int, default=2_000_000, help="changes after it")
    parser.add_argument("--partitions", type=int, default=8)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    if unknown := set(args.only) - set(SYSTEMS):
        parser.error(f"--only takes {', '.join(SYSTEMS)}, not {', '.join(sorted(unknown))}")
    if args.runs < 1:
        parser.error("--runs must be at least 1")
    return args


def binary() -> Path:
    if given := os.environ.get("SLUICEBOX_BIN"):
        return Path(given).resolve()
    subprocess.run(["cargo", "build", "--release", "--locked", "--bin", "sluicebox"], cwd=ROOT, check=True)
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release" / "sluicebox"


def report(results: dict[str, Measurement], changes: int) -> bool:
    """Prints the figures, and returns whether every target that could be judged was met."""
    print(f"\n{'System':<32}{'Seconds':>9}{'Changes a second':>19}{'Peak memory':>14}")
    for name, result in results.items():
        rate, memory = changes / result.seconds, result.peak_bytes / GIB
        print(f"{SYSTEMS[name]:<32}{result.seconds:>9.1f}{rate:>19,.0f}{memory:>10.2f} GiB")
    if (ours := results.get("sluicebox")) is None:
        return True
    verdicts = {
        f"{ratio:.1f}x {peer.title()}, target {target}x": ratio >= target
        for peer, target in SPEEDUP_TARGETS.items()
        if peer in results and (ratio := results[peer].seconds / ours.seconds)
    }
    verdicts[f"{ours.peak_bytes / GIB:.2f} GiB, target {MEMORY_TARGET / GIB:.0f} GiB"] = (
        ours.peak_bytes <= MEMORY_TARGET
    )
    print()
    for text, met in verdicts.items():
        print(f"{text}: {'met' if met else 'MISSED'}")
    return all(verdicts.values())


def main() -> None:
    args = arguments()
    home = Path(os.environ["BENCH_HOME"]).resolve()
    shape = Shape(args.encoding, args.rows, args.changes, args.partitions, args.seed)
    names = [name for name in SYSTEMS if name in args.only]
    sluicebox = binary() if "sluicebox" in names else None
    subprocess.run([ROOT / "tests" / "services", "up", "kafka", "registry"], check=True)
    workloads = {
        name: prepare(shape if name == "sluicebox" else replace(shape, encoding="avro"), home) for name in names
    }

    runs: dict[str, list[Measurement]] = {name: [] for name in names}
    # The systems take turns, so that a drift in the machine's speed falls on all of them.
    for number in range(1, args.runs + 1):
        for name, workload in workloads.items():
            if name == "sluicebox" and sluicebox:
                result = systems.sluicebox(sluicebox, workload, home / name)
            else:
                result = {"flink": systems.flink, "spark": systems.spark}[name](workload, home / name)
            print(f"{SYSTEMS[name]}, run {number}: {result.seconds:.1f} s, result correct", file=sys.stderr)
            runs[name].append(result)
    if sluicebox:
        systems.spark_reads(workloads["sluicebox"], home / "sluicebox")
        print(f"Spark reads Sluicebox's tables correctly. Config and lake: {home / 'sluicebox'}", file=sys.stderr)

    results = {
        name: Measurement(statistics.median(m.seconds for m in each), max(m.peak_bytes for m in each))
        for name, each in runs.items()
    }
    sys.exit(0 if report(results, shape.rows + shape.changes) else 1)


if __name__ == "__main__":
    main()
