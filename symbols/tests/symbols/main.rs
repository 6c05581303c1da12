//! Builds small programs with real compilers, and checks what is read from them.

mod breakpoints;
mod damage;
mod fixture;
mod forms;
mod process;
mod sources;
mod statements;
mod unwinding;
