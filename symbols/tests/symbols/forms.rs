//! Every form in which debug information comes gives the same answers.

use std::env;

use retake_symbols::{Category, Language, Program, SourceMap, gimli};

use crate::fixture::{BIAS, Fixture, load, run_again, warnings};

const SEPARATE: &str = "objcopy --only-keep-debug program program.debug; strip program";
const LINK: &str = "objcopy --add-gnu-debuglink=program.debug program";

fn assert_described(fixture: &Fixture, program: &Program) {
    let command = &fixture.command;
    let sites = program.sites_of_function("ns::twice<double>");
    let [site] = &sites[..] else { panic!("{command}: {sites:?} {:?}", warnings(program)) };
    let statement = site.statement.as_ref().expect(command);
    assert_eq!(statement.line.file.path, fixture.path("names.cpp"), "{command}");
    let scope = statement.scopes.last().unwrap();
    assert_eq!((&scope.name()[..], scope.language()), ("ns::twice<double>", Language::Cpp));
    assert_eq!(scope.declared().expect(command).number, fixture.line("twice") - 2, "{command}");
    let lines = fixture.sites(program, ":twice").into_iter().filter_map(|site| site.statement);
    let lines = lines.filter(|it| it.scopes.last() == Some(scope)).map(|it| it.line.number);
    assert!(lines.eq([fixture.line("twice")]), "{command}");

    let only = |category, name| {
        let found = program.find(category, name);
        assert_eq!(found.len(), 1, "{command}: {name}");
        found[0].0.clone()
    };
    let class = only(Category::Type, "K");
    let nested = class.children().into_iter().find(|it| it.name().as_deref() == Some("nested"));
    let nested = nested.expect(command).reference(gimli::DW_AT_type).expect(command);
    assert_eq!(nested.qualified_name().unwrap(), "ns::K::Nested", "{command}");
    assert_eq!(nested.unsigned(gimli::DW_AT_byte_size), Some(8), "{command}");
    assert_eq!(only(Category::Variable, "instances").qualified_name().unwrap(), "ns::K::instances");
    only(Category::Enumerator, "ns::first_plain");
    only(Category::Enumerator, "Scoped::first_scoped");
    assert!(program.find(Category::Enumerator, "ns::first_scoped").is_empty());
    assert_eq!(warnings(program), [""; 0], "{command}");
}

fn assert_forms(forms: &[(&str, &str)]) {
    for (command, afterwards) in forms {
        let fixture = Fixture::build("names.cpp", command);
        fixture.run(afterwards);
        assert_described(&fixture, &fixture.open());
    }
}

#[test]
fn versions_and_type_units() {
    assert_forms(&[
        ("g++ -O2 -gdwarf-4 -fdebug-types-section", ""),
        ("g++ -O2 -gdwarf-5 -fdebug-types-section", ""),
        ("g++ -O2 -g -gdwarf64", ""),
        ("g++ -O2 -g -flto", ""),
        ("clang++ -O2 -gdwarf-4 -fdebug-types-section", ""),
        ("clang++ -O2 -gdwarf-5", ""),
    ]);
}

#[test]
fn compressed() {
    let fixture = Fixture::build("names.cpp", "g++ -g");
    // binutils has had zstd since 2.40.
    let offered = fixture.run("cp program plain; objcopy --help");
    for method in ["zlib", "zlib-gnu", "zstd"].into_iter().filter(|it| offered.contains(it)) {
        fixture.run(&format!("objcopy --compress-debug-sections={method} plain program"));
        assert_described(&fixture, &fixture.open());
    }
}

#[test]
fn split() {
    assert_forms(&[
        ("g++ -O2 -gdwarf-4 -gsplit-dwarf", ""),
        ("g++ -O2 -gdwarf-5 -gsplit-dwarf -fdebug-types-section", ""),
        ("g++ -O2 -gdwarf-4 -gsplit-dwarf -fdebug-types-section", "dwp -e program; rm *.dwo"),
        ("clang++ -O2 -gdwarf-5 -gsplit-dwarf", ""),
        ("clang++ -O2 -gdwarf-4 -gsplit-dwarf", "dwp -e program; rm *.dwo"),
    ]);
    for form in ["packed", "unpacked", "packed -Cdwarf-version=5"] {
        let fixture = Fixture::build("shapes.rs", &format!("rustc -g -Csplit-debuginfo={form}"));
        let program = fixture.open();
        let site = program.sites_of_function("Square::area").remove(0);
        let name = "<shapes::geometry::Square as shapes::geometry::Shape>::area";
        assert_eq!(site.statement.unwrap().scopes[0].name(), name, "{form}");
        assert_eq!(program.find(Category::Variable, "geometry::SIDES").len(), 1, "{form}");
    }
}

#[test]
fn a_missing_dwo_leaves_lines_and_is_found_by_the_map() {
    let fixture = Fixture::build("names.cpp", "g++ -g -gsplit-dwarf");
    fixture.run("mkdir moved; mv *.dwo moved");
    let program = fixture.open();
    let site = program.sites_of_function("twice<int>").remove(0);
    assert_eq!(site.statement.unwrap().line.file.name, "names.cpp");
    assert!(matches!(&warnings(&program)[..], [only] if only.contains(".dwo")));
    let rules = vec![(fixture.path(""), fixture.path("moved"))];
    assert_described(&fixture, &fixture.open_with(SourceMap::new(rules)));
}

#[test]
fn separate_and_shared_files() {
    assert_forms(&[
        ("g++ -g", &format!("{SEPARATE}; {LINK}")),
        (
            "g++ -g -Wl,--build-id=none",
            &format!("{SEPARATE}; {LINK}; mkdir .debug; mv *.debug .debug"),
        ),
        ("g++ -g -O2", "cp program other; dwz -m shared program other"),
        ("g++ -g -O2", "cp program other; dwz -5 -m shared program other"),
    ]);
}

#[test]
fn a_debug_file_of_another_build_is_refused() {
    for command in ["gcc -g -Wl,--build-id", "gcc -g -Wl,--build-id=none"] {
        let fixture = Fixture::build("calls.c", command);
        fixture.run(&format!("{SEPARATE}; {LINK}; {command} -O1 calls.c -o program.debug"));
        let program = fixture.open();
        assert!(program.sites_of_function("loops").is_empty());
        assert!(matches!(&warnings(&program)[..], [only] if only.contains("another build")));
    }
}

#[test]
fn by_build_id() {
    const PROGRAM: &str = "RETAKE_FIXTURE";
    if let Some(program) = env::var_os(PROGRAM) {
        let program = Program { modules: vec![load(program.as_ref(), BIAS, SourceMap::default())] };
        return assert!(program.sites_of_function("loops")[0].statement.is_some());
    }
    let fixture = Fixture::build("calls.c", "gcc -g -Wl,--build-id=0x0123456789");
    fixture.run(SEPARATE);
    fixture.run("mkdir -p debug/.build-id/01; mv program.debug debug/.build-id/01/23456789.debug");
    let folders = env::join_paths(["none", "debug"].map(|it| fixture.path(it))).unwrap();
    let program = fixture.path("program");
    run_again(
        "forms::by_build_id",
        &[(PROGRAM, program.as_ref()), ("RETAKE_DEBUG_PATH", &folders)],
    );
}

#[test]
fn stripped_code_has_stubs_and_bounds() {
    for options in ["", "-fcf-protection -Wl,-z,ibtplt", "-Wl,-z,now", "-fuse-ld=gold"] {
        let fixture = Fixture::build("calls.c", &format!("gcc -O1 {options}"));
        let loops = fixture.open().symbols_named("loops")[0].range;
        let listing = fixture.run("strip program; objdump -d program");
        let program = fixture.open();
        let function = program.function_at(loops.start + 3).unwrap();
        assert_eq!((&function.name, &function.ranges[..]), (&None, &[loops][..]));
        let stubs = listing.lines().filter_map(|it| it.strip_suffix("@plt>:")?.split_once(" <"));
        assert!(stubs.clone().count() >= 4);
        for (address, name) in stubs {
            let address = u64::from_str_radix(address, 16).unwrap() + BIAS;
            let stub = program.function_at(address + 1).unwrap();
            let expected = (Some(format!("{name}@plt")), address, true);
            assert_eq!((stub.name.clone(), stub.entry, stub.is_stub), expected, "{options}");
            assert_eq!(program.sites_of_function(name)[0].address, address);
        }
    }
}

#[test]
fn symbols_files_and_completions() {
    let fixture = Fixture::build("names.cpp", "g++ -g -O2");
    let program = fixture.open();
    let [counter] = &program.symbols_named("ns::counter")[..] else { panic!() };
    assert_eq!(program.symbols_named("_ZN2ns7counterE"), std::slice::from_ref(counter));
    assert_eq!(program.symbol_at(counter.range.start + 3).as_ref(), Some(counter));
    assert_eq!(program.symbols_named("with_lambda")[0].name, "with_lambda(int)");
    assert!(program.symbols_named("counter").is_empty());
    assert_eq!(program.source_files("bits/basic_string.h").len(), 1);
    assert!(program.source_files("ames.cpp").is_empty());
    assert_eq!(program.complete("with_l", 9), ["with_lambda"]);
    assert_eq!(program.complete("ns::tw", 9), ["ns::twice<double>", "ns::twice<int>"]);
    assert_eq!(program.complete("names.", 9), ["names.cpp"]);
    assert_eq!(program.complete("hidd", 9), ["hidden"]);
}

#[test]
fn with_line_tables_alone() {
    let fixture = Fixture::build("shapes.rs", "rustc -O -Cdebuginfo=line-tables-only");
    let program = fixture.open();
    let [main] = &program.sites_of_function("main")[..] else { panic!() };
    assert_eq!(program.scopes_at(main.address)[0].name(), "shapes::main");
    let [new] = &program.sites_of_function("geometry::Square::new")[..] else { panic!() };
    assert_eq!(new.statement.as_ref().unwrap().line.file.name, "shapes.rs");
    assert_eq!(fixture.sites(&program, ":only-a-call").len(), 1);
}
