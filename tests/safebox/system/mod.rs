//! What takes more than a plain run has: `--nested`, `sudo`, containers, and odd projects.

mod containers;
mod machine;
mod nested;
mod packages;
mod projects;
mod sudo;
mod walls;

use crate::harness::{Finish, Live, Outcome, World, binary};

/// These three are `World`'s own, where the user can open /dev/fuse.
fn safebox(world: &World, arguments: &[&str]) -> Outcome {
    world.command_with_fuse(binary()).args(arguments).finish()
}

fn run(world: &World, flags: &[&str], script: &str) -> Outcome {
    safebox(
        world,
        &[&["run", "-q"], flags, &["--", "bash", "-ec", script]].concat(),
    )
}

fn start(world: &World, flags: &[&str]) -> Live {
    Live::start(world.command_with_fuse(binary()), flags)
}
