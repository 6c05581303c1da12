use crate::inferior::Inferior;

const METHOD: &str = r#"
    self.queue => VecDeque(size=4) = {1, 2, 3, 4}
    self.queue[3] => 4
    self.done[index] => 20
    self.done.len() => 2
    self.name == "w" => true
    self.colour == Colour::Green => true
    *step => -3
    step + 1 => -2
    *self => owned::Worker {queue: VecDeque(size=4) = {1, 2, 3, 4}, done: Vec(size=2) = {10, 20}, name: "w", colour: owned::Colour::Green}
    LIMIT => 99
    *(unsigned int *)((char *)&owned::LIMIT + 0) => 99
    *(&LIMIT as *const u32 as *const u8) => 99
    -1 as u8 => 255
    !0u8 => 255
    6 & 3 == 2 => true
    $pc == $rip => true
"#;

const VALUES: &str = r#"
    point
    metres
    unit
    colour
    shapes => [owned::Shape::Dot, owned::Shape::Circle(3), owned::Shape::Rectangle{width: 4, height: 5}]
    some => core::option::Option<u32>::Some(5)
    none => core::option::Option<u32>::None
    byte
    wide => -5
    letter => 233 'é'
    pair => (1, (2, "three"))
    pair.1.0 => 2
    shapes[2].height => 5
    shapes[1].0 => 3
    shapes[0].0 => There is no member named 0: the value is a `owned::Shape::Dot'.
    some == Some(5) && none == None && some != None => true
    some.unwrap() + 1 => 6
    niche => core::option::Option<alloc::string::String>::Some("inner")
    absent => core::option::Option<alloc::string::String>::None
    failed => core::result::Result<u8, &str>::Err("no")
    borrowed => "a\n\033str"
    string => "string"
    string[1..3] => "tr"
    numbers => Vec(size=4) = {1, 2, 3, 4}
    numbers[1..=2] => [2, 3]
    empty => Vec(size=0)
    slice => &[i32](size=2) = {2, 3}
    slice[1] + slice.len() => 5
    reference.y => -2
    strings => Vec(size=2) = {"a", "b"}
    path => "/a/path"
    map => HashMap(size=1) = {["key"] = owned::Point {x: 1, y: -2}}
    map["key"].x => 1
    squares[77] => 5929
    set => HashSet(size=1) = {9}
    tree => BTreeMap(size=150) = {[0] = 1, [1] = 2, …, [149] = 150}
    tree[123] => 124
    few => BTreeSet(size=2) = {1, 2}
    bare => BTreeMap(size=0)
    boxed => Box(owned::Point {x: 1, y: -2})
    *boxed == point => true
    object => alloc::boxed::Box<dyn core::any::Any, …> = {value = owned::Point {x: 1, y: -2}}
    by_pair[(1, Some(2))] * by_pair[(1, None)] => 12
    guard.x => 1
    object.y => -2
    boxed_slice => …(size=2) = {1, 2}
    list.next.0.value => 2
    counted => Rc(strong=1, weak=1) = {value = RefCell(borrow=0) = {value = owned::Point {x: 1, y: -2}, borrow = 0}, strong = 1, weak = 1}
    counted.y => -2
    counted.strong => 1
    weak => Weak(strong=1, weak=1)
    dangling => Weak(dangling)
    shared_text => "shared"
    locked => Arc(strong=1, weak=0) = {value = Mutex = {value = Vec(size=1) = {7}}, strong = 1, weak = 0}
    locked[0] + locked.len() => 8
    cell => Cell = {value = 3}
    atomic => Atomic…(4)
    flag => Atomic…(true)
    ring => Rc(strong=2, weak=0) = {value = owned::Ring {next: …<cycle>…
    whatis numbers => alloc::vec::Vec<i32, alloc::alloc::Global>
    whatis shapes => [owned::Shape; 3]
    ptype shapes[0] => enum owned::Shape {…  Dot,…  Circle(u32),…  Rectangle{width: u8, height: u8},…}
"#;

#[test]
fn values_are_readable() {
    for build in ["rustc owned.rs", "rustc -O owned.rs"] {
        let mut inferior = Inferior::at(build, "method");
        inferior.check(build, METHOD);
        inferior.up();
        inferior.check(build, VALUES);
    }
}

#[test]
fn results_are_shown_only_where_certain() {
    let mut inferior = Inferior::at("rustc owned.rs", "method");
    assert_eq!(inferior.show("twice(4)"), "8");
    let results = [
        ("number", Some("7")),
        ("text", Some("\"text\"")),
        ("maybe", Some("core::option::Option<u64>::Some(8)")),
        ("owned", Some("\"owned\"")),
        ("pair_of_halves", None),
    ];
    for (function, result) in results {
        assert_eq!(inferior.result_of(&format!("owned::{function}")).as_deref(), result);
    }
}

#[test]
fn a_result_that_the_optimiser_trimmed_is_not_shown() {
    let mut inferior = Inferior::at("rustc -O owned.rs", "method");
    assert_eq!(inferior.result_of("owned::number").as_deref(), Some("7"));
    assert_eq!(inferior.result_of("owned::text").as_deref(), Some("\"text\""));
    // Only the payload comes back, in the register of the tag.
    assert_eq!(inferior.result_of("owned::always_some"), None);
}
