//! Tells `retake-runtime-images`, which compiles this crate again, where it is.

fn main() {
    println!(
        "cargo::metadata=folder={}",
        std::env::var("CARGO_MANIFEST_DIR").expect("cargo sets it")
    );
    println!("cargo::rerun-if-changed=build.rs");
}
