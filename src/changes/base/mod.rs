//! The first stage: the version of each path that a box's change was made from.

pub mod base_index;
pub mod chronicle;
mod descent;
pub mod lineage;
pub mod proof;
pub mod runs;
pub mod shown;
pub mod testimony;
pub mod version;
pub mod witness;
