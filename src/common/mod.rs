//! Utilities that every layer uses. They know nothing of boxes or runs.

pub mod atomic;
pub mod channel;
pub mod clock;
pub mod dir;
pub mod dirs;
pub mod error;
pub mod exit;
pub mod helper;
pub mod machine;
pub mod path_map;
pub mod path_order;
pub mod processes;
pub mod report;
pub mod secret;
pub mod stored;
pub mod sync;
pub mod text;
pub mod trace;
pub mod tree;
pub mod wait;
