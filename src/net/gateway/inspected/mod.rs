//! Carrying the requests of a connection whose host is inspected.

mod exchange;
mod server;
mod watched;

pub use exchange::serve;
