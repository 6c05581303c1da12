#!/usr/bin/env python3
"""Measures `replay races` and `replay explain` against their targets, and prints a Markdown table.

Each workload is sized to a short and to a long native run. Memory is the peak of the proportional set
sizes and page tables of `replay` and all its replay processes.
"""
import json
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from explain import GOOD_RANK, rank
from harness import MB, ROOT, BadStatus, Bench, Command, Failure
from harness import check_binaries, describe_machine, new_parser, output_of, print_row, tool, verdict
from remote import Gauge
from workloads import words

COMPRESSOR = ROOT / "bench/compressor.c"
# The amount of work by which a workload's speed is judged.
TRIAL = 3


@dataclass(frozen=True)
class Case:
    program: str
    # From the scratch folder and an amount of work.
    prepare: Callable[[Path, int], Command]
    status: int
    analysis: Command
    is_right: Callable[[str], bool]
    target: int


def pigz(scratch: Path, copies: int) -> Command:
    text, part = scratch / "copies.txt", words(scratch).read_bytes()[: 10 << 20]
    text.write_bytes(part * copies)
    return [tool("pigz"), "-p2", "-6", "-n", "-k", "-f", text]


def compressor(scratch: Path, passes: int) -> Command:
    program = scratch / COMPRESSOR.stem
    if not program.exists():
        output_of([tool("gcc"), "-O2", "-g", "-pthread", COMPRESSOR, "-o", program, "-lz"])
    return [program, words(scratch), str(passes)]


CASES = {
    "races": Case("pigz -p2", pigz, 0, ["races", "--json"], lambda text: json.loads(text)["races"] == [], 30),
    "explain": Case("compressor.c", compressor, 128 + signal.SIGABRT, ["explain"],
                    lambda text: (rank(COMPRESSOR, text) or GOOD_RANK + 1) <= GOOD_RANK, 60),
}


def seconds_of(bench: Bench, command: Command, status: int) -> float:
    start, ended = time.perf_counter(), 0
    try:
        bench.run(command)
    except BadStatus as ending:
        if (ended := ending.status) != status:
            raise
    if ended != status:
        raise Failure(f"{command[0]} should have failed")
    return time.perf_counter() - start


def analyse(bench: Bench, case: Case) -> tuple[float, int]:
    """The seconds that it takes, and its peak in bytes."""
    command, start = [bench.binaries / "replay", *case.analysis, bench.trace], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=bench.environment) as replay:
        gauge = Gauge(replay.pid, share=0.01)
        output = replay.communicate()[0]
    seconds = time.perf_counter() - start
    gauge.close()
    if replay.returncode or not case.is_right(output):
        raise Failure(f"replay {case.analysis[0]} gave a wrong answer\n{output}")
    return seconds, gauge.peak_bytes


def measure(bench: Bench, name: str, lengths: list[float]) -> None:
    case = CASES[name]
    pace = seconds_of(bench, case.prepare(bench.scratch, TRIAL), case.status) / TRIAL
    for length in lengths:
        command = case.prepare(bench.scratch, max(1, round(length / pace)))
        native = min(seconds_of(bench, command, case.status) for _ in range(2))
        shutil.rmtree(bench.trace, ignore_errors=True)
        seconds_of(bench, [bench.binaries / "record", "-o", bench.trace, "--", *command], case.status)
        seconds, peak = analyse(bench, case)
        ratio = seconds / native
        print_row(f"`{name}`", f"`{case.program}`", f"{native:.1f} s", f"{seconds:.1f} s", f"{ratio:.1f}x",
                  f"{case.target}x", verdict(ratio <= case.target), f"{peak / MB:.0f} MB")


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--seconds", type=float, nargs="+", default=[1, 5], help="of native runs (default: 1 5)")
    parser.add_argument("--only", choices=CASES, help="measure one of the analyses")
    arguments = parser.parse_args()
    check_binaries(parser, arguments.bin)
    print(describe_machine(), end="\n\n")
    print_row("analysis", "program", "native", "analysis takes", "multiple", "target", "", "peak memory")
    print_row("---", "---", "--:", "--:", "--:", "--:", "---", "--:")
    with tempfile.TemporaryDirectory(prefix="retake-bench-") as scratch:
        try:
            bench = Bench(arguments.bin.resolve(), Path(scratch))
            for name in [arguments.only] if arguments.only else CASES:
                measure(bench, name, arguments.seconds)
        except Failure as failure:
            sys.exit(f"bench: {failure}")


if __name__ == "__main__":
    main()
