//! A guard lives on while its thread joins another, which needs the same lock.

use std::sync::{Arc, Mutex};
use std::thread;

fn main() {
    let log = Arc::new(Mutex::new(Vec::new()));
    let mut entries = log.lock().unwrap(); // FAULT
    entries.push("started");

    let shared = Arc::clone(&log);
    let worker = thread::spawn(move || {
        shared.lock().unwrap().push("worked");
    });
    worker.join().unwrap();
    println!("{}", entries.len());
}
