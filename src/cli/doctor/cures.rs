//! Why a machine refuses namespaces or mounts, and what its owner can do.

use std::path::{Path, PathBuf};

use crate::common::machine::{NESTED, Surroundings, sysctl};
use crate::common::text::quote;

pub const APPARMOR_PROFILE: &str = include_str!("../../../packaging/apparmor-profile");

const CONTAINER_OPTIONS: &str = "\
    start the container with these, which loosen its own walls, or run safebox on its host:\n  \
    --security-opt seccomp=unconfined --security-opt apparmor=unconfined \
    --security-opt systempaths=unconfined";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Named as in `user.max_*_namespaces`.
    Namespace(&'static str),
    Mount,
    Pivot,
    Proc,
}

#[derive(Clone, Debug)]
pub struct MachineFacts {
    surroundings: Surroundings,
    apparmor_restricts: bool,
    /// Debian's and Arch's own switch.
    clone_is_forbidden: bool,
    program: PathBuf,
}

impl MachineFacts {
    pub fn find() -> Self {
        Self {
            surroundings: Surroundings::find(),
            apparmor_restricts: sysctl("kernel.apparmor_restrict_unprivileged_userns") == Some(1),
            clone_is_forbidden: sysctl("kernel.unprivileged_userns_clone") == Some(0),
            program: std::env::current_exe().unwrap_or_else(|_| "safebox".into()),
        }
    }

    pub fn cure(&self, step: Step, errno: Option<i32>) -> Vec<String> {
        let cure = match (self.surroundings, step, errno) {
            (Surroundings::Safebox, ..) => NESTED.into(),
            (Surroundings::Wsl1, ..) => {
                "WSL 1 has no Linux kernel: in Windows, run `wsl --set-version DISTRIBUTION 2`"
                    .into()
            }
            (_, Step::Namespace(kind), Some(libc::ENOSPC)) => set(
                &format!(
                    "none is allowed, or all are in use; raise the limit on {kind} namespaces"
                ),
                &format!("user.max_{kind}_namespaces=16384"),
            ),
            (_, Step::Namespace(kind), Some(libc::EINVAL)) => {
                format!("use a kernel that was built with {kind} namespaces")
            }
            (_, Step::Namespace("user"), _) if self.clone_is_forbidden => set(
                "this machine keeps user namespaces for root; allow them",
                "kernel.unprivileged_userns_clone=1",
            ),
            (_, Step::Pivot, Some(libc::EINVAL)) => {
                "the root is an initramfs; move to another file system with `switch_root`".into()
            }
            (Surroundings::Container, Step::Namespace(_), _) if self.apparmor_restricts => {
                let on_the_host = format!("then, on its host, {}", self.apparmor_cure());
                return vec![CONTAINER_OPTIONS.into(), on_the_host];
            }
            (Surroundings::Container, ..) => CONTAINER_OPTIONS.into(),
            (_, Step::Proc, _) => "a mount covers part of /proc (`findmnt -R /proc`): unmount it, \
                 or drop `ProtectKernelTunables=` and similar settings from the service that starts safebox"
                .into(),
            _ if self.apparmor_restricts => self.apparmor_cure(),
            _ => "start safebox outside any chroot or other sandbox; if AppArmor or SELinux \
                  refuses it, `sudo journalctl -k -g denied` shows the rule"
                .into(),
        };
        vec![cure]
    }

    fn apparmor_cure(&self) -> String {
        let mut commands = Vec::new();
        let covered = ["/usr/bin/safebox", "/usr/local/bin/safebox"].map(Path::new);
        if !covered.contains(&self.program.as_path()) {
            let program = quote(&self.program);
            // The link replaces the program, so it must not follow a copy that failed.
            commands.push(format!("sudo install {program} /usr/local/bin/safebox &&"));
            commands.push(format!("ln -sf /usr/local/bin/safebox {program}"));
        }
        commands.extend([
            "safebox doctor --apparmor-profile | sudo tee /etc/apparmor.d/safebox".into(),
            "sudo apparmor_parser -r /etc/apparmor.d/safebox".into(),
        ]);
        format!(
            "give safebox the AppArmor profile that user namespaces need here:\n  {}",
            commands.join("\n  ")
        )
    }
}

fn set(why: &str, setting: &str) -> String {
    format!(
        "{why}:\n  echo {setting} | sudo tee -a /etc/sysctl.d/99-safebox.conf\n  sudo sysctl --system"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const USER: Step = Step::Namespace("user");

    fn on(surroundings: Surroundings) -> MachineFacts {
        MachineFacts {
            surroundings,
            apparmor_restricts: false,
            clone_is_forbidden: false,
            program: "/usr/bin/safebox".into(),
        }
    }

    fn cure(circumstances: &MachineFacts, step: Step) -> String {
        circumstances.cure(step, Some(libc::EPERM)).join("\n")
    }

    #[test]
    fn ubuntu_gets_a_profile_for_a_path_that_only_root_can_write() {
        let mut ubuntu = on(Surroundings::Native);
        ubuntu.apparmor_restricts = true;
        for step in [USER, Step::Namespace("net"), Step::Mount] {
            let cure = cure(&ubuntu, step);
            assert!(cure.contains("apparmor_parser -r"), "{cure}");
            assert!(
                !cure.contains("sudo install") && !cure.contains("sysctl"),
                "{cure}"
            );
        }
        ubuntu.program = "/home/a b/.cargo/bin/safebox".into();
        assert!(cure(&ubuntu, USER).contains("install '/home/a b/.cargo/bin/safebox' /usr/local"));
    }

    #[test]
    fn each_kind_of_machine_gets_its_own_cure() {
        for step in [USER, Step::Mount, Step::Proc] {
            assert!(cure(&on(Surroundings::Container), step).contains("systempaths=unconfined"));
        }
        assert!(cure(&on(Surroundings::Wsl1), USER).contains("--set-version"));
        assert!(cure(&on(Surroundings::Native), Step::Proc).contains("findmnt"));
        assert!(cure(&on(Surroundings::Wsl2), USER).contains("chroot"));
    }
}
