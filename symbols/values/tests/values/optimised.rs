use crate::inferior::Inferior;
use retake_values::Variable;

/// gdb works out entry values from call sites, and does not always manage.
#[test]
fn every_variable_at_every_instruction_is_as_in_gdb() {
    for build in ["gcc -O2", "gcc -O2 -gdwarf-4", "gcc -O2 -gsplit-dwarf", "clang -O2"] {
        let mut inferior = Inferior::start(&format!("{build} optimised.c"));
        inferior.run_to("*scatter");
        inferior.entry_frame = Some(inferior.frame.clone());
        let function = inferior.program.function_at(inferior.frame.pc).unwrap();
        let mut compared = 0;
        while function.ranges.iter().any(|range| range.contains(inferior.frame.pc)) {
            let scope = inferior.program.scopes_at(inferior.frame.pc).pop().unwrap().name();
            let is_same_scope = inferior.ask("frame").contains(&format!("{scope} ("));
            let variables =
                inferior.with(|context| [context.arguments(), context.locals()].concat());
            for name in variables.iter().map(Variable::name).filter(|_| is_same_scope) {
                let expected = inferior.gdb_shows(&name);
                // It also takes a missing last piece for a pointer.
                if !expected.contains("<optimized out>") && !expected.contains("= <synthetic") {
                    assert_eq!(
                        inferior.show(&name),
                        expected,
                        "{build}: {name} at {:#x}",
                        inferior.frame.pc
                    );
                    compared += 1;
                }
            }
            inferior.advance("nexti");
        }
        assert!(compared > 100, "{build}: {compared}");
    }
}

#[test]
fn a_pointer_that_has_no_address_can_be_followed() {
    let table = "
        pointer => (const long *) <synthetic pointer>
        *pointer => 95
        unused => -12
    ";
    Inferior::at("gcc -O2 optimised.c", "implicit").check("implicit", table);
}

#[test]
fn what_is_lost_is_asked_of_the_target() {
    for build in ["gcc -O2 optimised.c", "clang -O2 optimised.c"] {
        let mut inferior = Inferior::start(build);
        inferior.run_to("*forget");
        let entry = inferior.frame.clone();
        while inferior.show("early") != "110" {
            inferior.advance("stepi");
        }
        let known_at = inferior.frame.pc;
        let earlier =
            inferior.with(|context| context.evaluate("early").map(|value| context.detach(&value)));
        inferior.run_to_marker("forgotten");
        inferior.check(build, "early => <optimized out>\nearly + 1 => value has been optimized out\nargument => <optimized out>");
        (inferior.earlier, inferior.entry_frame, inferior.asked) =
            (earlier.ok(), Some(entry), Vec::new());
        inferior.check(build, "argument => 5\nsizeof early => 8\nearly => 110");
        let [(_, ranges)] = &inferior.asked[..] else {
            panic!("asked {} times", inferior.asked.len())
        };
        assert!(ranges.iter().any(|range| range.contains(known_at)));
        assert!(!ranges.iter().any(|range| range.contains(inferior.frame.pc)));
    }
}

#[test]
fn a_missing_piece_is_filled_in_and_the_rest_is_kept() {
    let mut inferior = Inferior::at("clang -O2 optimised.c", "half");
    assert_eq!(inferior.show("pair"), "{first = <optimized out>, second = 30}");
    let other = inferior.with(|context| {
        context.evaluate("*(struct pair *)$pc").map(|value| context.detach(&value))
    });
    inferior.earlier = other.ok();
    let first = inferior.show("*(long *)$pc");
    assert_eq!(inferior.show("pair"), format!("{{first = {first}, second = 30}}"));
}

#[test]
fn views_tell_apart_the_statements_at_one_address() {
    for build in [
        "gcc -O2 optimised.c",
        "gcc -O2 -gdwarf-4 optimised.c",
        "gcc -O2 -gsplit-dwarf optimised.c",
    ] {
        let mut inferior = Inferior::start(build);
        inferior.run_to("*views");
        let function = inferior.program.function_at(inferior.frame.pc).unwrap();
        for (marker, step) in [("first view", "1"), ("second view", "2"), ("third view", "3")] {
            let line = inferior.line_of(marker);
            let statement = function
                .statements()
                .iter()
                .find(|statement| statement.line.number == line)
                .unwrap();
            assert_eq!(statement.address, inferior.frame.pc);
            inferior.frame.view = Some(statement.view);
            assert_eq!(inferior.show("step"), step, "{build}");
        }
    }
}

#[test]
fn a_location_that_spans_no_instruction_is_offered_for_recovery() {
    let mut inferior = Inferior::start("gcc -O2 optimised.c");
    inferior.run_to("*fleeting");
    assert_eq!(inferior.show("passing"), "<optimized out>");
    let (variable, ranges) = inferior.asked.pop().unwrap();
    while inferior.frame.pc < ranges[0].start {
        inferior.advance("stepi");
    }
    assert_eq!(inferior.show("passing"), "<optimized out>");
    let recalled = inferior.with(|context| {
        let value = context.value_of(&variable);
        context.render(&value, Default::default())
    });
    assert_eq!(recalled, "8");
}

#[test]
fn a_removed_parameter_comes_from_the_call_site() {
    for build in ["gcc -O2 optimised.c", "gcc -O2 -gdwarf-4 optimised.c"] {
        let mut inferior = Inferior::at(build, "slimmed");
        inferior.check(build, "removed => 21");
    }
}
