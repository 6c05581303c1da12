"""What a family of programs declares."""
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .packages import Package
from .running import Command, Run, Shell, require


@dataclass(frozen=True)
class Case:
    name: str
    # Starts the program once, and returns what must be the same in a native and a recorded run.
    drive: Callable[[Run], str]
    packages: Sequence[Package] = ()
    # Runs once, unrecorded, in the folder that each run then knows as `run.built`.
    build: Callable[[Shell], object] | None = None
    # A command whose first line of output has the program's version.
    version: Command = ()
    quick: bool = False
    # For a known limit: a recorded run may differ, if it gives a notice that contains this.
    excuse: str | None = None


def steady_lines(output: str) -> str:
    """Our workloads start a line with `~` if it varies between runs. Only a replay must match it."""
    return re.sub(r"^~.*\n", "", output, flags=re.MULTILINE)


def batch(*command: str, summary: Callable[[str], str] = steady_lines) -> Callable[[Run], str]:
    """Drives a program that needs no input and must succeed. `{built}` stands for that folder."""

    def drive(run: Run) -> str:
        program = run.start([word.replace("{built}", str(run.built)) for word in command])
        program.succeed()
        result = summary(program.output())
        require(result != "", "it printed no result")
        return result

    return drive
