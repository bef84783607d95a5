//! The environment is an allow-list.

use crate::harness::World;

fn seen(world: &World, flags: &str) -> String {
    let script = format!(
        "TOKEN=t APP_A=a EDITOR=vi PIP_INDEX_URL=https://me:pw@pkg.example/ safebox run -q {flags} \
         -- sh -c 'echo $TOKEN,$APP_A,$EDITOR,$PIP_INDEX_URL'"
    );
    world.sh(&script).ok().stdout
}

#[test]
fn only_harmless_variables_pass_unasked() {
    let world = World::new();
    assert_eq!(seen(&world, ""), ",,vi,https://pkg.example/\n");
    assert_eq!(
        seen(&world, "--env TOKEN --env APP_A=b=c --env UNSET"),
        "t,b=c,vi,https://pkg.example/\n"
    );
    assert_eq!(
        seen(&world, "--env 'APP_*'"),
        ",a,vi,https://pkg.example/\n"
    );
    assert_eq!(
        seen(&world, "--keep-env"),
        "t,a,vi,https://me:pw@pkg.example/\n"
    );
}

#[test]
fn a_denial_beats_every_way_of_passing() {
    let world = World::new();
    world.write(".safebox.toml", "[env]\ndeny = ['TOKEN', 'PIP_*']");
    assert_eq!(seen(&world, "--keep-env --env TOKEN"), ",a,vi,\n");
}

#[test]
fn the_directories_on_a_library_path_are_there_without_their_secrets() {
    let world = World::new();
    for name in ["lib/token.py", "include/key.h"] {
        world.write_home(name, "code\n");
    }
    for name in [
        "lib/.env",
        "lib/deep/credentials.json",
        "lib/.git/config",
        "lib/mine",
        ".ssh/key",
        "diary",
    ] {
        world.write_home(name, super::CANARY);
    }
    let run = |script: &str| {
        let variables = "PYTHONPATH=src:~/lib:~/.ssh:~:~/.. CPATH=~/include";
        world.sh(&format!(
            "{variables} safebox run -q --hide mine -- bash -c \"{script}\""
        ))
    };
    run("cat ~/lib/token.py ~/include/key.h; ! touch ~/lib/new").prints("code\ncode\n");
    let script =
        "cd; cat lib/.env lib/deep/credentials.json lib/.git/config lib/mine .ssh/key diary";
    run(script).exits(1).prints("");
    let granted = "PYTHONPATH=~/lib safebox run -q --allow-read ~/lib/deep -- ls ~/lib/deep";
    world.sh(granted).prints("credentials.json\n");
}
