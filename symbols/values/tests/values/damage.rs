//! Bad expressions, corrupt memory and damaged debug information.

use crate::inferior::Inferior;
use fastrand::Rng;
use object::{Object, ObjectSection};
use retake_symbols::Module;
use retake_values::Style;
use std::fs::{self, File};

const CONTAINERS: &str =
    "brief view numbers truths items deque list forward ages sorted hashed shared either diamond";
const OWNERS: &str =
    "shapes niche string numbers strings map squares tree few list counted locked ring worker";

fn assert_harmless(text: &str) {
    assert!(
        text.len() < 100_000
            && !text.contains(|character: char| character.is_control() && character != '\n'),
        "{text}"
    );
}

#[test]
fn oversized_expressions_and_values_meet_their_limits() {
    let table = [
        format!(
            "{}1{} => The expression is nested more than 100 deep…",
            "(".repeat(200),
            ")".repeat(200)
        ),
        format!("{}1 => The expression is nested more than 100 deep…", "!".repeat(200)),
        format!("{}1 => 500", "1+".repeat(499)),
        format!("{}1 => The expression has more than 1000 tokens…", "1+".repeat(500)),
        format!("{} => The expression is longer than…", "a".repeat(20_000)),
        format!("(int{})0 => The expression is nested…", "*".repeat(900)),
        format!("head{} => Cannot access memory at address 0x8", "->next".repeat(499)),
        "999999999999999999999999999999999999999999 => Invalid number…".into(),
        r"vast => '\000' <repeats 65536 times>...".into(),
        "*(int *)vast@60000000 => {0 <repeats … times>, 0, …...}".into(),
        "*counting@0x7fffffffffffffff => {0, 1, …...}".into(),
        "lowest / -1 => The division overflows.".into(),
    ];
    Inferior::at(crate::c::BUILD, "inside").check("limits", &table.join("\n"));
}

#[test]
fn jumbled_expressions_get_an_answer_or_an_error() {
    let tokens = r#"( ) ( ) [ ] { } < > >> * & - ! . -> .. ..= :: , ? : @ = == / << ++ 0 1 -1 1e999 0xffffffffffffffff 'é' "é\x1b" '
        \ $ $pc $xmm0 $x as sizeof int char const struct static_cast Item u8 size numbers ages brief unique tuple both this
        self index done twice é"#;
    let tokens: Vec<_> = tokens.split_whitespace().collect();
    let mut random = Rng::with_seed(3);
    for (build, marker) in [("g++ -std=c++17 classes.cpp", "inside"), ("rustc owned.rs", "method")]
    {
        let mut inferior = Inferior::at(build, marker);
        for _ in 0..10_000 {
            let words: Vec<_> =
                (0..random.usize(1..7)).map(|_| *random.choice(&tokens).unwrap()).collect();
            let text = words.join(if random.bool() { " " } else { "" });
            assert_harmless(&inferior.show(&format!("whatis {text}")));
            inferior.with(|context| {
                assert_harmless(&context.complete(&text, 5).concat());
                context
                    .compile_condition(&text)
                    .err()
                    .iter()
                    .for_each(|error| assert_harmless(&error.0));
            });
        }
    }
}

/// Overwrites words of each variable, and of what those lead to.
fn corrupt(inferior: &mut Inferior, names: &str) {
    let mut random = Rng::with_seed(5);
    for name in names.split(' ') {
        let place = inferior.with(|context| context.evaluate(name).unwrap().address().unwrap());
        for _ in 0..60 {
            inferior.overwritten.clear();
            let mut address = place.start + random.u64(..place.length.div_ceil(8)) * 8;
            if random.bool()
                && let Ok(target) =
                    inferior.show(&format!("*(unsigned long *){address}")).parse::<u64>()
            {
                address = target.min(1 << 60) + random.u64(..4) * 8;
            }
            let words = [
                0,
                1,
                u64::MAX,
                1 << 40,
                address,
                address.wrapping_sub(16),
                place.start,
                random.u64(..),
            ];
            inferior.overwritten.insert(address, random.choice(words).unwrap());
            for text in [name.into(), format!("{name}[1]"), format!("{name} == {name}")] {
                assert_harmless(&inferior.show(&text));
            }
        }
    }
}

#[test]
fn corrupt_cpp_containers_spoil_only_themselves() {
    let mut inferior = Inferior::at("g++ -std=c++17 classes.cpp", "inside");
    let name =
        inferior.with(|context| context.evaluate("items[0].name").unwrap().address().unwrap());
    inferior.overwritten.insert(name.start, 8);
    let table = r#"items => …{{id = 1, name = <error: Cannot access memory at address 0x8>}, {id = 2, name = "two"}}"#;
    inferior.check("a bad string", table);
    corrupt(&mut inferior, CONTAINERS);
}

#[test]
fn corrupt_rust_containers_spoil_only_themselves() {
    let mut inferior = Inferior::at("rustc owned.rs", "method");
    inferior.up();
    corrupt(&mut inferior, OWNERS);
}

#[test]
fn damaged_debug_information_is_survived() {
    let mut random = Rng::with_seed(11);
    for (build, marker) in
        [("gcc -O2 plain.c other.c", "inside"), ("gcc -O2 optimised.c", "implicit")]
    {
        let mut inferior = Inferior::at(build, marker);
        let intact = fs::read(&inferior.executable).unwrap();
        let file = object::File::parse(&*intact).unwrap();
        let sections = [".debug_info", ".debug_abbrev", ".debug_loclists"]
            .map(|name| file.section_by_name(name).unwrap().file_range().unwrap());
        for round in 0..300 {
            let mut bytes = intact.clone();
            let (start, length) = sections[[0, 0, 0, 1, 2][round % 5]];
            for _ in 0..random.usize(1..20) {
                bytes[(start + random.u64(..length)) as usize] = random.u8(..);
            }
            let path = inferior.executable.with_extension("damaged");
            fs::write(&path, bytes).unwrap();
            inferior.program.modules[0].module =
                Module::open(File::open(&path).unwrap(), &path, &Default::default()).unwrap();
            fs::remove_file(path).unwrap();
            for name in [
                "bits",
                "mixed",
                "*head",
                "grid",
                "colour",
                "operation",
                "*hidden",
                "*pointer",
                "packed",
            ] {
                assert_harmless(&inferior.show(name));
                assert_harmless(&inferior.show(&format!("ptype {name}")));
            }
            inferior.with(|context| {
                for variable in [context.arguments(), context.locals()].concat() {
                    let value = context.value_of(&variable);
                    assert_harmless(&context.render(&value, Style::default()));
                    context
                        .compile_condition(&variable.name())
                        .err()
                        .iter()
                        .for_each(|error| assert_harmless(&error.0));
                }
            });
        }
    }
}
