//! Packed files, changed within their compression and outside it.

use super::mutate::{self, pick};
use super::{assert_reached, behaves, campaign, status};
use crate::harness::{Build, Sandbox, files_under};
use fastrand::Rng;
use std::fs;

const BLOCK: usize = 512;
const NAMES: &str = "../ ./ / . logs/ files/ attachments/ index end end.tmp list logs 0.0.log";

fn rename(dice: &mut Rng, header: &mut tar::Header) {
    let name = mutate::text(dice, &String::from_utf8_lossy(&header.path_bytes()), NAMES);
    // One step up is enough to be noticed, and keeps an escape within the sandbox.
    let name = name.trim_start_matches('/').replace("..", "\0").replacen('\0', "..", 1);
    let name = name.replace('\0', "");
    let field = &mut header.as_old_mut().name;
    field.fill(0);
    field.iter_mut().zip(name.bytes()).for_each(|(old, new)| *old = new);
}

fn change_member(dice: &mut Rng, tar: &mut Vec<u8>) {
    let is_header = |at: &usize| tar[at + 257..].starts_with(b"ustar");
    let headers: Vec<_> = (0..tar.len() / BLOCK).map(|it| it * BLOCK).filter(is_header).collect();
    let Some(&at) = dice.choice(&headers) else { return };
    let mut header = tar::Header::from_byte_slice(&tar[at..][..BLOCK]).clone();
    let size = header.entry_size().unwrap_or(0);
    match dice.u8(..8) {
        0 | 1 => rename(dice, &mut header),
        2 | 3 => header.set_size(mutate::number(dice, size)),
        4 => header.as_old_mut().linkflag[0] = pick(dice, b"\x001234567gxLKS"),
        5 => header.as_mut_bytes()[dice.usize(100..BLOCK)] = dice.u8(..),
        choice => {
            let next = headers.iter().copied().find(|next| *next > at).unwrap_or(at + BLOCK);
            let member = tar[at..next].repeat(if choice == 6 { 0 } else { 2 });
            return drop(tar.splice(at..next, member));
        }
    }
    header.set_cksum();
    tar[at..][..BLOCK].copy_from_slice(header.as_bytes());
}

#[test]
fn packed_files() {
    let sandbox = Sandbox::new();
    sandbox.record_program("debugging/packed.c", Build::Musl);
    sandbox.shell("replay pack --sources trace -o intact.retake; rm packed; mkdir packed");
    let intact = zstd::decode_all(&*fs::read(sandbox.path("intact.retake")).unwrap()).unwrap();
    let tally = campaign(&sandbox, 100, |dice| {
        let mut tar = intact.clone();
        (0..dice.usize(..3)).for_each(|_| change_member(dice, &mut tar));
        (dice.u8(..8) == 0).then(|| mutate::bytes(dice, &mut tar));
        let mut packed = zstd::bulk::compress(&tar, 1).unwrap();
        (dice.u8(..8) == 0).then(|| mutate::bytes(dice, &mut packed));
        sandbox.write("packed/a.retake", packed);
        let reader = pick(
            dice,
            &[["ls", "packed"], ["info", "packed/a.retake"], ["run", "packed/a.retake"]],
        );
        let outcome = behaves(sandbox.replay(&reader).env("RETAKE_UNPACK_LIMIT", "100M"))?;
        // Each copy has a folder of its own, so a file beside those has escaped.
        let cache = sandbox.path("cache/retake/unpacked");
        let files = if cache.exists() { files_under(&cache) } else { Vec::new() };
        assert!(files.iter().all(|it| it.parent() != Some(&cache)), "{files:?}");
        let _ = fs::remove_dir_all(cache);
        Ok(status(&outcome))
    });
    assert_reached(&tally, &[0, 4]);
}
