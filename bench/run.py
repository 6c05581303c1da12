#!/usr/bin/env python3
"""Measures recording and replay against native runs, and prints a Markdown table.

Each round runs a workload natively, records it and replays it, so that a change in the machine's
load affects all three alike. A ratio is taken within a round; the table gives the median and the
range over the rounds. Peak memory is the resident size of the largest single process.
"""
import argparse
import hashlib
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TESTPROGS = ROOT / "testprogs"
# System folders come first, because a version manager's shim would be measured with its program.
PATH = "/usr/bin:/bin:" + os.environ.get("PATH", "")

SQL = """pragma temp_store = memory;
create table orders(id integer primary key, customer integer, code text);
with recursive ids(id) as (select 1 union all select id + 1 from ids where id < 400000)
insert into orders select id, id * 7919 % 100003, printf('%x', id * 2654435761 % 4294967296) from ids;
create index by_customer on orders(customer);
create index by_code on orders(code);
select count(*) from orders a join orders b on a.customer = b.id where b.code like '%a%';"""

PYTHON_LOOP = """def main():
    total = 0
    for i in range(20_000_000):
        total = (total * 31 + i) % 1000003
    print(total)
main()"""

# Linux carries a process's peak size across exec, so a command started from this script would
# never seem smaller than Python. This tiny parent starts it and reports its peak in KiB.
METER = r"""#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int argc, char **argv) {
    int status;
    struct rusage usage;
    if (fork() == 0) { execv(argv[2], argv + 2); perror(argv[2]); _exit(127); }
    if (wait4(-1, &status, 0, &usage) < 0) return 1;
    fprintf(fopen(argv[1], "w"), "%ld", usage.ru_maxrss);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}"""

Command = Sequence[str | Path]


class Failure(Exception):
    """The benchmark cannot give a trustworthy figure."""


def tool(name: str) -> str:
    found = shutil.which(name, path=PATH)
    if found is None:
        raise Failure(f"{name} is not installed; install it, or name only the other workloads")
    return found


def compile_c(source: Path, scratch: Path) -> Path:
    program = scratch / source.stem
    if subprocess.call([tool("gcc"), "-O2", "-pthread", source, "-o", program]):
        raise Failure(f"cannot compile {source}")
    return program


def gzip_workload(scratch: Path) -> Command:
    """Compresses about 20 MB of seeded text, whose word frequencies follow Zipf's law."""
    dice = random.Random(1)
    words = ["".join(dice.choices("etaoinshrdlucmfwyp_", k=dice.randint(2, 10))) for _ in range(5000)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    text = scratch / "words.txt"
    text.write_text(" ".join(dice.choices(words, weights, k=3_000_000)))
    return [tool("gzip"), "-6", "-n", "-c", text]


WORKLOADS: dict[str, Callable[[Path], Command]] = {
    "gzip": gzip_workload,
    "sqlite": lambda _: [tool("sqlite3"), ":memory:", SQL],
    "python-loop": lambda _: [tool("python3"), "-c", PYTHON_LOOP],
    "python-start": lambda _: [tool("python3"), "-c", "print(1)"],
    "small-reads": lambda scratch: [compile_c(TESTPROGS / "small_reads.c", scratch)],
    "make": lambda _: [tool("make"), "-s", "-B", "-j2", "-f", TESTPROGS / "Makefile", "checksums"],
}


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int
    output_digest: bytes


@dataclass(frozen=True)
class Round:
    native: Run
    record: Run
    replay: Run
    trace_bytes: int


class Bench:
    def __init__(self, binaries: Path, scratch: Path) -> None:
        self.binaries = binaries
        self.scratch = scratch
        self.environment = {
            "PATH": PATH,
            "LANG": "C.UTF-8",
            "HOME": str(scratch),
            "XDG_CACHE_HOME": str(scratch / "cache"),
            "RETAKE_DIR": str(scratch / "store"),
        }
        (scratch / "meter.c").write_text(METER)
        self.meter = compile_c(scratch / "meter.c", scratch)

    def run(self, command: Command) -> Run:
        output, errors, peak = (self.scratch / name for name in ("stdout", "stderr", "peak"))
        with output.open("wb") as stdout, errors.open("wb") as stderr:
            start = time.perf_counter()
            status = subprocess.call(
                [self.meter, peak, *command],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                cwd=self.scratch,
                env=self.environment,
            )
            seconds = time.perf_counter() - start
        if status != 0:
            complaint = errors.read_text(errors="replace")[-2000:]
            raise Failure(f"{command[0]} ended with status {status}\n{complaint}")
        digest = hashlib.sha256(output.read_bytes()).digest()
        return Run(seconds, int(peak.read_text()) * 1024, digest)

    def round(self, name: str, command: Command) -> Round:
        trace = self.scratch / "trace"
        native = self.run(command)
        record = self.run([self.binaries / "record", "-o", trace, "--", *command])
        replay = self.run([self.binaries / "replay", "run", trace])
        if record.output_digest != native.output_digest:
            raise Failure(f"{name}: the recorded output differs from the native output")
        if replay.output_digest != record.output_digest:
            raise Failure(f"{name}: the replayed output differs from the recorded output")
        size = sum(path.stat().st_size for path in trace.rglob("*") if path.is_file())
        shutil.rmtree(trace)
        return Round(native, record, replay, size)

    def measure(self, name: str, runs: int) -> list[Round]:
        command = WORKLOADS[name](self.scratch)
        self.round(name, command)  # Warms the page cache and the cache of snapshots.
        return [self.round(name, command) for _ in range(runs)]


def spread(ratios: Sequence[float]) -> str:
    return f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"


def table_row(name: str, rounds: Sequence[Round]) -> str:
    by_mode = zip(*((each.native, each.record, each.replay) for each in rounds))
    cells = [
        name,
        f"{statistics.median(each.native.seconds for each in rounds):.3f}",
        spread([each.record.seconds / each.native.seconds for each in rounds]),
        spread([each.replay.seconds / each.native.seconds for each in rounds]),
        f"{statistics.median(each.trace_bytes for each in rounds) / 1e6:.1f}",
        " / ".join(f"{max(run.peak_bytes for run in runs) / 1e6:.0f}" for runs in by_mode),
    ]
    return f"| {' | '.join(cells)} |"


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    cores = len(os.sched_getaffinity(0))
    return f"{next(models, 'unknown processor')}, {cores} cores, Linux {os.uname().release}"


def new_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--bin",
        type=Path,
        default=ROOT / "target/release",
        help="the folder that holds record and replay (default: target/release)",
    )
    return parser


def check_binaries(parser: argparse.ArgumentParser, folder: Path) -> None:
    for name in ("record", "replay"):
        if not os.access(folder / name, os.X_OK):
            parser.error(f"{folder} has no {name}; run `cargo build --release` or pass --bin")


def parse_arguments() -> argparse.Namespace:
    parser = new_parser(__doc__)
    parser.add_argument("--runs", type=int, default=5, help="rounds after the warm-up (default: 5)")
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)} (default: all)")
    arguments = parser.parse_args()
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    for name in arguments.workloads:
        if name not in WORKLOADS:
            parser.error(f"no workload is called {name!r}; choose from {', '.join(WORKLOADS)}")
    check_binaries(parser, arguments.bin)
    return arguments


def main() -> None:
    arguments = parse_arguments()
    print(f"Median and range of {arguments.runs} rounds on {describe_machine()}.\n")
    print("| workload | native, s | record | replay | trace, MB | peak MB: native / record / replay |")
    print("|---|--:|--:|--:|--:|--:|", flush=True)
    with tempfile.TemporaryDirectory(prefix="retake-bench-") as scratch:
        try:
            bench = Bench(arguments.bin.resolve(), Path(scratch))
            for name in arguments.workloads or WORKLOADS:
                print(table_row(name, bench.measure(name, arguments.runs)), flush=True)
        except Failure as failure:
            sys.exit(f"bench: {failure}")


if __name__ == "__main__":
    main()
