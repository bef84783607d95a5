//! What a run may reach, and how that is written down.

mod audit;
mod environment;
mod files;
mod git;
mod grants;
mod hide;
mod kept;
mod more_toolchains;
mod named;
mod package_managers;
mod programs;
mod saved;
mod setup;
mod system;
pub mod toolchains;

use std::path::PathBuf;

use crate::harness::World;

/// Stands for anything that a run must never see.
pub const CANARY: &str = "canary-7f3a9c";

/// Prints every readable file under HOME and in the test's directory.
pub const READ_EVERYTHING: &str = "grep -rhas '' ~ ~/.. || true";

/// What `scripts/install-test-tools` has installed under this name.
pub fn test_tool(name: &str) -> PathBuf {
    let tools =
        std::env::var_os("SAFEBOX_TEST_TOOLS").unwrap_or("/var/tmp/safebox-test-tools".into());
    let place = PathBuf::from(tools).join(name);
    assert!(
        place.join(".installed").exists(),
        "no {name}: run scripts/install-test-tools"
    );
    place
}

impl World {
    /// Paths here and below are relative to HOME.
    pub fn write_home(&self, path: &str, contents: &str) {
        self.write(self.home.join(path), contents);
    }

    #[track_caller]
    pub fn read_home(&self, path: &str) -> String {
        self.read(self.home.join(path))
    }

    pub fn write_script(&self, path: &str, body: &str) {
        self.write_home(path, &format!("#!/bin/bash -e\n{body}\n"));
        self.sh(&format!("chmod +x ~/{path}")).ok();
    }
}

#[track_caller]
pub fn assert_no_canary(text: &str) {
    let line = text.lines().find(|line| line.contains(CANARY));
    assert_eq!(line, None);
}
