"""Times the workloads under other translators and recorders, where this machine can run them."""
import shutil
from collections.abc import Mapping
from dataclasses import dataclass

from harness import PATH, BadStatus, Bench, Command, Run, print_row, tool
from rounds import Measured
from workloads import WORKLOADS

PATIENCE = 40
TIMED_OUT = 124
RR_TRACE = "rr-trace"


@dataclass(frozen=True)
class OtherTool:
    title: str
    program: str
    options: tuple[str, ...] = ()
    follows_exec: bool = True

    def run(self, bench: Bench, command: Command) -> Run:
        try:
            limit = [tool("timeout"), "--kill-after=5", str(PATIENCE)]
            return bench.run([*limit, tool(self.program), *self.options, *command])
        finally:
            shutil.rmtree(bench.scratch / RR_TRACE, ignore_errors=True)

    def obstacle(self, bench: Bench) -> str | None:
        if shutil.which(self.program, path=PATH) is None:
            return f"`{self.program}` is not installed."
        try:
            self.run(bench, [tool("true")])
        except BadStatus as failure:
            first_line = failure.complaint.strip().partition("\n")[0]
            said = "".join(filter(str.isprintable, first_line))
            return f"it ends with status {failure.status} on `true`" + (f": `{said}`" if said else ".")
        return None

    def cell(self, bench: Bench, name: str, measured: Measured) -> str:
        children = [] if self.follows_exec else WORKLOADS[name].children_under(tool(self.program))
        try:
            run = self.run(bench, [*measured.command, *children])
        except BadStatus as failure:
            if failure.status == TIMED_OUT:
                return f"over {PATIENCE / measured.native_seconds:.0f}x"
            return f"status {failure.status}"
        if run.output_digest != measured.rounds[0].native.output_digest:
            return "wrong output"
        return f"{run.seconds / measured.native_seconds:.2f}x"


OTHER_TOOLS = (
    OtherTool("`valgrind --tool=none`", "valgrind", ("-q", "--tool=none", "--trace-children=yes", "--vgdb=no")),
    OtherTool("qemu-user", "qemu-x86_64", follows_exec=False),
    OtherTool("`rr record`", "rr", ("record", "-o", RR_TRACE)),
)


def print_comparison(bench: Bench, results: Mapping[str, Measured]) -> None:
    obstacles = {other: other.obstacle(bench) for other in OTHER_TOOLS}
    usable = [other for other, obstacle in obstacles.items() if obstacle is None]
    if usable:
        print()
        print_row("workload", "`record`", *(other.title for other in usable))
        print("|---|--:|" + "--:|" * len(usable))
        for name, measured in results.items():
            print_row(name, f"{measured.record_ratio:.2f}x", *(other.cell(bench, name, measured) for other in usable))
    for other, obstacle in obstacles.items():
        if obstacle is not None:
            print(f"\n{other.title} is left out: {obstacle}", flush=True)
