//! The walls: a view made of mounts, Landlock behind it, seccomp, and no privileges.

mod granted;
mod landlock;
mod live;
mod patch;
mod plan;
pub mod privileges;
mod proc;
pub mod seccomp;
mod staging;
mod tree;
mod view;
mod workshop;

pub use granted::Granted;
pub use landlock::Abi;
pub use live::{Additions, in_mount_namespace};
pub use plan::{MountPlan, Source};
pub use staging::{Exposure, Staging};
pub use view::{View, can_become_writable};
pub use workshop::{PLAIN, Workshop, new_mount};
