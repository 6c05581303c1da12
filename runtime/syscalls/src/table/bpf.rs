//! BPF maps and programs. Each command has its own structure, with its size in argument 2.

use super::notation::*;
use libc::EINVAL;

const ATTRIBUTES: Length = items(2, 1);
/// A key or a value, whose size was given when the map was made.
const ELEMENT: Argument =
    Nested { size: ATTRIBUTES, pointers: &[(16, Unstated { most: 1 << 18 })] };
// These two point to room for the verifier's log.
const PROGRAM: Argument = Nested { size: ATTRIBUTES, pointers: &[(32, inside(28, 1))] };
const TYPES: Argument = Nested { size: ATTRIBUTES, pointers: &[(8, inside(20, 1))] };
const UNDESCRIBED: &str = "its arguments do not say what memory it writes";

pub const CALLS: Calls = calls! {
    321 bpf(Int, Pointer, Int).select(0, INT, COMMANDS, EINVAL);
};

const COMMANDS: Variants = variants! { bpf(Int):
    BPF_MAP_CREATE = 0 => (Pointer, Int);
    BPF_MAP_LOOKUP_ELEM = 1 => (ELEMENT, Int);
    BPF_MAP_UPDATE_ELEM = 2 => (Pointer, Int);
    BPF_MAP_DELETE_ELEM = 3 => (Pointer, Int);
    BPF_MAP_GET_NEXT_KEY = 4 => (ELEMENT, Int);
    BPF_PROG_LOAD = 5 => (PROGRAM, Int);
    BPF_OBJ_PIN = 6 => (Pointer, Int);
    BPF_OBJ_GET = 7 => (Pointer, Int);
    BPF_PROG_ATTACH = 8 => (Pointer, Int);
    BPF_PROG_DETACH = 9 => (Pointer, Int);
    BPF_PROG_TEST_RUN = 10 => (Pointer, Int).refused(EINVAL, UNDESCRIBED);
    BPF_PROG_GET_NEXT_ID = 11 => (Out(ATTRIBUTES), Int);
    BPF_MAP_GET_NEXT_ID = 12 => (Out(ATTRIBUTES), Int);
    BPF_PROG_GET_FD_BY_ID = 13 => (Pointer, Int);
    BPF_MAP_GET_FD_BY_ID = 14 => (Pointer, Int);
    BPF_OBJ_GET_INFO_BY_FD = 15 => (Pointer, Int).refused(EINVAL, UNDESCRIBED);
    BPF_PROG_QUERY = 16 => (Pointer, Int).refused(EINVAL, UNDESCRIBED);
    BPF_RAW_TRACEPOINT_OPEN = 17 => (Pointer, Int);
    BPF_BTF_LOAD = 18 => (TYPES, Int);
    BPF_BTF_GET_FD_BY_ID = 19 => (Pointer, Int);
    BPF_TASK_FD_QUERY = 20 => (Pointer, Int).refused(EINVAL, UNDESCRIBED);
    BPF_MAP_LOOKUP_AND_DELETE_ELEM = 21 => (ELEMENT, Int);
    BPF_MAP_FREEZE = 22 => (Pointer, Int);
    BPF_LINK_CREATE = 28 => (Pointer, Int);
    BPF_LINK_UPDATE = 29 => (Pointer, Int);
    BPF_LINK_DETACH = 34 => (Pointer, Int);
    BPF_PROG_BIND_MAP = 35 => (Pointer, Int);
};
