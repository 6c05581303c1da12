//! Finds what a name in an expression means.
//!
//! The blocks, classes and namespaces around the selected scope are searched first. That follows
//! the languages' rules, and mostly spares the index of the whole program.

use crate::syntax::{Base, Derivation, TypeName};
use crate::types::{Count, Kind, Origin, Signature, Type, gcc_spelling};
use crate::variables::declarations;
use crate::{Context, Result, Value, Variable};
use retake_symbols::gimli::{self, Reader as _};
use retake_symbols::{Category, Die, Scope};

/// Of the classes and namespaces around a function.
const MAX_NESTING: usize = 64;

pub enum Meaning {
    Variable(Variable),
    /// A member of what `this` points to, or of the `this` that that has captured.
    MemberOf {
        this: Variable,
        is_captured: bool,
    },
    /// An enumerator, a function or a symbol: the same in every frame.
    Fixed(Value),
}

fn is_type(die: &Die) -> bool {
    use gimli::*;
    #[allow(non_upper_case_globals)]
    let is_type = matches!(
        die.tag(),
        DW_TAG_structure_type
            | DW_TAG_class_type
            | DW_TAG_union_type
            | DW_TAG_enumeration_type
            | DW_TAG_typedef
            | DW_TAG_base_type
    );
    is_type
}

pub fn linkage_name(die: &Die) -> Option<String> {
    let names = [gimli::DW_AT_linkage_name, gimli::DW_AT_MIPS_linkage_name];
    let (owner, name) = names.iter().find_map(|name| die.inherited(*name))?;
    Some(owner.dwarf().attr_string(owner.unit(), name).ok()?.to_string_lossy().ok()?.into_owned())
}

impl Context<'_> {
    pub(crate) fn meaning(&self, name: &str) -> Result<Meaning> {
        if let Some(variable) = self.local(name) {
            return Ok(Meaning::Variable(variable));
        }
        if let Some(member) = self.this_with(name) {
            return Ok(member);
        }
        let nearby =
            || self.nearby(name).into_iter().find_map(|(die, bias)| self.meaning_of(&die, bias));
        let anywhere = |category| {
            self.ranked(category, name).iter().find_map(|(die, bias)| self.meaning_of(die, *bias))
        };
        let found = nearby()
            .or_else(|| {
                [Category::Variable, Category::Enumerator, Category::Function]
                    .into_iter()
                    .find_map(anywhere)
            })
            .or_else(|| self.within(name))
            .or_else(|| self.symbol(name.trim_start_matches("::")).map(Meaning::Fixed));
        match found {
            Some(meaning) => Ok(meaning),
            None => fail!("No symbol \"{name}\" in current context."),
        }
    }

    /// `'file.c'::name`.
    pub(crate) fn meaning_in_file(&self, file: &str, name: &str) -> Result<Meaning> {
        let is_in_file = |(die, _): &(Die, u64)| {
            let unit = die.unit().name.as_ref().and_then(|name| name.to_string_lossy().ok());
            unit.is_some_and(|unit| std::path::Path::new(&*unit).ends_with(file))
        };
        let found = [Category::Variable, Category::Function]
            .into_iter()
            .flat_map(|category| self.program.find(category, name));
        match found.filter(is_in_file).find_map(|(die, bias)| self.meaning_of(&die, bias)) {
            Some(meaning) => Ok(meaning),
            None => fail!("No symbol \"{name}\" in file {file}."),
        }
    }

    /// `function::static_variable`, `Class::constant` or `Enum::enumerator`.
    fn within(&self, name: &str) -> Option<Meaning> {
        let (outer, name) = name.rsplit_once("::").filter(|(outer, _)| !outer.is_empty())?;
        let class = self.type_named(outer, None).map(|ty| {
            let defined = ty.layout().and_then(|layout| Some(layout.origin.as_ref()?.die.clone()));
            defined.or(ty.bare().die().cloned()).map(|die| (die, 0))
        });
        let owners =
            class.flatten().into_iter().chain(self.program.find(Category::Function, outer));
        let is_static = |die: &Die| {
            let location =
                die.attribute(gimli::DW_AT_location).and_then(|location| location.exprloc_value());
            let first =
                location.and_then(|location| location.0.clone().read_u8().ok()).map(gimli::DwOp);
            die.tag() != gimli::DW_TAG_variable
                || die.attribute(gimli::DW_AT_declaration).is_some()
                || matches!(
                    first,
                    Some(gimli::DW_OP_addr | gimli::DW_OP_addrx | gimli::DW_OP_GNU_addr_index)
                )
        };
        owners.into_iter().find_map(|(owner, bias)| {
            let die = named_in(&owner, name, 0).into_iter().find(is_static)?;
            self.meaning_of(&die, bias)
        })
    }

    fn meaning_of(&self, die: &Die, bias: u64) -> Option<Meaning> {
        let origin = Origin::new(die.clone(), self.program);
        match die.tag() {
            gimli::DW_TAG_variable => self.defined(die, bias).map(Meaning::Variable),
            gimli::DW_TAG_member if die.flag(gimli::DW_AT_declaration) => {
                self.defined(die, bias).map(Meaning::Variable)
            }
            gimli::DW_TAG_enumerator => {
                let value = crate::types::constant_of(&die.attribute(gimli::DW_AT_const_value)?)?;
                Some(Meaning::Fixed(Value::from_integer(origin.at(die.parent()?).as_type(), value)))
            }
            gimli::DW_TAG_subprogram => {
                let entry = self.entry_of(die, bias)?;
                self.has_true_signature(die, entry)
                    .then(|| Meaning::Fixed(Value::at(origin.as_type(), entry)))
            }
            _ => None,
        }
    }

    /// Not so for assembly, for a resolver, or for what gcc notes of a built-in function.
    pub(crate) fn has_true_signature(&self, function: &Die, entry: u64) -> bool {
        match function.flag(gimli::DW_AT_declaration) {
            _ if function.language() == retake_symbols::Language::Other => false,
            true => {
                !function.children().is_empty() || function.inherited(gimli::DW_AT_type).is_some()
            }
            false => !self.program.is_resolver(entry),
        }
    }

    /// Where a function starts, given its definition or a declaration.
    pub(crate) fn entry_of(&self, function: &Die, bias: u64) -> Option<u64> {
        if let Some(range) = function.ranges().first() {
            let start = range.start.wrapping_add(bias);
            return Some(self.program.function_at(start).map_or(start, |function| function.entry));
        }
        let name = linkage_name(function).or_else(|| function.name())?;
        Some(self.program.symbols_named(&name).first()?.range.start)
    }

    /// The global or static variable that `die` defines or declares.
    pub(crate) fn defined(&self, die: &Die, bias: u64) -> Option<Variable> {
        let has = |name| die.inherited(name).is_some();
        if has(gimli::DW_AT_location) || has(gimli::DW_AT_const_value) {
            return Some(self.as_linked(die.clone(), bias));
        }
        let name = die.qualified_name()?;
        let mut definitions = self.ranked(Category::Variable, &name).into_iter();
        let is_definition = |(other, _): &(Die, u64)| {
            other.attribute(gimli::DW_AT_location).is_some()
                && other.qualified_name().as_ref() == Some(&name)
        };
        let is_declaration = die.attribute(gimli::DW_AT_declaration).is_some();
        if is_declaration && let Some((definition, bias)) = definitions.find(is_definition) {
            return Some(self.as_linked(definition, bias));
        }
        let symbols = self.program.symbols_named(&linkage_name(die).unwrap_or(name));
        let address = symbols.first().filter(|_| is_declaration).map(|symbol| symbol.range.start);
        (address.is_some() || !is_declaration)
            .then(|| Variable { address, ..Variable::new(die.clone(), bias) })
    }

    /// The executable gets its own copy of a library's variable that it uses, and the library then
    /// uses that copy too.
    fn as_linked(&self, die: Die, bias: u64) -> Variable {
        let executable = self.program.modules.first().map(|loaded| loaded.bias);
        let is_exported =
            executable != Some(bias) && die.inherited(gimli::DW_AT_external).is_some();
        let name = linkage_name(&die)
            .or_else(|| die.name())
            .filter(|_| is_exported && die.attribute(gimli::DW_AT_location).is_some());
        let symbols = name.map(|name| self.program.symbols_named(&name)).unwrap_or_default();
        let is_copy = |address: &u64| {
            self.program.module_at(*address).map(|loaded| loaded.bias) == executable
        };
        Variable {
            address: symbols.iter().map(|symbol| symbol.range.start).find(is_copy),
            ..Variable::new(die, bias)
        }
    }

    fn symbol(&self, name: &str) -> Option<Value> {
        let address = self.program.symbols_named(name).first()?.range.start;
        Some(Value::at(Type::undescribed(self.program.function_at(address).is_some()), address))
    }

    /// Definitions from the whole program: exact names first, then those of this unit and file.
    pub(crate) fn ranked(&self, category: Category, name: &str) -> Vec<(Die, u64)> {
        let name = name.trim_start_matches("::");
        let mut found = self.program.find(category, name);
        if found.is_empty() && gcc_spelling(name) != name {
            found = self.program.find(category, &gcc_spelling(name));
        }
        let scope = self.scopes.last();
        let here = scope.map(Scope::die);
        found.sort_by_cached_key(|(die, bias)| {
            let is_in_unit =
                here.as_ref().is_some_and(|here| std::ptr::eq(here.unit(), die.unit()));
            (
                die.qualified_name().as_deref() != Some(name),
                !is_in_unit,
                scope.map(Scope::bias) != Some(*bias),
            )
        });
        found
    }

    /// What bears this name in the blocks, classes and namespaces around pc, innermost first.
    fn nearby(&self, name: &str) -> Vec<(Die, u64)> {
        let Some(scope) = self.scopes.last().filter(|_| !name.contains("::")) else {
            return Vec::new();
        };
        let mut declaration = scope.die();
        for link in [gimli::DW_AT_abstract_origin, gimli::DW_AT_specification] {
            declaration = declaration.reference(link).unwrap_or(declaration);
        }
        let outer = std::iter::successors(declaration.parent(), Die::parent).take(MAX_NESTING);
        let owners = self.blocks().into_iter().chain(outer);
        let mut found: Vec<_> = owners
            .flat_map(|owner| {
                let mut found = named_in(&owner, name, 0);
                found.sort_by_key(|die| die.attribute(gimli::DW_AT_declaration).is_some());
                found
            })
            .map(|die| (die, scope.bias()))
            .collect();
        // The locals of an enclosing function are not in this frame.
        found.retain(|(die, _)| {
            let is_local = die.parent().is_some_and(|parent| {
                matches!(parent.tag(), gimli::DW_TAG_subprogram | gimli::DW_TAG_lexical_block)
            });
            die.tag() != gimli::DW_TAG_variable
                || !is_local
                || die.attribute(gimli::DW_AT_declaration).is_some()
        });
        found
    }

    pub(crate) fn is_nearby_value(&self, name: &str) -> bool {
        self.nearby(name).first().is_some_and(|(die, _)| {
            matches!(die.tag(), gimli::DW_TAG_variable | gimli::DW_TAG_enumerator)
        })
    }

    /// `keyword` is `struct` or the like, if the name was written with one.
    pub(crate) fn type_named(&self, name: &str, keyword: Option<&str>) -> Option<Type> {
        if keyword.is_none()
            && self.is_rust()
            && let Some(primitive) = Type::rust_primitive(name)
        {
            return Some(primitive);
        }
        let best = |found: Vec<(Die, u64)>| {
            let suits = |die: &Die| match keyword {
                Some("enum") => die.tag() == gimli::DW_TAG_enumeration_type,
                Some(_) => {
                    is_type(die)
                        && !matches!(
                            die.tag(),
                            gimli::DW_TAG_typedef | gimli::DW_TAG_enumeration_type
                        )
                }
                None => is_type(die),
            };
            let mut found: Vec<_> = found.into_iter().map(|(die, _)| die).filter(suits).collect();
            // In C a typedef and a tag of one name can differ.
            found.sort_by_key(|die| {
                !matches!(die.language(), retake_symbols::Language::C)
                    || die.tag() != gimli::DW_TAG_typedef
            });
            found.into_iter().next().map(|die| Origin::new(die, self.program).as_type())
        };
        best(self.nearby(name))
            .or_else(|| Type::standard_typedef(name))
            .or_else(|| best(self.ranked(Category::Type, name)))
            .or_else(|| best(self.with_default_arguments(name)))
            .or_else(|| Type::rust_primitive(name))
    }

    /// The instances of a template that have the arguments in `name`, and then the library's.
    fn with_default_arguments(&self, name: &str) -> Vec<(Die, u64)> {
        const STRING: &str =
            "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >";
        let Some((template, arguments)) =
            name.strip_suffix('>').and_then(|name| name.split_once('<'))
        else {
            return Vec::new();
        };
        let start = arguments.replace("std::string", STRING).replace(' ', "");
        let mut found = self.program.instances_of(template);
        found.retain(|(die, _)| {
            let full = Origin::new(die.clone(), self.program)
                .as_type()
                .name()
                .unwrap_or_default()
                .replace(' ', "");
            let rest =
                full.split_once('<').and_then(|(_, arguments)| arguments.strip_prefix(&start));
            rest.is_some_and(|rest| {
                rest == ">" || rest.starts_with(",std::") || rest.starts_with(",alloc::")
            })
        });
        found
    }

    pub(crate) fn resolve(&self, name: &TypeName) -> Result<Type> {
        let mut ty = match &name.base {
            Base::Keywords(words) => Type::from_keywords(words),
            Base::RustChar => Type::rust_char(),
            Base::Named { keyword, name } => match (self.type_named(name, *keyword), keyword) {
                (Some(ty), _) => ty,
                (None, Some(keyword)) => fail!("No {keyword} type named {name}."),
                (None, None) => fail!("No type named \"{name}\" in the debug information."),
            },
        };
        for derivation in &name.derivations {
            ty = match derivation {
                Derivation::Qualifier(qualifier) => ty.qualified(qualifier),
                Derivation::Pointer => ty.pointer(),
                Derivation::Reference => ty.reference(),
                Derivation::Array(count) => {
                    ty.array_with(count.map_or(Count::Unknown, Count::Fixed))
                }
                Derivation::Function(parameters) => {
                    let mut parameters = parameters
                        .iter()
                        .map(|name| self.resolve(name))
                        .collect::<Result<Vec<_>>>()?;
                    let is_prototyped = !parameters.is_empty();
                    parameters.retain(|ty| !matches!(ty.shape(), Kind::Void));
                    Type::function(Signature {
                        result: ty,
                        parameters,
                        is_variadic: !is_prototyped,
                        is_prototyped,
                    })
                }
            };
        }
        Ok(ty)
    }
}

/// What `owner` declares under this name, also in its anonymous namespaces and unscoped enums.
fn named_in(owner: &Die, name: &str, depth: usize) -> Vec<Die> {
    let mut found = Vec::new();
    for child in declarations(owner) {
        let own_name = child.name();
        let is_open = match child.tag() {
            gimli::DW_TAG_enumeration_type => !child.flag(gimli::DW_AT_enum_class),
            gimli::DW_TAG_namespace => own_name.is_none(),
            _ => false,
        };
        if is_open && depth < 4 {
            found.extend(named_in(&child, name, depth + 1));
        }
        // A definition outside its class or namespace has that one's name only by reference.
        let is_elsewhere = || {
            child.attribute(gimli::DW_AT_specification).is_some()
                && !matches!(child.language(), retake_symbols::Language::C)
        };
        if own_name.as_deref() == Some(name) && !is_elsewhere() {
            found.push(child);
        }
    }
    found
}
