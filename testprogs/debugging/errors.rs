//! Tests, and a `main`, that fail by returning an error.

fn parse(text: &str) -> Result<u8, String> {
    text.parse().map_err(|_| format!("{text} is no byte"))
}

#[test]
fn a_word() -> Result<(), String> {
    println!("Error: only printed");
    parse("ten").map(drop)
}

#[test]
fn a_small_number() -> Result<(), String> {
    parse("10").map(drop)
}

#[test]
fn too_large() -> Result<(), String> {
    parse("1000").map(drop)
}

fn main() -> Result<(), String> {
    parse("-1").map(drop)
}
