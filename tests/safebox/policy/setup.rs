//! The user's own set-up arrives: PATH, settings and the files that they name, toolchain files.

use super::{CANARY, READ_EVERYTHING, assert_no_canary};
use crate::harness::World;

#[test]
fn a_login_shell_keeps_the_path() {
    let world = World::new();
    world.write_script(".local/bin/mytool", "echo mine");
    world.write_script(".nvm/versions/node/v1/bin/node", "echo nvm");
    for shell in ["bash", "sh", "zsh"] {
        world
            .sh(&format!(
                "PATH=~/.local/bin:~/.nvm/versions/node/v1/bin:\"/it's\":$PATH \
                 safebox run -q -- {shell} -lc 'mytool; node'"
            ))
            .prints("mine\nnvm\n");
    }
}

#[test]
fn a_setting_brings_the_files_that_it_names_unless_they_are_secret() {
    let world = World::new();
    for name in [
        "npm ca.pem",
        "cargo.pem",
        "conda.pem",
        "preload.js",
        "wheels/a",
    ] {
        world.write_home(&format!("etc/{name}"), "named\n");
    }
    let key = format!("-----BEGIN PRIVATE KEY-----\n{CANARY}\n-----END PRIVATE KEY-----\n");
    world.write_home("etc/client.pem", &key);
    for name in [
        "etc/beside",
        "etc/hidden",
        "etc/api-token",
        ".ssh/id",
        "etc/chosen",
    ] {
        world.write_home(name, CANARY);
    }
    world.write_home("etc/npmrc-work", &format!("_authToken={CANARY}"));
    world.write_home(
        ".gitconfig",
        "[safe]\ndirectory = ~/etc\n[alias]\nls = !ls ~/etc\n",
    );
    let home = world.home.display();
    world.write_home(
        ".npmrc",
        "\u{feff}cafile=${HOME}/etc/npm ca.pem\r\ncert=~/etc/client.pem\r\na=~/.ssh/id\r\n\
         b=~/etc/hidden\r\nc=~/etc/api-token\r\nd=~/etc\r\nglobalconfig=~/etc/npmrc-work\r\n",
    );
    world.write(".npmrc", "cafile=~/etc/chosen\nstore-dir=~/etc\n");
    world.write_home(
        ".cargo/config.toml",
        &format!("http.cainfo = '{home}/etc/cargo.pem'"),
    );
    world.write_home(".condarc", "ssl_verify: ~/etc/conda.pem");
    world.write_home(
        ".config/pip/pip.conf",
        "[global]\nfind-links = ~/etc/wheels",
    );
    let run = |script: &str| {
        world.sh(&format!(
            "NODE_OPTIONS=\"--require {home}/etc/preload.js\" CGO_ENABLED=0 \
             safebox run -q --hide hidden -- bash -ec \"{script}\""
        ))
    };
    run("cd ~/etc; ls . wheels; printenv CGO_ENABLED")
        .prints(".:\ncargo.pem\nconda.pem\nnpm ca.pem\npreload.js\nwheels\n\nwheels:\na\n0\n");
    assert_no_canary(&run(READ_EVERYTHING).ok().stdout);
}

#[test]
fn a_terminal_described_in_home_is_known() {
    let world = World::new();
    world.write("mine.ti", "mine|my terminal,\n\tcols#77,\n");
    world
        .sh("tic -o ~/.terminfo mine.ti; TERM=mine safebox run -q -- tput cols 2>&1")
        .prints("77\n");
}

#[test]
fn the_project_is_where_the_users_shell_says_it_is() {
    let world = World::new();
    world.write("f", "here\n");
    world
        .sh(r#"mkdir ~/links; ln -s ../app ~/links/a; cd ~/links/a
            safebox run -q -- sh -c "cat $PWD/f; test \$PWD = $PWD""#)
        .prints("here\n");
}

#[test]
fn a_toolchain_of_the_users_own_adds_to_the_built_in_ones() {
    let world = World::new();
    world.write_home(
        ".config/safebox/toolchains/zig.toml",
        "version = 1\npass = 'ZIG_*'\nread = ['$ZIG_HOME or ~/.zig']\n\
         cache = ['{cache-dir} or ~/.cache/zig']\nsettings = ['~/.zigrc']\n[set]\nOUT = '~/out'\n",
    );
    world.write_home(".zig/std", "std\n");
    world.write_home(".zigrc", &format!("cache_dir = ~/.zc\ntoken = {CANARY}\n"));
    let run = |script: &str| world.sh(&format!("ZIG_A=a safebox run -q -- bash -ec '{script}'"));
    run("cat ~/.zig/std ~/.zigrc; echo $ZIG_A; test $OUT = ~/out; mkdir ~/.zc; touch ~/.zc/o")
        .prints("std\ncache_dir = ~/.zc\na\n");
    run("ls ~/.zc").prints("o\n");

    for (mistake, said) in [
        ("chache = []", "`cache`"),
        ("read = ['zig']", "zig.toml:1: expected a path"),
        ("version = '1'", "no quotes"),
        ("version = 2", "newer safebox"),
        ("[set]\nA = []", "zig.toml:2: expected a single value"),
    ] {
        world.write_home(".config/safebox/toolchains/zig.toml", mistake);
        world.safebox(&["policy", "check"]).exits(1).says(said);
        world.run("true").exits(125).says(said);
    }
}

#[test]
fn a_version_in_quotes_is_not_taken_for_a_newer_one() {
    let world = World::new();
    world.write(".safebox.toml", "version = \"1\"");
    let checked = world.safebox(&["policy", "check"]).exits(1);
    checked.says("`version = 1`").never_says("newer");
}

#[test]
fn a_file_that_is_granted_by_itself_can_be_saved_by_a_rename() {
    let world = World::new();
    let save = |file: &str| {
        format!(
            "echo new > {file}.tmp; python3 -c 'import os, sys; os.rename(*sys.argv[1:])' {file}.tmp {file}"
        )
    };
    for (flag, file, on_host) in [
        ("--allow-write", "../.toolrc", "new\n"),
        ("--allow", "../tool/rc", "an older text\n"),
    ] {
        world.write(file, "an older text\n");
        world.write("../other", "");
        (world
            .run_with(
                &["--allow-read", file, "--allow-write", "../other"],
                &save(file),
            )
            .exits(1))
        .says("Read-only");
        let script = format!("{}; cat {file}; test ! -e {file}.tmp", save(file));
        world.run_with(&[flag, file], &script).prints("new\n");
        assert_eq!(world.read(file), on_host);
    }
    world.safebox(&["commit"]).ok();
    assert_eq!(world.read("../tool/rc"), "new\n");
}
