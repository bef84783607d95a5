//! Live, named and long-lived boxes.

mod beneath;
mod killed;
mod live;
mod stress;
mod stress_history;
mod unreadable;
mod upkeep;
