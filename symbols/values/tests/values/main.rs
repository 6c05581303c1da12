//! Looks at fixtures that gdb has stopped, and compares with what gdb or the source says.

mod c;
mod conditions;
mod cpp;
mod damage;
mod inferior;
mod optimised;
mod rust;
