"""What the benchmarks share: running and timing commands, options, and tables."""
import argparse
import hashlib
import os
import shutil
import statistics
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TESTPROGS = ROOT / "testprogs"
# Programs that are slow to build are kept here between runs.
BUILT = ROOT / "target/bench"
# System folders come first, because a version manager's shim would be measured with its program.
PATH = "/usr/bin:/bin:" + os.environ.get("PATH", "")
# A file's translations are cached on about its second run.
WARM_UPS = 2
MB = 1e6

Command = Sequence[str | Path]


class Failure(Exception):
    """The benchmark cannot give a trustworthy figure."""


class BadStatus(Failure):
    def __init__(self, command: Command, status: int, complaint: str) -> None:
        super().__init__(f"{command[0]} ended with status {status}\n{complaint[-2000:]}")
        self.status, self.complaint = status, complaint


def tool(name: str) -> str:
    found = shutil.which(name, path=PATH)
    if found is None:
        raise Failure(f"{name} is not installed; install it, or name only the other workloads")
    return found


def output_of(command: Command) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise BadStatus(command, done.returncode, done.stderr)
    return done.stdout


def compile_c(source: Path, scratch: Path) -> Path:
    program = scratch / source.stem
    if subprocess.call([tool("gcc"), "-O2", "-pthread", source, "-o", program]):
        raise Failure(f"cannot compile {source}")
    return program


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int
    output_digest: bytes


class Bench:
    def __init__(self, binaries: Path, scratch: Path) -> None:
        self.binaries = binaries
        self.scratch = scratch
        self.trace = scratch / "trace"
        self.environment = {
            "PATH": PATH,
            "LANG": "C.UTF-8",
            "HOME": str(scratch),
            "XDG_CACHE_HOME": str(scratch / "cache"),
            "RETAKE_DIR": str(scratch / "store"),
        }
        self.meter = compile_c(ROOT / "bench/meter.c", scratch)

    def run(self, command: Command) -> Run:
        output, errors, reading = (self.scratch / name for name in ("stdout", "stderr", "reading"))
        with output.open("wb") as stdout, errors.open("wb") as stderr:
            status = subprocess.call(
                [self.meter, reading, *command],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                cwd=self.scratch,
                env=self.environment,
            )
        if status != 0:
            raise BadStatus(command, status, errors.read_text(errors="replace"))
        seconds, peak_kib = reading.read_text().split()
        return Run(float(seconds), int(peak_kib) * 1024, hashlib.sha256(output.read_bytes()).digest())

    def record(self, command: Command, *options: str) -> Run:
        """Leaves the recording in `self.trace`, in place of the one before."""
        shutil.rmtree(self.trace, ignore_errors=True)
        return self.run([self.binaries / "record", *options, "-o", self.trace, "--", *command])

    def warm_up(self, command: Command, *options: str) -> None:
        for _ in range(WARM_UPS):
            self.record(command, *options)

    @contextmanager
    def empty_cache(self) -> Iterator[None]:
        warm, cold = self.environment, self.scratch / "cold-cache"
        cold.mkdir()
        self.environment = warm | {"XDG_CACHE_HOME": str(cold)}
        try:
            yield
        finally:
            self.environment = warm
            shutil.rmtree(cold)


def spread(values: Sequence[float], unit: str = "x", digits: int = 2) -> str:
    median, least, most = (f"{pick(values):.{digits}f}" for pick in (statistics.median, min, max))
    return f"{median}{unit} ({least} to {most})" if len(values) > 1 else f"{median}{unit}"


def verdict(met: bool) -> str:
    return "met" if met else "missed"


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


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
