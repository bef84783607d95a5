//! Limits by cgroup. These tests change the machine's cgroup tree, so they run only in a guest.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use super::{COUNT_CHILDREN, check, require};
use crate::harness::{Finish, Outcome, World, ids, wait_until};

const TREE: &str = "/sys/fs/cgroup";
const HOG: &str = "dd if=/dev/zero of=/dev/null bs=100M count=1";

/// A user with a cgroup of their own, whose commands start in `home`.
struct User {
    world: World,
    top: PathBuf,
    home: PathBuf,
    systemd: Option<Child>,
}

impl User {
    fn with_subtree() -> Self {
        require("cgroups");
        let world = World::new();
        let top = Path::new(TREE).join(world.root.file_name().unwrap());
        fs::write(
            Path::new(TREE).join("cgroup.subtree_control"),
            "+cpu +memory +pids",
        )
        .unwrap();
        fs::create_dir(&top).unwrap();
        give_away(&top);
        Self {
            world,
            home: top.clone(),
            top,
            systemd: None,
        }
    }

    /// A real user manager, to which `controllers` are delegated.
    fn with_systemd(controllers: &str) -> Self {
        let mut user = Self::with_subtree();
        fs::write(user.top.join("cgroup.subtree_control"), controllers).unwrap();
        user.home = user.top.join("user@54321.service");
        fs::create_dir(&user.home).unwrap();
        give_away(&user.home);
        user.world.mkdir("../runtime");
        user.world.write("../units/default.target", "[Unit]\n");
        // A user manager starts only where this says that systemd booted the machine.
        let start = "mount -t tmpfs none /run; mkdir -p /run/systemd/system";
        let manager = "SYSTEMD_UNIT_PATH=~/units exec /usr/lib/systemd/systemd --user";
        let mut command = user.command_after(start, manager);
        user.systemd = Some(command.stderr(Stdio::null()).spawn().unwrap());
        let socket = user.world.path("../runtime/systemd/private");
        wait_until("systemd listens", || socket.exists());
        user.home.push("init.scope");
        user
    }

    /// `script` as the user, once root has run `set_up` in a mount namespace.
    fn command_after(&self, set_up: &str, script: &str) -> Command {
        let (uid, gid) = ids();
        let enter = format!(
            "echo 0 > {}/cgroup.procs; {set_up}
             exec setpriv --reuid {uid} --regid {gid} --clear-groups bash -ec \"$0\"",
            self.home.display()
        );
        let mut command = self.world.command_as_caller("unshare");
        command.args(["--mount", "sh", "-ec", &enter, script]);
        command.env("XDG_RUNTIME_DIR", self.world.home.join("runtime"));
        command
    }

    fn sh(&self, script: &str) -> Outcome {
        self.command_after("", script).finish()
    }

    /// Returns safebox's own process, once the command is running.
    fn start_run(&self) -> Child {
        let script =
            "exec safebox run --memory 64M -- sh -c 'echo kept > file; echo up; sleep 600'";
        let mut command = self.command_after("", script);
        let mut run = command.stdout(Stdio::piped()).spawn().unwrap();
        let said = BufReader::new(run.stdout.take().unwrap()).lines().next();
        assert_eq!(said.unwrap().unwrap(), "up");
        run
    }

    fn cgroups_of_safebox(&self) -> String {
        let find = format!(
            "find {} -mindepth 1 -type d -name 'safebox-*'",
            self.top.display()
        );
        self.world.sh(&find).stdout
    }

    fn audit_log(&self) -> String {
        self.world.safebox(&["audit", "--json"]).ok().stdout
    }
}

impl Drop for User {
    fn drop(&mut self) {
        let _ = fs::write(self.top.join("cgroup.kill"), "1");
        self.systemd.as_mut().map(Child::wait);
    }
}

fn give_away(cgroup: &Path) {
    for file in ["", "cgroup.procs", "cgroup.subtree_control"] {
        std::os::unix::fs::chown(cgroup.join(file), Some(ids().0), None).unwrap();
    }
}

fn assert_limits_hold(user: &User) {
    user.world.write("count.pl", COUNT_CHILDREN);
    let script = format!(
        "echo kept > file; {HOG} || echo killed $?; perl count.pl 12 || true
         for ((i = 0; i < 2000; i++)); do :; done"
    );
    user.sh(&format!(
        "safebox run --memory 64M --pids 8 --cpus 0.5 -- bash -c '{script}'"
    ))
    .ok()
    .prints("killed 137\n6\n")
    .says("reached its memory limit of 64.0 MiB, and a process was killed")
    .says("reached its limit of 8 processes");
    user.world.safebox(&["cat", "file"]).ok().prints("kept\n");
}

#[test]
#[ignore = "scripts/test-in-guest runs it"]
fn limits_hold_in_a_delegated_cgroup_that_is_left_as_it_was() {
    let user = User::with_subtree();
    user.sh(&format!("safebox run -- {HOG}")).ok();
    assert_limits_hold(&user);
    assert!(
        user.audit_log()
            .contains("--memory 64.0 MiB by cgroup v2, in a delegated subtree")
    );
    assert_eq!(user.cgroups_of_safebox(), "");
    assert_eq!(
        fs::read_to_string(user.top.join("cgroup.subtree_control")).unwrap(),
        ""
    );
}

#[test]
#[ignore = "scripts/test-in-guest runs it"]
fn limits_hold_in_a_systemd_scope_that_goes_even_after_a_kill() {
    let user = User::with_systemd("+cpu +memory +pids");
    assert_limits_hold(&user);
    assert!(
        user.audit_log()
            .contains("--cpus 0.5 by cgroup v2, in a systemd scope")
    );
    let mut run = user.start_run();
    assert!(user.cgroups_of_safebox().contains(".scope/safebox-run-"));
    run.kill().unwrap();
    run.wait().unwrap();
    wait_until("the scopes have gone", || {
        user.cgroups_of_safebox().is_empty()
    });
}

#[test]
#[ignore = "scripts/test-in-guest runs it"]
fn a_controller_that_systemd_keeps_is_named_with_the_cure() {
    let user = User::with_systemd("+memory +pids");
    user.sh("safebox run --cpus 1 -- echo ran")
        .exits(125)
        .prints("")
        .says("does not delegate the cpu controller")
        .says("Delegate=cpu memory pids");
}

#[test]
#[ignore = "scripts/test-in-guest runs it"]
fn a_command_killed_for_memory_keeps_its_changes() {
    let user = User::with_subtree();
    user.sh("safebox run --memory 16M -- sh -c 'echo kept > file; exec cat /dev/zero > /tmp/big'")
        .exits(137)
        .says("reached its memory limit")
        .says("of that was files");
    user.world.safebox(&["cat", "file"]).ok().prints("kept\n");
}

#[test]
#[ignore = "scripts/test-in-guest runs it"]
fn processor_time_is_throttled() {
    let user = User::with_subtree();
    let spin = "perl -e '1 until (times)[0] > 0.2'";
    user.sh(&format!("safebox run --cpus 0.1 -- {spin}"))
        .ok()
        .says("slowed by its limit of --cpus 0.1");
}

#[test]
#[ignore = "scripts/test-in-guest runs it"]
fn a_run_cannot_lift_its_limits() {
    let user = User::with_subtree();
    let top = user.top.display();
    let lift = format!("for f in {top}/safebox-run-*/memory.max; do echo max > $f; done");
    let script = format!("{lift}; echo $$ > {top}/safebox-aside/cgroup.procs; exec {HOG}");
    user.sh(&format!(
        "safebox run --root --allow-read {top} --memory 64M -- sh -c '{script}'"
    ))
    .exits(137)
    .says("Read-only file system");
    user.sh(&format!(
        "safebox run --allow-write {top} --memory 64M -- echo ran"
    ))
    .exits(125)
    .prints("");
}

#[test]
#[ignore = "scripts/test-in-guest runs it"]
fn runs_side_by_side_leave_no_cgroup_when_killed() {
    let user = User::with_subtree();
    let mut shell = user.command_after("", "exec sleep 600").spawn().unwrap();
    let cgroup_of_shell = || fs::read_to_string(format!("/proc/{}/cgroup", shell.id())).unwrap();
    wait_until("the shell is in its cgroup", || {
        cgroup_of_shell().contains("safebox-test")
    });
    let before = cgroup_of_shell();
    let mut run = user.start_run();
    let beside = User {
        world: World::new(),
        home: user.top.join("safebox-aside"),
        top: user.top.clone(),
        systemd: None,
    };
    beside
        .sh(&format!("safebox run --memory 64M -- {HOG}"))
        .exits(137);
    assert_eq!(user.cgroups_of_safebox().lines().count(), 2);
    run.kill().unwrap();
    run.wait().unwrap();
    wait_until("the cgroups have gone", || {
        user.cgroups_of_safebox().is_empty()
    });
    assert_eq!(cgroup_of_shell(), before);
    shell.kill().unwrap();
    shell.wait().unwrap();
}

#[test]
#[ignore = "scripts/test-in-guest runs it"]
fn one_limit_does_not_free_a_run_from_its_callers() {
    let mut user = User::with_subtree();
    fs::write(user.top.join("cgroup.subtree_control"), "+memory +pids").unwrap();
    user.home.push("shell");
    fs::create_dir(&user.home).unwrap();
    give_away(&user.home);
    let run = format!("safebox run --pids 50 -- {HOG}");
    user.sh(&run).ok();
    fs::write(user.home.join("memory.max"), "64M").unwrap();
    let outcome = user.sh(&run).exits(137);
    assert!(!outcome.stderr.contains("its memory limit"));
}

#[test]
#[ignore = "scripts/test-in-guest runs it"]
fn the_cure_for_no_delegation_works() {
    let mut user = User::with_subtree();
    user.home = TREE.into();
    let report = user.sh("safebox doctor --json").ok();
    let cure = check(&report, "memory-limit")["cure"][0].clone();
    let (_, command) = cure.as_str().unwrap().split_once("sudo ").unwrap();
    let run = format!("safebox run --memory 64M -- {HOG}");
    user.command_after(command, &run).finish().exits(137);
}
