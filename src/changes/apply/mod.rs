//! The last stage: putting a plan on the host, taking it off again, or dropping it.

pub mod commit;
pub mod discard;
pub mod groups;
pub mod history;
pub mod journal;
pub mod revert;
pub mod selection;
pub mod undo;
pub mod writers;
