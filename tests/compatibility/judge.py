"""Runs a case natively, records it in each mode, and replays each recording."""
import json
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path

from .case import Case
from .running import Command, Failure, Run, Shell, require


@dataclass
class Verdict:
    """Of one recording. Times are in seconds of a processor, which other load changes least."""

    mode: str
    recording: float = 0
    replay: float = 0
    notices: list[str] = field(default_factory=list)
    excused: bool = False
    problem: str | None = None


def first_difference(expected: str, found: str) -> str:
    pairs = zip_longest(expected.splitlines(True), found.splitlines(True), fillvalue="")
    wanted, got = next(pair for pair in pairs if pair[0] != pair[1])
    return f"{got[:200]!a} instead of {wanted[:200]!a}"


def is_subsequence(part: bytes, whole: bytes) -> bool:
    rest = iter(whole)
    return all(byte in rest for byte in part)


@dataclass(frozen=True)
class Judge:
    scratch: Path
    kept: Path
    time_limit: float

    def shell(self, case: Case, name: str) -> Shell:
        return Shell(self.scratch / case.name / name, self.scratch / "cache", self.time_limit)

    def run(self, case: Case, name: str, recorder: Command) -> Run:
        home = self.scratch / case.name
        return Run(home / name, self.scratch / "cache", self.time_limit, home / "built", recorder)

    def build(self, case: Case) -> str:
        """Returns the program's version."""
        with closing(self.shell(case, "built")) as shell:
            if case.build:
                case.build(shell)
            if not case.version:
                return ""
            asked = shell.spawn(case.version)
            asked.wait()
            number = re.search(r"\d+(\.\d+)+|\d+", asked.output() + asked.errors())
            return number[0] if number else ""

    def native(self, case: Case) -> tuple[str, float]:
        """Returns what a recording must match, and the seconds that it took."""
        with closing(self.run(case, "native", [])) as run:
            return case.drive(run), run.processor_time()

    def recordings(self, case: Case, expected: str, modes: Sequence[str], runs: int) -> Iterator[Verdict]:
        for mode in modes:
            for attempt in range(runs):
                verdict = Verdict(mode)
                recorder: Command = [self.scratch / "record", "--threads", mode, "-o", "trace", "--"]
                with closing(self.run(case, f"{mode}-{attempt}", recorder)) as run:
                    try:
                        self.record(case, run, expected, verdict)
                        self.replay(run, verdict)
                    except (Failure, OSError) as failure:
                        verdict.problem = str(failure)
                if verdict.problem:
                    verdict.problem += f"; see {self.keep(case, run.folder)}"
                shutil.rmtree(run.folder, ignore_errors=True)
                yield verdict

    def record(self, case: Case, run: Run, expected: str, verdict: Verdict) -> None:
        difference = None
        try:
            found = case.drive(run)
            if found != expected:
                difference = f"recorded, it gave {first_difference(expected, found)}"
        except (Failure, OSError) as failure:
            if case.excuse is None:
                raise
            difference = str(failure)
        run.close()
        verdict.recording = run.processor_time()
        run.deadline = time.monotonic() + self.time_limit
        info = json.loads(run.call(self.scratch / "replay", "info", "--json", "./trace"))
        verdict.notices = sorted({notice["message"] for notice in info["notices"]})
        if difference:
            verdict.excused = any(case.excuse and case.excuse in text for text in verdict.notices)
            require(verdict.excused, difference)
        else:
            require(not info["cut_short"], "the trace was cut short")

    def replay(self, run: Run, verdict: Verdict) -> None:
        assert run.program is not None, "the case started no program"
        command: list[str | Path] = [self.scratch / "replay", "run", "./trace"]
        if run.screen is not None:
            command = ["sh", "-c", 'exec "$@" 2>&1', "sh", *command]
        replay = run.spawn(command, "replay")
        status = replay.wait()
        verdict.replay = replay.processor_time
        require(status == 0, f"the replay ended with {status}")
        if run.screen is None:
            for recorded, replayed in (
                (run.program.output(), replay.output()),
                (run.program.errors(), replay.errors()),
            ):
                if replayed != recorded:
                    raise Failure(f"the replay gave {first_difference(recorded, replayed)}")
            return
        # A terminal adds echoes and carriage returns, and shows what went to /dev/tty.
        shown = replay.stdout.read_bytes()
        require(is_subsequence(shown, bytes(run.screen)), "the replay shows what the terminal did not")
        for landmark in run.landmarks:
            require(landmark in shown, f"the replay does not show {landmark!a}")

    def keep(self, case: Case, folder: Path) -> Path:
        self.kept.mkdir(parents=True, exist_ok=True)
        place = self.kept / f"{case.name}-{folder.name}"
        shutil.rmtree(place, ignore_errors=True)
        # Sockets and pipes cannot be copied to another file system, and are of no use.
        for path in folder.rglob("*"):
            if path.is_socket() or path.is_fifo():
                path.unlink()
        return Path(shutil.move(folder, place))
