//! A breakpoint is hit as often as the source says, however the program was compiled.

use crate::fixture::{BIAS, Fixture};
use crate::process::Process;

fn assert_hits(fixture: &Fixture, expected: &[(&str, usize)]) {
    let process = Process::start(fixture, "");
    let program = process.program();
    let sites: Vec<_> = expected.iter().map(|(place, _)| fixture.sites(&program, place)).collect();
    let counts = process.count(sites.iter().flatten().map(|site| site.address));
    let wrong = expected.iter().zip(&sites).filter_map(|(&(place, expected), sites)| {
        let hits: usize = sites.iter().map(|site| counts[&site.address]).sum();
        (hits != expected).then(|| format!("{place}: {hits} hits, not {expected}, at {sites:x?}"))
    });
    let wrong: Vec<_> = wrong.collect();
    assert!(wrong.is_empty(), "{}:\n{}", fixture.command, wrong.join("\n"));
}

const C_ANYWHERE: &[(&str, usize)] = &[
    ("outer", 2),
    ("cloned", 2),
    ("with_cold_part", 1),
    ("loops", 1),
    ("puts", 1),
    (":loops-heading", 1),
    (":main-first", 1),
    (":main-second", 1),
    (":outer-first", 2),
    (":outer-second", 2),
    (":cloned", 2),
    (":cold-first", 1),
    (":assertion", 5),
    (":joined", 5),
];

/// These need either no optimisation or gcc's marks.
const C_EXACT: &[(&str, usize)] = &[
    ("inner", 7),
    ("split", 3),
    (":split-first", 3),
    (":inner-first", 7),
    (":inner-last", 7),
    (":for", 1),
    (":before-body", 5),
    (":body", 5),
    (":macro", 5),
    (":unrolled", 3),
];

#[test]
fn c_with_gcc() {
    for level in ["-O0", "-Og", "-O2", "-Os", "-O3 -funroll-loops", "-O2 -flto", "-O2 -gdwarf-4"] {
        let fixture = Fixture::build("calls.c", &format!("gcc -g {level}"));
        assert_hits(&fixture, &[C_ANYWHERE, C_EXACT].concat());
    }
}

#[test]
fn c_with_clang() {
    assert_hits(&Fixture::build("calls.c", "clang -g"), &[C_ANYWHERE, C_EXACT].concat());
    assert_hits(&Fixture::build("calls.c", "clang -g -O2"), C_ANYWHERE);
    let rolled = Fixture::build("calls.c", "clang -g -O2 -fno-unroll-loops");
    assert_hits(&rolled, &[("inner", 7), ("split", 3), (":body", 5), (":macro", 5)]);
}

#[test]
fn clones_and_pieces_without_debug_information() {
    let fixture = Fixture::build("calls.c", "gcc -O2");
    let symbols = fixture.run("nm program");
    assert!(["cloned.", "with_cold_part.cold"].iter().all(|name| symbols.contains(name)));
    assert_hits(&fixture, &[("cloned", 2), ("with_cold_part", 1), ("puts@plt", 1)]);
    assert_eq!(fixture.open().sites_of_function("with_cold_part").len(), 1);
}

#[test]
fn an_ifunc_stops_in_the_call_and_not_in_the_resolver() {
    for command in ["gcc -g", "gcc -g -static"] {
        let fixture = Fixture::build("calls.c", command);
        let process = Process::start(&fixture, "");
        let program = process.program();
        let sites = program.sites_of_function("strlen");
        let resolvers = program.symbols_named("strlen");
        let counts = process.count(sites.iter().map(|site| site.address));
        let mut hit = counts.iter().filter(|(_, count)| **count > 0).map(|(address, _)| *address);
        assert!(hit.clone().next().is_some(), "{command}");
        assert!(hit.all(|address| resolvers.iter().all(|it| !it.range.contains(address))));
    }
}

const CPP_BY_SYMBOL: &[(&str, usize)] = &[
    ("ns::K::f", 3),
    ("K::f", 3),
    ("s::K::f", 0),
    ("::K::f", 0),
    ("f(int)", 2),
    ("K::f(const char *)", 1),
    ("ns::K::f(char const*) const", 1),
    ("_ZN2ns1K1fEi", 2),
    ("K::K", 1),
    ("K::~K", 1),
    ("K::operator<", 1),
    ("K::operator()", 1),
    ("K::operator long", 1),
    ("twice", 3),
    ("ns::twice<int>", 2),
    ("twice<double>(double)", 1),
    ("Box::get", 2),
    ("Box<char>::get", 1),
    ("ns::tagged", 1),
    ("hidden", 2),
    ("hidden(double)", 1),
];

#[test]
fn cpp_names() {
    let lines = [
        (":twice", 3),
        (":template-body", 2),
        (":template-last", 1),
        (":lambda-first", 2),
        (":after-lambda", 1),
        (":second-call", 1),
    ];
    for command in ["g++ -g", "g++ -g -O2", "clang++ -g", "clang++ -g -O2"] {
        assert_hits(&Fixture::build("names.cpp", command), &[CPP_BY_SYMBOL, &lines].concat());
    }
    assert_hits(&Fixture::build("names.cpp", "g++"), CPP_BY_SYMBOL);
}

#[test]
fn rust_names() {
    for options in ["", "-O", "-Csymbol-mangling-version=v0"] {
        let fixture = Fixture::build("shapes.rs", &format!("rustc -g {options}"));
        let expected = [
            ("shapes::geometry::Square::new", 1),
            ("Square::new", 1),
            ("area", 3),
            ("Square::area", 2),
            ("Shape::area", 3),
            ("<Circle as Shape>::area", 1),
            ("generic", 4),
            ("shapes::generic<u32>", 3),
            ("generic::<String>", 1),
            ("always_inlined", 1),
            (":generic", 4),
            (":sum", 1),
            (":only-a-call", 1),
            (":body", 3),
        ];
        assert_hits(&fixture, &expected);
        let [main] = &fixture.open().sites_of_function("main")[..] else { panic!("{options}") };
        assert_eq!(main.statement.as_ref().unwrap().scopes[0].name(), "shapes::main");
    }
}

#[test]
fn prologues_end_where_gdb_says() {
    for command in [
        "gcc -g",
        "gcc -g -fstack-protector-all",
        "gcc -g -O2",
        "gcc -g -gno-record-gcc-switches",
        "gcc -g -O2 -gno-record-gcc-switches",
        "clang -g",
    ] {
        let fixture = Fixture::build("calls.c", command);
        let program = fixture.open();
        for name in ["main", "loops", "branches"] {
            let said = fixture.run(&format!("gdb -nx -batch -ex 'break {name}' program"));
            let [site] = &program.sites_of_function(name)[..] else { panic!("{command}: {name}") };
            let line = &site.statement.as_ref().unwrap().line;
            let (address, file) = (site.address - BIAS, &line.file.name);
            let ours =
                format!("Breakpoint 1 at {address:#x}: file {file}, line {}.\n", line.number);
            assert_eq!(ours, said, "{command}: {name}");
        }
    }
}

#[test]
fn discarded_code_has_no_sites() {
    for command in ["gcc", "gcc -fuse-ld=gold", "gcc -Wl,-z,noseparate-code -gdwarf-4", "clang"] {
        let command = format!("{command} -g -ffunction-sections -Wl,--gc-sections");
        let fixture = Fixture::build("calls.c", &command);
        let program = fixture.open();
        assert!(program.sites_of_function("discarded").is_empty(), "{command}");
        let main = program.sites_of_function("main");
        assert_eq!(fixture.sites(&program, ":discarded")[0].address, main[0].address, "{command}");
        assert!(program.row_at(BIAS + 8).is_none(), "{command}");
    }
}
