//! The walls: a view made of mounts, Landlock behind it, seccomp, and no privileges.

mod granted;
mod landlock;
mod live;
mod namespace;
mod patch;
mod plan;
pub mod privileges;
mod proc;
mod scratch;
pub mod seccomp;
mod staging;
mod tree;
mod view;

pub use granted::Granted;
pub use landlock::Abi;
pub use live::{Additions, clone_without_submounts};
pub use namespace::{enter_mount_namespace, in_mount_namespace};
pub use plan::{MountPlan, Source};
pub use scratch::{PLAIN, ScratchMounts, new_mount};
pub use staging::{Exposure, Staging};
pub use view::{View, can_become_writable};
