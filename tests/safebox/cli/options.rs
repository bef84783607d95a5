//! Options that could be misread or ignored, and exit statuses.

use crate::harness::World;

#[test]
fn color_works_with_and_without_a_value() {
    let world = World::new();
    world.run("echo x > file").ok();
    for (line, is_colored) in [
        ("diff --color", true),
        ("--color diff", true),
        ("diff --color file", true),
        ("diff --color --no-pager -- file", true),
        ("diff --color never", false),
        ("--color=never diff", false),
    ] {
        let printed = world.sh(&format!("safebox {line}")).ok().stdout;
        assert!(printed.contains("file"), "{line}");
        assert_eq!(printed.contains('\x1b'), is_colored, "{line}");
    }
    for line in [
        "--color echo --color",
        "--color -- echo --color",
        "echo --color",
    ] {
        world
            .sh(&format!("safebox run {line}"))
            .ok()
            .prints("--color\n");
    }
    world.safebox(&["diff", "--color=pink"]).exits(2);
}

#[test]
fn a_run_that_fails_early_exits_125() {
    let world = World::new();
    world
        .safebox(&["run", "-C", "nope", "true"])
        .exits(125)
        .says("cannot change to nope");
    world.safebox(&["-C", "nope", "shell"]).exits(125);
    world
        .sh("mkdir d; cd d; rmdir ../d; safebox run true")
        .exits(125);
    world.safebox(&["-C", "nope", "status"]).exits(1);
}

#[test]
fn a_grant_of_reading_that_loses_is_warned_of() {
    let world = World::new();
    world.mkdir("../lib/sub");
    let run = |flags: &str| world.sh(&format!("safebox run {flags} true")).ok();
    run("--allow-read .").says("app read-only: it is the project");
    run("--allow ../lib --allow-read ../lib").says("lib read-only: --allow grants it too");
    run("--allow-read ../lib --allow-write ~/lib").says("--allow-write grants it too");
    run("--allow ../lib --allow-read ../lib/sub").never_says("warning");
    world.write(
        "../.config/safebox/config.toml",
        "[files]\nread = ['~/app', '~/lib']\n",
    );
    run("--allow ../lib").never_says("warning");
    world.write(
        "../rules.toml",
        "[files]\nread = ['~/lib']\nallow = ['~/lib']\n",
    );
    run("--policy ../rules.toml").says("rules.toml:2 does not make");
}

#[test]
fn a_store_that_comes_too_late_is_warned_of() {
    let world = World::new();
    world.run("touch file").ok();
    if world.safebox(&["list", "--json"]).json()["boxes"][0]["store"] == "memory" {
        world
            .run_with(&["--store", "disk"], "true")
            .ok()
            .says("`safebox save`");
    }
    world.safebox(&["save"]).ok();
    world
        .run_with(&["--store", "memory"], "true")
        .ok()
        .says("on disk already");
    world
        .run_with(&["--store", "disk"], "true")
        .ok()
        .never_says("warning");
}

#[test]
fn cat_keeps_to_the_project_without_a_box_too() {
    let world = World::new();
    world.write("inside", "in\n");
    world.write("../outside", "out\n");
    world.sh("ln -s ../outside link").ok();
    world.safebox(&["cat", "inside"]).ok().prints("in\n");
    for path in ["../outside", "link"] {
        world
            .safebox(&["cat", path])
            .exits(1)
            .prints("")
            .says("not staged");
    }
}

#[test]
fn explain_knows_private_addresses_and_programs() {
    let world = World::new();
    world.write(
        ".safebox.toml",
        "[exec]\ndeny = ['terraform']\nask = ['git push']\n",
    );
    for (line, answer) in [
        (
            "--allow-net 10.0.0.1",
            "refused\n  a private address needs a grant",
        ),
        ("--allow-host 10.0.0.0/8 10.0.0.1", ": allowed\n"),
        ("--allow-net 203.0.113.1", ": allowed\n"),
        ("--allow-net api.test", "if its address is public"),
        (
            "terraform",
            "terraform: denied as a program\n  exec.deny terraform (",
        ),
        ("/usr/bin/git", "exec.ask git push"),
        ("'git push'", "exec.ask git push"),
    ] {
        let printed = world
            .sh(&format!("safebox policy explain {line}"))
            .ok()
            .stdout;
        assert!(printed.contains(answer), "{line}: {printed}");
    }
}
