"""Runs other people's programs natively and under `record`, and replays them.

Missing packages are installed first. If the caller is root, the programs run as `nobody`.
Each cell of the table has the processor seconds of the recording and of the replay. The folder of a
failure is kept, and the status is 1 if there was any.
"""
import argparse
import os
import shutil
import signal
import statistics
import sys
import tempfile
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from . import packages
from .case import Case
from .families import load_families
from .judge import Judge, Verdict
from .running import Failure, hand_over

ROOT = Path(__file__).resolve().parent.parent.parent
MODES = ("serial", "parallel", "auto")


def parse_arguments() -> tuple[argparse.Namespace, list[Case]]:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help="cases, families or patterns such as 'java*' (default: all)")
    add("--quick", action="store_true", help="only the share that CI runs")
    add("--list", action="store_true", help="print the names, and run nothing")
    add("-n", "--runs", type=int, default=1, help="recordings in each mode (default: 1)")
    add("--mode", action="append", choices=MODES, help="only this mode; may be repeated")
    add("--time-limit", type=float, default=600, help="seconds for each run (default: 600)")
    add("--bin", type=Path, default=ROOT / "target/release", help="default: target/release")
    add("--keep", type=Path, default=ROOT / "target/compatibility", help="where failures go")
    arguments = parser.parse_args()
    if arguments.runs < 1 or not 0 < arguments.time_limit <= 86400:
        parser.error("--runs must be positive, and --time-limit positive and at most a day")

    known = [(family, case) for family, cases in load_families().items() for case in cases]

    def matches(name: str, family: str, case: Case) -> bool:
        return name == family or fnmatchcase(case.name, name)

    for name in arguments.names:
        if not any(matches(name, *entry) for entry in known):
            parser.error(f"no case or family is called {name!r}; --list shows them")
    chosen = [
        (family, case)
        for family, case in known
        if any(matches(name, family, case) for name in arguments.names or ["*"])
        and (case.quick or not arguments.quick)
    ]
    if not chosen:
        parser.error("none of those is in the quick share; leave out --quick")
    if arguments.list:
        print("\n".join(f"{family:12} {case.name}" for family, case in chosen))
        sys.exit(0)
    for name in ("record", "replay"):
        if not os.access(arguments.bin / name, os.X_OK):
            parser.error(f"{arguments.bin} has no {name}; run `cargo build --release` or pass --bin")
    return arguments, [case for _, case in chosen]


def print_row(name: str, version: str, native: str, cells: Sequence[str]) -> None:
    columns = [f"{name:28}", f"{version:9}", f"{native:>6}", *(f"{cell:>15}" for cell in cells)]
    print(f"| {' | '.join(columns)} |", flush=True)


def cell(verdicts: Sequence[Verdict]) -> str:
    if failures := sum(verdict.problem is not None for verdict in verdicts):
        return f"FAILED {failures} of {len(verdicts)}"
    if any(verdict.excused for verdict in verdicts):
        return "known limit"
    recording = statistics.median(verdict.recording for verdict in verdicts)
    replay = statistics.median(verdict.replay for verdict in verdicts)
    return f"{recording:.1f} / {replay:.1f}"


def try_case(judge: Judge, case: Case, modes: Sequence[str], runs: int) -> tuple[list[str], list[str]]:
    """Prints the case's row, and returns its problems and its notices."""
    try:
        version = judge.build(case)
        expected, seconds = judge.native(case)
    except (Failure, OSError) as failure:
        print_row(case.name, "", "FAILED", [""] * len(modes))
        place = judge.keep(case, judge.scratch / case.name)
        return [f"{case.name}, without Retake: {failure}; see {place}"], []
    verdicts = list(judge.recordings(case, expected, modes, runs))
    shutil.rmtree(judge.scratch / case.name, ignore_errors=True)
    cells = [cell([verdict for verdict in verdicts if verdict.mode == mode]) for mode in modes]
    print_row(case.name, version, f"{seconds:.1f}", cells)
    problems = [f"{case.name}, {each.mode}: {each.problem}" for each in verdicts if each.problem]
    notices = {f"{case.name}: {ascii(text)[1:-1]}" for each in verdicts for text in each.notices}
    return problems, sorted(notices)


def try_all() -> None:
    arguments, cases = parse_arguments()
    packages.install(package for case in cases for package in case.packages)
    modes = arguments.mode or MODES
    problems: list[str] = []
    notices: list[str] = []
    with tempfile.TemporaryDirectory(prefix="retake-", ignore_cleanup_errors=True) as name:
        scratch = Path(name)
        scratch.chmod(0o755)
        (scratch / "cache").mkdir()
        hand_over(scratch / "cache")
        for tool in ("record", "replay"):
            shutil.copy(arguments.bin / tool, scratch)
        judge = Judge(scratch, arguments.keep, arguments.time_limit)
        print_row("case", "version", "native", modes)
        print_row("---", "---", "--:", ["--:"] * len(modes))
        for case in cases:
            its_problems, its_notices = try_case(judge, case, modes, arguments.runs)
            problems += its_problems
            notices += its_notices
    for notice in notices:
        print(f"notice: {notice}")
    for problem in problems:
        print(f"FAILED: {problem}")
    if problems:
        sys.exit(f"compatibility: {len(problems)} failed")
    print(f"compatibility: all {len(cases)} cases passed")


def main() -> None:
    # Unwinding ends the commands that are running.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # A background job ignores some of these, and so would the programs that it starts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU):
        signal.signal(number, signal.SIG_DFL)
    os.umask(0o022)
    try:
        try_all()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
