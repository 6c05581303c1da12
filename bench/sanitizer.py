#!/usr/bin/env python3
"""Compares `replay races` with gcc's ThreadSanitizer on testprogs/, and prints a Markdown table.

Each C and C++ program with threads runs once under each, built with `-O2 -g`. A race is a pair of
lines: of each access, the innermost one that lies in testprogs/.
"""
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from harness import TESTPROGS, Bench, Command, Failure, check_binaries, new_parser, output_of, print_row, tool

Pair = frozenset[str]

THREADED = re.compile(r'pthread_create|start_thread|std::j?thread|std::async|"crew\.h"|pragma omp')
LINE = re.compile(re.escape(str(TESTPROGS)) + r"/\S*?([^/\s]+:\d+)")
# Some of the programs hang.
TIMEOUT = 5
COLUMNS = ("programs", "left out", "both", "only Retake", "only ThreadSanitizer")


def threaded(folder: str, pattern: str = "*") -> list[Path]:
    sources = sorted(it for it in (TESTPROGS / folder).glob(pattern) if it.suffix in (".c", ".cc"))
    return [it for it in sources if THREADED.search(it.read_text())]


def groups() -> Iterator[tuple[str, list[Path], list[str]]]:
    correct = [it for it in threaded("races") if "No races" in it.read_text().partition("\n")[0]]
    yield "`races/`, correct", correct, []
    yield "`races/`, with races", [it for it in threaded("races") if it not in correct], []
    yield "`flaky/`, fixed", threaded("flaky"), ["-DFIXED"]
    yield "`flaky/`", threaded("flaky"), []
    yield "`explain/`", threaded("explain"), []
    yield "the top folder", threaded(""), []


def build(bench: Bench, source: Path, flags: list[str]) -> Path:
    program, marked = bench.scratch / source.stem, re.search(r"^/\* build: (.*) \*/$", source.read_text(), re.M)
    compiler = tool("g++" if source.suffix == ".cc" else "gcc")
    output_of([compiler, "-O2", "-g", "-pthread", *flags, source, "-o", program, *(marked[1].split() if marked else [])])
    return program


def run(bench: Bench, command: Command, timeout: float) -> tuple[int | None, str]:
    """Its status, unless it ran out of time, and all that it printed."""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=bench.scratch,
                                 env=bench.environment, start_new_session=True)
        with suppress(subprocess.TimeoutExpired):
            child.wait(timeout)
        status = child.returncode
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
        output.seek(0)
        return status, output.read()


def by_sanitizer(bench: Bench, program: Path, ends: bool) -> set[Pair] | None:
    """None if the program does not work with the sanitizer."""
    # Its shadow memory needs addresses that a recent kernel may have given away.
    status, output = run(bench, [tool("setarch"), "-R", program], 4 * TIMEOUT if ends else TIMEOUT)
    if ends and status not in (0, 66):
        return None
    pairs = set()
    for report in re.findall(r"WARNING: ThreadSanitizer: (?:data race|heap-use-after-free).*?SUMMARY", output, re.S):
        stacks = (LINE.search(stack) for stack in report.split("\n\n")[:2])
        pairs.add(frozenset(found[1] if found else "?" for found in stacks))
    return pairs


def by_retake(bench: Bench, program: Path) -> tuple[set[Pair], int | None]:
    """The races, and the status of the recorded run."""
    shutil.rmtree(bench.trace, ignore_errors=True)
    record = [bench.binaries / "record", "--timeout", str(TIMEOUT), "-o", bench.trace, program]
    status, _ = run(bench, record, 4 * TIMEOUT)
    races = json.loads(output_of([bench.binaries / "replay", "races", "--json", bench.trace]))["races"]
    return {frozenset(Path(it["location"] or "?").name for it in race["accesses"]) for race in races}, status


def spell(pairs: Iterable[Pair]) -> str:
    return ", ".join(sorted(" ~ ".join(sorted(pair)) for pair in pairs))


def compare(bench: Bench, source: Path, flags: list[str], shows: bool) -> Counter[str]:
    ours, status = by_retake(bench, build(bench, source, flags))
    theirs = by_sanitizer(bench, build(bench, source, [*flags, "-fsanitize=thread"]), ends=status == 0)
    if theirs is None:
        if shows:
            print(f"{source.name}: left out; Retake has: {spell(ours)}", file=sys.stderr)
        return Counter({"programs": 1, "left out": 1})
    parts = dict(zip(COLUMNS[2:], (ours & theirs, ours - theirs, theirs - ours)))
    for column, pairs in parts.items():
        if shows and pairs:
            print(f"{source.name}: {column}: {spell(pairs)}", file=sys.stderr)
    return Counter({"programs": 1} | {column: len(pairs) for column, pairs in parts.items()})


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--show", action="store_true", help="print each pair of lines to standard error")
    parser.add_argument("--only", default="", metavar="TEXT", help="only the rows whose names have this")
    arguments = parser.parse_args()
    check_binaries(parser, arguments.bin)
    print_row("in `testprogs/`", *COLUMNS)
    print_row("---", *("--:" for _ in COLUMNS))
    with tempfile.TemporaryDirectory(prefix="retake-bench-") as scratch:
        try:
            bench = Bench(arguments.bin.resolve(), Path(scratch))
            # Otherwise it reports one race for each address.
            bench.environment["TSAN_OPTIONS"] = "suppress_equal_addresses=0"
            for name, sources, flags in groups():
                if arguments.only in name:
                    counts = sum((compare(bench, it, flags, arguments.show) for it in sources), Counter())
                    print_row(name, *(str(counts[column]) for column in COLUMNS))
        except Failure as failure:
            sys.exit(f"bench: {failure}")


if __name__ == "__main__":
    main()
