//! What a run can have beyond its own processes, each of which takes more than a plain run has.

use std::ffi::{OsStr, OsString};

use super::setting::{Rule, Setting};

/// Where a view has safebox's own `sudo`.
pub const OWN_PROGRAMS: &str = "/.safebox/bin";
/// In scratch space of the run, which holds nothing else.
pub const DOCKER_SOCKET: &str = "/run/safebox/docker.sock";

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Features {
    pub sudo: bool,
    pub nested: bool,
    pub containers: bool,
}

impl Features {
    pub(super) fn of(rules: &[Rule]) -> Self {
        let mut features = Self {
            sudo: true,
            nested: false,
            containers: false,
        };
        for rule in rules {
            match rule.setting {
                Setting::Sudo(on) => features.sudo = on,
                Setting::Nested(on) => features.nested = on,
                Setting::Containers(on) => features.containers = on,
                _ => {}
            }
        }
        features
    }

    /// Whether some of the run's processes can mount, and so have no Landlock.
    pub fn give_up_landlock(self) -> bool {
        self.nested || self.containers
    }

    /// Where Docker's clients look for an engine, and Podman's.
    pub(super) fn variables(self) -> impl Iterator<Item = (&'static str, OsString)> {
        (["DOCKER_HOST", "CONTAINER_HOST"].into_iter())
            .filter(move |_| self.containers)
            .map(|name| (name, format!("unix://{DOCKER_SOCKET}").into()))
    }

    /// Puts safebox's `sudo` ahead of any that a package brings.
    pub(super) fn search_path(self, search_path: &OsStr) -> OsString {
        match self.sudo && !search_path.is_empty() {
            true => [OWN_PROGRAMS.as_ref(), search_path].join(":".as_ref()),
            false => search_path.to_owned(),
        }
    }
}
