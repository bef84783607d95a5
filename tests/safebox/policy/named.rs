//! What variables and tools' settings name comes, or is named.

use super::{CANARY, READ_EVERYTHING, assert_no_canary};
use crate::harness::World;

#[test]
fn a_library_shows_its_code_and_no_secret() {
    let world = World::new();
    let secrets = ".binance .kube/config .docker/config.json .config/gh/hosts.yml .vault-token id_dsa \
                   id_ed25519_work id_rsa.bak secrets/db terraform.tfstate.backup conf/prod";
    let code = ".libs/a.so numpy.libs/b.so.1 .bin/c .pnpm/d/index.js secrets/__init__.py \
                libsecret-1.so.0 visitor-keys.json";
    for (names, text) in [(secrets, CANARY), (code, "x")] {
        for name in names.split(' ') {
            world.write_home(&format!("lib/{name}"), text);
        }
    }
    world.sh("ln -s conf/prod ~/lib/.env.prod").ok();
    let run = |script: &str| {
        world.sh(&format!(
            "PYTHONPATH=~/lib safebox run -q -- bash -c \"{script}\""
        ))
    };
    run(&format!("cd ~/lib; cat {code}")).prints("xxxxxxx");
    assert_no_canary(&run(READ_EVERYTHING).ok().stdout);
}

#[test]
fn a_library_path_follows_no_symlink_that_a_run_could_have_left() {
    let world = World::new();
    world.write_home("private/notes", "mine");
    world.mkdir(world.home.join("shared"));
    let plant = format!("ln -s {0}/private {0}/shared/lib", world.home.display());
    world.run_with(&["--allow-write", "../shared"], &plant).ok();
    let run = |flags: &str| {
        let read = "cat ~/shared/lib/notes ~/private/notes";
        world.sh(&format!(
            "PYTHONPATH=~/shared/lib safebox run -q {flags} -- {read}"
        ))
    };
    let refused = run("").exits(1).says("does not get ~/private, where");
    assert_eq!(refused.stdout, "");
    run("--allow-read ~/private").prints("minemine");
}

#[test]
fn the_users_linked_git_hooks_run_and_their_aliases_stay() {
    let world = World::new();
    world.git_init();
    world.write_script("dot/check", "echo hooked; exit 1");
    world
        .sh("mkdir ~/hooks; ln -s ~/dot/check ~/hooks/pre-commit
             git config --global core.hooksPath '~/hooks'
             git config --global alias.auth '!echo a'; git config --global alias.keys '!echo k'")
        .ok();
    world.run("git auth; git keys").prints("a\nk\n");
    world.run("git hook run pre-commit").exits(1).says("hooked");
}

#[test]
fn what_a_repositorys_git_settings_name_is_named_and_never_brought() {
    let world = World::new();
    world.git_init();
    world.write_script("hooks/pre-commit", &format!("echo {CANARY}"));
    world.write_home("work", &format!("[user]\nname = {CANARY}\n"));
    world.write_home(".ssh/id", CANARY);
    world
        .sh(
            "git config core.hooksPath ~/hooks; git config include.path '~/work'
             git config commit.template '~/.ssh/id'",
        )
        .ok();
    let seen = (world.run(READ_EVERYTHING).ok())
        .says("does not get ~/hooks, ~/work, which the repository's")
        .says("~/.ssh/id, which the repository's git settings name, and which may hold a secret");
    assert_no_canary(&seen.stdout);
    let flags = ["--allow-read", "../hooks", "--allow-read", "../work"];
    (world.run_with(&flags, "git config user.name; git hook run pre-commit 2>&1"))
        .prints(&format!("{CANARY}\n{CANARY}\n"))
        .never_says("~/hooks");
}

#[test]
fn pip_and_cargo_get_their_local_sources() {
    let world = World::new();
    let files = "w1/a w2/a w3/a w4/a pins.txt vendor/a";
    for name in files.split(' ').chain(["foo/Cargo.toml"]) {
        world.write_home(name, "x");
    }
    let home = world.home.display();
    let links = format!("[global]\nfind-links =\n  {home}/w1\n  file://{home}/w2\n");
    world.write_home(".config/pip/pip.conf", &links);
    let cargo = "source.v.directory = 'vendor'\npatch.crates-io.foo.path = 'foo'";
    world.write_home(".cargo/config.toml", cargo);
    world.write("Cargo.toml", "");
    let run = |flags: &str, more: &str| {
        world.sh(&format!(
            "PIP_FIND_LINKS=\"$HOME/w3 $HOME/w4\" PIP_CONSTRAINT=~/pins.txt PIP_REQUIRE_VIRTUALENV=1 \
             safebox run -q {flags} -- sh -c 'cd; cat {files} {more}; env | grep -cE ^PIP_[FCR]'"
        ))
    };
    (run("", "").prints("xxxxxx3\n")).says("does not get ~/foo, which cargo's");
    (run("--allow-read ~/foo", "foo/*").prints("xxxxxxx3\n")).never_says("~/foo");
}
