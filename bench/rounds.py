"""Runs workloads natively, recorded and replayed, and prints their ratios."""
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from harness import MB, WARM_UPS, Bench, Command, Failure, Run, print_row, spread, verdict
from workloads import IN_MEAN, MEAN_TARGET, WORKLOADS

# Only the first rounds also record from an empty cache, which has no target.
COLD_ROUNDS = 3


@dataclass(frozen=True)
class Round:
    native: Run
    record: Run
    replay: Run
    cold: Run | None
    trace_bytes: int


@dataclass(frozen=True)
class Measured:
    command: Command
    rounds: Sequence[Round]

    @property
    def native_seconds(self) -> float:
        return statistics.median(each.native.seconds for each in self.rounds)

    @property
    def record_ratio(self) -> float:
        return statistics.median(self.ratios()[0])

    def ratios(self) -> tuple[list[float], list[float], list[float]]:
        """Those of recording, of replay, and of recording from an empty cache."""
        return (
            [each.record.seconds / each.native.seconds for each in self.rounds],
            [each.replay.seconds / each.native.seconds for each in self.rounds],
            [each.cold.seconds / each.native.seconds for each in self.rounds if each.cold],
        )


def run_round(bench: Bench, name: str, command: Command, with_cold: bool) -> Round:
    native = bench.run(command)
    record = bench.record(command)
    replay = bench.run([bench.binaries / "replay", "run", bench.trace])
    size = sum(path.stat().st_size for path in bench.trace.rglob("*") if path.is_file())
    cold = None
    if with_cold:
        with bench.empty_cache():
            cold = bench.record(command)
    for kind, run in (("recorded", record), ("replayed", replay), ("first recorded", cold)):
        if run and run.output_digest != native.output_digest:
            raise Failure(f"{name}: the {kind} output differs from the native output")
    return Round(native, record, replay, cold, size)


def measure(bench: Bench, name: str, runs: int) -> Measured:
    command = WORKLOADS[name].prepare(bench.scratch)
    bench.warm_up(command)
    # Replay has translations of its own to cache.
    for _ in range(WARM_UPS):
        bench.run([bench.binaries / "replay", "run", bench.trace])
    return Measured(command, [run_round(bench, name, command, number < COLD_ROUNDS) for number in range(runs)])


def against(ratio: float, target: float | None) -> str:
    return "" if target is None else f"{target:g}x, {verdict(ratio <= target)}"


def print_workload(name: str, measured: Measured) -> None:
    workload, rounds = WORKLOADS[name], measured.rounds
    record, replay, cold = measured.ratios()
    by_mode = zip(*((each.native, each.record, each.replay) for each in rounds))
    print_row(
        name,
        f"{measured.native_seconds:.3f}",
        spread(record),
        against(statistics.median(record), workload.record_target),
        spread(cold),
        spread(replay),
        against(statistics.median(replay), workload.replay_target),
        f"{statistics.median(each.trace_bytes for each in rounds) / MB:.1f}",
        " / ".join(f"{max(run.peak_bytes for run in runs) / MB:.0f}" for runs in by_mode),
    )


def print_mean(results: Sequence[Measured]) -> None:
    columns = zip(*(measured.ratios() for measured in results))
    record, replay, cold = (statistics.geometric_mean(map(statistics.median, column)) for column in columns)
    target = against(record, MEAN_TARGET)
    print_row("geometric mean", "", f"{record:.2f}x", target, f"{cold:.2f}x", f"{replay:.2f}x", "", "", "")


def print_workloads(bench: Bench, names: Sequence[str], runs: int) -> dict[str, Measured]:
    print(
        "\n| workload | native, s | record | target | record, cold cache | replay | target | trace, MB "
        "| peak MB: native / record / replay |\n|---|--:|--:|---|--:|--:|---|--:|--:|",
        flush=True,
    )
    results = {}
    for name in names:
        results[name] = measure(bench, name, runs)
        print_workload(name, results[name])
    if all(name in results for name in IN_MEAN):
        print_mean([results[name] for name in IN_MEAN])
    return results
