"""What recording costs besides a multiple of the time: start-up, throughput and memory."""
import statistics

from harness import MB, ROOT, TESTPROGS, Bench, Command, Failure, compile_c, print_row, spread, tool, verdict
from server import throughputs

START_MS = 15
# One start is too short to be steady, so each round has several.
STARTS_IN_ROUND = 10
THROUGHPUT_PERCENT = 100 * 2 / 3
ADDED_MB = 64
TOUCHED_MB = 1000
TOUCHED_PERCENT = 5


def start(bench: Bench, runs: int) -> None:
    command = [tool("true")]
    bench.warm_up(command)
    times = [1000 * bench.record(command).seconds for _ in range(runs * STARTS_IN_ROUND)]
    met = statistics.median(times) < START_MS
    print_row("`record true`", spread(times, " ms", 1), f"under {START_MS} ms", verdict(met))


def redis(bench: Bench, runs: int) -> None:
    rounds = throughputs(bench, runs)
    shares = [100 * recorded / native for native, recorded in rounds]
    rate = statistics.median(native for native, _ in rounds)
    met = statistics.median(shares) >= THROUGHPUT_PERCENT
    measure = f"redis, share of the native {round(rate, -3):,.0f} requests a second"
    print_row(measure, spread(shares, "%", 0), "at least two thirds", verdict(met))


def added_megabytes(bench: Bench, command: Command, *options: str) -> float:
    native, recorded = bench.run(command), bench.record(command, *options)
    if recorded.output_digest != native.output_digest:
        raise Failure(f"{command[0]}: the recorded output differs from the native output")
    return (recorded.peak_bytes - native.peak_bytes) / MB


def memory(bench: Bench, runs: int) -> None:
    compiler: Command = [tool("gcc"), "-O2", "-S", TESTPROGS / "futex_operations.c", "-o", "-"]
    for name, command in (("`true`", [tool("true")]), ("the C compiler", compiler)):
        # Starting from an empty cache covers the runs that translate, fill it and read it.
        with bench.empty_cache():
            added = max(added_megabytes(bench, command) for _ in range(max(runs, 3)))
        print_row(f"memory added to {name}", f"{added:.0f} MB", f"at most {ADDED_MB} MB", verdict(added <= ADDED_MB))

    touch = compile_c(ROOT / "bench/touch.c", bench.scratch)
    few, many = (added_megabytes(bench, [touch, str(size)], "--threads", "parallel") for size in (1, TOUCHED_MB))
    print_row(
        f"memory added to four threads that touch {TOUCHED_MB:,} MB",
        f"{many:.0f} MB: {few:.0f} MB and {100 * (many - few) / TOUCHED_MB:.1f}%",
        f"at most {ADDED_MB} MB and {TOUCHED_PERCENT}%",
        verdict(many <= ADDED_MB + TOUCHED_MB * TOUCHED_PERCENT / 100),
    )


COSTS = {"true": start, "redis": redis, "memory": memory}
