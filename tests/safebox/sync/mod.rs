//! A box beside a host that goes on changing.

mod claude;
mod databases;
mod following;
mod git;
mod not_following;
mod random;
mod renames;
mod store;
mod turns;

use crate::harness::{Live, World, wait_until};

impl World {
    /// A live run whose project has been scanned.
    pub fn start_scanned(&self, flags: &[&str]) -> Live {
        let run = self.start(flags);
        self.catch_up(flags);
        run
    }

    /// Returns once the live runs have dealt with all that the host has done.
    fn catch_up(&self, flags: &[&str]) {
        let named = flags.windows(2).find(|pair| pair[0] == "--box");
        self.safebox(&[&["status"], named.unwrap_or_default()].concat())
            .ok();
    }
}

/// Waits, with no help from any command, until `script` prints `expected` in the run.
#[track_caller]
pub fn comes_to_print(run: &mut Live, script: &str, expected: &str) {
    wait_until(&format!("`{script}` prints {expected:?}"), || {
        run.sh(script).stdout == expected
    });
}

/// A repository where `f`, `g` and `h` have 30 lines.
fn repository() -> World {
    let world = World::with("seq 30 | tee f g > h");
    world.git_init();
    world
}

/// `host: SCRIPT`, `in: SCRIPT` and `joined: SCRIPT` in turn, under one live run, which is shown
/// each of the host's edits before the next turn.
fn play_in(world: &World, turns: &[&str]) -> Live {
    let mut run = world.start_scanned(&[]);
    for turn in turns {
        match turn.split_once(": ").unwrap() {
            ("in", script) => run.sh(&format!("(set -e; {script})")).ok(),
            ("joined", script) => world.run(script).ok(),
            (_, script) => world.sh(script).ok(),
        };
        if turn.starts_with("host") {
            world.catch_up(&[]);
        }
    }
    run
}

/// Prints the lines that have a capital letter, as every edit of these tests has.
const WORDS: &str = "grep -h '[A-Z]' f";
