//! A box: where its layers are stored, who holds it, and how it is mounted.

mod at_risk;
mod attempts;
mod caches;
mod carried;
mod copies;
mod filled;
mod kept;
pub mod marks;
mod mount;
mod mount_table;
mod name;
mod overlap;
mod relocation;
mod remove;
mod runs;
mod saved;
mod siblings;
mod staged_box;
mod store;
mod upkeep;

pub use at_risk::{boxes_at_risk, forget_old_losses, is_lost, sync_and_clear, take_loss};
pub use attempts::Attempt;
pub use caches::SYSTEM_LAYER;
pub use carried::carried;
pub use copies::{CopyPlace, Part, create_ours, run_dir};
pub use kept::Kept;
pub use mount::{Layers, mount_read_only, open as open_layer, refresh};
pub use mount_table::{all_beneath as mounts_beneath, first_beneath as first_mount_beneath};
pub use name::BoxName;
pub use relocation::Relocation;
pub use remove::remove_tree;
pub use runs::{Claim, LiveMount, RunRecord};
pub use siblings::{
    contents_dir, exists, live_siblings, records_dirs, steps_dir, steps_dirs_using,
};
pub use staged_box::{Root, StagedBox};
pub use store::remove_leftover;
pub use store::{Leftover, key as path_key, lock_directory};
pub use upkeep::{Usage, remove_leftovers};

pub use crate::common::dirs::StoreKind;
