#!/usr/bin/env python3
"""Measures motions through a recording against their targets, and prints a Markdown table.

It records timeline.c, and drives `replay serve` as gdb would: once with the default memory budget,
and once with a small one. Times run from a packet to its reply. Each motion is checked for where
it lands.
"""
import argparse
import json
import os
import random
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from harness import ROOT, Bench, Failure, check_binaries, compile_c, describe_machine, new_parser
from remote import Gauge, Reply, Server

DEFAULT_BUDGET_MB, SMALL_BUDGET_MB = 2000, 100
HITS = 10_000_000
RDI = 5
# Agent expressions. Both functions of the workload take their serial number in rdi.
SERIAL, EQUAL, JUMP_IF, JUMP, END = f"26{RDI:04x}", "13", "20", "21", "27"


def simple(serial: int) -> str:
    """`$rdi == serial`"""
    return f"{SERIAL}25{serial:016x}{EQUAL}{END}"


def compound(serial: int) -> str:
    """`$rdi % 7 == serial % 7 && $rdi * 3 + 1 == serial * 3 + 1`, with the jumps that gdb makes."""
    first = f"{SERIAL}22070722{serial % 7:02x}{EQUAL}"
    second = f"{SERIAL}22030422010225{serial * 3 + 1:016x}{EQUAL}"
    middle = len(first) // 2 + 6
    true = middle + len(second) // 2 + 6
    false, end = true + 5, true + 7
    return (f"{first}{JUMP_IF}{middle:04x}{JUMP}{false:04x}{second}{JUMP_IF}{true:04x}{JUMP}{false:04x}"
            f"2201{JUMP}{end:04x}2200{END}")


def row(measure: str, result: str, target: str = "", met: bool | None = None) -> None:
    verdict = {None: "", True: "met", False: "missed"}[met]
    print(f"| {measure} | {result} | {target} | {verdict} |", flush=True)


def times_row(measure: str, seconds: Sequence[float], median_ms: int = 0, worst_ms: int = 0) -> None:
    if not seconds:
        return row(measure, "too short to interrupt")
    if len(seconds) == 1 and not (median_ms or worst_ms):
        return row(measure, f"{1000 * seconds[0]:.0f} ms")
    median, worst = 1000 * statistics.median(seconds), 1000 * max(seconds)
    result = f"median {median:.0f} ms, worst {worst:.0f} ms of {len(seconds)}"
    if median_ms:
        row(measure, result, f"median under {median_ms} ms", median < median_ms)
    elif worst_ms:
        row(measure, result, f"under {worst_ms} ms", worst < worst_ms)
    else:
        row(measure, result)


def interruption_row(motion: str, replies: Sequence[Reply]) -> None:
    times_row(f"Ctrl-C in {motion}", [it.latency for it in replies if it.latency], worst_ms=100)


class Session:
    def __init__(self, server: Server, gauge: Gauge, facts: dict[str, int], seconds: float) -> None:
        self.server, self.gauge, self.facts, self.seconds = server, gauge, facts, seconds
        self.dice = random.Random(1)

    @contextmanager
    def point(self, place: str, condition: str = "") -> Iterator[None]:
        self.server.ask(f"Z{place}" + (f";X{len(condition) // 2:x},{condition}" if condition else ""))
        yield
        self.server.ask(f"z{place}")

    def code(self, function: str) -> str:
        return f"0,{self.facts[function]:x},1"

    def watch(self) -> str:
        return f"2,{self.facts['milestone']:x},8"

    def go_to(self, moment: str) -> float:
        seconds = self.server.monitor(f"goto {moment}").seconds
        if self.server.when() != moment:
            raise Failure(f"going to {moment} led to {self.server.when()}")
        return seconds

    def run_to(self, packet: str, place: str, condition: str = "") -> float:
        with self.point(place, condition):
            reply = self.server.ask(packet)
        if "swbreak" not in reply.body and "watch" not in reply.body:
            raise Failure(f"{packet} did not stop at {place}, but with {reply.body}")
        return reply.seconds

    def first_pass(self) -> tuple[list[Reply], list[str]]:
        """Ctrl-C comes at random times, which also gives moments to come back to."""
        replies: list[Reply] = []
        moments: list[str] = []
        with self.point(self.code("finish")):
            while not replies or replies[-1].latency:
                replies.append(self.server.ask("c", self.dice.uniform(0, self.seconds / 20)))
                moments.append(self.server.when())
        self.gauge.sample()
        return replies, moments

    def steps_back(self, count: int) -> list[float]:
        origin = self.server.when()
        seconds = [self.server.ask("bs").seconds for _ in range(count)]
        for _ in range(count):
            self.server.ask("s")
        # Steps count instructions, and not the events that lie between two.
        if self.server.when().partition("+")[0] != origin.partition("+")[0]:
            raise Failure(f"steps back and forth from {origin} led to {self.server.when()}")
        return seconds

    def wander(self, moments: Sequence[str]) -> None:
        jumps, firsts, later = [], [], []
        for number, moment in enumerate(self.dice.sample(moments, len(moments))):
            jumps.append(self.go_to(moment))
            if number % 4 == 0:
                first, *rest = self.steps_back(20)
                firsts.append(first)
                later += rest
        self.gauge.sample()
        times_row("go to a moment", jumps, worst_ms=1000)
        times_row("first step back after that", firsts)
        times_row("further steps back", later, median_ms=50)

    def reverse(self, measure: str, origin: str, place: str, condition: str, serial: int | None) -> None:
        """Compares a reverse-continue with a continue over the same distance, past no traps."""
        self.go_to(origin)
        back = self.run_to("bc", place, condition)
        if serial is not None and self.server.register(RDI) != serial:
            raise Failure(f"{measure}: it stopped in call {self.server.register(RDI)}, not {serial}")
        forth = self.go_forth(origin)
        self.gauge.sample()
        result = f"{back / forth:.2f}x ({back:.2f} s / {forth:.2f} s)"
        row(f"reverse-continue {measure}", result, "at most 4x", back <= 4 * forth)

    def go_forth(self, origin: str) -> float:
        """`origin` is the first call of `mix`, or else the call of `finish`."""
        function = "mix" if origin.endswith(f":{self.facts['mix']:x}") else "finish"
        return self.run_to("c", self.code(function))

    def reverse_all(self, finish: str) -> None:
        self.go_to(finish)
        self.run_to("bc", self.code("mix"), simple(0))
        served, requests = self.server.when(), self.facts["requests"]
        hits = min(HITS, requests // 2)
        for kind, condition in (("simple", simple), ("compound", compound)):
            serial = requests - hits - 1
            measure = f"past {hits:,} hits, {kind} condition"
            self.reverse(measure, served, self.code("serve"), condition(serial), serial)
            measure = f"past {HITS:,} hits in a tight loop, {kind} condition"
            self.reverse(measure, finish, self.code("mix"), condition(0), 0)
        self.reverse("to a watchpoint", served, self.watch(), "", None)

    def interrupt(self, packet: str, origin: str) -> list[Reply]:
        replies = []
        for _ in range(8):
            self.go_to(origin)
            replies.append(self.server.ask(packet, self.dice.uniform(0.01, min(self.seconds / 8, 1))))
        return replies

    def memory_row(self, measure: str, budget_mb: int) -> None:
        self.gauge.sample()
        peak, program = self.gauge.peak_bytes / 1e6, self.gauge.program_bytes / 1e6
        result = f"{peak - program:.0f} MB ({peak:.0f} MB in {self.gauge.peak_processes} processes)"
        row(measure, result, f"at most {budget_mb} MB", peak - program <= budget_mb)


def with_default_budget(session: Session, replay_seconds: float) -> None:
    replies, moments = session.first_pass()
    seconds, finish = sum(reply.seconds for reply in replies), moments[-1]
    row("first pass / `replay run`", f"{seconds / replay_seconds:.2f}x ({seconds:.1f} s / {replay_seconds:.1f} s)")
    interruption_row("continue", replies)
    session.wander(moments)
    session.reverse_all(finish)
    with session.point(session.code("serve"), compound(1 << 60)):
        interruption_row("reverse-continue, with a condition", session.interrupt("bc", finish))
    with session.point(session.watch()):
        interruption_row("reverse-continue, with a watchpoint", session.interrupt("bc", finish))
    session.memory_row("peak memory beyond one copy", DEFAULT_BUDGET_MB)


def with_small_budget(session: Session, _replay_seconds: float) -> None:
    server, longest = session.server, session.seconds / 20
    row(f"**with a budget of {SMALL_BUDGET_MB} MB**", "")
    replies = [server.monitor("goto end", session.dice.uniform(0, longest / 4)) for _ in range(8)]
    interruption_row("a jump", replies)
    moments = session.first_pass()[1]
    interruption_row("a step back", [server.ask("bs", session.dice.uniform(0, 0.05)) for _ in range(8)])
    times_row("steps back", session.steps_back(20))
    session.memory_row("peak memory beyond one copy", SMALL_BUDGET_MB)
    # No checkpoint is left there, so this rebuilds the program beside the copy that waits.
    times_row("go to an early moment", [session.go_to(moments[len(moments) // 8])])
    times_row("steps back from there", session.steps_back(20))
    session.memory_row("peak memory beyond one copy, with that jump", SMALL_BUDGET_MB)


def parse_arguments() -> argparse.Namespace:
    parser = new_parser(__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="of the recording (default: 60)")
    arguments = parser.parse_args()
    if not 1 <= arguments.seconds <= 3600:
        parser.error("--seconds must be from 1 to 3600")
    check_binaries(parser, arguments.bin)
    return arguments


def measure(bench: Bench, seconds: float) -> None:
    program, trace = compile_c(ROOT / "bench/timeline.c", bench.scratch), bench.scratch / "trace"
    bench.run([bench.binaries / "record", "-o", trace, "--", program, str(seconds), str(HITS + 1)])
    facts = json.loads((bench.scratch / "stdout").read_text())
    replay = bench.run([bench.binaries / "replay", "run", trace])
    small = ["--checkpoint-memory", f"{SMALL_BUDGET_MB}MB"]
    for options, work in (([], with_default_budget), (small, with_small_budget)):
        with closing(Server(bench, trace, *options)) as server, closing(Gauge(server.process.pid)) as gauge:
            work(Session(server, gauge, facts, seconds), replay.seconds)


def main() -> None:
    arguments = parse_arguments()
    print(f"A recording of {arguments.seconds:g} s on {describe_machine()}.\n")
    print("| measure | result | target | |\n|---|--:|---|---|", flush=True)
    with tempfile.TemporaryDirectory(prefix="retake-bench-") as scratch:
        try:
            measure(Bench(arguments.bin.resolve(), Path(scratch)), arguments.seconds)
        except Failure as failure:
            sys.exit(f"bench: {failure}")
    print(f"bench: the load average was {os.getloadavg()[1]:.1f} over five minutes", file=sys.stderr)


if __name__ == "__main__":
    main()
