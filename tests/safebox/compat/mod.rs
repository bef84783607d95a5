//! What a released safebox stored opens whole. `scripts/make-stored-fixture` says what is in it.

use crate::harness::{Finish, Outcome, World};

/// The user's HOME as commit 3c4f0f3 left it.
struct Stored(World);

impl Stored {
    fn unpack() -> Self {
        let world = World::new();
        world.write(
            world.root.join("stored.tar.gz"),
            include_bytes!("3c4f0f3.tar.gz"),
        );
        world.sh("cd ~/.. && tar --xattrs -xpf stored.tar.gz").ok();
        Self(world)
    }

    /// Stored paths are absolute, so the script runs where they were made.
    fn sh(&self, script: &str) -> Outcome {
        let root = self.0.root.display();
        let mount = format!("mount --bind {root} /mnt; cd /mnt/home/app; export HOME=/mnt/home");
        let mut bash = self.0.command_after_mounting(&mount, "bash");
        bash.args(["-ec", script]).finish()
    }

    /// Each as `kind path`, and then why it is held.
    fn pending(&self) -> Vec<String> {
        let status = self.sh("safebox status --json").ok().json();
        let describe = |change: &serde_json::Value| {
            let words = ["kind", "path", "held"].map(|key| change[key].as_str());
            words.into_iter().flatten().collect::<Vec<_>>().join(" ")
        };
        status["changes"]
            .as_array()
            .unwrap()
            .iter()
            .map(describe)
            .collect()
    }

    /// A file's first and last lines on the host.
    fn ends(&self, path: &str) -> String {
        let text = self.0.read(path);
        let lines: Vec<_> = text.lines().collect();
        format!("{}, {}", lines[0], lines[lines.len() - 1])
    }
}

const PENDING: [&str; 9] = [
    "added added",
    "modified changed",
    "modified conflict conflict",
    "deleted deleted",
    "added dir/new",
    "deleted dir/old",
    "added link",
    "modified merged",
    "renamed moved",
];

#[test]
fn a_pending_box_commits_with_the_hosts_edits() {
    let stored = Stored::unpack();
    assert_eq!(stored.pending(), PENDING);
    stored.sh("safebox commit").exits(4);
    assert_eq!(stored.ends("changed"), "box, changed 9");
    assert_eq!(stored.ends("merged"), "box, host");
    assert_eq!(stored.ends("conflict"), "host, conflict 9");
    let left = "added changed committed committed-new conflict dir/new link merged moved\n";
    stored.sh("echo $(find * ! -type d)").prints(left);
    assert_eq!(stored.pending(), ["modified conflict conflict"]);
}

#[test]
fn the_hosts_later_edits_are_kept() {
    let stored = Stored::unpack();
    stored
        .sh("sed -i '9s/.*/later/' changed deleted; safebox commit")
        .exits(4);
    assert_eq!(stored.ends("changed"), "box, later");
    assert_eq!(stored.ends("deleted"), "deleted 1, later");
}

#[test]
fn a_new_run_goes_on_in_the_box_with_the_trusted_policy() {
    let stored = Stored::unpack();
    let script = "echo $FROM_POLICY; ls dir; head -1 changed; sed -i 3s/.*/again/ merged";
    stored
        .sh(&format!("safebox run -q -- sh -ec '{script}'"))
        .prints("trusted\nnew\nbox\n");
    assert_eq!(stored.pending(), PENDING);
    stored.sh("safebox commit").exits(4);
    stored
        .sh("sed -n '1p;3p;9p' merged; head -1 conflict")
        .prints("box\nagain\nhost\nhost\n");
}

#[test]
fn a_checkpoint_is_restored_with_its_bases() {
    let stored = Stored::unpack();
    stored.sh("safebox revert --yes --to early").ok();
    assert_eq!(stored.pending(), [1, 2, 3, 7].map(|index| PENDING[index]));
    stored.sh("safebox commit").exits(4);
    assert_eq!(stored.ends("merged"), "box, host");
}

#[test]
fn a_commit_is_undone() {
    let stored = Stored::unpack();
    stored.sh("safebox undo").ok();
    assert_eq!(stored.ends("committed"), "committed 1, committed 9");
    assert!(!stored.0.exists("committed-new"));
    stored.sh("safebox cat committed-new").prints("new\n");
    assert_eq!(stored.pending().len(), PENDING.len() + 2);
}

#[test]
fn the_history_and_the_audit_log_are_read() {
    let stored = Stored::unpack();
    let log = stored.sh("safebox log").ok().stdout;
    assert_eq!(log.matches("sh -ec").count(), 3, "{log}");
    assert!(log.contains("2 changes"), "{log}");
    let audit = stored.sh("safebox audit").ok().never_says("skipped").stdout;
    assert_eq!(audit.matches("env.set FROM_POLICY").count(), 3, "{audit}");
}
