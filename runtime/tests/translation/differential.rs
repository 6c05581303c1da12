//! Translated code does what the processor does.

use crate::builder::{BANK, Builder};
use crate::host::Fault;
use crate::instructions::OPCODES;
use crate::lab::{FLAVOURS, Lab, PLACES};
use crate::programs;
use retake_runtime::Flavour;
use retake_runtime::bundle::Head;

#[test]
fn every_opcode_matches_the_processor() {
    assert!(OPCODES.len() > 1500, "only {} opcodes can be tested", OPCODES.len());
    let mut seeds = 0..;
    for place in PLACES {
        let mut lab = Lab::new(place);
        let mut never_written: Vec<&iced_x86::Code> = Vec::new();
        for code in OPCODES.iter() {
            let mut written = false;
            for seed in seeds.by_ref().take(4) {
                let mut builder = Builder::started(lab.arena, seed);
                // Some operands are misaligned or inaccessible, so the instruction may fault.
                let target = match builder.rng.u8(..8) {
                    0 => builder.scratch_address() + builder.rng.u64(..32),
                    1 if !code.is_stack_instruction() => lab.arena.data.end() + 64,
                    _ => builder.scratch_address(),
                };
                written |= builder.instruction(*code, target);
                let (flavour, guarded) = (builder.pick(&FLAVOURS), builder.rng.u8(..4) == 0);
                let program = builder.finish();
                let _note = program.blame(format!("{code:?}, {flavour:?}, guarded {guarded}"));
                let oracle = lab.native(&program, false);
                let first = Head::new(BANK as u32, false);
                lab.heads = (seed % 4 == 0).then(|| vec![first]);
                lab.start(&program, guarded);
                let outcome = lab.finish(flavour, 1);
                lab.assert_ended_like(&outcome, &oracle);
                assert_eq!(lab.machine.position().tick, 0);
            }
            never_written.extend((!written).then_some(code));
        }
        assert!(never_written.is_empty(), "no encoding was found for {never_written:?}");
    }
}

#[test]
fn random_programs_match_the_processor() {
    for (first_seed, place) in (0..).step_by(10_000).zip(PLACES) {
        let mut lab = Lab::new(place);
        for seed in first_seed..first_seed + 1000 {
            let program = programs::random(lab.arena, seed);
            let _note = program.blame(format!("{place:?}"));
            let mut oracle = lab.native(&program, false);
            assert_eq!(oracle.outcome.fault, Fault::UNDEFINED, "the program is at fault");
            lab.start(&program, seed % 4 == 0);
            let mut outcome = lab.finish(Flavour::Plain, 1000);
            // After a logical operation the auxiliary carry is undefined, and may be stale.
            oracle.outcome.registers.flags &= !0x10;
            outcome.registers.flags &= !0x10;
            lab.assert_ended_like(&outcome, &oracle);
        }
    }
}

/// Too rare among the random forms to be left to them.
#[test]
fn pop_through_gs_uses_the_new_stack_pointer() {
    let mut lab = Lab::new(PLACES[2]);
    let mut builder = Builder::started(lab.arena, 0);
    builder.put(&[0x65, 0x8f, 0x44, 0x24, 8]); // pop gs:[rsp + 8]
    let program = builder.finish();
    let oracle = lab.native(&program, true);
    lab.assert_exact(&program, &oracle, &[false, true]);
}
