//! What `status`, `diff`, `cat`, `commit -p` and `review` show, and what choosing in them does.

mod boxes;
mod git;
mod limits;
mod patch;
mod pick;
mod scale;
mod screen;
mod status;
mod terminal;

use crate::harness::World;

/// The numbers from 1 to 30, a line each, with some of them replaced.
fn numbers(replaced: &[(usize, &str)]) -> String {
    let line = |number| match replaced.iter().find(|(place, _)| *place == number) {
        Some((_, text)) => format!("{text}\n"),
        None => format!("{number}\n"),
    };
    (1..=30).map(line).collect()
}

/// The paths that `status --json` lists.
fn pending(world: &World) -> Vec<String> {
    let report = world.safebox(&["status", "--json"]).ok().json();
    let changes = report["changes"].as_array().unwrap().iter();
    changes
        .map(|change| change["path"].as_str().unwrap().to_owned())
        .collect()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

#[track_caller]
fn assert_lacks(text: &str, part: &str) {
    assert!(!text.contains(part), "{part:?} in:\n{text}");
}
