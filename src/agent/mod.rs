//! What coding agents need: their profiles, their private state, and their logins.

mod document;
mod keys;
mod login;
mod plan;
mod private;
mod profile;
mod seed;
mod spec;
mod state;
mod swap;
mod tokens;

pub use plan::Plan;
pub use profile::Profile;
pub use spec::Spec;
pub use state::State;
