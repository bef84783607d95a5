//! Commit and undo are stopped before each call that changes anything, in turn.

use super::support::Snapshot;
use crate::harness::World;

const SETUP: &str =
    "mkdir gone; for f in edit gone/f mode type; do echo old > $f; done; seq 9 > merge";
const SCRIPT: &str = "echo new > edit; rm -r gone type; chmod +x mode; echo box >> merge
                      mkdir type d; echo new > d/f; ln -s edit link";
const ON_HOST: &str = "sed -i s/^1$/host/ merge";
/// strace counts each call apart, so each is gone through apart.
const CHANGING: [&str; 7] = [
    "renameat2",
    "?rename,?renameat",
    "?unlink,unlinkat",
    "?mkdir,mkdirat",
    "write",
    "syncfs",
    "?chmod,fchmodat",
];

struct Case {
    world: World,
    before: Snapshot,
    after: Snapshot,
    pending: Vec<String>,
}

impl Case {
    fn new(setup: &str) -> Self {
        let world = World::with(&format!("{SETUP}; {setup}"));
        world.run(SCRIPT).ok();
        world.sh(ON_HOST).ok();
        let (before, pending) = (world.snapshot(), world.changes());
        world.commit(&[]).ok();
        let after = world.snapshot();
        world.safebox(&["undo"]).ok();
        Self {
            world,
            before,
            after,
            pending,
        }
    }

    /// Calls `check` after each attempt at `command`, which starts from the same state each time.
    fn sweep(&self, command: &str, calls: &[&str], fault: &str, check: impl Fn(i32)) {
        let mut stops = 0;
        for calls in calls {
            for nth in 1.. {
                let is_committed = self.world.snapshot() == self.after;
                if is_committed == (command == "commit") {
                    self.world
                        .safebox(&[if is_committed { "undo" } else { "commit" }])
                        .ok();
                }
                let Some(outcome) =
                    self.world
                        .injecting(calls, fault, &nth.to_string(), &[command])
                else {
                    break;
                };
                eprintln!("{command}: {fault} at {calls} {nth}: {}", outcome.stderr);
                self.assert_no_file_is_torn();
                check(outcome.status);
                stops += 1;
            }
        }
        assert!(stops >= 8, "only {stops} stops");
    }

    fn assert_no_file_is_torn(&self) {
        let now = self.world.snapshot();
        for path in self.before.keys().chain(self.after.keys()) {
            assert!(
                [self.before.get(path), self.after.get(path)].contains(&now.get(path)),
                "{path:?}"
            );
        }
    }

    /// The next command leaves all or nothing, and says which if it had to act.
    fn assert_recovers(&self) {
        let was = self.world.snapshot();
        let said = self.world.safebox(&["log"]).ok().stderr;
        let now = self.world.snapshot();
        assert!(
            now == was || said.contains("finished") || said.contains("rolled back"),
            "{said}"
        );
        if now == self.after {
            assert_eq!(self.world.changes(), [""; 0], "{said}");
        } else {
            assert_eq!(
                (now, self.world.changes()),
                (self.before.clone(), self.pending.clone()),
                "{said}"
            );
        }
        self.world
            .sh("ls -A ~/.local/state/safebox/journal")
            .prints("");
    }
}

#[test]
fn a_killed_commit_is_finished_or_rolled_back() {
    let case = Case::new("true");
    case.sweep("commit", &CHANGING, "signal=KILL", |_| {
        case.assert_recovers()
    });
}

#[test]
fn a_killed_undo_is_too() {
    let case = Case::new("true");
    case.sweep("undo", &CHANGING, "signal=KILL", |_| case.assert_recovers());
}

/// A set-group-id root keeps its slots within it, as one on another file system does.
#[test]
fn slots_within_the_project_do_not_stay() {
    let case = Case::new("chmod g+s .");
    case.sweep("commit", &CHANGING[..4], "signal=KILL", |_| {
        case.assert_recovers()
    });
}

#[test]
fn a_full_disk_leaves_all_or_nothing() {
    let case = Case::new("true");
    case.sweep("commit", &CHANGING, "error=ENOSPC", |status| {
        let expected = if status == 0 {
            &case.after
        } else {
            &case.before
        };
        assert_eq!(&case.world.snapshot(), expected);
        case.assert_recovers();
    });
}

#[test]
fn a_commit_that_has_touched_the_host_outlives_its_box() {
    let case = Case::new("true");
    case.sweep("commit", &["renameat2"], "signal=KILL", |_| {
        std::fs::rename(
            &case.world.memory,
            case.world
                .memory
                .with_extension(fastrand::u64(..).to_string()),
        )
        .unwrap();
        case.world
            .safebox(&["log"])
            .ok()
            .says("finished an interrupted commit");
        assert_eq!(case.world.snapshot(), case.after);
    });
}

#[test]
fn an_edit_between_the_kill_and_the_recovery_is_kept_and_so_is_the_boxs() {
    for loses_box in [false, true] {
        let Case { world, .. } = Case::new("true");
        world
            .injecting("renameat2", "signal=KILL", "1", &["commit"])
            .unwrap();
        world.sh("echo host > edit").ok();
        if loses_box {
            std::fs::rename(&world.memory, world.memory.with_extension("lost")).unwrap();
        }
        assert_eq!(world.changes(), ["modified edit (conflict)"]);
        world
            .sh("cat edit d/f; safebox cat edit")
            .prints("host\nnew\nnew\n");
    }
}

#[test]
fn a_file_system_without_rename_flags_works() {
    let case = Case::new("true");
    case.world
        .injecting("renameat2", "error=EINVAL", "1+", &["commit"])
        .unwrap()
        .ok();
    assert_eq!(case.world.snapshot(), case.after);
    case.world.safebox(&["undo"]).ok();
    assert_eq!(case.world.snapshot(), case.before);
}

#[test]
fn contents_are_synced_once_before_the_host_changes_and_once_after() {
    let Case { world, .. } = Case::new("true");
    let trace = "strace -qq -e trace=syncfs,renameat2 safebox commit --silent 2>&1 | grep -o '^[a-z]*' | uniq";
    world.sh(trace).prints("syncfs\nrenameat\nsyncfs\n");
}

/// Its first sync is on another thread, and the kernel reports a failed write only once.
#[test]
fn a_large_commit_stops_if_the_disk_fails_to_take_its_files() {
    let world = World::new();
    world.run("mkdir d; cd d; seq 2500 | xargs touch").ok();
    let failing =
        "strace -f -qq -o ~/calls -e trace=syncfs -e inject=syncfs:error=EIO:when=1 safebox commit";
    let outcome = world.sh(&format!("{failing} || grep -c syncfs ~/calls; ls"));
    outcome.prints("1\n").says("cannot sync");
    world.commit(&[]).ok();
    world.sh("ls d | wc -l").prints("2500\n");
}

#[test]
fn a_repository_is_sound_wherever_a_commit_stops() {
    let world = World::with("echo 1 > f");
    world.git_init();
    world.sh("git branch doomed; git pack-refs --all").ok();
    world
        .run("echo 2 > f; git commit -qam second; git branch -qD doomed; git checkout -qb side")
        .ok();
    for nth in 1.. {
        if world
            .injecting("renameat2", "signal=KILL", &nth.to_string(), &["commit"])
            .is_none()
        {
            assert!(nth > 10);
            break;
        }
        world.sh("git fsck --no-dangling").ok();
        world.safebox(&["log"]).ok().says("finished");
        let look = "find .git -name '*.lock'; git branch --format '%(HEAD)%(refname:short) %(subject)'; git --no-optional-locks status -s";
        world.sh(look).ok().prints(" main second\n*side second\n");
        world.safebox(&["undo"]).ok();
        world.sh(look).ok().prints(" doomed start\n*main start\n");
    }
}

#[test]
fn a_lock_of_the_hosts_git_is_respected() {
    let world = World::with("echo 1 > f");
    world.git_init();
    world.run("echo 2 > f; git commit -qam second").ok();
    world.sh("touch .git/refs/heads/main.lock").ok();
    world.commit(&[]).exits(4).says(".lock");
    world
        .sh("find .git -name '*.lock' -print -delete; git log -1 --format=%s")
        .prints(".git/refs/heads/main.lock\nstart\n");
    world
        .sh("safebox commit; git log -1 --format=%s; git status -s")
        .ok()
        .prints("second\n");
}
