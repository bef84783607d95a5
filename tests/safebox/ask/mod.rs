//! Asking for more during a run.

mod absence;
mod explain;
mod files;
mod grants;
mod programs;
mod screen;

use serde_json::Value;

use crate::harness::{World, wait_until};

pub fn open_questions(world: &World) -> Vec<Value> {
    let listed = world.safebox(&["requests", "--json"]).ok().json();
    assert_eq!(listed["version"], 1);
    listed["requests"].as_array().unwrap().clone()
}

/// Waits for a question, checks it, and answers it from another terminal.
#[track_caller]
pub fn answer(world: &World, access: &str, target_ends_in: &str, reply: &[&str]) -> Value {
    wait_until("there is a question", || !open_questions(world).is_empty());
    let question = open_questions(world).remove(0);
    assert_eq!(question["access"], access, "{question}");
    assert!(
        question["target"]
            .as_str()
            .unwrap()
            .ends_with(target_ends_in),
        "{question}"
    );
    world
        .safebox(&[&["answer", &question["id"].to_string()], reply].concat())
        .ok();
    question
}

fn world_with_notes() -> World {
    let world = World::new();
    world.write("../notes/todo", "milk\n");
    world.write("../notes/done", "eggs\n");
    world.write("../notes/.hidden", "dot\n");
    world.write("../notes/sub/deep", "deep\n");
    world.write("../.ssh/id", "secret\n");
    world
}
