"""The modules of CPython's own test suite that lean on the operating system."""
import re
from collections.abc import Callable
from contextlib import closing

from ..case import Case
from ..packages import Package
from ..running import Run, require
from ..terminal import Terminal

PYTHON = "/usr/bin/python3"
SUITE = Package("libpython3.11-testsuite", "/usr/lib/python3*/test/test_os.py")

MODULES = """
    thread threading threading_local threadsignals queue concurrent_futures asyncio asyncore
    multiprocessing_fork multiprocessing_forkserver multiprocessing_spawn interpreters
    fork1 wait3 wait4 popen subprocess cmd_line repl
    signal eintr file_eintr faulthandler resource time sched sys gc tracemalloc
    os posix fcntl ioctl mmap io fileio largefile pathlib shutil tempfile dbm pwd grp uuid
    select selectors poll epoll pty openpty readline ctypes
    socket socketserver ssl httpservers ftplib logging
""".split()
QUICK = {"mmap", "epoll"}
# These skip themselves otherwise. Given the network, other modules would go beyond loopback.
NEED_TERMINAL = {"ioctl"}
NEED_LOOPBACK = {"socketserver"}
# On a kernel without UDP-Lite these fail natively, with a number of errors that varies.
IGNORED = "*UDPLITE*"

# Which tests failed, how many ran, and how many were skipped. Some fail natively on some kernels.
OUTCOME = re.compile(r"^(?:(?:FAIL|ERROR): .*|Ran \d+ tests?|(?:OK|FAILED)(?: \(.*\))?$)", re.MULTILINE)


def driver(module: str) -> Callable[[Run], str]:
    def drive(run: Run) -> str:
        resources = ["--use", "network"] if module in NEED_LOOPBACK else []
        command = [PYTHON, "-m", "test", "--verbose", *resources, "--ignore", IGNORED, f"test_{module}"]
        if module in NEED_TERMINAL:
            with closing(Terminal(run, command)) as terminal:
                status = terminal.finish("")
                output = terminal.screen.decode(errors="replace").replace("\r", "")
        else:
            program = run.start(command)
            status = program.wait()
            output = program.output()
        outcome = OUTCOME.findall(output)
        require(outcome, f"it ran no test, and ended with {status}")
        return "\n".join([*outcome, f"status {status}"])

    return drive


CASES = [
    Case(f"cpython-{module}", driver(module), [SUITE], version=[PYTHON, "-V"], quick=module in QUICK)
    for module in MODULES
]
