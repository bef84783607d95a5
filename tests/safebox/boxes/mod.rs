//! Live, named and long-lived boxes.

mod beneath;
mod live;
mod stress;
mod stress_history;
mod unreadable;
mod upkeep;
