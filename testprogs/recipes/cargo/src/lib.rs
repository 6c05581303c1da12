pub fn discounted(cents: u32, percent: u32) -> u32 {
    cents - cents / 100 * percent
}

#[test]
fn whole_euros() {
    assert_eq!(discounted(200, 10), 180);
}

#[test]
fn odd_cents() {
    assert_eq!(discounted(250, 10), 225); // FAILS
}
