#!/usr/bin/env python3
"""Counts the runs that each bug of testprogs/flaky takes to fail, and prints a Markdown table.

Each program is run natively, recorded plainly, and hunted with --chaos from several seeds. The trace
of each catch is replayed, and given to --chaos-from for a new build of the same source. The fixed
variant is hunted too, and must pass.
"""
import argparse
import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness import TESTPROGS, Bench, Command, Failure, check_binaries, describe_machine, new_parser, tool

FLAKY = TESTPROGS / "flaky"
COMPILERS = {
    ".c": ("gcc", ["-O2", "-g", "-pthread"], "-DFIXED"),
    ".cc": ("g++", ["-O2", "-g", "-pthread"], "-DFIXED"),
    ".rs": ("rustc", ["-O", "-g", "--edition=2021"], "--cfg=fixed"),
}
TIMEOUT = 2
CHAOS_RUNS = 300
REPEATS = 5
FIXED_RUNS = 50


@dataclass(frozen=True)
class Row:
    """A count of runs to the first failure is None if there was none."""

    name: str
    native: int | None
    plain: int | None
    chaos: list[int | None]
    repeated: int


def build(source: Path, program: Path, fixed: bool = False) -> Path:
    compiler, flags, fix = COMPILERS[source.suffix]
    if subprocess.call([tool(compiler), *flags, *[fix] * fixed, source, "-o", program]):
        raise Failure(f"cannot compile {source}")
    return program


class Hunter:
    def __init__(self, bench: Bench, arguments: argparse.Namespace) -> None:
        self.bench = bench
        self.arguments = arguments
        self.trace = bench.scratch / "trace"

    def run(self, command: Command, timeout: float | None = None) -> subprocess.CompletedProcess[str]:
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True,
                              cwd=self.bench.scratch, env=self.bench.environment, timeout=timeout)

    def record(self, *words: str | int | Path) -> subprocess.CompletedProcess[str]:
        result = self.run([self.bench.binaries / "record", "--timeout", str(TIMEOUT), *map(str, words)])
        if result.returncode in (125, 126, 127):
            raise Failure(result.stderr)
        return result

    def natively(self, program: Path) -> int | None:
        for number in range(1, self.arguments.native + 1):
            try:
                if self.run([program], TIMEOUT).returncode != 0:
                    return number
            except subprocess.TimeoutExpired:
                return number
        return None

    def until_fail(self, program: Path, runs: int, *options: str | int) -> int | None:
        shutil.rmtree(self.trace, ignore_errors=True)
        result = self.record("--until-fail", runs, *options, "-o", self.trace, program)
        caught = re.search(r"^record: run (\d+) of", result.stderr, re.MULTILINE)
        if caught and self.run([self.bench.binaries / "replay", "run", self.trace]).returncode != 0:
            raise Failure(f"the trace of {program.name} does not replay")
        return int(caught[1]) if caught else None

    def repeat(self, program: Path) -> int:
        result = self.record("--chaos-from", self.trace, "--runs", REPEATS, "--jobs", REPEATS, "--json", program)
        return int(json.loads(result.stdout)["failures"])

    def row(self, source: Path) -> Row:
        scratch = self.bench.scratch
        program = build(source, scratch / "buggy")
        fixed = build(source, scratch / "fixed", fixed=True)
        moved = scratch / "testprogs/flaky" / source.name
        moved.write_text("\n" * 3 + source.read_text())
        rebuilt = build(moved, scratch / "rebuilt")

        native, plain = self.natively(program), self.until_fail(program, self.arguments.plain)
        chaos, repeated = [], 0
        for seed in range(self.arguments.seeds):
            chaos.append(self.until_fail(program, CHAOS_RUNS, "--chaos", "--seed", 1000 * seed))
            if chaos[-1] is not None:
                repeated += self.repeat(rebuilt)
        if self.until_fail(fixed, FIXED_RUNS, "--chaos", "--jobs", 4) is not None:
            raise Failure(f"the fixed variant of {source.name} failed")
        return Row(source.name, native, plain, chaos, repeated)


def shown(runs: float | None, limit: int) -> str:
    return f"> {limit}" if runs is None or runs > limit else f"{runs:g}"


def print_table(rows: list[Row], arguments: argparse.Namespace) -> None:
    def cells(name: str, before: list[str], group: list[Row]) -> None:
        hunts = [runs or CHAOS_RUNS + 1 for row in group for runs in row.chaos]
        tries = REPEATS * sum(runs <= CHAOS_RUNS for runs in hunts)
        repeated = f"{sum(row.repeated for row in group)} of {tries}"
        chaos = [shown(statistics.median(hunts), CHAOS_RUNS), shown(max(hunts), CHAOS_RUNS)]
        print(f"| {' | '.join([name, *before, *chaos, repeated])} |")

    print(f"Runs to the first failure, with {arguments.seeds} seeds, on {describe_machine()}.\n")
    print("| bug | native | plain | chaos, median | chaos, worst | `--chaos-from` fails |")
    print("|---|--:|--:|--:|--:|--:|")
    for row in rows:
        cells(row.name, [shown(row.native, arguments.native), shown(row.plain, arguments.plain)], [row])
    cells("all", ["", ""], rows)


def main() -> None:
    sources = {path.stem: path for path in sorted(FLAKY.iterdir()) if path.suffix in COMPILERS}
    parser = new_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="hunts for each bug (default: 5)")
    parser.add_argument("--native", type=int, default=1000, help="the most native runs (default: 1000)")
    parser.add_argument("--plain", type=int, default=300, help="the most plain recordings (default: 300)")
    parser.add_argument("bugs", nargs="*", help="names of programs, without extension (default: all)")
    arguments = parser.parse_args()
    if unknown := set(arguments.bugs) - set(sources):
        parser.error(f"{FLAKY} has no {', '.join(sorted(unknown))}")
    if min(arguments.seeds, arguments.native, arguments.plain) < 1:
        parser.error("each count must be at least 1")
    check_binaries(parser, arguments.bin)
    with tempfile.TemporaryDirectory(prefix="retake-bench-") as scratch:
        shutil.copytree(TESTPROGS, Path(scratch, "testprogs"))
        try:
            hunter, rows = Hunter(Bench(arguments.bin.resolve(), Path(scratch)), arguments), []
            for name in arguments.bugs or sources:
                rows.append(hunter.row(sources[name]))
                print(f"bench: {rows[-1]}", file=sys.stderr)
        except Failure as failure:
            sys.exit(f"bench: {failure}")
    print_table(rows, arguments)


if __name__ == "__main__":
    main()
