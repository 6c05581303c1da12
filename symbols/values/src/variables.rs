//! The arguments and local variables of the selected scope.

use crate::Context;
use crate::names::Meaning;
use crate::print::harmless;
use retake_symbols::{Die, Line, Scope, gimli};
use retake_trace_format::Range;

/// Of blocks within blocks.
const MAX_NESTING: usize = 256;

#[derive(Clone, PartialEq)]
pub struct Variable {
    pub(crate) die: Die,
    pub(crate) bias: u64,
    /// Where the linker put a global, if that overrides its debug information.
    pub(crate) address: Option<u64>,
    /// The target has gone back to look at it, so a location that has just ended counts too.
    pub(crate) is_recalled: bool,
}

impl Variable {
    pub(crate) fn new(die: Die, bias: u64) -> Self {
        Self { die, bias, address: None, is_recalled: false }
    }

    pub fn name(&self) -> String {
        harmless(&self.die.name().unwrap_or_default())
    }

    pub fn declared(&self) -> Option<Line> {
        self.die.declared()
    }

    /// The code of the block that declares it.
    pub(crate) fn block_ranges(&self) -> Vec<Range> {
        let ranges = self.die.parent().map(|block| block.ranges()).unwrap_or_default();
        ranges
            .iter()
            .map(|range| Range::new(range.start.wrapping_add(self.bias), range.length))
            .collect()
    }
}

fn origin_of(die: &Die) -> Option<Die> {
    die.attribute(gimli::DW_AT_abstract_origin)?;
    die.reference(gimli::DW_AT_abstract_origin)
}

/// What a block declares, in the order of the source. A concrete instance leaves out what was
/// optimised away entirely, so that comes from its abstract origin.
pub fn declarations(block: &Die) -> Vec<Die> {
    let unpacked = |block: &Die| -> Vec<Die> {
        let unpack = |child: Die| match child.tag() {
            gimli::DW_TAG_GNU_formal_parameter_pack => child.children(),
            _ => vec![child],
        };
        block.children().into_iter().flat_map(unpack).collect()
    };
    let own = unpacked(block);
    let Some(origin) = origin_of(block) else { return own };
    let mut own: Vec<_> = own.into_iter().map(|die| (origin_of(&die), die)).collect();
    let mut all = Vec::new();
    for declared in unpacked(&origin) {
        let instance = own.iter().position(|(origin, _)| origin.as_ref() == Some(&declared));
        all.push(instance.map_or(declared, |index| own.remove(index).1));
    }
    all.extend(own.into_iter().map(|(_, die)| die));
    all
}

impl Context<'_> {
    pub fn arguments(&self) -> Vec<Variable> {
        let function = self.scopes.last().map(Scope::die);
        self.variables_in(function.as_slice(), gimli::DW_TAG_formal_parameter)
    }

    /// Those of the innermost block come first.
    pub fn locals(&self) -> Vec<Variable> {
        let mut locals = self.variables_in(&self.blocks(), gimli::DW_TAG_variable);
        // clang's helper for the length of an array.
        locals.retain(|local| !local.name().starts_with("__vla_expr"));
        locals
    }

    /// Whether it names a local variable, a member of `this` or a register.
    pub fn is_local(&self, name: &str) -> bool {
        match name.strip_prefix('$') {
            Some(register) => crate::registers::Register::named(register).is_some(),
            None => self.local(name).is_some() || self.this_with(name).is_some(),
        }
    }

    /// Whether the value of the expression depends on the frame. False if it does not parse.
    pub fn uses_frame(&self, expression: &str) -> bool {
        use crate::syntax::Expression;
        let mut is_used = false;
        if let Ok(expression) = self.parse(expression) {
            expression.visit(&mut |part| match part {
                Expression::Name(name) => is_used |= self.is_local(name),
                Expression::Dollar(name) => is_used |= self.is_local(&format!("${name}")),
                _ => {}
            });
        }
        is_used
    }

    pub(crate) fn local(&self, name: &str) -> Option<Variable> {
        let is_named = |variable: &Variable| variable.die.name().as_deref() == Some(name);
        let mut candidates = self.locals().into_iter().chain(self.arguments()).filter(is_named);
        let first = candidates.next()?;
        // An `async fn` declares each argument twice in one block, and only one has a location.
        let has_location =
            |variable: &Variable| variable.die.attribute(gimli::DW_AT_location).is_some();
        let twin =
            |other: &Variable| other.die.parent() == first.die.parent() && has_location(other);
        Some(if has_location(&first) { first } else { candidates.find(twin).unwrap_or(first) })
    }

    /// The member of `this` with this name. In clang's lambdas `this` is the closure, which can have
    /// captured the object.
    pub(crate) fn this_with(&self, member: &str) -> Option<Meaning> {
        let this = self.local("this")?;
        let ty = self.declared_type(&this);
        let class = ty.pointee()?;
        let is_captured = class.path_to_member(member).is_none();
        if is_captured {
            class.path_to_member("this")?.last()?.ty.pointee()?.path_to_member(member)?;
        }
        Some(Meaning::MemberOf { this, is_captured })
    }

    /// The instance in this scope of a variable that may be abstract.
    pub(crate) fn instance_of(&self, die: Die, bias: u64) -> Variable {
        let mut declared = self.blocks().into_iter().flat_map(|block| block.children());
        Variable::new(
            declared.find(|own| origin_of(own).as_ref() == Some(&die)).unwrap_or(die),
            bias,
        )
    }

    fn variables_in(&self, blocks: &[Die], tag: gimli::DwTag) -> Vec<Variable> {
        let bias = self.scopes.last().map_or(0, Scope::bias);
        let is_wanted = |die: &Die| {
            die.tag() == tag
                && die.name().is_some()
                && die.attribute(gimli::DW_AT_declaration).is_none()
        };
        let mut declared: Vec<_> = blocks.iter().flat_map(declarations).filter(is_wanted).collect();
        // gcc can put a variable's instance in another block than its origin.
        let origins: Vec<_> = declared.iter().filter_map(origin_of).collect();
        declared.retain(|die| !origins.contains(die));
        declared.into_iter().map(|die| Variable::new(die, bias)).collect()
    }

    /// The blocks of the selected scope that hold pc, innermost first, and then the scope itself.
    pub(crate) fn blocks(&self) -> Vec<Die> {
        let Some(scope) = self.scopes.last() else { return Vec::new() };
        // A statement can begin at an instruction that belongs to no scope of its own function.
        let pc = self.frame.lookup_pc();
        let nearest = scope
            .ranges()
            .into_iter()
            .filter(|it| !it.is_empty())
            .map(|it| pc.clamp(it.start, it.end() - 1));
        let pc = nearest.min_by_key(|it| it.abs_diff(pc)).unwrap_or(pc).wrapping_sub(scope.bias());
        let mut blocks = vec![scope.die()];
        let mut next = 0;
        while next < blocks.len().min(MAX_NESTING) {
            let children = blocks[next].children().into_iter();
            blocks
                .extend(children.filter(|child| {
                    child.tag() == gimli::DW_TAG_lexical_block && holds(child, pc)
                }));
            next += 1;
        }
        blocks.reverse();
        blocks
    }
}

/// A block that does not say where its code is belongs to the one around it, as in gdb.
fn holds(block: &Die, pc: u64) -> bool {
    let is_placed = [gimli::DW_AT_low_pc, gimli::DW_AT_ranges]
        .iter()
        .any(|name| block.attribute(*name).is_some());
    !is_placed || block.ranges().iter().any(|range| range.contains(pc))
}
