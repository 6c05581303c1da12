"""A client of `replay TRACE` or of gdb, and the building of programs for them to debug."""
import os
import select
import signal
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness import TESTPROGS, Bench, Command, Failure, tool

MARKER = b"@@ready@@\n"


@dataclass(frozen=True)
class Answer:
    text: str
    seconds: float


def build(source: Path, folder: Path, flags: str) -> Path:
    """Builds by the test programs' Makefile, which heeds a source's `build:` comment."""
    folder.mkdir(parents=True, exist_ok=True)
    settings = [f"SOURCES={source.parent}/", f"FLAGS={flags} -g -pthread"]
    command: Command = [tool("make"), "-f", TESTPROGS / "Makefile", *settings, source.stem]
    if subprocess.run(command, cwd=folder, capture_output=True).returncode:
        raise Failure(f"cannot compile {source.name} with {flags}")
    return folder / source.stem


def gdb_command(*arguments: str | Path) -> Command:
    return [tool("gdb"), "-nx", "-q", "-iex", "set debuginfod enabled off", *arguments]


class Child:
    """A command that has `seconds` to live, with whatever it starts in its process group."""

    def __init__(self, bench: Bench, command: Command, seconds: float, folder: Path | None = None) -> None:
        self.name, self.seconds = Path(command[0]).name, seconds
        self.started = time.perf_counter()
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            cwd=folder or bench.scratch,
            env=bench.environment,
            start_new_session=True,
        )
        assert self.process.stdin and self.process.stdout
        self.input, self.output = self.process.stdin, self.process.stdout

    def read(self) -> bytes:
        left = self.started + self.seconds - time.perf_counter()
        if left <= 0 or not select.select([self.output], [], [], left)[0]:
            raise Failure(f"{self.name} took more than {self.seconds:g} s")
        return os.read(self.output.fileno(), 1 << 16)

    def read_all(self) -> str:
        self.input.close()
        return b"".join(iter(self.read, b"")).decode(errors="replace")

    def close(self) -> None:
        try:
            self.read_all()
        except Failure:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.output.close()


class Prompt(Child):
    """Pipes commands in. An `echo` after each tells when the prompt is back."""

    def greeting(self) -> Answer:
        """What comes before the first prompt, timed from the start of the process."""
        return Answer(self.ask().text, time.perf_counter() - self.started)

    def ask(self, command: str = "", expected: Sequence[str] = ()) -> Answer:
        start, received = time.perf_counter(), b""
        try:
            self.input.write(f"{command}\n".lstrip().encode() + b"echo " + MARKER.strip() + b"\\n\n")
        except BrokenPipeError:
            pass  # Its last words say why.
        while MARKER not in received:
            if not (more := self.read()):
                raise Failure(f"{self.name} ended in `{command}`: {received[-500:].decode(errors='replace')}")
            received += more
        answer = Answer(received.partition(MARKER)[0].decode(errors="replace"), time.perf_counter() - start)
        if not all(part in answer.text for part in expected):
            raise Failure(f"{self.name} did not answer `{command}` with {expected}, but with:\n{answer.text}")
        return answer
