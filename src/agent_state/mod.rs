//! A coding agent's private state during a run, and its login.

pub mod login;
mod private;
mod seed;
mod state;
mod swap;
mod tokens;

pub use private::Private;
pub use state::State;
