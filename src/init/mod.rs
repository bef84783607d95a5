//! PID 1 of a run: it raises the walls, starts the command and outlives every other process.
//!
//! It is a fresh `exec` of safebox with an empty environment, so it has none of the supervisor's
//! secrets. It knows only the `Spec` that it is sent.

mod command;
mod filter;
mod handle;
mod messages;
mod nesting;
mod pty;
mod reaper;
mod root;
mod scratch_space;
mod set_up;
mod without_namespaces;

pub use command::execute_from_view;
pub use handle::{EarlyInit, Init, no_namespaces};
pub use messages::{CopySpec, Order, Ready, Report, Spec, ViewSpec};
pub use pty::PtySettings;
pub use set_up::main;
pub use without_namespaces::main as main_without_namespaces;
