//! The first stage: the version of each path that a box's change was made from.
//!
//! The `snapshot` lists what the host had when a run began, and what each sync has brought since;
//! the `store` has the contents. Once the runs are over, the `base_index` keeps the base of each
//! path that the box has changed.

pub mod base_index;
mod inventory;
mod pack;
pub mod runs;
pub mod snapshot;
pub mod stale_ref;
pub mod stale_write;
pub mod stat_cache;
pub mod store;
pub mod unscanned;
pub mod version;
