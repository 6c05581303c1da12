"""A client of `replay serve --stdio`, and a gauge of the memory that its processes take."""
import os
import select
import subprocess
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from harness import Bench, Failure

SIGINT_STOP = "T02"


@dataclass(frozen=True)
class Reply:
    body: str
    console: str
    seconds: float
    # From Ctrl-C to the reply, if Ctrl-C is what ended the motion.
    latency: float | None


class Server:
    def __init__(self, bench: Bench, trace: Path, *options: str) -> None:
        self.process = subprocess.Popen(
            [bench.binaries / "replay", "serve", "--stdio", *options, trace],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=bench.environment,
        )
        assert self.process.stdin and self.process.stdout
        self.input, self.output = self.process.stdin, self.process.stdout
        self.unread = b""
        self.ask("QStartNoAckMode")

    def close(self) -> None:
        self.input.close()
        self.process.wait()

    def receive(self, deadline: float | None) -> str | None:
        """Skips acknowledgements and notifications."""
        while True:
            body, _, rest = self.unread.partition(b"$")[2].partition(b"#")
            if len(rest) >= 2:
                self.unread = rest[2:]
                return body.decode()
            patience = None if deadline is None else max(deadline - time.perf_counter(), 0)
            if not select.select([self.output], [], [], patience)[0]:
                return None
            more = os.read(self.output.fileno(), 1 << 16)
            if not more:
                raise Failure(f"the server ended with status {self.process.wait()}")
            self.unread += more

    def ask(self, packet: str, interrupt_after: float | None = None) -> Reply:
        start, console, pressed = time.perf_counter(), "", None
        deadline = None if interrupt_after is None else start + interrupt_after
        self.input.write(f"${packet}#{sum(packet.encode()) % 256:02x}".encode())
        while True:
            body = self.receive(deadline)
            if body is None:
                deadline, pressed = None, time.perf_counter()
                self.input.write(b"\x03")
            elif body.startswith("O") and body != "OK":
                console += bytes.fromhex(body[1:]).decode()
            elif body.startswith("E") or not body:
                raise Failure(f"the server answered {packet} with {body!r}\n{console}")
            else:
                end = time.perf_counter()
                was_cut = body.startswith(SIGINT_STOP) or console.startswith("Interrupted")
                return Reply(body, console, end - start, end - pressed if pressed and was_cut else None)

    def monitor(self, command: str, interrupt_after: float | None = None) -> Reply:
        return self.ask(f"qRcmd,{command.encode().hex()}", interrupt_after)

    def when(self) -> str:
        return self.monitor("when").console.strip()

    def register(self, number: int) -> int:
        return int.from_bytes(bytes.fromhex(self.ask(f"p{number:x}").body), "little")


def proc_bytes(pid: int, file: str, field: str) -> int:
    """0 for a process that has ended."""
    try:
        lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    except (FileNotFoundError, ProcessLookupError):
        return 0
    return next((int(line.split()[1]) * 1024 for line in lines if line.startswith(field)), 0)


class Gauge:
    """Samples the proportional set sizes and page tables of a process and all its children."""

    def __init__(self, pid: int, share: float = 0.2) -> None:
        self.pid, self.share = pid, share
        self.peak_bytes = self.peak_processes = self.program_bytes = 0
        self.lock, self.done = threading.Lock(), threading.Event()
        self.thread = threading.Thread(target=self.keep_sampling, daemon=True)
        self.thread.start()

    def page_tables(self) -> dict[int, int]:
        pids = [int(path.name) for path in Path("/proc").iterdir() if path.name.isdigit()]
        family = (pid for pid in pids if self.pid in (pid, proc_bytes(pid, "status", "PPid:") // 1024))
        return {pid: size for pid in family if (size := proc_bytes(pid, "status", "VmPTE:"))}

    def sample(self) -> None:
        with self.lock:
            tables = self.page_tables()
            total = sum(tables.values()) + sum(proc_bytes(pid, "smaps_rollup", "Pss:") for pid in tables)
            # When a process comes or goes, shares shift, and pages would count twice or not at all.
            if self.page_tables().keys() == tables.keys():
                largest = max((proc_bytes(pid, "status", "VmRSS:") for pid in tables), default=0)
                self.program_bytes = max(self.program_bytes, largest)
                self.peak_bytes = max(self.peak_bytes, total)
                self.peak_processes = max(self.peak_processes, len(tables))

    def keep_sampling(self) -> None:
        """Walking page tables is slow, so this keeps to its share of one core."""
        pause = 0.0
        while not self.done.wait(pause):
            start = time.perf_counter()
            self.sample()
            pause = (1 / self.share - 1) * (time.perf_counter() - start)

    def close(self) -> None:
        self.done.set()
        self.thread.join()
