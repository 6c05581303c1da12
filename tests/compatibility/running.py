"""Starts processes as an unprivileged user, with time limits, and ends all that they leave."""
import os
import pwd
import re
import select
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from .packages import PATH

Command = Sequence[str | Path]

SOURCES = Path(__file__).resolve().parent / "sources"
# Retake's own messages, each with any indented lines that follow it.
MESSAGES = re.compile(rb"(record|replay): .*\n(  .*\n)*")


class Failure(Exception):
    """A program did not do what a case expects."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Failure(problem)


def stand_in() -> pwd.struct_passwd | None:
    """The user who runs the programs, if that cannot be the caller."""
    return pwd.getpwnam("nobody") if os.geteuid() == 0 else None


def hand_over(path: Path) -> Path:
    """Gives a file or folder to the user who runs the programs."""
    if user := stand_in():
        os.chown(path, user.pw_uid, user.pw_gid, follow_symlinks=False)
    return path


def as_caller(*command: str | Path) -> str:
    """Runs a tool that downloads, with the caller's own settings, and returns its output."""
    require(shutil.which(command[0]), f"{command[0]} was not found; install it, or leave this case out")
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    require(done.returncode == 0, f"{command[0]} failed: {done.stderr[-300:]!a}")
    return done.stdout.strip()


def members_of(session: int) -> list[int]:
    members = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if os.getsid(int(name)) == session:
                members.append(int(name))
    return members


class Process:
    """The leader of a session of its own, whose output goes to files or to a terminal."""

    def __init__(
        self, shell: "Shell", command: Command, name: str, env: Mapping[str, str], terminal: int | None
    ) -> None:
        self.name, self.deadline = name, shell.deadline
        self.stdout, self.stderr = (shell.folder / f"{name}.{end}" for end in ("stdout", "stderr"))
        user = stand_in()
        with self.stdout.open("ab") as stdout, self.stderr.open("ab") as stderr:
            hand_over(self.stdout), hand_over(self.stderr)
            self.child = subprocess.Popen(
                command if terminal is None else ["setsid", "--ctty", *command],
                stdin=subprocess.DEVNULL if terminal is None else terminal,
                stdout=stdout if terminal is None else terminal,
                stderr=stderr if terminal is None else terminal,
                cwd=shell.folder,
                env={**shell.env, **env},
                start_new_session=terminal is None,
                user=user and user.pw_uid,
                group=user and user.pw_gid,
                extra_groups=[] if user else None,
            )
        self.handle = os.pidfd_open(self.child.pid)
        self.processor_time = 0.0

    def has_ended(self, patience: float = 0) -> bool:
        return bool(select.select([self.handle], [], [], max(patience, 0))[0])

    def wait(self) -> int:
        """Returns the status, which is negative for a signal."""
        if self.child.returncode is None:
            in_time = self.has_ended(self.deadline - time.monotonic())
            self.end()
            require(in_time, f"{self.name} ran out of time")
        return self.child.wait()

    def succeed(self) -> None:
        status = self.wait()
        last = (self.errors().strip() or self.output().strip()).rpartition("\n")[2]
        require(status == 0, f"{self.name} ended with {status}: {last[:200]!a}")

    def end(self) -> None:
        # The leader is reaped last, so the session's id cannot have been reused.
        if self.child.returncode is None:
            for pid in [*members_of(self.child.pid), self.child.pid]:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            _, status, usage = os.wait4(self.child.pid, 0)
            self.child.returncode = os.waitstatus_to_exitcode(status)
            self.processor_time = usage.ru_utime + usage.ru_stime

    def output(self) -> str:
        return self.stdout.read_bytes().decode(errors="surrogateescape")

    def errors(self) -> str:
        return MESSAGES.sub(b"", self.stderr.read_bytes()).decode(errors="surrogateescape")


class Shell:
    """A new folder, and the unrecorded commands that run in it. They share one time limit."""

    def __init__(self, folder: Path, cache: Path, time_limit: float) -> None:
        folder.mkdir(parents=True)
        self.folder = hand_over(folder)
        self.deadline = time.monotonic() + time_limit
        self.env = {
            "PATH": PATH,
            "HOME": str(folder),
            "TMPDIR": str(folder),
            "XDG_CACHE_HOME": str(cache),
            "LANG": "C.UTF-8",
            "TERM": "xterm",
        }
        self.processes: list[Process] = []

    def spawn(
        self, command: Command, name: str = "", env: Mapping[str, str] = {}, terminal: int | None = None
    ) -> Process:
        name = name or f"{Path(command[0]).name}-{len(self.processes)}"
        self.processes.append(Process(self, command, name, env, terminal))
        return self.processes[-1]

    def call(self, *command: str | Path, env: Mapping[str, str] = {}) -> str:
        """Runs a command that must succeed, and returns its output."""
        process = self.spawn(command, env=env)
        process.succeed()
        return process.output()

    def write(self, name: str, text: str) -> Path:
        (self.folder / name).write_text(text)
        return hand_over(self.folder / name)

    def copy(self, *sources: str) -> None:
        """Copies files from sources/, which the user may be unable to reach."""
        for name in sources:
            hand_over(Path(shutil.copy(SOURCES / name, self.folder)))

    def until(self, happened: Callable[[], object], what: str) -> None:
        while not happened():
            require(time.monotonic() < self.deadline, f"ran out of time waiting for {what}")
            time.sleep(0.02)

    def close(self) -> None:
        for process in self.processes:
            process.end()
            os.close(process.handle)
        self.processes.clear()


class Run(Shell):
    """One run of a case, native or recorded. Only what `start` starts is ever recorded."""

    def __init__(self, folder: Path, cache: Path, time_limit: float, built: Path, recorder: Command) -> None:
        super().__init__(folder, cache, time_limit)
        self.built, self.recorder = built, recorder
        self.program: Process | None = None
        # Of a program on a terminal: all that it showed, and texts that a replay must show too.
        self.screen: bytearray | None = None
        self.landmarks: list[bytes] = []

    def start(self, command: Command, env: Mapping[str, str] = {}, terminal: int | None = None) -> Process:
        assert self.program is None, "a run has one program"
        self.program = self.spawn([*self.recorder, *command], "program", env, terminal)
        return self.program

    def processor_time(self) -> float:
        """Of the program, and of the descendants that were waited for."""
        return self.program.processor_time if self.program else 0

    def until(self, happened: Callable[[], object], what: str) -> None:
        def happened_in_time() -> bool:
            ended = self.program is not None and self.program.has_ended()
            if happened():
                return True
            require(not ended, f"the program ended before {what}")
            return False

        super().until(happened_in_time, what)
