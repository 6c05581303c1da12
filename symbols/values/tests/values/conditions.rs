//! A compiled condition has to compute what the evaluator does.

use crate::inferior::Inferior;
use fastrand::Rng;
use retake_symbols::{Frame, Memory};
use retake_translator::probes::{Op, extend};
use retake_values::{Context, Target, Variable};

struct NoMemory;

impl Memory for NoMemory {
    fn read(&mut self, address: u64, _: &mut [u8]) -> usize {
        panic!("the compiler read memory at {address:#x}")
    }
}

impl Target for NoMemory {}

fn compile(inferior: &Inferior, text: &str) -> Result<Option<Vec<Op>>, String> {
    let frame = Frame { pc: inferior.frame.pc, is_exact: true, ..Frame::default() };
    let (program, scopes) = (&inferior.program, &inferior.program.scopes_at(frame.pc));
    Context { program, frame: &frame, scopes, target: &mut NoMemory }
        .compile_condition(text)
        .map_err(|error| error.0)
}

/// The replay runtime's interpreter cannot be linked here, as it is freestanding.
fn run(inferior: &mut Inferior, code: &[Op]) -> Option<u64> {
    let (mut stack, mut next) = (Vec::<u64>::new(), 0);
    while let Some(op) = code.get(next) {
        next += 1;
        let word = match *op {
            Op::Constant(word) => word,
            Op::Register(register) => inferior.frame.gpr[register as usize].unwrap(),
            Op::Pc => inferior.frame.pc,
            Op::Load(size) => {
                let mut bytes = [0; 8];
                let count = inferior.read(stack.pop().unwrap(), &mut bytes[..size.into()]);
                (count == size.into()).then_some(u64::from_le_bytes(bytes))?
            }
            Op::SignExtend(bits) => extend(stack.pop().unwrap(), bits, true),
            Op::ZeroExtend(bits) => extend(stack.pop().unwrap(), bits, false),
            Op::Not => (stack.pop().unwrap() == 0).into(),
            Op::Binary(binary) => {
                let right = stack.pop().unwrap();
                binary.apply(stack.pop().unwrap(), right)?
            }
            Op::Pick(depth) => stack[stack.len() - 1 - usize::from(depth)],
            Op::Jump(target) | Op::JumpIf(target) => {
                if matches!(op, Op::Jump(_)) || stack.pop().unwrap() != 0 {
                    next = target.into();
                }
                continue;
            }
            _ => panic!("{op:?} is not expected"),
        };
        stack.push(word);
    }
    assert_eq!(stack.len(), 1);
    stack.pop()
}

/// Whether it could be compiled.
#[track_caller]
fn agrees(inferior: &mut Inferior, text: &str) -> bool {
    let text = &format!("(long)({text})");
    let Some(code) = compile(inferior, text).unwrap() else { return false };
    let evaluated = inferior
        .with(|context| context.evaluate(text).and_then(|value| context.as_address(&value)));
    assert_eq!(run(inferior, &code), evaluated.clone().ok(), "{text}: {evaluated:?}");
    true
}

fn expression(random: &mut Rng, leaves: &[&str], depth: u32) -> String {
    const BINARY: &str = "+ - * / % << >> & | ^ == != < <= > >= && ||";
    const TYPES: &str =
        "char,unsigned char,short,unsigned short,int,unsigned,long,unsigned long,bool";
    let pick = |random: &mut Rng, list: &str, separator| {
        random.choice(list.split(separator).collect::<Vec<_>>()).unwrap().to_string()
    };
    if depth == 0 {
        return random.choice(leaves).unwrap().to_string();
    }
    let [a, b, c] = [(); 3].map(|()| {
        let depth = random.u32(..depth);
        expression(random, leaves, depth)
    });
    match random.u8(..10) {
        0 => format!("{}({a})", pick(random, "- + ! ~", ' ')),
        1 => format!("({})({a})", pick(random, TYPES, ',')),
        2 => format!("({a} ? (long)({b}) : (long)({c}))"),
        _ => format!("({a} {} {b})", pick(random, BINARY, ' ')),
    }
}

fn check_random(build: &str, marker: &str, leaves: &str) {
    let mut inferior = Inferior::at(build, marker);
    let leaves: Vec<_> = leaves.split_whitespace().collect();
    let mut random = Rng::with_seed(7);
    for _ in 0..1500 {
        let text = expression(&mut random, &leaves, 3);
        assert!(agrees(&mut inferior, &text), "{build}: {text} is not compiled");
    }
}

#[test]
fn random_conditions_agree_in_c() {
    let leaves = "0 1 -1 3 31 64 0x80000000 5000000000 'a' tiny byte little unsigned_little number zero natural big
        lowest huge yes colour below BLUE bits.low bits.negative bits.flag bits.wide bits.access packed.number
        packed.across mixed.b grid[1][zero] points[yes].y head->next->value third.next->value *head->name
        (head==&second) (&points[2]-points) *(counting+byte) (*row)[1] sizeof(bits) count by_value.y label[0]
        shadowed calls $rax $ecx $ah (long)$sp (long)$pc (long)add";
    for build in ["gcc -O0", "gcc -O2", "clang -O0"] {
        check_random(&format!("{build} plain.c other.c"), "inside", leaves);
    }
}

#[test]
fn random_conditions_agree_in_cpp() {
    let leaves = "1 -2 true size shop::SECOND cash count item.id both.two second->two numbers[1] numbers[count+1]
        numbers.size() coins[0] rows[1][1] items[1].id (this!=nullptr)";
    check_random("g++ -std=c++17 classes.cpp", "inside", leaves);
}

#[test]
fn random_conditions_agree_in_rust() {
    let leaves =
        "1 200u8 -1 true index step *step self.done[index] self.done[2] self.done.len() LIMIT
        (self.colour==Colour::Red)";
    check_random("rustc owned.rs", "method", leaves);
}

#[test]
fn optimised_locations_agree_at_every_instruction() {
    for build in ["gcc -O2 optimised.c", "clang -O2 optimised.c"] {
        let mut inferior = Inferior::start(build);
        inferior.run_to("*scatter");
        let function = inferior.program.function_at(inferior.frame.pc).unwrap();
        let mut compiled = 0;
        while function.ranges.iter().any(|range| range.contains(inferior.frame.pc)) {
            let variables =
                inferior.with(|context| [context.arguments(), context.locals()].concat());
            for name in variables.iter().map(Variable::name) {
                compiled += u32::from(agrees(
                    &mut inferior,
                    if name == "pair" { "pair.second" } else { &name },
                ));
            }
            inferior.advance("nexti");
        }
        assert!(compiled > 100, "{build}: {compiled}");
    }
}

#[test]
fn mistakes_are_reported_and_the_rest_is_left_to_the_debugger() {
    let inferior = Inferior::at(crate::c::BUILD, "inside");
    for text in
        ["doubles[0] > 1", "wide", "per_thread", "add(1, 2)", "$x == 1", "strcmp(label, \"a\")"]
    {
        assert_eq!(compile(&inferior, text), Ok(None), "{text}");
    }
    let mistakes = [
        ("1.5 < absent", "No symbol"),
        ("head->absent", "no member"),
        ("count ==", "syntax"),
        ("count = 1", "`=='"),
    ];
    for (text, message) in mistakes {
        assert!(compile(&inferior, text).unwrap_err().contains(message), "{text}");
    }
}
