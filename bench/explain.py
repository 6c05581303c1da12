#!/usr/bin/env python3
"""Scores `replay explain` on programs whose faulty line is marked, and prints a Markdown table.

A line's rank is its place among the distinct source lines, of any file, that the output names.
"""
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import TESTPROGS, Bench, Failure, check_binaries, new_parser, print_row, tool

COMPILERS = {".c": ["gcc", "-pthread"], ".cc": ["g++", "-pthread"], ".rs": ["rustc", "--edition=2021"]}
MARK = re.compile(r"(/\*|//) FAULT\b")
GOOD_RANK = 5
RUNS = 300
TIMEOUT = 1


def build(source: Path, program: Path, level: str) -> None:
    compiler, *flags = COMPILERS[source.suffix]
    optimise = f"-Copt-level={level}" if source.suffix == ".rs" else f"-O{level}"
    if subprocess.call([tool(compiler), *flags, optimise, "-g", source, "-o", program]):
        raise Failure(f"cannot compile {source}")


def explain(bench: Bench, program: Path) -> str:
    def run(name: str, *words: str | Path) -> subprocess.CompletedProcess[str]:
        return subprocess.run([bench.binaries / name, *words], stdin=subprocess.DEVNULL, capture_output=True,
                              text=True, cwd=bench.scratch, env=bench.environment)

    shutil.rmtree(bench.trace, ignore_errors=True)
    recorded = run("record", "--chaos", "--until-fail", str(RUNS), "--timeout", str(TIMEOUT), "-o", bench.trace,
                   program)
    if not bench.trace.exists():
        raise Failure(f"{program.name} did not fail\n{recorded.stderr}")
    explained = run("replay", "explain", bench.trace)
    if explained.returncode != 0:
        raise Failure(f"{program.name} was not explained\n{explained.stderr}")
    return explained.stdout


def rank(source: Path, output: str) -> int | None:
    marked = [number for number, line in enumerate(source.read_text().splitlines(), 1) if MARK.search(line)]
    if len(marked) != 1:
        raise Failure(f"{source} must have one line that is marked FAULT")
    named = list(dict.fromkeys(re.findall(r"([\w.+-]+\.(?:c|cc|cpp|h|hpp|tcc|rs)):(\d+)", output)))
    wanted = (source.name, str(marked[0]))
    return named.index(wanted) + 1 if wanted in named else None


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--levels", default="02", help="the optimisation levels, a digit each (default: 02)")
    parser.add_argument("--show", action="store_true", help="print each explanation to standard error")
    parser.add_argument("sources", nargs="*", type=Path, help="(default: those in testprogs/explain)")
    arguments = parser.parse_args()
    check_binaries(parser, arguments.bin)
    sources = arguments.sources or [it for it in sorted((TESTPROGS / "explain").iterdir()) if it.suffix in COMPILERS]
    print_row("program", *(f"rank at -O{level}" for level in arguments.levels))
    print_row("---", *("--:" for _ in arguments.levels))
    hits = dict.fromkeys(arguments.levels, 0)
    with tempfile.TemporaryDirectory(prefix="retake-bench-") as scratch:
        try:
            bench = Bench(arguments.bin.resolve(), Path(scratch))
            bench.environment["HOME"] = str(Path.home())
            for source in sources:
                cells = []
                for level in arguments.levels:
                    program = bench.scratch / source.stem
                    build(source.resolve(), program, level)
                    output = explain(bench, program)
                    if arguments.show:
                        print(output, file=sys.stderr)
                    found = rank(source, output)
                    hits[level] += found is not None and found <= GOOD_RANK
                    cells.append("not named" if found is None else str(found))
                print_row(f"`{source.name}`", *cells)
        except Failure as failure:
            sys.exit(f"bench: {failure}")
    print_row(f"among the first {GOOD_RANK}", *(f"{count} of {len(sources)}" for count in hits.values()))


if __name__ == "__main__":
    main()
