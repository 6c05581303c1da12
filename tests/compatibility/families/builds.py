"""C programs on other libraries: OpenMP, musl and the sanitizers."""
import re
from collections.abc import Callable

from ..case import Case, batch, steady_lines
from ..packages import Package
from ..running import Run, Shell, require

GCC = [Package("gcc", "gcc")]
CLANG = [Package("clang", "clang")]
LIBOMP = [*CLANG, Package("libomp-dev", "/usr/lib/llvm-*/lib/libomp.so")]
CLANG_SANITIZERS = [*CLANG, Package("libclang-rt-dev", "/usr/lib/llvm-*/lib/clang/*/lib/linux/*tsan*")]
MUSL = [Package("musl-tools", "musl-gcc")]


def reported(bug: str) -> Callable[[Run], str]:
    def drive(run: Run) -> str:
        program = run.start([run.built / "program", bug])
        status = program.wait()
        summaries = re.findall(r"^SUMMARY: \w+: [a-z -]+[a-z](?= )", program.errors(), re.MULTILINE)
        require(summaries, "the sanitizer reported nothing")
        return f"{steady_lines(program.output())}{summaries} {status}"

    return drive


def built(name: str, packages: list[Package], line: str, bug: str = "", quick: bool = False) -> Case:
    compiler, source, *options = line.split()

    def build(shell: Shell) -> None:
        shell.copy(source)
        shell.call(compiler, "-O1", "-g", "-pthread", source, *options, "-o", "program")

    drive = reported(bug) if bug else batch("{built}/program")
    return Case(name, drive, packages, build, [compiler, "-dumpversion"], quick)


CASES = [
    built("openmp-gcc", GCC, "gcc stencil.c -fopenmp", quick=True),
    built("openmp-clang", LIBOMP, "clang stencil.c -fopenmp"),
    built("musl", MUSL, "musl-gcc workers.c"),
    built("musl-static", MUSL, "musl-gcc workers.c -static"),
    built("asan-gcc", GCC, "gcc workers.c -fsanitize=address", "use-after-free", quick=True),
    built("asan-overflow", GCC, "gcc workers.c -fsanitize=address", "stack-overflow"),
    built("asan-clang", CLANG_SANITIZERS, "clang workers.c -fsanitize=address", "use-after-free"),
    built("tsan-gcc", GCC, "gcc workers.c -fsanitize=thread", "race"),
    built("tsan-clang", CLANG_SANITIZERS, "clang workers.c -fsanitize=thread", "race"),
    built("msan-clang", CLANG_SANITIZERS, "clang workers.c -fsanitize=memory"),
]
