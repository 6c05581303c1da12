//! Rows, views, and the scopes that own statements.

use std::collections::BTreeSet;

use retake_symbols::{Statement, Syntax, disassemble};

use crate::fixture::{BIAS, Fixture};

/// Each chain of names that owns the marked line within `function`.
fn owners(fixture: &Fixture, function: &str, marker: &str) -> Vec<String> {
    let program = fixture.open();
    let function = program.function_at(program.sites_of_function(function)[0].address).unwrap();
    let line = fixture.line(marker);
    let is_on_line =
        |it: &&Statement| it.line.number == line && it.line.file.name == fixture.source;
    let mut chains: Vec<_> =
        function.statements().iter().filter(is_on_line).map(|it| it.scopes.clone()).collect();
    chains.dedup();
    let names =
        |chain: &[retake_symbols::Scope]| chain.iter().map(|it| it.name()).collect::<Vec<_>>();
    chains.iter().map(|chain| names(chain).join(" ")).collect()
}

#[test]
fn each_inlined_call_owns_its_own_statements() {
    let fixture = Fixture::build("calls.c", "gcc -g -O2");
    assert_eq!(owners(&fixture, "main", "main-second"), ["main"]);
    for marker in ["outer-first", "outer-second", "outer-last"] {
        assert_eq!(owners(&fixture, "main", marker), ["main outer"; 2], "{marker}");
    }
    for marker in ["inner-first", "inner-last"] {
        assert_eq!(owners(&fixture, "main", marker), ["main outer inner"; 4], "{marker}");
    }
}

#[test]
fn a_lambda_owns_no_line_after_its_end() {
    let fixture = Fixture::build("names.cpp", "g++ -g -O2");
    for marker in ["lambda-first", "lambda-last"] {
        assert_eq!(owners(&fixture, "with_lambda", marker), ["with_lambda operator()"; 2]);
    }
    for marker in ["after-lambda", "second-call", "lambda-caller-last"] {
        assert_eq!(owners(&fixture, "with_lambda", marker), ["with_lambda"], "{marker}");
    }
}

#[test]
fn an_inlined_site_ends_with_its_instance() {
    for command in ["gcc -g -O2", "clang -g -O2"] {
        let fixture = Fixture::build("calls.c", command);
        let calls = fixture.open().sites_of_function("outer").into_iter().map(|site| {
            let statement = site.statement.unwrap();
            let [_, outer] = &statement.scopes[..] else { panic!("{command}: {statement:?}") };
            assert!(outer.is_inlined() && outer.name() == "outer");
            assert_eq!(statement.line.number, fixture.line("outer-first"), "{command}");
            outer.call_line().unwrap().number
        });
        assert!(calls.eq(["main-first", "main-second"].map(|it| fixture.line(it))), "{command}");
    }
}

#[test]
fn rows_and_views_are_those_of_readelf() {
    let fixture = Fixture::build("calls.c", "gcc -g -O2");
    let program = fixture.open();
    let decoded = fixture.run("readelf --debug-dump=decodedline program");
    let theirs = decoded.lines().filter_map(|line| {
        let fields: Vec<_> = line.strip_suffix(" x")?.split_whitespace().collect();
        let address = u64::from_str_radix(fields[2].strip_prefix("0x")?, 16).ok()? + BIAS;
        let view = fields.get(3).map_or(0, |view| view.parse().unwrap());
        Some((address, view, fields[1].parse::<u32>().ok()?))
    });
    let theirs: BTreeSet<_> = theirs.collect();
    let functions = theirs.iter().filter_map(|&(address, ..)| program.function_at(address));
    let statements = functions.flat_map(|function| function.statements().to_vec());
    let ours: BTreeSet<_> = statements.map(|it| (it.address, it.view, it.line.number)).collect();
    assert!(ours.len() > 50);
    assert_eq!(ours, theirs);
}

#[test]
fn scopes_are_those_of_addr2line() {
    for command in ["gcc -g -O2", "clang -g -O2 -gdwarf-4"] {
        let fixture = Fixture::build("calls.c", command);
        let program = fixture.open();
        let main = program.symbols_named("main")[0].range;
        let addresses: Vec<_> =
            (main.start..main.end()).map(|address| format!("{:#x}", address - BIAS)).collect();
        let said = fixture.run(&format!("addr2line -afi -e program {}", addresses.join(" ")));
        for (address, answer) in (main.start..).zip(said.split("0x").skip(1)) {
            let theirs: Vec<_> = answer.lines().skip(1).step_by(2).collect();
            let ours: Vec<_> =
                program.scopes_at(address).iter().rev().map(|it| it.name()).collect();
            assert_eq!(ours, theirs, "{command} at {address:#x}");
        }
    }
}

#[test]
fn instructions_have_text_and_targets() {
    // A call, a rip-relative load, a byte that is no instruction, a return, and half a move.
    let code = [0xe8, 0x0b, 0, 0, 0, 0x48, 0x8b, 0x05, 0x10, 0, 0, 0, 0x06, 0xc3, 0x48, 0x8b];
    let listed = disassemble(&code, 0x1000, Syntax::Att, 10);
    let listed: Vec<_> = listed.iter().map(|it| (it.address, &it.text[..], it.target)).collect();
    let expected = [
        (0x1000, "callq  0x1010", Some(0x1010)),
        (0x1005, "movq   0x10(%rip), %rax", Some(0x101c)),
        (0x100c, "(bad)", None),
        (0x100d, "retq", None),
    ];
    assert_eq!(listed, expected);
    let [load] = &disassemble(&code[5..], u64::MAX, Syntax::Intel, 1)[..] else { panic!() };
    assert_eq!(load.text, "mov    rax, qword ptr [rip + 0x10]");
}
