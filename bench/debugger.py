#!/usr/bin/env python3
"""Measures how soon the debugger answers, and prints a Markdown table for each part.

`opening` debugs a program with 200 MB of DWARF, beside gdb on the same program. `stepping` times
reverse-next deep in a recording of timeline.c. Every answer is checked.
"""
import argparse
import hashlib
import json
import math
import os
import random
import re
import signal
import statistics
import sys
import tempfile
import threading
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from harness import BUILT, ROOT, Bench, Failure
from harness import check_binaries, describe_machine, new_parser, output_of, spread, tool
from prompt import Child, Prompt, build, gdb_command
from timeline import row, times_row

UNIT, MAIN, TIMELINE = (ROOT / "bench" / name for name in ("large_unit.cc", "large_main.cc", "timeline.c"))
DWARF_BYTES = 200_000_000
# The large program's arguments. The last is too long for the debugger's first lines to wait for.
RUNS = {"succeeds": ("0", "succeed"), "crashes": ("0", "crash"), "crashes after 3 s": ("3", "crash")}
STEPS, STEP_TARGET_MS = 10, 100
# A step that takes longer gets a Ctrl-C, and counts as infinite.
STEP_SECONDS = 10
PATIENCE = 600
PROMPT = "start to prompt"


def debug_sections(program: Path) -> dict[str, int]:
    listing = output_of([tool("size"), "-A", program])
    return {name: int(size) for name, size in re.findall(r"^(\.debug_\w+) +(\d+)", listing, re.M)}


def link_copies(scratch: Path, count: int, program: Path) -> int:
    """Returns the size of the program's DWARF."""
    original = (scratch / "unit.o").read_bytes()
    copies = [scratch / f"unit{number:04}.o" for number in range(count)]
    for copy in copies:
        copy.write_bytes(original.replace(b"unit0000", copy.stem.encode()))
    output_of([tool("g++"), scratch / "main.o", *copies, "-o", program])
    for copy in copies:
        copy.unlink()
    return sum(debug_sections(program).values())


def large_program(scratch: Path) -> Path:
    recipe = [UNIT.read_text(), MAIN.read_text(), str(ROOT), DWARF_BYTES, output_of([tool("g++"), "--version"])]
    program = BUILT / f"large-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]}"
    if not program.exists():
        print(f"bench: building {program}", file=sys.stderr)
        BUILT.mkdir(parents=True, exist_ok=True)
        for source, name in ((UNIT, "unit.o"), (MAIN, "main.o")):
            output_of([tool("g++"), "-O2", "-g", "-c", source, "-o", scratch / name])
        # The linker merges what the copies share, so only a link tells what one more adds.
        draft = program.with_suffix(".draft")
        each = link_copies(scratch, 3, draft) - link_copies(scratch, 2, draft)
        count = math.ceil(1.02 * DWARF_BYTES / each)
        if link_copies(scratch, count, draft) < DWARF_BYTES:
            raise Failure(f"{count} units have less than {DWARF_BYTES:,} bytes of DWARF")
        draft.rename(program)
    return program


def first_answers(prompt: Prompt, run: str, go: str) -> dict[str, float]:
    """Times a first look at the program. `go` is the command that runs it."""
    times = {PROMPT: prompt.greeting().seconds}
    if run == "succeeds":
        times["`break FUNCTION`"] = prompt.ask("break settle_unit0100", ["Breakpoint 1 at"]).seconds
        times["run to it"] = prompt.ask(go, ["Breakpoint 1, unit0100::settle_unit0100"]).seconds
    elif run == "crashes":
        times["run to the crash"] = prompt.ask(go, ["SIGSEGV", "::settle_unit"]).seconds
    else:
        return times
    times["`backtrace`"] = prompt.ask("backtrace", ["::settle_unit", "::run", "main"]).seconds
    times["`print`"] = prompt.ask("print order", ["id = 7", '"customer 1"']).seconds
    return times | {"all of these": sum(times.values())}


def opening_rows(bench: Bench, program: Path, run: str, rounds: int) -> None:
    trace = bench.scratch / run.replace(" ", "-")
    with closing(Child(bench, [bench.binaries / "record", "-o", trace, "--", program, *RUNS[run]], PATIENCE)):
        pass
    ours, gdbs = [], []
    for _ in range(1 + rounds):
        with closing(Prompt(bench, [bench.binaries / "replay", trace], PATIENCE)) as prompt:
            ours.append(first_answers(prompt, run, "continue"))
            prompt.ask("info inferiors", ["SIGSEGV" if "crash" in RUNS[run] else "exited with 0"])
        with closing(Prompt(bench, gdb_command("--args", program, *RUNS[run]), PATIENCE)) as prompt:
            gdbs.append(first_answers(prompt, run, "run"))
    for measure in ours[0]:
        # The first round warms the page cache.
        own, other = ([times[measure] for times in each[1:]] for each in (ours, gdbs))
        median = statistics.median(own)
        cells = [
            run,
            measure,
            f"{1000 * median:.0f} ({1000 * min(own):.0f} to {1000 * max(own):.0f})",
            f"{1000 * statistics.median(other):.0f}",
            spread([a / b for a, b in zip(own, other)]),
            *(["under 1000 ms", "met" if median < 1 else "missed"] if measure == PROMPT else ["", ""]),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def opening(bench: Bench, arguments: argparse.Namespace) -> None:
    program = large_program(bench.scratch)
    sections = debug_sections(program)
    print(
        f"The program has {program.stat().st_size / 1e6:.0f} MB, with {sum(sections.values()) / 1e6:.0f} MB in"
        f" `.debug_*` and {sections['.debug_info'] / 1e6:.0f} MB of that in `.debug_info`.\n"
        f"Median and range of {arguments.runs} rounds, beside {output_of(gdb_command('--version')).splitlines()[0]}.\n"
    )
    print("| the run | measure | Retake, ms | gdb, ms | Retake / gdb | target | |\n|---|---|--:|--:|--:|---|---|")
    for run in RUNS:
        opening_rows(bench, program, run, arguments.runs)


def moment(prompt: Prompt) -> str:
    found = re.search(r"\d+:\d+:[0-9a-f]+[\w+]*", prompt.ask("when").text)
    if found is None:
        raise Failure("`when` named no moment")
    return found[0]


def steps_back(prompt: Prompt, lines: range) -> list[float]:
    """Each step must come to an earlier place in `lines`."""
    seconds: list[float] = []
    passed = {moment(prompt)}
    for _ in range(STEPS):
        alarm = threading.Timer(STEP_SECONDS, prompt.process.send_signal, [signal.SIGINT])
        alarm.start()
        try:
            answer = prompt.ask("reverse-next")
        finally:
            alarm.cancel()
        if answer.seconds >= STEP_SECONDS:
            return [*seconds, math.inf]
        seconds.append(answer.seconds)
        line = re.search(r"^(?:0x\w+\t)?(\d+)\t", answer.text, re.M)
        if line is None or int(line[1]) not in lines:
            raise Failure(f"reverse-next left lines {lines.start} to {lines.stop - 1}:\n{answer.text}")
        passed.add(moment(prompt))
    # Statements with no code share their moment with the next.
    if len(passed) < STEPS / 4:
        raise Failure(f"{STEPS} steps back passed only the moments {passed}")
    return seconds


def stepping_rows(bench: Bench, level: str, seconds: float, places: int) -> None:
    program, trace = build(TIMELINE, bench.scratch / level, level), bench.scratch / level / "trace"
    bench.run([bench.binaries / "record", "-o", trace, "--", program, str(seconds), "0"])
    requests = json.loads((bench.scratch / "stdout").read_text())["requests"]
    source = TIMELINE.read_text().splitlines()
    loop, end, call = (
        next(number for number, line in enumerate(source, 1) if text in line)
        for text in ("round < ROUNDS", "return state;", "serve(requests++")
    )
    # The lines that the steps pass, starting from the last.
    kinds = {"in `serve`": range(loop, end + 1), "in `main`": range(call - 1, call + 1)}
    dice, stops = random.Random(1), []
    times: dict[str, list[float]] = defaultdict(list)

    def step_from_here(kind: str, arrival: str) -> None:
        first, *later = steps_back(prompt, kinds[kind])
        times[f"{kind}, first after `{arrival}`"].append(first)
        times[f"{kind}, later"] += later

    with closing(Prompt(bench, [bench.binaries / "replay", trace], places * (PATIENCE + seconds))) as prompt:
        # Each lies in the middle of one of the workload's batches of 1000.
        batches = sorted(dice.sample(range(requests // 2000, requests // 1000), places * len(kinds)))
        for batch, kind in zip(batches, list(kinds) * places):
            for location in (f"serve if request == {1000 * batch + 500}", f"{TIMELINE.name}:{kinds[kind][-1]}"):
                prompt.ask(f"tbreak {location}", ["Temporary breakpoint"])
                prompt.ask("continue", ["Temporary breakpoint"])
            stops.append((kind, moment(prompt)))
            step_from_here(kind, "continue")
        prompt.ask("goto end")
        for kind, stop in dice.sample(stops, len(stops)):
            prompt.ask(f"goto {stop}")
            step_from_here(kind, "goto")
    for measure in sorted(times):
        title, steps = f"`{level}`, {measure}", times[measure]
        if late := steps.count(math.inf):
            row(title, f"over {STEP_SECONDS} s in {late} of {len(steps)}", f"under {STEP_TARGET_MS} ms", False)
        elif steps:
            times_row(title, steps, worst_ms=STEP_TARGET_MS)


def stepping(bench: Bench, arguments: argparse.Namespace) -> None:
    print(f"In the second half of a recording of {arguments.seconds:g} s.\n")
    print("| `reverse-next` | result | target | |\n|---|--:|---|---|", flush=True)
    for level in ("-O0", "-O2"):
        stepping_rows(bench, level, arguments.seconds, arguments.places)


PARTS = {"opening": opening, "stepping": stepping}


def parse_arguments() -> argparse.Namespace:
    parser = new_parser(__doc__)
    parser.add_argument("--runs", type=int, default=5, help="rounds of opening, after the warm-up (default: 5)")
    parser.add_argument("--seconds", type=float, default=20, help="of the recording for stepping (default: 20)")
    parser.add_argument("--places", type=int, default=5, help="to step from, in each function (default: 5)")
    parser.add_argument("--only", choices=PARTS, help="measure only this part")
    arguments = parser.parse_args()
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    if not 1 <= arguments.places <= 50:
        parser.error("--places must be from 1 to 50")
    if not 1 <= arguments.seconds <= 3600:
        parser.error("--seconds must be from 1 to 3600")
    check_binaries(parser, arguments.bin)
    return arguments


def main() -> None:
    arguments = parse_arguments()
    print(f"On {describe_machine()}.")
    with tempfile.TemporaryDirectory(prefix="retake-bench-") as scratch:
        try:
            bench = Bench(arguments.bin.resolve(), Path(scratch))
            for part in [arguments.only] if arguments.only else PARTS:
                print()
                PARTS[part](bench, arguments)
        except Failure as failure:
            sys.exit(f"bench: {failure}")
    print(f"bench: the load average was {os.getloadavg()[1]:.1f} over five minutes", file=sys.stderr)


if __name__ == "__main__":
    main()
