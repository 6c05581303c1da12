#![cfg(test)]

use std::sync::mpsc;

#[test]
fn passes() {
    assert_eq!("12".parse(), Ok(12));
}

#[test]
fn passes_when_retried() {
    let is_retry = std::fs::File::create_new("tried").is_err();
    assert!(is_retry, "the first try fails"); // FAILS
}

#[test]
fn hangs() {
    let (_sender, receiver) = mpsc::channel::<u32>();
    receiver.recv().unwrap(); // HANGS
}
