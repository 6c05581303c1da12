//! The debugger's commands, with the expressions, locations and formats within them.

use super::mutate::{self, pick, word};
use super::{behaves, campaign};
use crate::harness::{Run, Sandbox};
use fastrand::Rng;
use std::fs::File;

/// `E` stands for an expression, `L` for a location, and `N` for a number.
const COMMANDS: &str = "print E|print E|print E|print E|print E|p/x E|p/c E|p/f E|p/t E|p/a E|p/s E|p/r E\
    |ptype E|whatis E|display/x E|undisplay|undisplay N|set $v = E|set var $w = E|info symbol E\
    |x/Nxg E|x/Ns E|x/Ni $pc|x/-Nb E|x|list L|list N,N|list -|list L,L|info line L|disassemble\
    |disassemble /rs E|disassemble $pc,+N|disassemble E,E|break L|break L if E|tbreak L thread N|clear L\
    |condition N E|ignore N N|delete N|delete N-N|disable N|enable|watch E|watch -l E if E|rwatch E\
    |info breakpoints N|catch throw|handle SIGABRT N nostop|bt N|bt full -N|frame N|frame function L\
    |up N|down N|thread N|thread apply all p E|thread apply N N bt|info registers rax xmm0|info locals\
    |info frame|echo a\\n\\033\\x|help info|help set|set search-limit N|bookmark mark|process N|failures N";
/// They are undone, so that the variables stay in scope.
const MOTIONS: &str = "next|step|finish|reverse-next|reverse-step|rsi 3|continue|rc|until L|advance L\
    |reverse-until L|goto N:N:N|goto mark|last-write E|goto-output -n N walked";
const WORDS: &str =
    "( ) [ ] { } < > * & - ! . -> .. :: , ? : @ = / $ $$ if thread -l 0x 1e999 operator";
const TYPES: [&str; 12] = [
    "int",
    "unsigned char",
    "long double",
    "float",
    "void *",
    "char **",
    "__int128",
    "bool",
    "int[3]",
    "u8",
    "*const i64",
    "struct Item &",
];
const LITERALS: &str = r#"0 1 -1 63 64 200 2147483648 0x8000000000000000 0xffffffffffffffff 1.5 1e308 7u8 'a'
    '\xff' "text" "é\777" true nullptr $ $$2 $1 $v $pc $sp $eax $eflags $xmm0 $ymm1.v8_float $st0"#;
const BINARY: &str = "+ - * / % << >> & | ^ && || == != < >= , @";
const METHODS: &str =
    "size() len() front() back() at(1) get() value() unwrap() c_str() empty() 0 1 x id";
const LINES_IN_A_CASE: usize = 150;

struct Scene {
    /// What makes `./program`, from the root of the repository.
    build: &'static str,
    stop: &'static str,
    names: &'static str,
    locations: &'static str,
}

/// The quick run has the first alone, as the others are slow to compile.
const SCENES: [Scene; 3] = [
    Scene {
        build: "musl-gcc -static -g $root/testprogs/debugging/walk.c",
        stop: "walk.c:70",
        names: "total argc argv sink escape chosen factorial classify main",
        locations: "main factorial twice walk.c:30 29 +1 -1 *main *$pc+1 walk.c:classify 'leave'",
    },
    Scene {
        build: "g++ -std=c++17 -static -g $root/symbols/values/tests/fixtures/classes.cpp",
        stop: "shop::Till::sell",
        names: "brief view numbers truths items rows deque list ages hashed unique shared some either \
            tuple in_map diamond both this item count note twice",
        locations: "shop::Till::sell twice(int) Till::plus(int)const ::main Item::~Item operator() f<long>",
    },
    Scene {
        build: "rustc -g $root/symbols/values/tests/fixtures/owned.rs",
        stop: "Worker::work",
        names: "self index step self.done self.queue self.name self.colour LIMIT twice Some(3) None",
        locations: "main Worker::work <Worker>::work owned::twice owned.rs:30 {closure#0}",
    },
];

impl Scene {
    fn expression(&self, dice: &mut Rng, depth: u32) -> String {
        if depth == 0 {
            let words = pick(dice, &[self.names, LITERALS]);
            return word(dice, words).into();
        }
        let [a, b] = [depth - 1, dice.u32(..depth)].map(|depth| self.expression(dice, depth));
        match dice.u8(..14) {
            0..=3 => format!("({a} {} {b})", word(dice, BINARY)),
            4 => format!("{}{a}", word(dice, "- ! ~ * & sizeof")),
            5 => format!("({}){a}", pick(dice, &TYPES)),
            6 => format!("({a} as {})", pick(dice, &TYPES)),
            7 => format!("{{{}}}{a}", pick(dice, &TYPES)),
            8 | 9 => format!("{a}[{b}]"),
            10 => format!("{a}[{b}..{}]", word(dice, LITERALS)),
            11 => format!("{a}.{}", word(dice, METHODS)),
            12 => format!("{}({a}, {b})", word(dice, "strcmp $_streq strncmp twice")),
            _ => format!("({a} ? {b} : $v++)"),
        }
    }

    fn line(&self, dice: &mut Rng) -> String {
        let moves = dice.u8(..12) == 0;
        let forms: Vec<_> = if moves { MOTIONS } else { COMMANDS }.split('|').collect();
        let form = pick(dice, &forms);
        let mut fill = |letter| match letter {
            'E' => self.expression(dice, dice.clone().u32(..4)),
            'L' => word(dice, self.locations).into(),
            'N' if dice.bool() => dice.u8(..4).to_string(),
            'N' => mutate::number(dice, 1).to_string(),
            _ => letter.to_string(),
        };
        let line: String = form.chars().map(&mut fill).collect();
        match moves {
            true => format!("{line}\ngoto scene"),
            false => mutate::some_text(dice, &line, WORDS, pick(&mut dice.clone(), &[0, 0, 3])),
        }
    }
}

#[test]
fn commands_and_expressions() {
    let sandbox = Sandbox::new();
    let scenes = if super::seconds().is_some() { &SCENES } else { &SCENES[..1] };
    for (number, Scene { build, .. }) in scenes.iter().enumerate() {
        let root = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
        let script = format!("{build} -o program; record -o trace{number} ./program");
        // rustup needs its home.
        let mut shell = sandbox.command("sh");
        let kept = std::env::vars_os().filter(|(name, _)| name == "HOME" || name == "RUSTUP_HOME");
        let tools = std::path::Path::new(env!("CARGO")).with_file_name("").display().to_string();
        shell.args(["-ec", &format!("PATH=$PATH:{tools}; {script}")]).env("root", root).envs(kept);
        shell.run().exits(0);
    }
    let tally = campaign(&sandbox, 10, |dice| {
        let number = dice.usize(..scenes.len());
        let scene = &scenes[number];
        let lines: Vec<_> = (0..LINES_IN_A_CASE).map(|_| scene.line(dice)).collect();
        let mut file = lines[..3].join(pick(dice, &["\n", "\r\n", "\\\n"])).into_bytes();
        mutate::bytes(dice, &mut file);
        sandbox.write("file", [pick(dice, &[&b""[..], b"\xff\xfe", b"\xfe\xff"]), &file].concat());
        let start = format!("tbreak {}\ncontinue\nbookmark scene\nsource file\n", scene.stop);
        sandbox.write("typed", start + &lines.join("\n"));
        let typed = File::open(sandbox.path("typed")).unwrap();
        let outcome = behaves(sandbox.replay(&["-q", &format!("./trace{number}")]).stdin(typed))?;
        Ok(if outcome.text().contains("$1 = ") { "values" } else { "no values" }.into())
    });
    assert!(tally.contains_key("values"));
}
