"""A fresh CI runner: each test of one large binary is a process, and the cache starts empty."""
import hashlib
import random
import sys
from dataclasses import dataclass
from pathlib import Path

from harness import BUILT, MB, ROOT, Bench, Failure, output_of, print_row, tool

UNIT = ROOT / "bench/test_unit.rs"
KINDS = ("sorts", "indexes", "counts", "prints", "sends")
MODULES, VARIANTS = 25, 8
TESTS = MODULES * len(KINDS) * VARIANTS


@dataclass(frozen=True)
class Launch:
    native_seconds: float
    record_seconds: float


def test_binary(scratch: Path) -> Path:
    """Unoptimised and with debug information, as `cargo test` builds it."""
    tests = "".join(f"#[test] fn {kind}_{n}() {{ {kind}::<{n}>() }}\n" for kind in KINDS for n in range(VARIANTS))
    text = "".join(f"mod unit{number} {{\n{UNIT.read_text()}{tests}}}\n" for number in range(MODULES))
    recipe = text + output_of([tool("rustc"), "--version"])
    program = BUILT / f"tests-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    if not program.exists():
        print(f"bench: building {program}", file=sys.stderr)
        BUILT.mkdir(parents=True, exist_ok=True)
        source, draft = scratch / "tests.rs", program.with_suffix(".draft")
        source.write_text(text)
        output_of([tool("rustc"), "--edition=2024", "--test", "-g", source, "-o", draft])
        draft.rename(program)
    return program


def launch(bench: Bench, program: Path, test: str) -> Launch:
    command = [str(program), "--exact", test, "--nocapture"]

    def passed(seconds: float) -> float:
        if "ok. 1 passed" not in (bench.scratch / "stdout").read_text():
            raise Failure(f"{program} did not run {test}")
        return seconds

    return Launch(passed(bench.run(command).seconds), passed(bench.record(command, "--keep", "failed").seconds))


def print_launches(bench: Bench, count: int) -> None:
    program = test_binary(bench.scratch)
    tests = [line.removesuffix(": test") for line in output_of([program, "--list", "--format=terse"]).splitlines()]
    # In the order of their names, the first and the last tenth would be of different kinds.
    chosen = random.Random(1).sample(tests, count)
    with bench.empty_cache():
        launches = [launch(bench, program, test) for test in chosen]

    megabytes = program.stat().st_size / MB
    print(f"\n| launches of a {megabytes:.0f} MB test binary | native, ms each | record, ms each | ratio |")
    print("|---|--:|--:|--:|")
    tenth = count // 10
    for name, part in (
        (f"all {count:,}", launches),
        ("the first", launches[:1]),
        (f"the first {tenth}", launches[:tenth]),
        (f"the last {tenth}", launches[-tenth:]),
    ):
        native = 1000 * sum(each.native_seconds for each in part) / len(part)
        record = 1000 * sum(each.record_seconds for each in part) / len(part)
        print_row(name, f"{native:.1f}", f"{record:.1f}", f"{record / native:.2f}x")
