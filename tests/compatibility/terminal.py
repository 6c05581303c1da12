"""A user at a pseudo-terminal."""
import fcntl
import os
import struct
import termios
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from .running import Command, Run, hand_over, members_of


class Terminal:
    def __init__(self, run: Run, command: Command, env: Mapping[str, str] = {}) -> None:
        self.run, self.screen, self.seen = run, bytearray(), 0
        run.screen = self.screen
        self.master, slave = os.openpty()
        os.set_blocking(self.master, False)
        hand_over(Path(os.ttyname(slave)))
        self.set_size(24, 80)
        self.program = run.start(command, env, terminal=slave)
        os.close(slave)

    def close(self) -> None:
        os.close(self.master)
        (self.run.folder / "screen").write_bytes(self.screen)

    def await_idleness(self) -> None:
        """Many programs miss a signal that comes between their output and their next read."""

        def is_busy(pid: int) -> bool:
            with suppress(OSError):
                return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] in "RD"
            return False

        def is_idle() -> bool:
            self.read()
            return not any(map(is_busy, members_of(self.program.child.pid)))

        for _ in range(3):
            time.sleep(0.01)
            self.run.until(is_idle, "the programs were idle")

    def resize(self, rows: int, columns: int) -> None:
        self.await_idleness()
        self.set_size(rows, columns)

    def set_size(self, rows: int, columns: int) -> None:
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def read(self) -> bytearray:
        # Reading fails when there is nothing yet, and when nobody has the other end.
        with suppress(OSError):
            while data := os.read(self.master, 1 << 16):
                self.screen += data
        return self.screen

    def type(self, keys: str, *replies: str) -> None:
        os.write(self.master, keys.encode())
        self.expect(*replies)

    def expect(self, *texts: str) -> None:
        """Waits for texts that the program prints, and that its replay must print too."""
        for text in map(str.encode, texts):
            self.run.until(lambda: text in self.read()[self.seen :], f"the terminal showed {text!a}")
            self.seen = self.screen.index(text, self.seen) + len(text)
            self.run.landmarks.append(text)

    def finish(self, keys: str) -> int:
        """Returns the program's status."""
        self.type(keys)
        self.run.until(lambda: self.read() and self.program.has_ended(), "the program ended")
        self.read()
        return self.program.wait()
