//! `--isolation landlock`, where namespaces are refused. `scripts/test-without-namespaces` runs
//! the other modules' tests with it too.

mod choice;
mod copy;
mod walls;

use std::process::Command;

use crate::harness::{Finish, Live, Outcome, World, binary, ids, is_root};

const LANDLOCK: &str = "--isolation=landlock";

/// The words that make what follows them run as the test user, as in a default Docker container.
fn as_in_docker() -> Vec<String> {
    let script = include_str!("../../../scripts/as-in-docker.py");
    let mut words = Vec::from(["/usr/bin/python3", "-c", script].map(String::from));
    if is_root() {
        let (uid, gid) = ids();
        let user = format!("setpriv --reuid {uid} --regid {gid} --clear-groups");
        words.extend(user.split(' ').map(String::from));
    }
    words
}

/// A user whose machine refuses namespaces.
struct Contained(World);

impl std::ops::Deref for Contained {
    type Target = World;

    fn deref(&self) -> &World {
        &self.0
    }
}

impl Contained {
    fn new() -> Self {
        Self(World::new())
    }

    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let words = as_in_docker();
        let mut command = self.command_as_caller(&words[0]);
        command.args(&words[1..]).arg(program);
        command
    }

    /// A bash script, in which `inside` runs another in the sandbox.
    fn sh(&self, script: &str) -> Outcome {
        let inside =
            format!("inside() {{ safebox run -q {LANDLOCK} \"${{@:2}}\" -- bash -ec \"$1\"; }}");
        (self
            .command("bash")
            .args(["-ec", &format!("{inside}\n{script}")]))
        .finish()
    }

    fn start(&self) -> Live {
        Live::start(self.command(binary()), &[LANDLOCK])
    }
}
