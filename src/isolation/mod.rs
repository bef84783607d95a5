//! The walls: a view made of mounts, Landlock behind it, seccomp, and no privileges.

pub mod broker_filter;
mod covers;
mod granted;
mod landlock;
mod layered;
mod layout;
mod live;
mod mounts;
mod namespace;
mod patch;
mod plan;
pub mod privileges;
mod proc;
mod scratch;
pub mod seccomp;
mod spelling;
mod staging;
mod tree;
mod view;

pub use covers::{Covers, enter_with_own_proc};
pub use granted::Granted;
pub use landlock::{Abi, Rights, Rules, confine_to_view};
pub use layout::{Layout, Placement, needs_namespaces};
pub use live::{Additions, clone_without_submounts};
pub use mounts::{MountMaker, Mounts, share_the_making};
pub use namespace::{enter_mount_namespace, in_mount_namespace};
pub use patch::{Entry, Patch};
pub use plan::{DEVICES, MountPlan, Source, TEMPORARY};
pub use scratch::{
    DEVICE, Mirrors, PLAIN, ScratchMounts, clone_part, clone_tree, new_mount, new_mount_with,
};
pub use staging::{Exposure, Staging};
pub use view::{View, can_become_writable};
