//! Live, named and long-lived boxes.

mod live;
mod stress;
mod upkeep;
