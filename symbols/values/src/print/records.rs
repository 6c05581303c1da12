//! Structs, classes and unions, and Rust's tuples and enums.

use super::Printer;
use crate::types::{Member, Position};
use crate::{Result, Value};

impl Printer<'_, '_> {
    pub(super) fn record(&mut self, value: &Value) -> Result<()> {
        if value.ty.layout().is_none() {
            return self.end_with("<incomplete type>");
        }
        self.context.check(value)?;
        if value.ty.is_rust() {
            return self.rust_record(value);
        }
        self.class(value, &mut Vec::new());
        Ok(())
    }

    fn field(&mut self, record: &Value, member: &Member) {
        match self.context.member(record, member) {
            Ok(value) => self.value(&value),
            Err(error) => self.write(format!("<error: {error}>")),
        }
    }

    /// `virtual_bases` has those that were shown, as several bases can share one.
    fn class(&mut self, value: &Value, virtual_bases: &mut Vec<String>) {
        let is_pair = !self.style.is_raw
            && value.ty.bare().name().is_some_and(|name| name.starts_with("std::pair<"));
        let (mut separator, mut has_fields) = ("", false);
        self.write("{");
        for member in value.ty.members() {
            if self.is_full() {
                self.write("...");
                has_fields = true;
                break;
            }
            if member.is_base && matches!(member.position, Position::Computed(_)) {
                if virtual_bases.contains(&member.ty.to_string()) {
                    continue;
                }
                virtual_bases.push(member.ty.to_string());
            }
            if (member.is_base && is_pair) || (member.is_static() && self.is_in_static) {
                continue;
            }
            self.write(std::mem::replace(&mut separator, ", "));
            has_fields |= !member.is_base;
            if member.is_base {
                self.base(value, member, virtual_bases);
                continue;
            }
            if let Some(name) = &member.name {
                self.write(format!("{}{name} = ", if member.is_static() { "static " } else { "" }));
            }
            let was_in_static = self.is_in_static;
            self.is_in_static |= member.is_static();
            self.field(value, member);
            self.is_in_static = was_in_static;
        }
        if !has_fields {
            self.write(format!("{separator}<No data fields>"));
        }
        self.write("}");
    }

    fn base(&mut self, value: &Value, member: &Member, virtual_bases: &mut Vec<String>) {
        self.write(format!("<{}> = ", member.ty));
        let Ok(base) = self.context.member(value, member) else {
            return self.write("<invalid address>");
        };
        let is_plain = base.ty.layout().is_some()
            && (self.style.is_raw || matches!(self.context.view(&base), Ok(None)));
        if !is_plain || self.depth >= super::MAX_DEPTH {
            return self.value(&base);
        }
        self.depth += 1;
        self.class(&base, virtual_bases);
        self.depth -= 1;
    }

    fn rust_record(&mut self, value: &Value) -> Result<()> {
        let is_variant = value.ty.variants().is_some();
        let value = match self.context.active_variant(value) {
            Err(_) if !value.is_whole() => return self.end_with("<optimized out>"),
            variant => variant?.unwrap_or_else(|| value.clone()),
        };
        let (name, members) = (value.ty.bare().name().unwrap_or_default(), value.ty.members());
        let is_tuple = members.first().is_some_and(|first| first.label() == "0");
        let is_anonymous = is_tuple && name.starts_with('(');
        self.write(if is_anonymous { "" } else { name });
        if members.is_empty() {
            return Ok(());
        }
        self.write(if is_variant || is_anonymous { "" } else { " " });
        self.write(if is_tuple { "(" } else { "{" });
        for (index, member) in members.iter().enumerate() {
            if self.is_full() {
                self.write("...");
                break;
            }
            self.write(if index > 0 { ", " } else { "" });
            if !is_tuple {
                self.write(format!("{}: ", member.label()));
            }
            self.field(&value, member);
        }
        self.end_with(if is_tuple { ")" } else { "}" })
    }
}
