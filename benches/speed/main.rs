//! Speed, as ratios of interleaved samples, as an unprivileged user.
//!
//! `scripts/bench` builds and runs this. With no argument it takes the main table of
//! docs/performance.md; otherwise the groups that are named, or `all`.

mod attempts;
mod changes;
mod place;
mod renames;
mod start;
mod steps;
mod system;
mod timing;
mod without_namespaces;
mod work;

use std::os::unix::fs::{PermissionsExt, chown};
use std::process::{Command, ExitCode};

use place::Place;

/// Who the benchmarks become when they are started as root.
const USER: u32 = 54321;

type Group = (&'static str, fn(&Place));

const MAIN_GROUPS: [Group; 5] = [
    ("start", start::compare),
    ("work", work::compare_all),
    ("renames", renames::compare_all),
    ("commit", changes::commit_and_undo),
    ("revert", changes::revert),
];

const OTHER_GROUPS: [Group; 11] = [
    ("scale", start::scale),
    ("status", changes::status),
    ("diff", changes::diff),
    ("try", attempts::start),
    ("editors", attempts::editors),
    ("steps", steps::compare_all),
    ("open", work::opens),
    ("pty", work::terminal),
    ("packages", system::packages),
    ("mounts", system::mounts),
    ("landlock", without_namespaces::compare_all),
];

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args()
        .skip(1)
        .filter(|word| word != "--bench")
        .collect();
    match arguments.first().map(String::as_str) {
        Some("--open-loop") => work::open_loop(),
        Some("--among-mounts") => start::among_mounts(&Place::current()),
        Some("--rename-loop") => renames::rename_loop(),
        Some("--on-terminal") => start::on_terminal(&Place::current()),
        Some("--as-user") => {
            let place = Place::current();
            for (_, group) in choose(&arguments[1..]) {
                group(&place);
            }
        }
        _ => return relaunch(&arguments),
    }
    ExitCode::SUCCESS
}

fn choose(names: &[String]) -> Vec<Group> {
    let all = [&MAIN_GROUPS[..], &OTHER_GROUPS].concat();
    let find = |name: &String| {
        let group = all.iter().find(|(known, _)| known == name);
        *group.unwrap_or_else(|| panic!("no group is called {name}"))
    };
    match names {
        [] => MAIN_GROUPS.into(),
        [only] if only == "all" => all,
        _ => names.iter().map(find).collect(),
    }
}

/// Starts again in a throwaway HOME, with both programs where the user can run them.
fn relaunch(groups: &[String]) -> ExitCode {
    let is_root = rustix::process::geteuid().is_root();
    let disk = std::env::var("TMPDIR").unwrap_or("/var/tmp".into());
    let [root, memory] = [&*disk, "/dev/shm"].map(|base| {
        let directory = tempfile::Builder::new()
            .prefix("safebox-bench-")
            .tempdir_in(base)
            .unwrap();
        std::fs::set_permissions(&directory, PermissionsExt::from_mode(0o755)).unwrap();
        chown(&directory, is_root.then_some(USER), is_root.then_some(USER)).unwrap();
        directory
    });
    let bin = root.path().join("bin");
    std::fs::create_dir(&bin).unwrap();
    let binary = std::env::var_os("SAFEBOX_BENCH_BINARY");
    let binary = binary.unwrap_or(env!("CARGO_BIN_EXE_safebox").into());
    std::fs::copy(binary, bin.join("safebox")).unwrap();
    std::fs::copy(std::env::current_exe().unwrap(), bin.join("speed")).unwrap();
    for peer in ["sandlock", "nono"] {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let _ = std::env::split_paths(&path)
            .find(|directory| std::fs::copy(directory.join(peer), bin.join(peer)).is_ok());
    }

    // Many machines keep /dev/fuse for root, so the user gets a node in a private namespace.
    let become_user = format!(
        "mount -t tmpfs none /mnt; mknod -m 666 /mnt/fuse c 10 229; mount --bind /mnt/fuse /dev/fuse; umount /mnt
         exec setpriv --reuid {USER} --regid {USER} --clear-groups \"$@\""
    );
    let mut command = Command::new(if is_root {
        "/usr/bin/unshare"
    } else {
        "/usr/bin/env"
    });
    if is_root {
        command.args(["--mount", "sh", "-ec", &become_user, "sh"]);
    }
    let status = (command.args(["speed", "--as-user"]).args(groups))
        .env_clear()
        .envs(std::env::vars().filter(|(name, _)| name == "SAFEBOX_TEST_TOOLS"))
        .env(
            "PATH",
            format!("{}:/usr/local/bin:/usr/bin:/bin", bin.display()),
        )
        .env("HOME", root.path().join("home"))
        .env("SAFEBOX_MEMORY_DIR", memory.path().join("boxes"))
        .env("SAFEBOX_COPY_DIR", root.path().join("copies"))
        .current_dir(root.path())
        .status();
    if status.unwrap().success() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
