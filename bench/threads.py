#!/usr/bin/env python3
"""Measures the recording of threads against its targets, and prints a Markdown table.

Each figure is a ratio of recordings made within one round, so that a change in the machine's load
affects both sides alike. The table gives the median and the range over the rounds. The first
round's traces are also replayed.
"""
import argparse
import json
import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness import ROOT, TESTPROGS, Bench, Command, Failure
from harness import check_binaries, compile_c, describe_machine, new_parser, tool

MODES = ("serial", "parallel", "auto")
# What "in step with the work" allows: the cost of a thread, at four times as many threads.
GROWTH = 1.5


@dataclass(frozen=True)
class Recording:
    seconds: float
    peak_bytes: int
    trace_bytes: int
    edges: int
    conflicts: int


@dataclass(frozen=True)
class Figure:
    case: str
    measure: str
    value: float
    target: float
    at_least: bool = False


class ThreadBench:
    def __init__(self, bench: Bench, quick: bool) -> None:
        self.bench = bench
        self.quick = quick
        self.replays = True
        self.threads = compile_c(ROOT / "bench/threads.c", bench.scratch)
        self.handoff = compile_c(TESTPROGS / "handoff.c", bench.scratch)

    def record(self, mode: str, command: Command, cores: Sequence[int] = ()) -> Recording:
        bench, trace = self.bench, self.bench.scratch / "trace"
        recorder, replayer = bench.binaries / "record", bench.binaries / "replay"
        pinning = [tool("taskset"), "-c", ",".join(map(str, cores))] if cores else []
        run = bench.run([*pinning, recorder, "--threads", mode, "-o", trace, "--", *command])
        if self.replays and bench.run([replayer, "run", trace]).output_digest != run.output_digest:
            raise Failure(f"{command}: the replayed output differs from the recorded output")
        bench.run([replayer, "info", "--json", trace])
        info = json.loads((bench.scratch / "stdout").read_text())
        shutil.rmtree(trace)
        # Snapshots of mapped files are the same for any amount of work.
        size, order = info["bytes"]["logs"] + info["bytes"]["index"], info["order"]
        return Recording(run.seconds, run.peak_bytes, size, order["edges"], order["conflicts"])

    def workload(self, kind: str, amount: int, *more: int) -> Command:
        return [self.threads, kind, str(amount // 4 if self.quick else amount), *map(str, more)]

    def round(self) -> Iterator[Figure]:
        alive = 250 if self.quick else 1000
        commands = {
            "sharing little": self.workload("apart", 400_000_000),
            "handing over buffers": [self.handoff, "8" if self.quick else "16"],
            "one counter": self.workload("counter", 200_000_000),
            "one mutex": self.workload("mutex", 10_000_000),
            "short threads, 64 alive": self.workload("short", 10_000, 64),
            f"{alive} threads alive": self.workload("short", 1000, alive),
        }
        apart, handoff, counter, mutex, short, crowd = commands
        runs = {
            case: {mode: self.record(mode, command) for mode in MODES}
            for case, command in commands.items()
        }

        cores = sorted(os.sched_getaffinity(0))
        one, two = (self.record("parallel", commands[apart], cores[:count]) for count in (1, 2))
        yield Figure(apart, "speed, two cores / one", one.seconds / two.seconds, 1.5, at_least=True)

        order = runs[handoff]["parallel"]
        yield Figure(handoff, "edges", order.edges, 1000)
        yield Figure(handoff, "edges, % of conflicts", 100 * order.edges / max(order.conflicts, 1), 2)

        for case in (counter, mutex):
            ratio = runs[case]["parallel"].seconds / runs[case]["serial"].seconds
            yield Figure(case, "time, parallel / serial", ratio, 3)

        for case, modes in runs.items():
            better = min(modes["serial"].seconds, modes["parallel"].seconds)
            yield Figure(case, "time, auto / better mode", modes["auto"].seconds / better, 1.15)

        quarters = {
            short: self.workload("short", 2500, 64),
            crowd: self.workload("short", 250, alive // 4),
        }
        for case, command in quarters.items():
            whole, quarter = runs[case]["parallel"], self.record("parallel", command)
            for cost, ratio in (
                ("time", whole.seconds / quarter.seconds),
                ("memory", whole.peak_bytes / quarter.peak_bytes),
                ("trace", whole.trace_bytes / quarter.trace_bytes),
            ):
                yield Figure(case, f"{cost}, all / a quarter of the threads", ratio, 4 * GROWTH)
        self.replays = False


def table_row(rounds: Sequence[Figure]) -> str:
    figure, values = rounds[0], [each.value for each in rounds]
    median = statistics.median(values)
    met = median >= figure.target if figure.at_least else median <= figure.target
    cells = [
        figure.case,
        figure.measure,
        f"{median:.2f} ({min(values):.2f} to {max(values):.2f})",
        f"{'at least' if figure.at_least else 'at most'} {figure.target:g}",
        "met" if met else "missed",
    ]
    return f"| {' | '.join(cells)} |"


def parse_arguments() -> argparse.Namespace:
    parser = new_parser(__doc__)
    parser.add_argument("--runs", type=int, help="rounds (default: 5, or 3 with --quick)")
    parser.add_argument("--quick", action="store_true", help="do less work, in about a minute")
    arguments = parser.parse_args()
    if arguments.runs is None:
        arguments.runs = 3 if arguments.quick else 5
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("this benchmark needs two cores")
    check_binaries(parser, arguments.bin)
    return arguments


def main() -> None:
    arguments = parse_arguments()
    rounds = []
    with tempfile.TemporaryDirectory(prefix="retake-bench-") as scratch:
        try:
            bench = ThreadBench(Bench(arguments.bin.resolve(), Path(scratch)), arguments.quick)
            bench.record("auto", bench.workload("counter", 4))  # Warms the cache of snapshots.
            for number in range(arguments.runs):
                print(f"bench: round {number + 1} of {arguments.runs}", file=sys.stderr)
                rounds.append(list(bench.round()))
        except Failure as failure:
            sys.exit(f"bench: {failure}")
    print(f"Median and range of {arguments.runs} rounds on {describe_machine()}.\n")
    print("| case | measure | result | target | |\n|---|---|--:|---|---|")
    for figures in zip(*rounds):
        print(table_row(figures))


if __name__ == "__main__":
    main()
