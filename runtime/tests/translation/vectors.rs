//! The canonical image of the vector state, against the `xsave` family.

use crate::builder::{Builder, random_vectors};
use crate::host::{self, Fault};
use crate::lab::{Lab, Place, assert_bytes};
use crate::native::{self, COMPONENTS, Image};
use fastrand::Rng;
use iced_x86::code_asm::{ptr, rbx};
use retake_runtime::special::Layout;
use retake_runtime::vectors::{ALL, AVX, BadImage, MAX_SIZE, SSE, Vectors, X87, host_components};
use retake_runtime::{Machine, memory, sys};
use retake_trace_format::Gpr::{Rax, Rbx, Rdx};

/// Each layout that this processor has, with each set of components that it can be asked for.
fn requests() -> impl Iterator<Item = (Layout, u64)> {
    let compacted = is_x86_feature_detected!("xsavec").then_some(Layout::Compacted);
    let layouts = [Layout::Standard].into_iter().chain(compacted);
    layouts
        .flat_map(|layout| (0..=COMPONENTS).map(move |mask| (layout, mask)))
        .chain([(Layout::Legacy, X87 | SSE)])
}

/// Zeroes the bytes in which processors may differ: the last x87 opcode and pointers, the MXCSR
/// mask, and the padding of the x87 registers.
fn defined(image: &[u8]) -> Vec<u8> {
    let mut image = image.to_vec();
    image[5..24].fill(0);
    image[28..32].fill(0);
    image[32..160].chunks_mut(16).for_each(|register| register[10..].fill(0));
    image
}

/// Has the processor save `state` over the `image`, or load `state` from it.
fn on_processor(
    lab: &Lab,
    state: &mut Vectors,
    image: &mut Image,
    request: (Layout, u64),
    saves: bool,
) {
    let mut builder = Builder::started(lab.arena, 0);
    for (register, value) in [(Rbx, sys::output(image)), (Rax, request.1), (Rdx, 0)] {
        builder.set(register, value);
    }
    builder.assemble(|a| match (request.0, saves) {
        (Layout::Legacy, true) => a.fxsave64(ptr(rbx)),
        (Layout::Standard, true) => a.xsave64(ptr(rbx)),
        (Layout::Compacted, true) => a.xsavec64(ptr(rbx)),
        (Layout::Legacy, false) => a.fxrstor64(ptr(rbx)),
        (_, false) => a.xrstor64(ptr(rbx)),
    });
    let program = builder.finish();
    memory::write(program.registers.pc, &program.code[0].1).unwrap();
    native::run(&program.registers, lab.arena.code, state, false);
    assert_eq!(host::take_fault(), Fault::UNDEFINED);
}

#[test]
fn state_survives_the_processor_and_each_layout() {
    let mut machine = Machine::default();
    for seed in 0..50 {
        println!("seed {seed}");
        let state = random_vectors(&mut Rng::with_seed(seed));
        for state in [&state, &Vectors::initial()] {
            state.restore(&mut machine);
            let components = host_components();
            assert_bytes(
                "the image",
                &Vectors::capture(&machine).image(components),
                &state.image(components),
            );
        }
        for layout in [Layout::Standard, Layout::Compacted] {
            let mut image = Image([0; MAX_SIZE]);
            state.store(sys::output(&mut image), ALL, layout).unwrap();
            let mut loaded = Vectors::initial();
            loaded.load(sys::input(&image), ALL, true).unwrap();
            assert_bytes("the image", &loaded.image(ALL), &state.image(ALL));
        }
    }
}

#[test]
fn store_writes_what_the_processor_does() {
    let lab = Lab::new(Place::High);
    for (seed, request) in (0..).zip(requests()) {
        println!("seed {seed}, {request:?}");
        let mut state = random_vectors(&mut Rng::with_seed(seed));
        let [mut ours, mut real] = [(); 2].map(|()| Image([0xaa; MAX_SIZE]));
        for image in [&mut ours, &mut real] {
            image.0[512..576].fill(0);
        }
        state.store(sys::output(&mut ours), request.1, request.0).unwrap();
        on_processor(&lab, &mut state, &mut real, request, true);
        assert_bytes("the image", &defined(&ours.0), &defined(&real.0));
    }
}

#[test]
fn load_does_what_the_processor_does() {
    let lab = Lab::new(Place::High);
    let mut rng = Rng::with_seed(1);
    for (layout, stored) in requests() {
        for (requested, present) in (0..64).map(|both| (both & 7, both >> 3 & stored)) {
            let requested = if layout == Layout::Legacy { stored } else { requested };
            println!("{layout:?}: stored {stored}, present {present}, requested {requested}");
            let mut image = Image(Vectors::initial().image(ALL));
            random_vectors(&mut rng).store(sys::output(&mut image), stored, layout).unwrap();
            image.0[512] = present as u8;
            let mut ours = random_vectors(&mut rng);
            let mut real = ours.clone();
            ours.load(sys::input(&image), requested, layout != Layout::Legacy).unwrap();
            on_processor(&lab, &mut real, &mut image, (layout, requested), false);
            assert_bytes(
                "the state",
                &defined(&ours.image(COMPONENTS)),
                &defined(&real.image(COMPONENTS)),
            );
        }
    }
}

#[test]
fn a_bad_image_changes_nothing() {
    let lab = Lab::new(Place::High);
    let before = random_vectors(&mut Rng::with_seed(1));
    let mut state = before.clone();
    let mut image = Image(Vectors::initial().image(ALL));
    image.0[27] = 0x80;
    assert_eq!(state.load(sys::input(&image), ALL, true), Err(BadImage::Invalid));

    let cut_short = lab.arena.data.end() - 640;
    memory::write(cut_short, &Vectors::initial().image(X87 | SSE | AVX)[..640]).unwrap();
    assert_eq!(state.load(cut_short, ALL, true), Err(BadImage::Inaccessible));
    assert_bytes("the state", &state.image(ALL), &before.image(ALL));
}

#[test]
fn one_register_can_be_replaced() {
    let before = random_vectors(&mut Rng::with_seed(1));
    for (index, size) in (0..16).flat_map(|index| [(index, 16), (index, 32)]) {
        let mut state = before.clone();
        state.set_register(index, &[0x5a; 32][..size]);
        for other in 0..16 {
            let mut expected = before.register(other);
            expected[..if other == index { size } else { 0 }].fill(0x5a);
            assert_eq!(state.register(other), expected);
        }
    }
}
