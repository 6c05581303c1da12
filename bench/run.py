#!/usr/bin/env python3
"""Measures recording and replay against native runs and their targets, and prints Markdown tables.

Each round runs a workload natively, records it and replays it, so that a change in the machine's
load affects all three alike. A ratio is taken within a round; the tables give the median and the
range over the rounds. Peak memory is the resident size of the largest single process.
"""
import argparse
import sys
import tempfile
from pathlib import Path

from costs import COSTS
from harness import Bench, Failure, check_binaries, describe_machine, new_parser
from launches import TESTS, print_launches
from other_tools import print_comparison
from rounds import print_workloads
from workloads import WORKLOADS

PARTS = [*WORKLOADS, *COSTS, "launches"]
FEWEST_LAUNCHES = 20


def parse_arguments() -> argparse.Namespace:
    parser = new_parser(__doc__)
    parser.add_argument("--runs", type=int, default=5, help="rounds after the warm-up (default: 5)")
    parser.add_argument("--launches", type=int, default=TESTS, help=f"tests to launch (default: {TESTS})")
    parser.add_argument("--no-other-tools", action="store_true", help="leave out valgrind, qemu-user and rr")
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(PARTS)} (default: all)")
    arguments = parser.parse_args()
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    if not FEWEST_LAUNCHES <= arguments.launches <= TESTS:
        parser.error(f"--launches must be from {FEWEST_LAUNCHES} to {TESTS}")
    for name in arguments.workloads:
        if name not in PARTS:
            parser.error(f"no workload is called {name!r}; choose from {', '.join(PARTS)}")
    check_binaries(parser, arguments.bin)
    return arguments


def print_tables(bench: Bench, arguments: argparse.Namespace) -> None:
    chosen = arguments.workloads or PARTS
    if names := [name for name in WORKLOADS if name in chosen]:
        results = print_workloads(bench, names, arguments.runs)
        if not arguments.no_other_tools:
            print_comparison(bench, results)
    if costs := [cost for name, cost in COSTS.items() if name in chosen]:
        print("\n| measure | result | target | |\n|---|--:|---|---|", flush=True)
        for cost in costs:
            cost(bench, arguments.runs)
    if "launches" in chosen:
        print_launches(bench, arguments.launches)


def main() -> None:
    arguments = parse_arguments()
    print(f"Median and range of {arguments.runs} rounds on {describe_machine()}.", flush=True)
    with tempfile.TemporaryDirectory(prefix="retake-bench-") as scratch:
        try:
            print_tables(Bench(arguments.bin.resolve(), Path(scratch)), arguments)
        except Failure as failure:
            sys.exit(f"bench: {failure}")


if __name__ == "__main__":
    main()
