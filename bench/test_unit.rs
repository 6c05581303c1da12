// One module of the large test binary. Each copy has its own types, and so its own instances of the
// collections, sorting and formatting. Each `N` makes a test with a body of its own.
use std::collections::{BTreeMap, BinaryHeap, HashMap};
use std::sync::mpsc;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Order {
    customer: String,
    cents: u64,
}

fn orders(count: u64) -> Vec<Order> {
    let order = |id| Order { customer: format!("customer {}", id * 7919 % 31), cents: id };
    (0..count).map(order).collect()
}

fn sorts<const N: u64>() {
    let mut sorted = orders(100 + N);
    let mut heap = BinaryHeap::from(sorted.clone());
    sorted.sort();
    while let Some(largest) = heap.pop() {
        assert_eq!(sorted.pop(), Some(largest));
    }
}

fn indexes<const N: u64>() {
    let mut index = BTreeMap::new();
    for order in orders(100 + N) {
        index.insert(order, N);
    }
    for order in orders(50) {
        assert_eq!(index.remove(&order), Some(N));
    }
    assert_eq!(index.len() as u64, 50 + N);
}

fn counts<const N: u64>() {
    let mut seen = HashMap::new();
    for order in orders(100 + N).into_iter().chain(orders(50)) {
        *seen.entry(order).or_insert(0) += 1;
    }
    assert_eq!(seen.values().filter(|&&times| times == 2).count(), 50);
}

fn prints<const N: u64>() {
    let text = format!("{:#?}", orders(100 + N));
    let mut total = 0;
    for line in text.lines() {
        if let Some(cents) = line.trim().strip_prefix("cents: ") {
            total += cents.trim_end_matches(',').parse::<u64>().unwrap();
        }
    }
    assert_eq!(total, (99 + N) * (100 + N) / 2);
}

fn sends<const N: u64>() {
    assert_eq!(through_a_thread(orders(100 + N)), orders(100 + N));
}

fn through_a_thread(orders: Vec<Order>) -> Vec<Order> {
    let (sender, receiver) = mpsc::channel();
    let worker = std::thread::spawn(move || receiver.iter().collect());
    for order in orders {
        sender.send(order).unwrap();
    }
    drop(sender);
    worker.join().unwrap()
}
