"""The throughput of redis-server under redis-benchmark on loopback, with only the server recorded."""
import csv
import os
import pwd
import shutil
import signal
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import PATH, WARM_UPS, Bench, Command, Failure, tool

HOST = "127.0.0.1"
REQUESTS = 50_000
PATIENCE = 60


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def give_up_root(home: Path) -> Command:
    """If this is root, gives `home` to nobody, and returns the words that run a command as nobody."""
    if os.geteuid() != 0:
        return []
    nobody = pwd.getpwnam("nobody")
    os.chown(home, nobody.pw_uid, nobody.pw_gid)
    return [tool("setpriv"), f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]


@contextmanager
def serving(prefix: Command, home: Path, log: Path, *options: str) -> Iterator[tuple[int, subprocess.Popen[bytes]]]:
    """Yields the port and the process, once the server's own log shows that it is the one listening there."""
    port = free_port()
    with log.open("wb") as output:
        server = subprocess.Popen(
            [*prefix, tool("redis-server"), "--bind", HOST, "--port", str(port), "--save", "", *options],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=home,
            env={"PATH": PATH, "HOME": str(home)},
            process_group=0,
        )
    try:
        deadline = time.monotonic() + PATIENCE
        while "Ready to accept connections" not in (said := log.read_text(errors="replace")):
            if server.poll() is not None or time.monotonic() > deadline:
                raise Failure(f"redis-server did not start\n{said[-2000:]}")
            time.sleep(0.01)
        yield port, server
        if server.poll() is not None:
            return
        with socket.create_connection((HOST, port), PATIENCE) as client:
            client.sendall(b"SHUTDOWN NOSAVE\r\n")
            status = server.wait(PATIENCE)
        if status != 0:
            raise Failure(f"redis-server ended with status {status}\n{log.read_text(errors='replace')[-2000:]}")
    except subprocess.TimeoutExpired:
        raise Failure(f"redis-server did not end within {PATIENCE} s") from None
    finally:
        if server.poll() is None:
            os.killpg(server.pid, signal.SIGKILL)
            server.wait()


def requests_per_second(bench: Bench, prefix: Command, home: Path, requests: int = REQUESTS) -> float:
    client: Command = [tool("timeout"), "--foreground", str(PATIENCE), tool("redis-benchmark"), "--csv"]
    with serving(prefix, home, bench.scratch / "redis.log") as (port, _):
        bench.run([*client, "-h", HOST, "-p", str(port), "-t", "set,get", "-n", str(requests)])
    shutil.rmtree(home / "trace", ignore_errors=True)
    rows = csv.reader((bench.scratch / "stdout").read_text().splitlines())
    return statistics.harmonic_mean([float(row[1]) for row in rows if row and row[0] in ("SET", "GET")])


def throughputs(bench: Bench, runs: int) -> list[tuple[float, float]]:
    """Requests a second in each round, natively and recorded."""
    with tempfile.TemporaryDirectory(prefix="retake-bench-redis-") as folder:
        home = Path(folder)
        # Another user may be unable to reach the build folder.
        recorder = Path(shutil.copy(bench.binaries / "record", home))
        recorder.chmod(0o755)
        native = give_up_root(home)
        recorded: Command = [*native, recorder, "--strict", "-o", home / "trace", "--"]
        for _ in range(WARM_UPS):
            requests_per_second(bench, recorded, home, REQUESTS // 10)
        return [
            (requests_per_second(bench, native, home), requests_per_second(bench, recorded, home))
            for _ in range(runs)
        ]
