//! Features that need more rights than a run has: `sudo` and its layer on the system's
//! directories, a container engine, and mirrors for directories that the kernel will not overlay.

pub mod cgroups;
pub mod engine;
pub mod exit_status;
mod extent;
pub mod images;
mod layer;
pub mod mirror;
mod packages;
pub mod program;
pub mod sibling;
pub mod subordinate;
pub mod sudo;
mod views;

pub use extent::Extent;
pub use layer::SystemLayer;
pub use packages::installed as installed_packages;
pub use views::{RunView, Writable};
