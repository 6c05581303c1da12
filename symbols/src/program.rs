//! The modules of one address space, and what is at an address.

use std::rc::Rc;

use crate::function::{Function, Row};
use crate::module::Module;
use crate::scope::Scope;
use crate::symbols::Symbol;

#[derive(Clone)]
pub struct Loaded {
    pub module: Rc<Module>,
    /// What is added to a file address to give its run-time address.
    pub bias: u64,
}

impl Loaded {
    pub(crate) fn file_address(&self, address: u64) -> u64 {
        address.wrapping_sub(self.bias)
    }

    pub(crate) fn function_at(&self, pc: u64) -> Option<Rc<Function>> {
        self.module.function_at(pc, self.bias)
    }
}

#[derive(Clone, Default)]
pub struct Program {
    /// The executable comes first.
    pub modules: Vec<Loaded>,
}

impl Program {
    pub fn module_at(&self, address: u64) -> Option<&Loaded> {
        self.modules.iter().find(|it| it.module.elf.is_loaded_at(it.file_address(address)))
    }

    /// From DWARF, or else from symbols, or else from the unwind table.
    pub fn function_at(&self, pc: u64) -> Option<Rc<Function>> {
        self.module_at(pc)?.function_at(pc)
    }

    /// The instances whose code holds `pc`, outermost first.
    pub fn scopes_at(&self, pc: u64) -> Vec<Scope> {
        self.function_at(pc).map(|function| function.scopes_at(pc).to_vec()).unwrap_or_default()
    }

    /// The row that covers an instruction. Its line can be 0.
    pub fn row_at(&self, pc: u64) -> Option<Row> {
        let loaded = self.module_at(pc)?;
        loaded.module.lines_at(pc, loaded.bias).iter().find_map(|lines| lines.row_at(pc))
    }

    /// Whether the function at `entry` is an IFUNC, which returns the address of the real one.
    pub fn is_resolver(&self, entry: u64) -> bool {
        self.module_at(entry)
            .is_some_and(|it| it.module.symbols().has_resolver_at(it.file_address(entry)))
    }

    /// The symbol of code or data that holds `address`.
    pub fn symbol_at(&self, address: u64) -> Option<Symbol> {
        let loaded = self.module_at(address)?;
        let symbols = loaded.module.symbols();
        Some(symbols.symbol(&symbols.at(loaded.file_address(address))?, loaded.bias))
    }
}
