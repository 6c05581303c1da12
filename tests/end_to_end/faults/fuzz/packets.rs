//! Conversations with the gdb server: bad framing, bad packets, and conditions of random bytecode.

use super::mutate::{self, pick};
use super::{Finding, campaign, judge, limited};
use crate::harness::{Build, Run, Sandbox};
use fastrand::Rng;
use std::io::Write;

/// `@` stands for an address in the program, `%` for a thread, and `<...>` for that text in hex.
const PACKETS: &str = "? ! g p10 p28 P0=0100000000000000 P10=0010400000000000 G00 m@,8 M@,2:abcd X@,2:}]a \
    c s bc bs c@ C0b S0b vCont;c vCont;s:%;c vCont;r@,@:% vCont;C1e:% vCont? Hg% Hc% Hg0 T% vRun; \
    Z0,@,1 z0,@,1 Z1,@,1 Z2,@,4 z2,@,4 Z3,@,8 Z4,@,100 QPassSignals:e;1e QStartNoAckMode \
    qSupported:multiprocess+ qC qfThreadInfo qGetTLSAddr:%,0,@ qXfer:features:read:target.xml:0,fff \
    qXfer:auxv:read::0,10 qXfer:exec-file:read::0,10 qXfer:libraries-svr4:read::0,fff \
    qXfer:threads:read::0,fff qXfer:siginfo:read::0,80 vFile:open:<PROGRAM>,0,0 vFile:pread:0,10,0 \
    vFile:fstat:0 vFile:close:0 qRcmd,<when> qRcmd,<goto_end> qRcmd,<goto_start> qRcmd,<goto_0:900:401000+1>";
const WORDS: &str = ", : ; . - -1 p X } * 0 ff ffffffffffffffff";
const PACKETS_IN_A_CASE: usize = 100;

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn framed(body: &str) -> Vec<u8> {
    format!("${body}#{:02x}", body.bytes().fold(0u8, u8::wrapping_add)).into()
}

/// Valid operations with any operands, so that they get past the translation and are compiled.
fn bytecode(dice: &mut Rng) -> Vec<u8> {
    let (mut code, mut starts) = (Vec::new(), Vec::new());
    for _ in 0..pick(dice, &[2, 5, 12, 60]) {
        starts.push(code.len() as u8);
        match dice.u8(..10) {
            0..=2 => code.extend([0x25].into_iter().chain(mutate::number(dice, 0).to_be_bytes())),
            3 => code.extend([0x26, 0, dice.u8(..60)]),
            4 => code.extend([pick(dice, &[0x16, 0x2a, 0x32]), mutate::number(dice, 8) as u8]),
            5 => code.extend([pick(dice, &[0x20, 0x21]), 0, pick(dice, &starts)]),
            6 => code.push(pick(dice, &[0x17, 0x1a, 0x27, 0x28, 0x29, 0x2b, 0x33])),
            7 => code.push(dice.u8(0x0e..=0x15)),
            _ => code.push(dice.u8(0x02..=0x0b)),
        }
    }
    code.push(0x27);
    code
}

struct Speaker {
    addresses: Vec<String>,
    thread: String,
    program: String,
}

impl Speaker {
    fn packet(&self, dice: &mut Rng) -> String {
        let mut packet = match dice.u8(..8) {
            0 => {
                let code = bytecode(dice);
                format!("Z0,@,1;X{:x},{}", code.len(), hex(&code))
            }
            _ => mutate::word(dice, PACKETS).replace('%', &self.thread),
        };
        while packet.contains('@') {
            packet = packet.replacen('@', dice.choice(&self.addresses).unwrap(), 1);
        }
        if let [before, text, after] = packet.split(['<', '>']).collect::<Vec<_>>()[..] {
            let text = text.replace('_', " ").replace("PROGRAM", &self.program);
            let text = mutate::some_text(dice, &text, WORDS, 1);
            return format!("{before}{}{after}", hex(text.as_bytes()));
        }
        mutate::some_text(dice, &packet, WORDS, pick(&mut dice.clone(), &[0, 1, 3]))
    }

    fn conversation(&self, dice: &mut Rng) -> Vec<u8> {
        let mut bytes = Vec::new();
        for _ in 0..PACKETS_IN_A_CASE {
            let mut packet = framed(&self.packet(dice));
            (dice.u8(..20) == 0).then(|| mutate::bytes(dice, &mut packet));
            bytes.extend(packet);
        }
        // It must fit in a pipe. The first two bytes end any checksum that is open.
        bytes.truncate(60_000);
        [&bytes[..], b"++", &framed("k")].concat()
    }
}

#[test]
fn gdb_packets() {
    let sandbox = Sandbox::new();
    sandbox.record_program("debugging/walk.c", Build::Musl).exits(0);
    let symbols =
        sandbox.shell("nm walk | grep -E ' (main|factorial|classify|leave|sink|escape)$'");
    let speaker = Speaker {
        addresses: symbols.text().lines().map(|line| line[..16].into()).collect(),
        thread: format!("p{0:x}.{0:x}", sandbox.info()["processes"][0]["pid"].as_u64().unwrap()),
        program: sandbox.path("walk").display().to_string(),
    };
    let tally = campaign(&sandbox, 12, |dice| {
        // The end of the input would interrupt every motion, so the pipe stays open.
        let (input, mut writer) = std::io::pipe().unwrap();
        let conversation = speaker.conversation(dice);
        sandbox.write("conversation", &conversation);
        writer.write_all(&conversation).unwrap();
        let outcome =
            judge(limited(sandbox.replay(&["serve", "--stdio", "./trace"]).stdin(input)).run())?;
        let replies = outcome.text();
        // What goes to gdb's console is in hex.
        match super::SYMPTOMS.iter().find(|it| replies.contains(&hex(it.as_bytes()))) {
            Some(symptom) => Err(Finding::new(symptom, &outcome)),
            None => Ok(if replies.contains("swbreak:") { "hit" } else { "no hit" }.into()),
        }
    });
    assert!(tally.contains_key("hit"));
}
