//! Coding agents: profiles, state and logins with stand-in scripts, then the real programs.

mod accounts;
mod asking;
mod companions;
mod login;
pub mod model;
#[cfg(feature = "more-agents")]
mod more;
#[cfg(feature = "more-agents")]
mod others;
mod profiles;
mod providers;
pub mod real;
mod setup;
mod state;
mod steps;

use crate::harness::{Outcome, World};

impl World {
    /// Runs a script inside under an agent's name, so that it gets that agent's profile.
    /// `before` goes in front of `safebox` in a shell.
    fn run_as_agent(&self, before: &str, agent: &str, script: &str) -> Outcome {
        self.write_script(&format!("bin/{agent}"), "eval \"$1\"");
        self.write_home("script", script);
        self.sh(&format!(
            "{before} safebox run -q -- ~/bin/{agent} \"$(cat ~/script)\""
        ))
    }
}
