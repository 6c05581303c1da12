#!/usr/bin/env python3
"""Measures how recording and replay grow with the size of a run, and prints Markdown tables.

Each workload is recorded and replayed at a usual size and at ten times that. Memory is the peak
resident size of the `record` or `replay` process itself, and then of the largest recorded process.
The whole takes about a quarter of an hour, and 11 GB of disk.
"""
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from harness import ROOT, Bench, Command, Failure, check_binaries, compile_c, describe_machine, new_parser

# The larger amount of each.
WORKLOADS = {
    "seconds": 600,
    "events": 100_000_000,
    "processes": 10_000,
    "mappings": 50_000,
    "megabytes": 10_000,
}
SPARSE = ("private", "shared", "private-file", "shared-file")
SPARSE_GIGABYTES = 4
GROWTH = 12
MB = 1e6


@dataclass(frozen=True)
class Cost:
    seconds: float
    own_bytes: int
    children_bytes: int
    output: bytes


@dataclass(frozen=True)
class Measure:
    record: Cost
    replay: Cost
    trace_bytes: int
    stored_files: int


def peak_of(pid: int | str) -> int:
    """It is gone with the process, so it has to be polled."""
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except OSError:
        return 0
    return next((1024 * int(line.split()[1]) for line in lines if line.startswith("VmHWM:")), 0)


def children_of(pid: int) -> list[str]:
    try:
        return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:
        return []


def cost(bench: Bench, command: Command) -> Cost:
    with tempfile.TemporaryFile() as output:
        start, own, children, pause = time.perf_counter(), 0, 0, 0.001
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, cwd=bench.scratch,
                                   env=bench.environment)
        while process.poll() is None:
            own = max(own, peak_of(process.pid))
            children = max([children, *map(peak_of, children_of(process.pid))])
            time.sleep(pause)
            pause = min(0.05, (time.perf_counter() - start) / 100)
        seconds = time.perf_counter() - start
        if process.returncode != 0:
            raise Failure(f"{command} ended with {process.returncode}")
        output.seek(0)
        return Cost(seconds, own, children, output.read())


def evict(trace: Path) -> None:
    """Only a small trace would fit in the page cache, so neither size starts there."""
    for path in trace.glob("logs/*"):
        with path.open("rb") as log:
            os.fdatasync(log)
            os.posix_fadvise(log.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(bench: Bench, program: Path, kind: str, amount: int) -> Measure:
    print(f"bench: {kind} {amount}", file=sys.stderr)
    trace = bench.scratch / "trace"
    record = cost(bench, [bench.binaries / "record", "--strict", "-o", trace, program, kind, str(amount)])
    evict(trace)
    replay = cost(bench, [bench.binaries / "replay", "run", trace])
    if not record.output or replay.output != record.output:
        raise Failure(f"{kind}: the replayed output differs from the recorded output")
    size = sum(path.stat().st_size for path in trace.rglob("*") if path.is_file())
    stored = len(list((trace / "files").iterdir()))
    shutil.rmtree(trace)
    return Measure(record, replay, size, stored)


def growth_row(kind: str, amount: int, small: Measure, large: Measure) -> list[str]:
    def times(before: Cost, after: Cost) -> str:
        ratio = after.seconds / before.seconds
        return f"{after.seconds:.1f} s, {ratio:.1f}x" + (" (missed)" if ratio > GROWTH else "")

    def sizes(before: int, after: int) -> str:
        return f"{before / MB:,.0f} → {after / MB:,.0f}"

    return [
        f"{amount:,} {kind}",
        times(small.record, large.record),
        times(small.replay, large.replay),
        sizes(small.record.own_bytes, large.record.own_bytes),
        sizes(small.record.children_bytes, large.record.children_bytes),
        sizes(small.replay.own_bytes, large.replay.own_bytes),
        sizes(small.trace_bytes, large.trace_bytes),
        f"{small.stored_files} → {large.stored_files}",
    ]


def print_table(headings: list[str], rows: list[list[str]]) -> None:
    if rows:
        print(f"\n| {' | '.join(headings)} |\n|---|{'--:|' * (len(headings) - 1)}")
        print("\n".join(f"| {' | '.join(row)} |" for row in rows))


def main() -> None:
    names = [*WORKLOADS, "sparse"]
    parser = new_parser(__doc__)
    parser.add_argument("--divide", type=int, default=1, metavar="N", help="make each N times smaller")
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(names)} (default: all)")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(names):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    if not 1 <= arguments.divide <= 60:
        parser.error("--divide must be from 1 to 60")
    check_binaries(parser, arguments.bin)
    chosen, growth, sparse = arguments.workloads or names, [], []
    with tempfile.TemporaryDirectory(prefix="retake-bench-") as scratch:
        try:
            bench = Bench(arguments.bin.resolve(), Path(scratch))
            program = compile_c(ROOT / "bench/scale.c", bench.scratch)
            time.sleep(0.1)  # A file that has just changed is not cached.
            measure(bench, program, "events", 1)
            for kind in filter(WORKLOADS.__contains__, chosen):
                amount = WORKLOADS[kind] // arguments.divide
                pair = [measure(bench, program, kind, each) for each in (amount // 10, amount)]
                growth.append(growth_row(kind, amount, *pair))
            for kind in SPARSE if "sparse" in chosen else ():
                it = measure(bench, program, kind, SPARSE_GIGABYTES)
                seconds = [f"{each.seconds:.2f} s" for each in (it.record, it.replay)]
                sparse.append([kind, *seconds, f"{it.trace_bytes / MB:,.1f}"])
        except Failure as failure:
            sys.exit(f"bench: {failure}")
    print(f"One run of each on {describe_machine()}.")
    memory = ["`record`, MB", "program, MB", "`replay`, MB"]
    print_table(["the larger run", "record", "replay", *memory, "trace, MB", "files stored"], growth)
    print_table([f"{SPARSE_GIGABYTES} GiB mapping", "record", "replay", "trace, MB"], sparse)


if __name__ == "__main__":
    main()
