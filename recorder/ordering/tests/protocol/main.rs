//! Evidence for the argument in `docs/ordering.md`.

mod history;
mod ledger;
mod model;
mod scheduler;
mod schedules;
mod table;
mod word;
