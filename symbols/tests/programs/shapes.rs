//! Each way in which Rust names a function.

use std::hint::black_box;

mod geometry {
    use std::hint::black_box;

    pub static SIDES: u32 = 4;

    pub trait Shape {
        fn area(&self) -> u32;
    }

    pub struct Square(pub u32);
    pub struct Circle(pub u32);

    impl Square {
        #[inline(never)]
        pub fn new(side: u32) -> Self {
            Self(black_box(side) + 1)
        }
    }

    impl Shape for Square {
        fn area(&self) -> u32 {
            black_box(self.0) * self.0
        }
    }

    impl Shape for Circle {
        fn area(&self) -> u32 {
            black_box(self.0) * 3
        }
    }
}

#[inline(never)]
fn generic<T>(value: T) -> T {
    black_box(value) // generic
}

#[inline(always)]
fn always_inlined(value: &mut u32) {
    // SAFETY: A reference is valid for writes.
    unsafe { std::ptr::write_volatile(value, 1) }
}

fn main() {
    use geometry::Shape;
    // SAFETY: The test that runs this takes the trap.
    unsafe { std::arch::asm!("int3") };
    let square = geometry::Square::new(*black_box(&geometry::SIDES));
    let mut total = square.area() + square.area() + geometry::Circle(2).area(); // sum
    always_inlined(&mut total); // only-a-call
    for round in 0..black_box(3u32) {
        total += generic(round); // body
    }
    black_box((generic(String::new()), total));
}
