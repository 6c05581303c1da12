use std::sync::{Arc, Mutex};
use std::thread;

fn withdraw(account: &Mutex<i64>, amount: i64) {
    let balance = *account.lock().unwrap();
    if balance >= amount {
        thread::yield_now();
        *account.lock().unwrap() -= amount; // FAULT
    }
}

fn main() {
    let account = Arc::new(Mutex::new(100));
    let threads: Vec<_> = (0..2)
        .map(|_| {
            let account = Arc::clone(&account);
            thread::spawn(move || withdraw(&account, 70))
        })
        .collect();
    for thread in threads {
        thread.join().unwrap();
    }
    let left = *account.lock().unwrap();
    assert!(left >= 0, "overdrawn: {left}");
}
