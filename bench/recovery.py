#!/usr/bin/env python3
"""Measures how many optimised-out variables the debugger recovers, and how many of those are right.

It stops at one hit of each line of each test program, in a recording at -O2 and in four at
-O0, and takes `info locals` and `info args`. It prints Markdown tables.
"""
import argparse
import json
import os
import re
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from harness import ROOT, TESTPROGS, Bench, Command, Failure, check_binaries, describe_machine, new_parser
from prompt import Child, Prompt, build, gdb_command

# Those in debugging/ that need arguments, and a library.
NOT_RUNNABLE = {"failing", "merged", "plugin"}
# A variable that is declared and not yet assigned differs between these two.
REFERENCES = {fill: f"-O0 -ftrivial-auto-var-init={fill}" for fill in ("zero", "pattern")}
STOP = re.compile(
    r"(?:Thread (?P<thread>\d+) .* hit )?Temporary breakpoint (?P<number>\d+), "
    r"(?:0x\w+ in )?(?P<function>.*?) \(.* at .*:(?P<line>\d+)"
)
VARIABLE = re.compile(r"^(\w+) = (.*?)((?:  <(?:\S+ )?last seen .*>)?)(?:  <`print`.*>)?$", re.M)


class State(Enum):
    LOCATED = "has a location"
    RECOVERED = "recovered"
    LOST = "not recovered"


class Verdict(Enum):
    """The first that applies."""

    UNMATCHED = "no such stop or variable at `-O0`, or two of that name"
    UNDECLARED = "its declaration has not been passed"
    POINTER = "is or holds a pointer"
    UNSTABLE = "differs between the `-O0` recordings"
    PARTIAL = "optimised out, or partly so"
    AGREES = "agrees with `-O0`"
    DISAGREES = "disagrees"


@dataclass(frozen=True)
class Plan:
    hit: int
    # For each recording, and each replay.
    seconds: float


@dataclass(frozen=True)
class Value:
    name: str
    text: str
    note: str

    @property
    def state(self) -> State:
        if self.note:
            return State.RECOVERED
        return State.LOST if "<optimized out>" in self.text else State.LOCATED


@dataclass(frozen=True)
class Stop:
    thread_and_function: tuple[str, ...]
    values: list[Value]

    def text_of(self, name: str) -> str | None:
        texts = [value.text for value in self.values if value.name == name]
        return texts[0] if len(texts) == 1 else None


@dataclass(frozen=True)
class Sample:
    place: str
    value: Value
    verdict: Verdict
    reference: str


def set_breakpoints(prompt: Prompt, source: Path, lines: Iterable[int], hit: int) -> dict[int, int]:
    """Returns the line of each breakpoint, by its number."""
    points = {}
    for line in lines:
        answer = prompt.ask(f"tbreak {source.name}:{line}").text
        if made := re.match(r"Temporary breakpoint (\d+)", answer):
            if "no code of its own" in answer:
                prompt.ask(f"delete {made[1]}")
            else:
                points[int(made[1])] = line
                prompt.ask(f"ignore {made[1]} {hit - 1}")
    return points


def record(bench: Bench, program: Path, name: str, seconds: float) -> Path:
    trace = program.with_name(name)
    command: Command = [bench.binaries / "record", "--threads", "serial", "-o", trace, "--", program]
    with closing(Child(bench, command, seconds, program.parent)) as recorder:
        recorder.read_all()
    return trace


def stops_in(bench: Bench, source: Path, trace: Path, lines: Iterable[int], plan: Plan) -> dict[int, Stop]:
    stops = {}
    with closing(Prompt(bench, [bench.binaries / "replay", "-q", trace], plan.seconds)) as prompt:
        points = set_breakpoints(prompt, source, lines, plan.hit)
        while points and "No more reverse-execution history" not in (answer := prompt.ask("continue").text):
            if received := re.search(r"received signal (\w+)", answer):
                prompt.ask(f"handle {received[1]} nostop")
            elif not (hit := STOP.search(answer)):
                raise Failure(f"`continue` ended with: {answer[-300:]}")
            elif points.pop(int(hit["number"]), None) == (line := int(hit["line"])):
                listing = prompt.ask("info locals").text + prompt.ask("info args").text
                values = [Value(*parts) for parts in VARIABLE.findall(listing)]
                stops[line] = Stop(hit.group("thread", "function"), values)
    return stops


def declarations(bench: Bench, source: Path, program: Path, seconds: float) -> dict[int, dict[str, int]]:
    script = ["-ex", f'set $source_name = "{source.name}"', "-x", str(ROOT / "bench/declarations.py")]
    with closing(Child(bench, gdb_command("-batch", *script, program), seconds)) as gdb:
        output = gdb.read_all()
    try:
        return {int(line): names for line, names in json.loads(output.rstrip().rpartition("\n")[2]).items()}
    except ValueError:
        raise Failure(f"gdb, which must have Python, did not list the declarations: {output[-300:]}") from None


def judge(value: Value, references: Sequence[str | None], is_declared: bool | None) -> Verdict:
    if None in references or is_declared is None:
        return Verdict.UNMATCHED
    if not is_declared:
        return Verdict.UNDECLARED
    if any(re.search(r"\b0x[0-9a-f]|<synthetic pointer>", text or "") for text in (value.text, *references)):
        return Verdict.POINTER
    if len(set(references)) > 1:
        return Verdict.UNSTABLE
    if "<optimized out>" in value.text:
        return Verdict.PARTIAL
    return Verdict.AGREES if value.text == references[0] else Verdict.DISAGREES


def samples_of(bench: Bench, source: Path, folder: Path, plan: Plan) -> Iterator[Sample]:
    seconds = plan.seconds
    plain = [build(source, folder / name, flags) for name, flags in REFERENCES.items()]
    declared = declarations(bench, source, plain[0], seconds)
    # With references on both sides, a slow clock cannot pass for a constant.
    traces = [record(bench, program, "before", seconds) for program in plain]
    optimised = record(bench, build(source, folder / "optimised", "-O2"), "trace", seconds)
    traces += [record(bench, program, "after", seconds) for program in plain]
    stops = stops_in(bench, source, optimised, sorted(declared), plan)
    references = [stops_in(bench, source, trace, sorted(stops), plan) for trace in traces]
    for line, stop in sorted(stops.items()):
        others = (each.get(line) for each in references)
        twins = [it if it and it.thread_and_function == stop.thread_and_function else None for it in others]
        for value in stop.values:
            is_unique = stop.text_of(value.name) is not None
            texts = [it.text_of(value.name) if is_unique and it else None for it in twins]
            first_line = declared[line].get(value.name)
            verdict = judge(value, texts, None if first_line is None else line >= first_line)
            yield Sample(f"{source.name}:{line}", value, verdict, texts[0] or "")


def measure(bench: Bench, source: Path, plan: Plan) -> list[Sample] | None:
    folder = Path(tempfile.mkdtemp(dir=bench.scratch))
    try:
        return list(samples_of(bench, source, folder, plan))
    except Failure as failure:
        print(f"bench: {source.name} is left out: {failure}", file=sys.stderr)
        return None
    finally:
        shutil.rmtree(folder)


def share(part: int, whole: int) -> str:
    return f"{100 * part / whole:.1f}% ({part:,} of {whole:,})" if whole else "none"


def print_tables(samples: Sequence[Sample]) -> None:
    counts = Counter((it.value.state, it.verdict) for it in samples)

    def count(states: Iterable[State], verdicts: Sequence[Verdict] = tuple(Verdict)) -> int:
        return sum(counts[state, verdict] for state in states for verdict in verdicts)

    recovered, missing = [State.RECOVERED], [State.RECOVERED, State.LOST]
    declared = [it for it in Verdict if it not in (Verdict.UNMATCHED, Verdict.UNDECLARED)]
    compared = [Verdict.AGREES, Verdict.DISAGREES]
    print("| share | result |\n|---|--:|")
    print(f"| optimised out, of all variables | {share(count(missing), len(samples))} |")
    print(f"| recovered, of those | {share(count(recovered), count(missing))} |")
    print(f"| the same, past their declarations only | {share(count(recovered, declared), count(missing, declared))} |")
    for title, state in (("recovered values", State.RECOVERED), ("control: values with a location", State.LOCATED)):
        print(f"| {title} that agree with `-O0` | {share(counts[state, Verdict.AGREES], count([state], compared))} |")
    print(f"\n| variables | {' | '.join(state.value for state in State)} |\n|---|--:|--:|--:|")
    for verdict in Verdict:
        print(f"| {verdict.value} | {' | '.join(f'{counts[state, verdict]:,}' for state in State)} |")


def print_disagreements(samples: Sequence[Sample], state: State) -> None:
    print(f"\n| stop | {state.value} | at `-O2` | at `-O0` | |\n|---|---|---|---|---|")
    for it in samples:
        if it.verdict == Verdict.DISAGREES and it.value.state == state:
            texts = [f"`{text[:60]}`".replace("|", "\\|") for text in (it.value.name, it.value.text, it.reference)]
            print(f"| {it.place} | {' | '.join(texts)} | {it.value.note.strip(' <>').replace(f'{ROOT}/', '')} |")


def parse_arguments(known: Iterable[str]) -> argparse.Namespace:
    parser = new_parser(__doc__)
    parser.add_argument("--timeout", type=float, default=20, help="seconds for a recording or a replay (default: 20)")
    parser.add_argument("--hit", type=int, default=1, help="which hit of each line to stop at (default: 1)")
    parser.add_argument("--control", action="store_true", help="also list values with a location that disagree")
    parser.add_argument("programs", nargs="*", help="such as hidden or cas_stack (default: all)")
    arguments = parser.parse_args()
    if arguments.hit < 1:
        parser.error("--hit must be at least 1")
    if not 1 <= arguments.timeout <= 3600:
        parser.error("--timeout must be from 1 to 3600")
    for name in set(arguments.programs).difference(known):
        parser.error(f"no test program that runs without arguments is called {name!r}; see testprogs/")
    check_binaries(parser, arguments.bin)
    return arguments


def main() -> None:
    found = sorted([*TESTPROGS.rglob("*.c"), *TESTPROGS.rglob("*.cc")])
    # Stops are matched between recordings, and these programs' paths depend on the schedule.
    found = [source for source in found if source.parent.name != "flaky"]
    sources = {source.stem: source for source in found if source.stem not in NOT_RUNNABLE}
    arguments = parse_arguments(sources)
    plan = Plan(arguments.hit, arguments.timeout)
    chosen = [sources[name] for name in arguments.programs or sources]
    with tempfile.TemporaryDirectory(prefix="retake-bench-") as scratch:
        try:
            bench = Bench(arguments.bin.resolve(), Path(scratch))
        except Failure as failure:
            sys.exit(f"bench: {failure}")
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            results = list(pool.map(lambda source: measure(bench, source, plan), chosen))
    samples = [sample for result in results for sample in result or []]
    if not samples:
        sys.exit("bench: no variable was seen")
    measured, stops = len(results) - results.count(None), len({it.place for it in samples})
    print(f"{stops:,} stops with variables, in {measured} of {len(chosen)} programs, on {describe_machine()}.\n")
    print_tables(samples)
    print_disagreements(samples, State.RECOVERED)
    if arguments.control:
        print_disagreements(samples, State.LOCATED)


if __name__ == "__main__":
    main()
