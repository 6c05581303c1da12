"""The commands that are timed beside a native run, and their targets."""
import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness import ROOT, TESTPROGS, Command, compile_c, tool

SQL = """pragma temp_store = memory;
create table orders(id integer primary key, customer integer, code text);
with recursive ids(id) as (select 1 union all select id + 1 from ids where id < 400000)
insert into orders select id, id * 7919 % 100003, printf('%x', id * 2654435761 % 4294967296) from ids;
create index by_customer on orders(customer);
create index by_code on orders(code);
select count(*) from orders a join orders b on a.customer = b.id where b.code like '%a%';"""

PYTHON_LOOP = """def main():
    total = 0
    for i in range(20_000_000):
        total = (total * 31 + i) % 1000003
    print(total)
main()"""

# Named one by one, so that a new test program does not change the workload.
C_FILES = """close_all_fds condvar_order cpu_features crash_in_thread crowded_output detached_threads
epoll_pipes exec_from_thread fountain jit_mprotect killed_children live_flags load_libraries
locale_data lost_update main_exits_first memory_advice poll_for_sleeper racy_counter red_zone
slow_calls small_reads sparse_file stop_child""".split()

MAKEFILE = """checksums: {objects}
\t$(EMULATOR) {cksum} $^
%.o: {sources}/%.c
\t$(EMULATOR) {gcc} $(WRAPPER) -O2 -g -pthread -c $< -o $@
"""


@dataclass(frozen=True)
class Workload:
    prepare: Callable[[Path], Command]
    record_target: float
    replay_target: float | None
    # An emulator loses a program at exec. These arguments put the children under it too.
    children_under: Callable[[str], Command] = lambda _: []


def words(scratch: Path) -> Path:
    """About 20 MB of seeded text, whose word frequencies follow Zipf's law."""
    text = scratch / "words.txt"
    if not text.exists():
        dice = random.Random(1)
        known = ["".join(dice.choices("etaoinshrdlucmfwyp_", k=dice.randint(2, 10))) for _ in range(5000)]
        weights = [1 / rank for rank in range(1, len(known) + 1)]
        text.write_text(" ".join(dice.choices(known, weights, k=3_000_000)))
    return text


def make(scratch: Path) -> Command:
    folder = scratch / "objects"
    folder.mkdir(exist_ok=True)
    objects = " ".join(f"{name}.o" for name in C_FILES)
    rules = MAKEFILE.format(objects=objects, sources=TESTPROGS, gcc=tool("gcc"), cksum=tool("cksum"))
    (folder / "Makefile").write_text(rules)
    return [tool("make"), "-s", "-B", "-j2", "-C", folder]


def compilers_under(emulator: str) -> Command:
    # With -B, gcc gives the assembler's whole path, which an emulator does not search for.
    return [f"EMULATOR={emulator}", f"WRAPPER=-B{Path(tool('as')).parent}/ -wrapper {emulator}"]


WORKLOADS = {
    "gzip": Workload(lambda scratch: [tool("gzip"), "-6", "-n", "-c", words(scratch)], 1.2, 1.2),
    "sqlite": Workload(lambda _: [tool("sqlite3"), ":memory:", SQL], 1.5, 1.5),
    "python-loop": Workload(lambda _: [tool("python3"), "-c", PYTHON_LOOP], 1.4, 1.4),
    "python-start": Workload(lambda _: [tool("python3"), "-c", "print(1)"], 5, 5),
    "small-reads": Workload(lambda scratch: [compile_c(TESTPROGS / "small_reads.c", scratch)], 1.5, 1),
    "make": Workload(make, 3, 3, compilers_under),
    "pigz": Workload(lambda scratch: [tool("pigz"), "-p2", "-6", "-n", "-c", words(scratch)], 1.8, 2.6),
    "pipes": Workload(lambda scratch: [compile_c(ROOT / "bench/pipes.c", scratch)], 2, None),
}
IN_MEAN = ("gzip", "sqlite", "python-loop", "small-reads")
MEAN_TARGET = 1.25
