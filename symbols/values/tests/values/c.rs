use crate::inferior::Inferior;
use retake_values::{Style, Variable};

pub const BUILD: &str = "gcc plain.c other.c";

const VALUES: &str = r#"
    tiny
    byte
    little
    natural
    huge
    wide
    unsigned_wide
    yes
    floats
    doubles
    extended => 1.10000000000000000002
    imaginary
    colour
    below
    stray
    both
    unknown
    none
    points
    same
    aliased
    head
    *head
    *head->next
    broken
    *broken.next
    bits
    packed
    mixed
    mixed.real
    mixed.b
    flexible
    flexible.items[1]
    grid
    grid[1]
    row
    *row
    zeros
    runs
    counting
    buffer
    exact
    words
    lengthy
    &lengthy[0]
    escapes => 0x… "tab\t quote\" back\\ bell\a escape\033[2J \377 café"
    names
    octets
    wide_text
    anything
    per_thread
    *hidden
    shared
    private
    'other.c'::private
    other.c::private => 22
    add
    operation
    *operation
    &origin.y
    &grid
    shadowed
    calls
    inspect::calls
    sized
    sizeof sized
    count
    by_value
    stdout->_fileno
"#;

const OPERATIONS: &str = r#"
    1 + 2 * 3 - 4 / 3 % 2
    -7 / 2
    -7 % 2
    number < natural
    tiny * byte
    natural + natural
    big >> 3
    1 << 4 | 3 & 5 ^ 8
    ~byte
    !head
    1.0 / 3
    floats[0] * 2
    7 / 2.0f
    0x7fffffff + 1L
    010 + 0b11
    'a'
    '\n'
    "text"
    sizeof "text"
    1 / 0
    zero && 1 / zero
    yes ? colour : 0
    colour == BLUE
    GREEN + 1
    (enum colour)5
    (char)321
    (unsigned char)-1
    (int)2.9
    (long)head
    (float)1 / 3
    (point_t *)anything
    *(struct point *)anything
    ((struct node *)((char *)head - 499 * 48 + 499 * 48))->next
    (int (*)[3])grid
    (int (*)(int, int))add
    {int}&origin
    &points[2] - points
    points + 1
    *points@2
    counting[5]@3
    sizeof(struct node)
    sizeof(*third.next->next)
    _Alignof(struct node)
    bits.negative + bits.wide
    wide * 2 => -2535301200456458802993406410752
    counting[2..5] => {2, 3, 4}
    counting[297..] => {297, 298, 299}
    counting[1..400] => The slice 1..400 is out of bounds: the length is 300.
    head->name == "two" => 1
    third.name == "two" => 0
    buffer != "hello" => 0
    strcmp(head->name, "twp") => -1
    $_strlen(buffer) => 5
    origin == points[0] => 1
    $pc
    $sp
    $rax
    $eax
    $ah
    $r8d
    $eflags
    $xmm0.v4_int32
    $kept = origin
    $kept.y
    $n = 4
    $n++
    $n *= 2
    $unset
    /x number
    /x points
    /x buffer
    /x bits
    /o number
    /t byte
    /d byte
    /u tiny
    /c 65
    /c grid[0]
    /z little
    /a operation
    /x head
    /d colour
    /f number
    missing
    1 +
    origin.z => There is no member named z in `struct point'.
    number = 3 => A recording cannot be changed…
    $rax = 3 => A recording cannot be changed…
"#;

const TYPES: &str = "
    whatis names
    whatis row
    whatis operation
    whatis aliased
    whatis point_t
    whatis huge
    whatis &grid[0]
    whatis tiny + 1
    whatis natural + big
    whatis add(1, 2)
    whatis main
    whatis unsigned char *const *
    ptype aliased
    ptype head
    ptype struct bits
    ptype mixed
    ptype enum colour
    ptype hidden
";

#[test]
fn values_look_as_in_gdb() {
    for build in ["gcc -O0", "gcc -O2", "gcc -O0 -gdwarf-4", "clang -O0", "clang -O2 -gdwarf-4"] {
        Inferior::at(&format!("{build} plain.c other.c"), "inside").check(build, VALUES);
    }
}

#[test]
fn operators_and_formats_work_as_in_gdb() {
    Inferior::at(BUILD, "inside").check("operators", OPERATIONS);
}

#[test]
fn types_look_as_in_gdb() {
    Inferior::at(BUILD, "inside").check("types", TYPES);
}

#[test]
fn functions_are_called_with_converted_arguments() {
    let calls = r#"
        add(2, number) => -5
        operation(1.9, 'a') => 98
        scale(3, 0.5) => 1.5
        total("four", points[1]) => 11
        (int)memcmp(words[0], words[1], 3) < 0 => 1
        (char *)strchr(buffer, 'l') - buffer => 2
        seventh(1, 1, 1, 1, 1, 1, 10) => 4
        copy_of(head).value => 2
        add(1) => Too few arguments in function call.
    "#;
    Inferior::at(BUILD, "inside").check("calls", calls);
}

#[test]
fn symbols_without_debug_information_need_a_cast() {
    let mut inferior = Inferior::start("gcc plain.c other.c -g0");
    inferior.run_to("inspect");
    let table = "
        number
        (int)number
        &number
        *(long *)&big
        add
        (int)add(1, 2) => 3
        add(1, 2) => The function has unknown return type…
        *(char **)($sp + 8)
    ";
    inferior.check("undescribed", table);
}

#[test]
fn locals_come_innermost_first_and_complete() {
    Inferior::at(BUILD, "inside").with(|context| {
        let names =
            |variables: Vec<Variable>| variables.iter().map(Variable::name).collect::<Vec<_>>();
        assert_eq!(names(context.arguments()), ["count", "by_value", "label"]);
        assert_eq!(names(context.locals()), ["shadowed", "calls", "shadowed", "sized"]);
        assert_eq!(context.complete("1 + s", 9), ["1 + shadowed", "1 + sized"]);
        assert_eq!(
            context.complete("1+head->next->n", 9),
            ["1+head->next->name", "1+head->next->next"]
        );
        assert_eq!(context.complete("mixed.w", 9), ["mixed.whole"]);
        assert!(context.uses_frame("origin.x + count") && !context.uses_frame("origin.x"));
        let by_value = context.evaluate("by_value").unwrap();
        assert_eq!(context.render(&by_value, Style { is_brief: true, ..Style::default() }), "...");
    });
}

#[test]
fn a_detached_value_keeps_its_bytes_and_its_place() {
    let mut inferior = Inferior::at(BUILD, "inside");
    let kept = inferior
        .with(|context| context.evaluate("bits.wide").map(|value| context.detach(&value)).unwrap());
    assert_eq!(kept.address().unwrap().length, 6);
    inferior.ask("set var bits.wide = 1");
    let shown = inferior.with(|context| {
        [kept.at_same_place().unwrap(), kept].map(|value| context.render(&value, Style::default()))
    });
    assert_eq!(shown, ["1".into(), 0xabcdef0123u64.to_string()]);
}
