//! What is on PATH runs, and what lies beside it stays out of sight.

use super::{CANARY, READ_EVERYTHING, assert_no_canary};
use crate::harness::{Outcome, World};

fn run_on_path(world: &World, directories: &str, script: &str) -> Outcome {
    world.write("script", script);
    world.sh(&format!(
        "PATH={directories}:$PATH safebox run -q -- bash -e script"
    ))
}

#[test]
fn a_program_under_home_runs_with_its_libraries() {
    let world = World::new();
    world.write_script(
        "tools/v1/bin/tool",
        "cat $(dirname $(readlink -f $0))/../lib/data",
    );
    world.write_home("tools/v1/lib/data", "data\n");
    for beside in [
        "tools/v1/notes",
        "tools/other",
        ".local/share/app/db",
        ".local/diary",
    ] {
        world.write_home(beside, CANARY);
    }
    world.sh("cd; mkdir .local/bin; ln -s v1 tools/current; ln -s ~/tools/current/bin/tool ~/.local/diary .local/bin").ok();
    for directory in ["~/tools/current/bin", "~/.local/bin"] {
        run_on_path(&world, directory, "tool").ok().prints("data\n");
        assert_no_canary(&run_on_path(&world, directory, READ_EVERYTHING).ok().stdout);
    }
}

#[test]
fn a_profile_of_links_into_a_store_works() {
    let world = World::new();
    world.write_script("../store/abc-tool/bin/tool", "echo ran");
    world.write_home("../store/other/file", CANARY);
    world
        .sh("cd ~/..; mkdir -p store/def-env/bin profiles; ln -s $PWD/store/abc-tool/bin/tool store/def-env/bin
             ln -s ../store/def-env profiles/1; ln -s 1 profiles/default; ln -s $PWD/profiles/default ~/.profile-link")
        .ok();
    let seen = run_on_path(
        &world,
        "~/.profile-link/bin",
        &format!("tool; {READ_EVERYTHING}"),
    )
    .ok()
    .stdout;
    assert!(seen.starts_with("ran\n"));
    assert_no_canary(&seen);
}

#[test]
fn shims_find_their_versions() {
    let world = World::new();
    for (shims, version) in [
        (".pyenv/shims", ".pyenv/versions/3"),
        (".local/share/mise/shims", ".local/share/mise/installs/t/1"),
    ] {
        world.write_script(
            &format!("{shims}/tool"),
            &format!("exec ~/{version}/bin/tool"),
        );
        world.write_script(&format!("{version}/bin/tool"), "echo ran");
        run_on_path(&world, &format!("~/{shims}"), "tool")
            .ok()
            .prints("ran\n");
    }
}

#[test]
fn a_command_given_by_path_runs_alone() {
    let world = World::new();
    world.write_script("bin/tool", "ls ~/bin");
    world.write_home("bin/other", CANARY);
    world.sh("safebox run -- ~/bin/tool").ok().prints("tool\n");
}

#[test]
fn a_script_gets_the_virtual_environment_that_it_names() {
    let world = World::new();
    world.write_home(
        "tool",
        &format!(
            "#!{}/venv/bin/python\nimport only_here\n",
            world.home.display()
        ),
    );
    world
        .sh("cd; chmod +x tool; python3 -m venv --without-pip venv
             echo 'print(1)' > $(echo venv/lib/*/site-packages)/only_here.py")
        .ok();
    world.sh("safebox run -- ~/tool").ok().prints("1\n");
}

#[test]
fn home_on_the_path_is_not_exposed() {
    let world = World::new();
    world.write_home("diary", CANARY);
    world.write_script("tool", "ls ~");
    world
        .sh("PATH=~:~/..:$PATH safebox run -- tool")
        .ok()
        .prints("app\ntool\n");
}

#[test]
fn nothing_planted_in_the_project_brings_a_path_into_view() {
    let world = World::new();
    world.write_script("private/bin/tool", &format!("echo {CANARY}"));
    world.sh("ln -s ~/private/bin linked; mkdir bin; ln -s ~/private/bin/tool bin; echo \"#!$HOME/private/bin/tool\" > run; chmod +x run").ok();
    assert_no_canary(
        &run_on_path(&world, "$PWD/linked:$PWD/bin:bin", READ_EVERYTHING)
            .ok()
            .stdout,
    );
    for command in ["./bin/tool", "./linked/tool", "./run"] {
        assert!(world.sh(command).ok().stdout.contains(CANARY));
        assert_no_canary(&world.safebox(&["run", "--", command]).stdout);
    }
}
