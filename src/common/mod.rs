//! What every part needs, and what knows nothing of boxes or runs.

pub mod atomic;
pub mod clock;
pub mod dir;
pub mod dirs;
pub mod error;
pub mod exit;
pub mod machine;
pub mod report;
pub mod stored;
pub mod sync;
pub mod text;
pub mod trace;
pub mod tree;
pub mod wait;
