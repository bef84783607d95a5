//! Each command that a hint names is run, in the state in which the hint was printed.

use super::{in_box, on_host, repository, subjects};

/// Returns the commands. One that is held up by something else may exit 4.
#[track_caller]
fn follow_each(in_the_box: &str, on_the_host: &str, command: &str) -> Vec<String> {
    let hinted = || {
        let world = repository();
        // The same ids in each world.
        let dated =
            "export GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000'";
        on_host(
            &world,
            &format!("{dated}; git commit -q --amend --reset-author -m start"),
        );
        in_box(&world, &format!("{dated}; {in_the_box}"));
        on_host(&world, &format!("{dated}; {on_the_host}"));
        let messages = world.sh(command).stderr;
        let hints = messages.lines().filter(|line| line.starts_with("hint:"));
        let commands = hints.flat_map(|hint| hint.split('`').skip(1).step_by(2));
        let commands: Vec<_> = commands.map(str::to_owned).collect();
        (world, commands)
    };
    let (_, commands) = hinted();
    assert!(!commands.is_empty());
    for command in &commands {
        let (world, _) = hinted();
        let outcome = world.sh(&format!("GIT_EDITOR=true {command}"));
        assert!([0, 4].contains(&outcome.status), "{command}: {outcome:?}");
        assert!(
            !outcome.stderr.contains("committed nothing\n"),
            "{command}: {outcome:?}"
        );
        on_host(&world, "git fsck --strict");
    }
    commands
}

#[test]
fn when_both_sides_have_moved() {
    let commands = follow_each(
        "edit a one",
        "edit b two; git branch safebox",
        "safebox status",
    );
    assert!(
        commands.contains(&"safebox commit --branch safebox-2".into()),
        "{commands:?}"
    );
    let commands = follow_each(
        "git checkout -qb feat; edit a one",
        "edit b two",
        "safebox status",
    );
    assert!(
        commands.contains(&"safebox commit --branch feat".into()),
        "{commands:?}"
    );
    follow_each("edit a one", "edit b two", "safebox commit");
}

#[test]
fn a_commit_that_held_the_refs_names_the_rebase_that_joins_both_histories() {
    let world = repository();
    in_box(&world, "edit a one");
    on_host(&world, "edit b two");
    let rebase = "safebox run -- git rebase --autostash safebox/host/main";
    world.commit(&[]).exits(4).says(rebase);
    on_host(&world, &format!("{rebase}; safebox commit"));
    assert_eq!(subjects(&world, "main"), ["one", "two", "start"]);
    assert_eq!(on_host(&world, "git status --porcelain"), "");
}

#[test]
fn a_box_that_does_not_follow_is_led_through_a_sync_and_a_rebase() {
    let world = repository();
    let script = "echo one >> a; git commit -qam one";
    world.run_with(&["--no-follow"], script).ok();
    on_host(&world, "edit b two");
    let rebase = "safebox run -- git rebase --autostash safebox/host/main";
    let status = || world.safebox(&["status"]);
    status().says("`safebox sync`").never_says(rebase);
    world.safebox(&["sync"]).ok().says(rebase);
    on_host(&world, &format!("echo unsynced > c; {rebase}"));
    world.run("test -e c").exits(1);
    world.commit(&[]).ok();
    assert_eq!(subjects(&world, "main"), ["one", "two", "start"]);
    assert_eq!(on_host(&world, "git status --porcelain"), "?? c\n");
}

#[test]
fn a_rebase_counts_on_any_branch_however_its_run_ends() {
    for (branch, is_killed) in [("main", true), ("topic", true), ("topic", false)] {
        let world = repository();
        let on_branch =
            |work: &str| format!("git checkout -q {branch}; {work}; git checkout -q main");
        on_host(&world, "git branch topic");
        in_box(&world, &on_branch("edit a one"));
        on_host(&world, &on_branch("edit b two"));
        let mut run = world.start(&[]);
        run.sh(&on_branch(&format!("git rebase safebox/host/{branch}")))
            .ok();
        if is_killed {
            run.signal(rustix::process::Signal::KILL);
        }
        run.finish();
        world.commit(&[]).ok();
        assert_eq!(subjects(&world, branch), ["one", "two", "start"]);
        assert_eq!(on_host(&world, "git status --porcelain"), "");
    }
}

#[test]
fn after_a_branch_was_made_or_refused() {
    follow_each(
        "git checkout -qb a; edit a one",
        "edit b two",
        "safebox commit",
    );
    follow_each(
        "edit a one; echo x > .envrc",
        "true",
        "safebox commit --branch x",
    );
    follow_each("edit a one", "true", "safebox commit --branch main");
    follow_each(
        "git checkout -qb t; edit a one; git checkout -q main; edit a two; ! git merge t",
        "true",
        "safebox commit --branch x",
    );
}

#[test]
fn for_commits_that_hold_more_than_the_diff() {
    follow_each("edit a one; edit b two", "true", "safebox revert --yes a");
    follow_each(
        "edit a one; edit b two",
        "safebox revert --yes a",
        "safebox status",
    );
}

#[test]
fn for_several_held_files() {
    let script = "echo box | tee -a a b .envrc .safebox.toml";
    follow_each(script, "echo host | tee -a a b", "safebox status");
    follow_each(script, "echo host | tee -a a b", "safebox commit");
}

#[test]
fn for_a_unit_with_several_files_that_the_host_would_run() {
    let submodule =
        "git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib sm
        git commit -qm sm";
    for (script, check) in [
        (
            "git mv sm lib; git commit -qm moved",
            "git -C lib log; test ! -e sm",
        ),
        ("git sparse-checkout set x", "git sparse-checkout list"),
        ("rm -rf .git", "test ! -e .git"),
    ] {
        let world = repository();
        on_host(&world, submodule);
        in_box(&world, script);
        let said = world
            .commit(&[])
            .exits(4)
            .never_says("does not show")
            .stderr;
        on_host(&world, "git -C sm log; test -e sm/a");
        let command = said.split('`').find(|it| it.contains("--accept")).unwrap();
        world.safebox(&["status"]).says(command);
        on_host(&world, &format!("{command}; {check}"));
        assert_eq!(world.changes(), [""; 0]);
    }
}

#[test]
fn the_merge_of_a_branch_works_beside_uncommitted_edits() {
    let world = repository();
    in_box(&world, "edit a one");
    on_host(&world, "sed -i 1s/.*/mine/ a");
    let said = world.commit(&["--branch", "x"]).ok().stderr;
    on_host(
        &world,
        said.split('`').find(|it| it.contains("git merge")).unwrap(),
    );
    assert_eq!(on_host(&world, "grep '[a-z]' a"), "mine\none\n");
}
