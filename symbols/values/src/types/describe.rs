//! The definition of a type, as `ptype` shows it.

use super::{Kind, Member, Position, Type};
use crate::print::harmless;
use retake_symbols::Die;
use retake_symbols::gimli::{self, AttributeValue};

/// Of anonymous records within each other.
const MAX_DEPTH: usize = 4;

/// Stands for a line end until names from the debug information are made harmless. They end at a
/// zero byte, so they cannot hold one.
const BREAK: &str = "\0";

impl Type {
    pub fn describe(&self) -> String {
        let text = self.declare_expanded("", &|ty| ty.definition_text(0));
        text.split(BREAK).map(harmless).collect::<Vec<_>>().join("\n")
    }

    fn definition_text(&self, depth: usize) -> Option<String> {
        let name = self.name().map(|name| format!("{name} ")).unwrap_or_default();
        match self.kind() {
            Kind::Enum { enumerators, .. } => {
                let mut expected = 0;
                let mut list = Vec::new();
                for (name, value) in enumerators {
                    list.push(if *value == expected {
                        name.clone()
                    } else {
                        format!("{name} = {value}")
                    });
                    expected = value.wrapping_add(1);
                }
                let is_scoped = !self.is_rust() && self.die()?.flag(gimli::DW_AT_enum_class);
                Some(format!(
                    "enum {}{name}{{{}}}",
                    if is_scoped { "class " } else { "" },
                    list.join(", ")
                ))
            }
            Kind::Record(_) if self.is_rust() => Some(self.rust_definition(&name)),
            Kind::Record(_) => {
                let keyword = self.keyword().unwrap_or("union");
                let indent = "    ".repeat(depth);
                let lines =
                    self.body(depth).into_iter().map(|line| format!("{indent}{line}{BREAK}"));
                let body: String = lines.collect();
                Some(format!("{keyword} {name}{}{{{BREAK}{body}{indent}}}", self.base_list()))
            }
            _ => None,
        }
    }

    fn base_list(&self) -> String {
        let base = |member: &Member| {
            let is_virtual = matches!(member.position, Position::Computed(_));
            let access = self.access_of(member.die.as_ref());
            format!("{access} {}{}", if is_virtual { "virtual " } else { "" }, member.ty)
        };
        let bases: Vec<_> =
            self.members().iter().filter(|member| member.is_base).map(base).collect();
        if bases.is_empty() { String::new() } else { format!(": {} ", bases.join(", ")) }
    }

    fn access_of(&self, die: Option<&Die>) -> &'static str {
        match die.and_then(|die| die.attribute(gimli::DW_AT_accessibility)) {
            Some(AttributeValue::Accessibility(gimli::DW_ACCESS_private)) => "private",
            Some(AttributeValue::Accessibility(gimli::DW_ACCESS_protected)) => "protected",
            None if self.keyword() == Some("class") => "private",
            _ => "public",
        }
    }

    fn body(&self, depth: usize) -> Vec<String> {
        if self.layout().is_none() {
            return vec!["    <incomplete type>".into()];
        }
        let is_written =
            |die: Option<&Die>| !die.is_some_and(|die| die.flag(gimli::DW_AT_artificial));
        let fields = self
            .members()
            .iter()
            .filter(|member| !member.is_base && is_written(member.die.as_ref()));
        let mut declarations: Vec<_> = fields
            .map(|member| (self.access_of(member.die.as_ref()), field_text(member, depth)))
            .collect();
        let field_count = declarations.len();
        for method in self.methods().iter().filter(|method| is_written(Some(&method.die))) {
            declarations
                .extend(method_text(method).map(|text| (self.access_of(Some(&method.die)), text)));
        }
        let mut lines = Vec::new();
        let mut current = self.access_of(None);
        for (index, (access, text)) in declarations.into_iter().enumerate() {
            if index == field_count && index > 0 {
                lines.push(String::new());
            }
            if access != current || (index == 0 && access == "private") {
                lines.push(format!("  {access}:"));
                current = access;
            }
            lines.push(format!("    {text};"));
        }
        if lines.is_empty() {
            lines.push("    <no data fields>".into());
        }
        lines
    }

    fn rust_definition(&self, name: &str) -> String {
        let field = |member: &Member| format!("{}: {}", member.label(), member.ty);
        let variant = |member: &Member| {
            let fields = member.ty.members();
            let list = |show: &dyn Fn(&Member) -> String| {
                fields.iter().map(show).collect::<Vec<_>>().join(", ")
            };
            match fields.first().map(Member::label) {
                None => member.label().into(),
                Some("0") => format!("{}({})", member.label(), list(&|field| field.ty.to_string())),
                Some(_) => format!("{}{{{}}}", member.label(), list(&field)),
            }
        };
        let (keyword, lines): (_, Vec<String>) = match self.variants() {
            Some(variants) => {
                ("enum", variants.cases.iter().map(|(_, case)| variant(case)).collect())
            }
            None => {
                (self.keyword().unwrap_or("struct"), self.members().iter().map(field).collect())
            }
        };
        let body: String = lines.iter().map(|line| format!("  {line},{BREAK}")).collect();
        format!("{keyword} {name}{{{BREAK}{body}}}")
    }
}

impl Member {
    /// Its name in the source: rustc calls a tuple's fields `__0` and so on.
    pub fn label(&self) -> &str {
        let name = self.name.as_deref().unwrap_or_default();
        name.strip_prefix("__").filter(|rest| rest.parse::<u32>().is_ok()).unwrap_or(name)
    }
}

fn field_text(member: &Member, depth: usize) -> String {
    let name = member.name.as_deref().unwrap_or_default();
    let is_anonymous = member.ty.keyword().is_some() && member.ty.name().is_none();
    let text = match is_anonymous && depth < MAX_DEPTH {
        true => member.ty.declare_expanded(name, &|ty| ty.definition_text(depth + 1)),
        false => member.ty.declare(name),
    };
    match member.position {
        Position::Static => format!("static {text}"),
        Position::Bits { width, .. } => format!("{text} : {width}"),
        _ => text,
    }
}

fn method_text(method: &super::Origin) -> Option<String> {
    let name = method.die.name()?;
    let mut signature = method.as_type().signature()?.clone();
    let has_this = method.die.children().iter().any(|child| child.flag(gimli::DW_AT_artificial));
    let this =
        (has_this && !signature.parameters.is_empty()).then(|| signature.parameters.remove(0));
    let is_const = this
        .as_ref()
        .and_then(Type::pointee)
        .is_some_and(|class| matches!(class.kind(), Kind::Qualified("const", _)));
    let class = method.die.parent()?.name().unwrap_or_default();
    let has_no_result = name.starts_with('~') || class.split('<').next() == Some(&name);
    let text = Type::function(signature).declare(&name);
    let text = if has_no_result { text.trim_start_matches("void ") } else { &text };
    let prefix = match method.die.attribute(gimli::DW_AT_virtuality) {
        Some(_) => "virtual ",
        None if has_this => "",
        None => "static ",
    };
    Some(format!("{prefix}{text}{}", if is_const { " const" } else { "" }))
}
