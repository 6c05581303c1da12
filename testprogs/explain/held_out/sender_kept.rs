use std::sync::mpsc;
use std::thread;

fn main() {
    let (sender, receiver) = mpsc::channel();
    for id in 0..3 {
        let sender = sender.clone();
        thread::spawn(move || sender.send(id).unwrap());
    }
    let mut total = 0;
    for id in receiver { // FAULT
        total += id;
    }
    assert_eq!(total, 3);
}
