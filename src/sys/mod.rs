//! System calls that have no safe wrapper elsewhere. The only module with `unsafe`.

pub mod net;
pub mod process;
mod user_namespace;

pub use user_namespace::gain_owner_access;
