//! Checks the table against itself, the kernel's headers and the running kernel.

mod consistency;
mod headers;
mod kernel;
mod printing;
mod reference;

use retake_syscalls::{Handling, Lookup, Row, Variant, calls, lookup, number};

/// A row, with the variants that lead to it and arguments that choose them.
#[derive(Clone)]
struct Entry {
    number: u64,
    row: &'static Row,
    path: Vec<&'static Variant>,
    arguments: [u64; 6],
}

impl Entry {
    fn title(&self) -> String {
        let names = self.path.iter().map(|variant| variant.name);
        [self.row.name].into_iter().chain(names).collect::<Vec<_>>().join(" ")
    }

    fn selects(&self) -> bool {
        matches!(self.row.handling, Handling::Select { .. })
    }

    fn collect(self, entries: &mut Vec<Entry>) {
        entries.push(self.clone());
        let Handling::Select { argument, mask, variants, .. } = self.row.handling else { return };
        let unlisted = [0, 0x7777 & mask]
            .into_iter()
            .find(|&value| variants.iter().all(|variant| variant.selector != value));
        for variant in variants {
            let mut child = Entry { row: &variant.row, ..self.clone() };
            child.path.push(variant);
            child.arguments[usize::from(argument)] |= match variant.selector {
                Variant::OTHER => unlisted.unwrap(),
                selector => selector,
            };
            child.collect(entries);
        }
    }
}

/// Every row of the table, each before its variants.
fn entries() -> Vec<Entry> {
    let mut entries = Vec::new();
    for (number, row) in calls() {
        Entry { number, row, path: Vec::new(), arguments: [0; 6] }.collect(&mut entries);
    }
    entries
}

fn padded(arguments: &[u64]) -> [u64; 6] {
    std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0))
}

fn known(name: &str, arguments: &[u64]) -> &'static Row {
    match lookup(number(name).unwrap(), &padded(arguments)) {
        Lookup::Known(row) => row,
        other => panic!("{name}{arguments:x?} is {other:?}"),
    }
}
