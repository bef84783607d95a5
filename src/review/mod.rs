//! Showing pending changes to a person or a script.
