"""Language runtimes, with their collectors, compilers, fault handlers and timers."""
from ..case import Case, batch
from ..packages import Package

CASES = [
    Case(
        "node",
        batch("node", "{built}/workers.js"),
        [Package("nodejs", "node")],
        build=lambda shell: shell.copy("workers.js"),
        version=["node", "--version"],
    ),
]
