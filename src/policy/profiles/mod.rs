//! Agents' profiles, and what they add to a run's policy.

mod backends;
mod companions;
pub mod document;
pub mod keys;
pub mod plan;
mod profile;
pub mod spec;

pub use plan::AgentPlan;
pub use profile::Profile;
pub use spec::Spec;
