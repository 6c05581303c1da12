"""Runs inside gdb, for recovery.py. For each line of the file that `source_name` names, it prints
the line from which each variable in scope there can have been given a value."""
import json

import gdb


def first_lines(pc: int) -> dict[str, int]:
    found: dict[str, int] = {}
    block = gdb.block_for_pc(pc)
    while block is not None:
        for symbol in block:
            is_given = symbol.is_argument or symbol.addr_class == gdb.SYMBOL_LOC_STATIC
            found.setdefault(symbol.name, 0 if is_given else symbol.line + 1)
        block = None if block.function else block.superblock
    return found


def main() -> None:
    name = gdb.convenience_variable("source_name").string()
    lines: dict[int, dict[str, int]] = {}
    for row in sorted(gdb.decode_line(f"{name}:1")[1][0].symtab.linetable(), key=lambda row: row.pc):
        if row.line and row.line not in lines:
            lines[row.line] = first_lines(row.pc)
    print(json.dumps(lines))


main()
