//! Damaged files give errors and gaps, never a panic or a hang.

use std::fs::{self, File};
use std::ops::Range;
use std::rc::Rc;

use object::{Object, ObjectSection};
use retake_symbols::{Category, Loaded, Memory, Module, Program, gimli};
use retake_trace_format::Registers;

use crate::fixture::{BIAS, Fixture, warnings};

fn sections(bytes: &[u8]) -> Vec<(String, Range<usize>)> {
    let file = object::read::elf::ElfFile64::<object::Endianness>::parse(bytes).unwrap();
    let sections = file.sections().filter_map(|section| {
        let (start, length) = section.file_range().filter(|(_, length)| *length > 0)?;
        Some((section.name().ok()?.to_owned(), start as usize..(start + length) as usize))
    });
    sections.collect()
}

fn overwrite(fixture: &Fixture, section: &str, offset: usize, with: &[u8]) {
    let mut bytes = fs::read(fixture.path("program")).unwrap();
    let (_, range) = sections(&bytes).into_iter().find(|(name, _)| name == section).unwrap();
    bytes[range][offset..][..with.len()].copy_from_slice(with);
    fs::write(fixture.path("program"), bytes).unwrap();
}

/// Memory full of addresses in the program, and of any other numbers.
struct Noise(fastrand::Rng);

impl Memory for Noise {
    fn read(&mut self, _: u64, buffer: &mut [u8]) -> usize {
        for word in buffer.chunks_mut(8) {
            let value =
                if self.0.bool() { BIAS + self.0.u64(0x1000..0x1800) } else { self.0.u64(..) };
            word.copy_from_slice(&value.to_le_bytes()[..word.len()]);
        }
        buffer.len()
    }
}

/// Asks every kind of question, and returns how many sites were found.
fn exercise(program: &Program, source: &str, noise: &mut Noise) -> usize {
    let mut sites = program.sites_of_line(source, 17);
    for name in ["main", "inner", "K::f(int)", "twice", "puts"] {
        sites.extend(program.sites_of_function(name));
        program.symbols_named(name);
    }
    for (die, _) in [Category::Type, Category::Variable].map(|it| program.find(it, "K")).concat() {
        for member in die.children() {
            member.reference(gimli::DW_AT_type).map(|it| (it.qualified_name(), it.declared()));
        }
    }
    program.complete("in", 10);
    for pc in (BIAS + 0x1000..BIAS + 0x1800).step_by(29) {
        let _ = (program.row_at(pc), program.symbol_at(pc), program.cfa_rule(pc));
        program.function_at(pc).map(|it| (it.body(), it.statements().len()));
        program.scopes_at(pc).iter().for_each(|it| _ = (it.name(), it.call_line()));
        let registers = Registers { pc, gpr: [noise.0.u64(..); 16], ..Registers::default() };
        let frame = program.innermost_frame(&registers, None, noise);
        std::iter::successors(Some(frame), |it| program.caller(it, noise).ok()?).take(5).count();
    }
    sites.len()
}

#[test]
fn random_damage() {
    for (source, command, afterwards, victim) in [
        ("calls.c", "gcc -g -O2", "", "program"),
        ("calls.c", "clang -g -O2 -fno-asynchronous-unwind-tables", "", "program"),
        ("calls.c", "gcc -g -O2 -gz", "", "program"),
        ("calls.c", "gcc -gdwarf-4 -O2 -gsplit-dwarf", "dwp -e program; rm *.dwo", "program.dwp"),
        ("names.cpp", "g++ -g -O2 -fdebug-types-section", "", "program"),
    ] {
        let fixture = Fixture::build(source, command);
        fixture.run(afterwards);
        let whole = fs::read(fixture.path(victim)).unwrap();
        let mut targets: Vec<_> = sections(&whole).into_iter().map(|(_, range)| range).collect();
        targets.extend([0..0x200, whole.len() - 0x200..whole.len()]);
        let mut found = 0;
        for seed in 0..150 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut bytes = whole.clone();
            for _ in 0..random.usize(1..40) {
                let target = random.choice(&targets).unwrap().clone();
                let at =
                    if random.bool() { random.usize(target) } else { random.usize(..whole.len()) };
                let value = [0, 0xff, random.u8(..)][random.usize(..3)];
                bytes[at..]
                    .iter_mut()
                    .take([1, 1, 8][random.usize(..3)])
                    .for_each(|it| *it = value);
            }
            fs::write(fixture.path(victim), bytes).unwrap();
            let path = fixture.path("program");
            if let Ok(module) = Module::open(File::open(&path).unwrap(), &path, &Rc::default()) {
                let program = Program { modules: vec![Loaded { module, bias: BIAS }] };
                found += exercise(&program, source, &mut Noise(random));
                assert!(!warnings(&program).concat().contains(char::is_control));
            }
        }
        assert!(found > 0, "{command}");
    }
}

#[test]
fn damage_spoils_one_unit() {
    // The version in the header, and then the first entry.
    for offset in [4, 12] {
        let fixture = Fixture::build("calls.c", "gcc -g");
        fixture
            .run("echo 'int other(void) { return 1; }' >a.c; gcc -gdwarf-5 a.c calls.c -o program");
        overwrite(&fixture, ".debug_info", offset, &[0x7f]);
        let program = fixture.open();
        assert!(program.sites_of_function("other")[0].statement.is_none());
        assert!(program.sites_of_function("loops")[0].statement.is_some());
        assert!(matches!(&warnings(&program)[..], [only] if only.contains("damaged")));
        program.find(Category::Function, "other");
        assert!(warnings(&program).is_empty());
    }
}

#[test]
fn damaged_lines_leave_the_entries() {
    let fixture = Fixture::build("calls.c", "gcc -g");
    overwrite(&fixture, ".debug_line", 4, &[0x7f]);
    assert_eq!(fixture.open().find(Category::Variable, "origin").len(), 1);
}

#[test]
fn an_entry_that_is_its_own_origin() {
    let fixture = Fixture::build("calls.c", "gcc -g -O2");
    let listing = fixture.run("readelf --debug-dump=info program");
    let number = |text: &str| usize::from_str_radix(text.split('>').next().unwrap(), 16).unwrap();
    let mut lines = listing.lines().skip_while(|line| !line.contains("DW_TAG_inlined_subroutine"));
    let entry = number(lines.next().unwrap().split('<').nth(2).unwrap());
    let origin = lines.find(|line| line.contains("DW_AT_abstract_origin")).unwrap();
    let origin = number(origin.split('<').nth(1).unwrap());
    overwrite(&fixture, ".debug_info", origin, &(entry as u32).to_le_bytes());
    assert!(exercise(&fixture.open(), "calls.c", &mut Noise(fastrand::Rng::with_seed(0))) > 0);
}

#[test]
fn a_section_that_claims_a_terabyte() {
    let fixture = Fixture::build("calls.c", "gcc -g -gz");
    overwrite(&fixture, ".debug_info", 8, &(1u64 << 40).to_le_bytes());
    let program = fixture.open();
    assert_eq!(program.sites_of_function("loops").len(), 1);
    assert!(warnings(&program)[0].contains("too many"));
}

#[test]
fn a_debug_file_that_is_a_pipe() {
    let fixture = Fixture::build("calls.c", "gcc -g -gsplit-dwarf");
    fixture.run("name=$(echo *.dwo); rm $name; mkfifo $name program.dwp");
    assert_eq!(fixture.open().sites_of_function("loops").len(), 1);
}

#[test]
fn a_file_that_is_no_program() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
    let error = Module::open(File::open(path).unwrap(), path.as_ref(), &Rc::default()).err();
    assert!(error.unwrap().to_string().contains("not an ELF file"));
}
