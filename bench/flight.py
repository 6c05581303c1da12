#!/usr/bin/env python3
"""Measures `record --keep-last` on a large redis under load, and prints a Markdown table.

A second server, recorded plainly, takes turns with it under the load. At the end the first is made to crash.
"""
import contextlib
import csv
import json
import math
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness import MB, Bench, Command, Failure, check_binaries, describe_machine, new_parser, output_of
from harness import print_row, tool, verdict
from prompt import Prompt
from server import HOST, PATIENCE, give_up_root, serving

KEPT = 60
# In seconds. The last turn must hold all the history that is kept.
FLIGHT_TURN, PLAIN_TURN = 120, 30
REQUESTS = 100_000
KEYS_AT_ONCE = 100_000
FILL = """for i = ARGV[1], ARGV[1] + ARGV[2] - 1 do
    local value = redis.sha1hex(i) .. redis.sha1hex(-i) .. string.sub(redis.sha1hex(i + 0.5), 21)
    redis.call('set', string.format('key:%012d', i), value)
end"""
# Its own report of a crash would test all its memory.
OPTIONS = ["--enable-debug-command", "yes", "--crash-log-enabled", "no"]


@dataclass(frozen=True)
class Batch:
    requests_per_second: float
    worst_ms: float
    has_snapshot: bool
    disk: int
    recorder: int
    server: int


def ask(port: int, *words: str | int) -> str:
    return output_of([tool("redis-cli"), "-h", HOST, "-p", str(port), *map(str, words)])


def resident(pid: int, field: str = "RssAnon") -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(status.partition(f"{field}:")[2].split()[0])


def size_of(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


class Load:
    def __init__(self, port: int, recorder: int, trace: Path, size: int) -> None:
        self.port, self.recorder, self.trace, self.keys = port, recorder, trace, 0
        self.server = int(ask(port, "info", "server").partition("process_id:")[2].split()[0])
        while resident(self.server) < size:
            ask(port, "eval", FILL, 0, self.keys, KEYS_AT_ONCE)
            self.keys += KEYS_AT_ONCE

    def latest_segment(self) -> int:
        return max((int(path.name.split(".")[1]) for path in self.trace.glob("logs/*")), default=0)

    def batch(self, requests: int = REQUESTS) -> Batch:
        segment = self.latest_segment()
        client: Command = [tool("timeout"), str(PATIENCE), tool("redis-benchmark"), "--csv", "-t", "set,get", "-d", "100"]
        text = output_of([*client, "-h", HOST, "-p", str(self.port), "-r", str(self.keys), "-n", str(requests)])
        rows = list(csv.DictReader(text.splitlines()))
        # The recorder peaks briefly at the end of each snapshot, which a sample would mostly miss.
        recorder = resident(self.recorder, "VmHWM")
        return Batch(statistics.harmonic_mean([float(row["rps"]) for row in rows]),
                     max(float(row["max_latency_ms"]) for row in rows), self.latest_segment() != segment,
                     size_of(self.trace), recorder, resident(self.server))

    def run(self, seconds: float) -> list[Batch]:
        end, batches = time.monotonic() + seconds, []
        while time.monotonic() < end:
            batches.append(self.batch())
        return batches

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        """No snapshot is stored meanwhile, though the next one comes due as if the load had gone on."""
        os.kill(self.recorder, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.recorder, signal.SIGCONT)

    def run_to_next_segment(self) -> float:
        before = self.latest_segment()
        while self.latest_segment() == before:
            self.batch(REQUESTS // 10)
        return time.monotonic()

    def crash_late_in_a_segment(self) -> None:
        earlier, start = self.run_to_next_segment(), self.run_to_next_segment()
        while time.monotonic() < start + 0.85 * (start - earlier):
            self.batch(REQUESTS // 10)
        subprocess.run([tool("redis-cli"), "-h", HOST, "-p", str(self.port), "debug", "segfault"], capture_output=True)


@contextlib.contextmanager
def recording(bench: Bench, home: Path, size: int, *options: str) -> Iterator[tuple[Load, subprocess.Popen[bytes]]]:
    home.mkdir()
    # Another user may be unable to reach the build folder.
    Path(shutil.copy(bench.binaries / "record", home)).chmod(0o755)
    prefix: Command = [*give_up_root(home), home / "record", "--strict", *options, "-o", home / "trace", "--"]
    with serving(prefix, home, home / "redis.log", *OPTIONS) as (port, recorder):
        yield Load(port, recorder.pid, home / "trace", size), recorder


def record(bench: Bench, folder: Path, size: int, seconds: float) -> tuple[list[Batch], list[Batch]]:
    """The batches of the plain recording, and those of the flight recording."""
    plain_batches, flight_batches = [], []
    with (recording(bench, folder / "plain", size) as (plain, _),
          recording(bench, folder / "flight", size, "--keep-last", f"{KEPT}s") as (flight, recorder)):
        for _ in range(math.ceil(seconds / FLIGHT_TURN)):
            with flight.suspended():
                plain_batches += plain.run(PLAIN_TURN)
            flight_batches += flight.run(FLIGHT_TURN)
        flight.crash_late_in_a_segment()
        if recorder.wait(PATIENCE) != -signal.SIGSEGV:
            raise Failure(f"the server did not crash\n{(folder / 'flight/redis.log').read_text()[-2000:]}")
    return plain_batches, flight_batches


def replay_rows(bench: Bench, trace: Path) -> None:
    replay = bench.binaries / "replay"
    info = json.loads(output_of([replay, "info", "--json", trace]))
    process, end = info["processes"][0], info["duration_seconds"]
    kept, last = end - (process["history_start"] or {"seconds": 0})["seconds"], end - process["snapshots"][-1]["seconds"]
    with contextlib.closing(Prompt(bench, [replay, "--at", "failure", trace], 10 * PATIENCE)) as prompt:
        greeting = prompt.greeting()
    if "received signal SIGSEGV" not in greeting.text:
        raise Failure(f"the debugger did not stand at the crash\n{greeting.text}")
    opening = greeting.seconds
    segment = bench.run([replay, "run", trace]).seconds * last / kept
    print_row("history at the crash", f"{kept:.0f} s", f"at least {KEPT} s", verdict(kept >= KEPT))
    print_row("`replay --at failure` to the prompt",
              f"{opening:.1f} s; the last segment, of {last:.0f} s, replays in {segment:.1f} s",
              "at most that and 5 s", verdict(opening <= segment + 5))


def load_rows(plain: list[Batch], flight: list[Batch]) -> None:
    worst, usual = (max(it.worst_ms for it in batches) for batches in (flight, plain))
    pauses = [it.worst_ms for it in flight if it.has_snapshot]
    print_row("slowest request around a snapshot, which bounds its pause",
              f"median {statistics.median(pauses):.0f} ms, worst {max(pauses):.0f} ms of {len(pauses)}",
              "under 100 ms", verdict(max(pauses) < 100))
    print_row("slowest request of all", f"{worst:.0f} ms; {usual:.0f} ms when recorded plainly", "", "")
    rate, base = (statistics.harmonic_mean([it.requests_per_second for it in all]) for all in (flight, plain))
    print_row("throughput, against plain recording", f"{rate / base:.0%} of {base:,.0f} requests a second",
              "at least 90%", verdict(rate >= 0.9 * base))
    quarter = len(flight) // 4
    for name, field in (("the trace", "disk"), ("memory of `record`", "recorder"), ("memory of the server", "server")):
        early, late = (max(getattr(it, field) for it in part) for part in (flight[quarter:2 * quarter], flight[-quarter:]))
        print_row(f"{name}, peak in the second and the last quarter", f"{early / MB:,.0f} MB, {late / MB:,.0f} MB",
                  "flat", verdict(late <= 1.1 * early))


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="of the flight recording (default: 20)")
    parser.add_argument("--megabytes", type=int, default=1000, help="resident in the server (default: 1000)")
    arguments = parser.parse_args()
    check_binaries(parser, arguments.bin)
    seconds, size = arguments.minutes * 60, int(arguments.megabytes * MB)
    print(describe_machine(), end="\n\n")
    print_row("measure", "result", "target", "")
    print_row("---", "--:", "---", "---")
    with tempfile.TemporaryDirectory(prefix="retake-bench-") as scratch, tempfile.TemporaryDirectory() as folder:
        try:
            bench = Bench(arguments.bin.resolve(), Path(scratch))
            Path(folder).chmod(0o755)
            plain, flight = record(bench, Path(folder), size, seconds)
            replay_rows(bench, Path(folder) / "flight/trace")
            load_rows(plain, flight)
        except Failure as failure:
            sys.exit(f"bench: {failure}")


if __name__ == "__main__":
    main()
