//! Agents' profiles, and what they add to a run's policy.

mod backends;
mod companions;
pub mod plan;
mod profile;
mod references;

pub use plan::AgentPlan;
pub use profile::Profile;
