//! Socket calls that have no safe wrapper.
