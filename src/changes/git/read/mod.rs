//! Reading git's objects and index.

/// Commits that one tip has and others lack.
#[derive(Clone, Debug, Default)]
pub struct History {
    pub count: usize,
    /// Whether there are more than `count`.
    pub capped: bool,
    /// Object ids and subjects, newest first.
    pub subjects: Vec<(String, Vec<u8>)>,
}
