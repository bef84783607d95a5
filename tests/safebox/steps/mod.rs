//! A box's history, step by step.

mod committed;
mod deletions;
mod durability;
mod following;
mod ignored;
mod inside;
mod large;
mod looking;
mod random;
mod rewinding;
mod units;

use serde_json::Value;

use crate::harness::World;

impl World {
    /// Oldest first.
    fn steps(&self) -> Vec<Value> {
        let log = self.safebox(&["log", "--json"]).ok().json();
        log["steps"].as_array().unwrap().clone()
    }

    fn last_step(&self) -> String {
        (self.steps().last()).map_or("0".into(), |step| step["id"].to_string())
    }

    fn labels(&self) -> Vec<String> {
        let label = |step: &Value| step["label"].as_str().unwrap().to_owned();
        self.steps().iter().map(label).collect()
    }
}

/// `f` and `src/{a,b}` are committed, and git ignores `out`.
fn repository() -> World {
    let world = World::with("mkdir src; seq 30 | tee f src/a > src/b; echo out > .gitignore");
    world.git_init();
    world
}

/// What a reboot does to a box in memory.
fn clear_memory(world: &World) {
    world
        .sh("mv $SAFEBOX_MEMORY_DIR $SAFEBOX_MEMORY_DIR.$$")
        .ok();
}

/// What an agent's hook would send.
fn hook(event: &str, field: &str) -> String {
    format!(r#"echo '{{"hook_event_name": "{event}", {field}}}' | safebox hook"#)
}

/// Runs `command` as an agent runs a tool call.
fn tool_call(command: &str) -> String {
    let call = format!(r#""tool_name": "Bash", "tool_input": {{"command": "{command}"}}"#);
    let [before, after] = ["PreToolUse", "PostToolUse"].map(|event| hook(event, &call));
    format!("{before}; {command}; {after}")
}
