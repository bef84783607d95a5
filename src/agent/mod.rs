//! An agent's private state and its login.
