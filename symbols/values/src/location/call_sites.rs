//! What a caller would have passed for a parameter that gcc removed from the function.

use retake_symbols::gimli::{self, DwAt, Expression};
use retake_symbols::{Die, Reader, Scope};

/// The expression for the argument, in the caller's frame, and the entry that has it.
pub fn argument_for(
    parameter: &Die,
    caller: &Scope,
    return_address: u64,
) -> Option<(Die, Expression<Reader>)> {
    // Each has a name in DWARF 5, and one from before.
    let either =
        |die: &Die, names: [DwAt; 2]| names.into_iter().find_map(|name| die.attribute(name));
    let returns_there = |site: &Die| {
        let stated = either(site, [gimli::DW_AT_call_return_pc, gimli::DW_AT_low_pc]);
        let address =
            stated.and_then(|stated| site.dwarf().attr_address(site.unit(), stated).ok()?);
        address == Some(return_address.wrapping_sub(caller.bias()))
    };
    let mut pending = caller.die().children();
    let site = loop {
        let die = pending.pop()?;
        match die.tag() {
            gimli::DW_TAG_call_site | gimli::DW_TAG_GNU_call_site if returns_there(&die) => {
                break die;
            }
            gimli::DW_TAG_lexical_block | gimli::DW_TAG_inlined_subroutine => {
                pending.extend(die.children())
            }
            _ => {}
        }
    };
    let argument = site.children().into_iter().find(|argument| {
        let named = either(argument, [gimli::DW_AT_call_parameter, gimli::DW_AT_abstract_origin]);
        named.and_then(|named| argument.follow(named)).as_ref() == Some(parameter)
    })?;
    let value = either(&argument, [gimli::DW_AT_call_value, gimli::DW_AT_GNU_call_site_value])?;
    Some((argument, value.exprloc_value()?))
}
