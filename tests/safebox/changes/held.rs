//! What the host would run waits for `--accept`.

use crate::harness::World;

fn held(world: &World) -> Vec<String> {
    let all = world.all_changes(&[]);
    let held = all
        .iter()
        .filter_map(|line| line.strip_suffix(" (runs-on-host)"));
    held.map(|line| line.split_once(' ').unwrap().1.to_owned())
        .collect()
}

#[test]
fn each_is_held_until_accepted_and_the_rest_is_committed() {
    let world = World::with("echo .claude/ > .gitignore");
    world.git_init();
    let paths = [
        ".claude/settings.local.json",
        ".envrc",
        ".git/config",
        ".git/hooks/pre-commit",
        ".git/unheard-of",
        ".mcp.json",
        ".safebox.toml",
        ".vscode/tasks.json",
        "sub/.ENVRC",
        "sub/.git",
    ];
    let plant =
        paths.map(|path| format!("mkdir -p $(dirname {path}); echo '# planted' >> {path}; "));
    world.run(&(plant.concat() + "echo 1 > plain")).ok();
    assert_eq!(held(&world), paths);
    world.commit(&["--take", "box"]).exits(4).says("--accept");
    world.sh("grep -rl planted . || cat plain").prints("1\n");
    world.commit(&[".envrc"]).exits(4);
    world
        .commit(&["--accept", ".envrc", "--accept", ".git/hooks"])
        .exits(4);
    world
        .sh("grep -rl planted . | sort")
        .prints("./.envrc\n./.git/hooks/pre-commit\n");
    world.commit(&["--accept", "."]).ok();
}

#[test]
fn hooks_are_held_wherever_they_are_put() {
    for (setup, path) in [
        ("git config core.hooksPath tools", "tools/pre-commit"),
        (
            "git config --global core.hooksPath tools",
            "tools/pre-commit",
        ),
        (
            "rm -r .git/hooks; ln -s ../tools .git/hooks",
            "tools/pre-commit",
        ),
        ("ln -s ../../tools/check .git/hooks/pre-push", "tools/check"),
        ("git config include.path ../tools/shared", "tools/shared"),
        (
            "printf '[core]\\nhooksPath=tools' > ../more; git config include.path ~/more",
            "tools/x",
        ),
        (
            "git init -q inner; git -C inner config core.hooksPath h; mkdir inner/h",
            "inner/h/x",
        ),
        ("git init -q inner", "inner/.git/hooks/x"),
        ("git config core.fsmonitor tools/fsm", "tools/fsm"),
        (
            "git config filter.x.clean 'sh -e \"tools/a b\" %f'",
            "'tools/a b'",
        ),
        (
            "git config alias.x '!f() { $(git rev-parse --show-toplevel)/tools/x; }; f'",
            "tools/x",
        ),
        (
            "git config --global diff.x.textconv ~/app/tools/x",
            "tools/x",
        ),
        (
            "ln -s tools/x link; git config merge.x.driver './link %A'",
            "tools/x",
        ),
        (
            "printf '[core]\\npager=tools/x' > ../more; git config includeIf.onbranch:later.path ~/more",
            "tools/x",
        ),
        ("ln -s tools/env .envrc", "tools/env"),
        ("ln -s tools .vscode", "tools/tasks.json"),
        ("ln -s tools .claude", "tools/settings.local.json"),
    ] {
        let world = World::with("mkdir tools");
        world.git_init();
        world.sh(setup).ok();
        world
            .run(&format!("echo '# planted' > {path}; echo 1 > plain"))
            .ok();
        assert_eq!(held(&world), [path.trim_matches('\'')], "{setup}");
    }
}

#[test]
fn a_repository_that_the_box_makes_is_inert_until_accepted() {
    let world = World::with("true");
    world
        .run("git init -q new; git init -q --bare bare; mkdir bare/logs; echo 1 > bare/logs/shown")
        .ok();
    assert_eq!(held(&world), ["bare/config", "new/.git/config"]);
    assert!(world.safebox(&["diff"]).stdout.contains("bare/logs/shown"));
    world.commit(&["--accept", "."]).ok();
    world
        .sh("git -C new fsck; git -C bare fsck; safebox undo; ls -A")
        .ok()
        .prints("");
}

#[test]
fn deleting_a_repository_is_held_whole() {
    let world = World::with("echo 1 > f");
    world.git_init();
    world.run("rm -rf .git f").ok();
    world.commit(&[]).exits(4);
    world.sh("git fsck; git show HEAD:f").ok().prints("1\n");
    world.commit(&["--accept", ".git"]).ok();
    world
        .sh("ls -A; safebox undo; git fsck; git show HEAD:f")
        .ok()
        .prints("1\n");
}

#[test]
fn so_is_starting_it_afresh() {
    let world = World::with("echo 1 > f");
    world.git_init();
    world.sh("git branch precious").ok();
    world.run("rm -rf .git; git init -q -b main").ok();
    world.commit(&[]).exits(4);
    world.sh("git fsck; git show precious:f").ok().prints("1\n");
}

#[test]
fn a_symlink_that_leaves_the_project_is_held_outside_ignored_directories() {
    let world = World::with("printf '.venv/\\nignored\\n' > .gitignore; mkdir d");
    world.git_init();
    world
        .run("ln -s /etc/passwd absolute; ln -s ../../x d/up; ln -s . here; ln -s here/../x roundabout
              ln -s /etc ignored; ln -s e .vscode; ln -s ../here d/inside; ln -s $PWD/d full
              mkdir .venv; ln -s /usr/bin/python3 .venv/python")
        .ok();
    assert_eq!(
        held(&world),
        [".vscode", "absolute", "d/up", "ignored", "roundabout"]
    );
}

#[test]
fn a_committed_link_into_what_only_the_box_had_is_named() {
    let world = World::with("echo .venv/ > .gitignore");
    world.git_init();
    world.run("mkdir -p .venv ~/.cache/uv; touch ~/.cache/uv/pkg; ln -s ~/.cache/uv/pkg /usr/bin/env .venv").ok();
    let said = world.commit(&[]).ok().says(".venv/pkg points to").stderr;
    assert!(!said.contains("more link"), "{said}");
}

#[test]
fn workflows_and_install_scripts_are_marked_but_not_held() {
    let world = World::with(
        "mkdir a b; echo '{}' | tee a/package.json > b/package.json; echo node_modules > .gitignore",
    );
    world.git_init();
    world
        .run(
            r#"mkdir -p .github/workflows node_modules/p/.vscode; echo x > .github/workflows/ci.yml
                echo {} > node_modules/p/.vscode/tasks.json
                echo '{"scripts": {"postinstall": "x"}}' > a/package.json
                echo '{"scripts": {"test": "x"}}' > b/package.json"#,
        )
        .ok();
    let status = world.safebox(&["status"]).ok().stdout;
    assert!(status.contains("a CI workflow"), "{status}");
    assert_eq!(status.matches("an install script").count(), 1, "{status}");
    world.commit(&[]).ok();
}

#[test]
fn the_configuration_is_found_wherever_git_would_look() {
    let world = World::with("mkdir tools; echo 1 | tee tools/fsm > tools/other");
    world.git_init();
    world
        .sh("git config -f ../chosen core.fsmonitor tools/fsm; git config -f ../chosen alias.all '!git add tools'
             git config -f ../more core.excludesFile '~/rules'; echo built > ../rules; git config include.path ~/more")
        .ok();
    world.run("echo 2 | tee tools/fsm tools/other > built").ok();
    world
        .sh("GIT_CONFIG_GLOBAL=~/chosen safebox commit --no-ignored")
        .exits(4)
        .says("tools/fsm: runs on the host");
    assert_eq!(world.changes(), ["added built", "modified tools/fsm"]);
}

#[test]
fn the_kin_of_held_files_are_held() {
    let world = World::with("true");
    let paths = [
        ".agents/skills/x",
        ".bashrc",
        ".config/mise/config.toml",
        ".devcontainer/py/devcontainer.json",
        ".github/copilot/settings.json",
        ".github/mcp.json",
        "lefthook.toml",
    ];
    let plant = paths.map(|path| format!("mkdir -p $(dirname {path}); touch {path}; "));
    world
        .run(&(plant.concat() + "touch .config/plain; ln -s .config link"))
        .ok();
    assert_eq!(held(&world), paths);
}
