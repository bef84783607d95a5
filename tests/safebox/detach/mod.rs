//! Runs that leave their terminal, and what scripts need of a run.

mod attach;
mod background;
mod scripts;
mod wait;
mod watch;

use crate::harness::{World, wait_until};

const DETACH_KEYS: &str = "\x1dd";
/// Ends once the host has a file `~/signals/go`.
const UNTIL_TOLD: &str = "until [ -e ~/signals/go ]; do sleep 0.05; done";

impl World {
    /// Returns the run's id.
    fn detach(&self, flags: &[&str], script: &str) -> String {
        self.mkdir("../signals");
        let start = ["run", "--detach", "--allow-write", "~/signals"];
        let started = self.safebox(&[&start, flags, &["--", "bash", "-c", script]].concat());
        started.ok().stdout.trim().into()
    }

    fn tell_run_to_go_on(&self) {
        self.write("../signals/go", "");
    }

    /// For a script that ends by itself. Nothing reports its end.
    fn detach_until_ended(&self, flags: &[&str], script: &str) -> String {
        let id = self.detach(flags, script);
        let is_unlocked = format!("flock -ns ~/.local/state/safebox/runs/{id} true");
        wait_until("it has ended", || self.sh(&is_unlocked).status == 0);
        id
    }

    fn live_runs(&self) -> Vec<serde_json::Value> {
        let runs = self.safebox(&["ps", "--json"]).ok().json();
        runs["runs"].as_array().unwrap().clone()
    }
}

/// A world that leaves no detached run behind when a test fails.
struct Tidy(World);

impl std::ops::Deref for Tidy {
    type Target = World;

    fn deref(&self) -> &World {
        &self.0
    }
}

impl Drop for Tidy {
    fn drop(&mut self) {
        self.0.safebox(&["kill", "--all"]);
    }
}

fn world() -> Tidy {
    Tidy(World::new())
}
