//! `--allow` and its kin, and what no grant exposes.

use super::{CANARY, READ_EVERYTHING, assert_no_canary};
use crate::harness::World;

#[test]
fn each_flag_gives_its_own_kind_of_access() {
    let world = World::new();
    for directory in ["read", "staged", "written", "other"] {
        world.write_home(&format!("{directory}/file"), "old\n");
    }
    let flags = [
        "--allow-path",
        "~/read/",
        "--allow",
        "../staged",
        "--allow-path-rw",
        "$HOME/written",
    ];
    let script = "cd; cat read/file; if echo new > read/file; then exit 9; fi
                  echo new > staged/file; echo new > written/file; test ! -e other";
    world.run_with(&flags, script).ok().prints("old\n");
    assert_eq!(world.read_home("staged/file"), "old\n");
    assert_eq!(world.read_home("written/file"), "new\n");
    world.safebox(&["commit"]).ok();
    assert_eq!(world.read_home("staged/file"), "new\n");
}

#[test]
fn the_most_specific_grant_decides() {
    let world = World::new();
    world.write_home("data/raw/file", "old");
    let flags = ["--allow-read", "~/data/raw", "--allow-write", "~/data"];
    world
        .run_with(&flags, "touch ~/data/new; ! echo new > ~/data/raw/file")
        .ok();
    assert_eq!(world.read_home("data/raw/file"), "old");
    assert_eq!(world.read_home("data/new"), "");
}

#[test]
fn a_single_file_is_staged_without_its_neighbours() {
    let world = World::new();
    world.write_home("notes/a", "old\n");
    world.write_home("notes/b", CANARY);
    world
        .run_with(
            &["--allow", "~/notes/a"],
            "ls ~/notes; echo new > ~/notes/a",
        )
        .ok()
        .prints("a\n");
    assert_eq!(world.read_home("notes/a"), "old\n");
    world.safebox(&["commit"]).ok();
    assert_eq!(world.read_home("notes/a"), "new\n");
    assert_eq!(world.read_home("notes/b"), CANARY);
}

#[test]
fn persistent_state_lasts_at_another_path() {
    let world = World::new();
    let flags = ["--persistent-state", "~/kept:~/.tool"];
    world.run_with(&flags, "echo one > ~/.tool/file").ok();
    world
        .run_with(&flags, "cat ~/.tool/file; test ! -e ~/kept")
        .ok()
        .prints("one\n");
    assert_eq!(world.read_home("kept/file"), "one\n");
}

#[test]
fn a_grant_of_a_parent_shows_neither_secrets_nor_safeboxes_own_files() {
    let world = World::new();
    for secret in [
        ".ssh/id",
        ".config/gh/hosts.yml",
        ".cargo/credentials.toml",
        ".local/state/safebox/x",
    ] {
        world.write_home(secret, CANARY);
    }
    world.write_home(".config/safebox/config.toml", &format!("# {CANARY}"));
    world.write_home(".config/tool/settings", "visible\n");
    assert!(world.sh(READ_EVERYTHING).stdout.contains(CANARY));
    for parent in ["~", "~/..", "~/.config"] {
        let seen = world
            .run_with(&["--allow-read", parent], READ_EVERYTHING)
            .ok()
            .stdout;
        assert!(seen.contains("visible"), "{parent}");
        assert_no_canary(&seen);
    }
    for flag in ["--allow", "--allow-write"] {
        let script = "touch ~/.cargo/new; cat ~/.cargo/credentials.toml || true";
        assert_no_canary(&world.run_with(&[flag, "~/.cargo"], script).ok().stdout);
    }
}

#[test]
fn no_run_can_create_safeboxes_own_directories() {
    let world = World::new();
    world.mkdir("../.config/tool");
    world
        .run_with(
            &["--allow-read", "~"],
            "mkdir -p ~/.config/safebox; touch ~/.config/safebox/config.toml",
        )
        .ok();
    for flag in ["--allow", "--allow-write"] {
        world
            .run_with(&[flag, "~/.config"], "true")
            .exits(125)
            .says("keeps its own files");
    }
    assert!(!world.exists("../.config/safebox"));
}

#[test]
fn a_secret_is_granted_by_its_exact_path_alone() {
    let world = World::new();
    world.write_home(".ssh/id", "key\n");
    world.write_home(".ssh/config", "config\n");
    world
        .run_with(&["--allow-read", "~/.ssh"], "cat ~/.ssh/id")
        .ok()
        .prints("key\n");
    let both = ["--allow-read", "~", "--allow-read", "~/.ssh/config"];
    world.run_with(&both, "ls ~/.ssh").ok().prints("config\n");
    world.sh("ln -s .ssh ~/harmless").ok();
    world
        .run_with(&["--allow-read", "~/harmless"], "true")
        .exits(125)
        .says("give its exact path");
}

#[test]
fn a_secret_that_is_a_link_is_hidden_where_it_leads() {
    let world = World::new();
    world.write_home("dotfiles/aws/credentials", CANARY);
    world.write_home("dotfiles/vimrc", "");
    world.sh("ln -s dotfiles/aws ~/.aws").ok();
    world
        .run_with(&["--allow-read", "~/dotfiles"], "ls ~/dotfiles")
        .ok()
        .prints("vimrc\n");
}

#[test]
fn a_link_in_the_project_never_widens_a_grant() {
    let world = World::new();
    world.write_home("private/file", CANARY);
    world.sh("ln -s ../private data").ok();
    for flag in ["--allow-read", "--allow", "--allow-write"] {
        for path in ["data", "data/file"] {
            world
                .run_with(&[flag, path], "true")
                .exits(125)
                .says("is a symlink out of");
        }
    }
    world
        .run_with(&["--allow-read", "~/private"], "cat data/file")
        .ok()
        .prints(CANARY);
}

#[test]
fn grants_that_cannot_be_met_are_refused_with_a_reason() {
    let world = World::new();
    world.write_home(".config/safebox/config.toml", "");
    for (flag, path, reason) in [
        ("--allow", "~", "your home directory"),
        ("--allow-write", "/", "the whole file system"),
        ("--allow-write", "~/.config", "keeps its own files"),
        ("--allow-read", "~/.config/safebox", "keeps its own files"),
        (
            "--persistent-state",
            "~/.local/state/safebox/x:/x",
            "keeps its own files",
        ),
        ("--allow-read", "~/missing", "does not exist"),
        ("--allow-read", "/dev/null", "--allow-device"),
        ("--allow-read", "/proc/1", "/proc of its own"),
        ("--allow-socket", "/etc/passwd", "not a unix socket"),
        ("--allow-device", "/etc/passwd", "not a device"),
    ] {
        world
            .run_with(&[flag, path], "true")
            .exits(125)
            .says(reason);
    }
    for (flag, value) in [
        ("--memory", "lots"),
        ("--env", "=x"),
        ("--hide", "a[b"),
        ("--persistent-state", "x"),
    ] {
        world.run_with(&[flag, value], "true").exits(2).says(flag);
    }
}

#[test]
fn home_and_what_holds_it_are_no_project() {
    let world = World::new();
    for directory in ["..", "../..", "/"] {
        world
            .safebox(&["-C", directory, "run", "--", "true"])
            .exits(125)
            .says("as the project");
    }
}

#[test]
fn a_home_that_is_reached_by_a_link_keeps_both_spellings() {
    let world = World::new();
    world.write("file", "text\n");
    let script = "ln -s home ~/../link; link=$(dirname ~)/link; HOME=$link safebox run -q -- cat $link/app/file";
    world.sh(script).ok().prints("text\n");
}
