//! Wrong values that pass through the standard library, for `why`. The argument chooses one.

use std::collections::HashMap;
use std::num::ParseIntError;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

static KNOB: AtomicUsize = AtomicUsize::new(0);

#[inline(never)]
fn grown() {
    let mut numbers = Vec::new();
    numbers.push(KNOB.load(Relaxed) + 1); // NEIGHBOUR
    numbers.push(KNOB.load(Relaxed) * 7); // PUSHED
    for round in 0..100 {
        numbers.push(round); // FILLER
    }
    let copy = numbers.clone();
    assert_eq!(copy[1], 0); // GROWN
}

#[inline(never)]
fn beyond() {
    let numbers = vec![1u8; KNOB.load(Relaxed) + 1]; // SIZED
    let index = KNOB.load(Relaxed) * 3; // INDEX
    println!("{}", numbers[index]); // BEYOND
}

#[inline(never)]
fn half(number: usize) -> Option<usize> {
    if number % 2 == 0 { Some(number / 2) } else { None } // ODD
}

#[inline(never)]
fn absent() {
    let number = KNOB.load(Relaxed) + 4; // NUMBER
    println!("{}", half(number).unwrap()); // ABSENT
}

#[inline(never)]
fn mapped() {
    let mut prices = HashMap::new();
    prices.insert("tea", KNOB.load(Relaxed) * 2); // TEA
    prices.insert("coffee", KNOB.load(Relaxed) * 3); // COFFEE
    assert!(prices["coffee"] < 5); // MAPPED
}

#[inline(never)]
fn sent() {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let answer = KNOB.load(Relaxed) * 11; // ANSWER
        sender.send(answer).unwrap();
    });
    let answer = receiver.recv().unwrap();
    assert_eq!(answer, 42); // SENT
}

#[inline(never)]
fn locked() {
    let balance = Arc::new(Mutex::new(10));
    let shared = Arc::clone(&balance);
    let worker = thread::spawn(move || {
        *shared.lock().unwrap() -= KNOB.load(Relaxed) as i64 * 5; // WITHDRAW
    });
    worker.join().unwrap();
    assert!(*balance.lock().unwrap() >= 0); // LOCKED
}

#[inline(never)]
fn parsed() -> Result<u8, ParseIntError> {
    let text = format!("{}", KNOB.load(Relaxed) * 100); // FORMATTED
    text.parse() // PARSED
}

fn main() -> Result<(), ParseIntError> {
    KNOB.store(std::env::args().count() + 1, Relaxed); // KNOB
    match std::env::args().nth(1).unwrap_or_default().as_str() {
        "grown" => grown(),
        "beyond" => beyond(),
        "absent" => absent(),
        "mapped" => mapped(),
        "sent" => sent(),
        "locked" => locked(),
        _ => println!("{}", parsed()?),
    }
    Ok(())
}
