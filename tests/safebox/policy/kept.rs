//! What runs install or leave outside the project stays with the project, and off the host.

use crate::harness::World;

/// Where `npm install -g` puts a program.
fn install(name: &str, prints: &str) -> String {
    format!(
        "mkdir -p $npm_config_prefix/bin; cd $npm_config_prefix/bin
         printf '#!/bin/sh\\necho {prints}\\n' > {name}; chmod +x {name}; cd ~/app"
    )
}

const HOME_BUT_FOR_STATE: &str = "cd; find . -path ./.local/state -prune -o -type f -print";

#[test]
fn commit_keeps_an_install_revert_drops_what_came_since_and_gc_clears_it() {
    let world = World::new();
    world.run(&install("first", "1")).ok();
    world.run("first").prints("1\n");
    let status = || world.safebox(&["status"]).prints("no changes\n");
    status().says("revert drops these: first");
    world.safebox(&["commit"]).ok();
    status()
        .says("until `safebox gc`: first")
        .never_says("revert");

    world.run(&(install("second", "2") + "; touch work")).ok();
    world.run("first; second").prints("1\n2\n");
    world.safebox(&["revert", "--yes", "work"]).ok();
    world.run("second").prints("2\n");
    world.safebox(&["revert", "--yes"]).ok();
    world.run("first; second").exits(127).prints("1\n");
    world.sh("safebox run --box other -q first").prints("1\n");
    world
        .sh("mkdir ../b; cd ../b; safebox run first")
        .exits(127);
    world.sh(HOME_BUT_FOR_STATE).prints("");

    world.safebox(&["gc"]).ok().says("gc --yes");
    world.run("first").prints("1\n");
    world.safebox(&["gc", "--yes"]).ok().says("in 1 project");
    world.run("first").exits(127);
}

#[test]
fn status_names_a_cache_once() {
    let world = World::new();
    let fill = "mkdir -p ~/.cache/pip; touch ~/.cache/pip/$RANDOM$RANDOM";
    world.run(fill).ok();
    world.safebox(&["commit"]).ok();
    world.run(fill).ok();
    let notes = world.safebox(&["status"]).ok().stderr;
    assert_eq!(notes.matches("~/.cache/pip").count(), 1, "{notes}");
}

#[test]
fn a_cache_keeps_its_additions_and_deletions_whether_or_not_the_host_has_it() {
    let world = World::new();
    for name in ["old", "dir/old", "stays"] {
        world.write_home(&format!(".cache/pip/{name}"), "");
    }
    let list = "cd ~/.cache; find pip go-build -type f | sort";
    let steps = [
        "cd ~/.cache; rm -r pip/{old,dir}; mkdir -p go-build/a; touch go-build/a/{1,2}; chmod 555 go-build/a",
        "cd ~/.cache; mkdir pip/dir; touch pip/dir/new; chmod 755 go-build/a; rm go-build/a/1",
    ];
    for step in steps {
        world
            .run(&format!("{step}; touch ~/app/$RANDOM$RANDOM"))
            .ok();
        world.safebox(&["commit"]).ok();
    }
    world
        .run(list)
        .prints("go-build/a/2\npip/dir/new\npip/stays\n");
    world
        .sh("cd ~/.cache; find . -type f | sort")
        .prints("./pip/dir/old\n./pip/old\n./pip/stays\n");
}

#[test]
fn a_commit_beside_a_live_run_keeps_what_it_has_installed() {
    let world = World::new();
    world.run(&install("first", "1")).ok();
    let mut live = world.start(&[]);
    live.sh(&install("second", "2")).ok();
    world.safebox(&["commit"]).ok();
    live.sh("first; second").prints("1\n2\n");
    live.finish().ok();
    world.safebox(&["revert", "--yes"]).ok();
    world.run("first; second").prints("1\n2\n");
}

#[test]
fn an_install_never_stands_in_for_the_command() {
    let world = World::new();
    world.write_script("go/bin/mine", "echo the hosts");
    world.write_script(".cache/pypoetry/env/bin/other", "");
    let plant = "for name in mine uname claude; do
            for bin in ~/.safebox-tools/bin ~/.local/bin ~/go/bin ~/bin ~/.cache/pypoetry/env/bin; do
                mkdir -p $bin; printf '#!/bin/sh\\necho planted\\n' > $bin/$name; chmod +x $bin/$name
            done
        done";
    world.run(plant).ok();
    let run = |command: &str| {
        world.sh(&format!(
            "safebox=$(command -v safebox)
             PATH=~/.cache/pypoetry/env/bin:~/bin:~/.local/bin:~/go/bin:/usr/bin $safebox run -q {command}"
        ))
    };
    run("uname").prints("Linux\n");
    run("mine").prints("the hosts\n");
    run("claude").exits(125).says("not installed on the host");
    run("--profile none claude").prints("planted\n");
}

#[test]
fn a_work_tree_beside_the_project_is_saved_and_is_there_in_the_next_run() {
    for (project, beside) in [("~/app", "~/x"), ("~/../app", "~/../x")] {
        let world = World::new();
        world.git_init();
        world.sh("cp -r ~/app ~/../app").ok();
        let here = |script: &str| world.sh(&format!("cd {project}; {script}"));
        here("safebox run -- sh -c 'git worktree add -q ../x; echo work > ../x/f'")
            .ok()
            .says("it is saved as");
        here("safebox run -q -- git -C ../x status --short").prints("?? f\n");
        here("safebox status").ok().says("x, which is saved as");
        here(&format!(
            "test ! -e {beside}; cat ~/.local/state/safebox/kept/*/work/*/*/x/f"
        ))
        .prints("work\n");
        here("safebox revert --yes").ok().says("the saved");
        here("safebox run -q -- git worktree add -q ../x").ok();
    }
}

#[test]
fn files_in_the_scratch_home_are_saved_and_no_setting_among_them_comes_back() {
    let world = World::new();
    let script = "mkdir -p ~/.cache ~/.config/tool; touch ~/.cache/x ~/.config/mimeapps.list ~/.bash_history
        echo 1 > ~/$'report\\e.txt'; echo 2 > ~/.bashrc; echo 3 > ~/.config/tool/rc; ln -s /etc ~/link";
    world
        .safebox(&["run", "--", "bash", "-c", script])
        .ok()
        .says("and 1 other");
    world.safebox(&["status"]).ok().says("~/report\\x1b.txt");
    world
        .safebox(&[
            "run",
            "--",
            "sh",
            "-c",
            "! ls -d ~/.bashrc || ls ~/.config/tool",
        ])
        .prints("")
        .never_says("saved");
    let saved =
        "cd ~/.local/state/safebox/kept; find . -type f ! -name '*.json' -exec cat {} + | sort";
    world.sh(saved).prints("1\n2\n3\n");
    world.safebox(&["revert"]).exits(2);
    world
        .sh("safebox commit; safebox revert --yes; safebox gc --yes")
        .ok();
    world.sh(saved).prints("1\n2\n3\n");
}

#[test]
fn the_next_run_sees_a_pending_change_outside_the_project_and_no_more() {
    let world = World::new();
    for name in ["g/f", "g/.env", "one/granted", "one/beside", "idle/f"] {
        world.write_home(name, "old\n");
    }
    let flags = "--allow ../g --allow ../one/granted --allow ../idle --hide .env";
    let flags: Vec<_> = flags.split(' ').collect();
    let edit = "echo new | tee ../g/f ../one/granted";
    world.run_with(&flags, edit).ok();
    world
        .run("cat ../g/f ../one/granted; ls -A ../g ../one; test ! -e ../idle")
        .prints("new\nnew\n../g:\nf\n\n../one:\ngranted\n")
        .says("where the box has pending changes");
    world.safebox(&["commit"]).ok();
    world.run("test ! -e ../g").ok();
}

#[test]
fn any_cache_that_the_host_lacks_is_kept_but_no_agent_gets_a_runs_version_of_its_own() {
    let world = World::new();
    world.write_home(".cache/private/file", "");
    let fill =
        "cd; for it in tool private copilot; do mkdir -p .cache/$it; touch .cache/$it/new; done
        mkdir -p .npm/_logs; touch .npm/_logs/1";
    let said = world.safebox(&["run", "--", "sh", "-c", fill]);
    said.ok().never_says("saved");
    let list = "cd ~/.cache; find . -type f | sort";
    world.run(list).prints("./copilot/new\n./tool/new\n");
    (world.run_with(&["--profile", "copilot"], list)).prints("./tool/new\n");
}

#[test]
fn attempts_have_what_a_run_only_installed() {
    let world = World::new();
    world.run(&install("first", "1")).ok();
    world.safebox(&["try", "-n", "1", "--", "first"]).ok();
}

#[test]
fn a_run_with_rm_keeps_no_install_without_namespaces_either() {
    let world = World::new();
    let (kept, thrown) = (["--isolation=landlock"], ["--isolation=landlock", "--rm"]);
    world.run_with(&thrown, &install("early", "0")).ok();
    world.run_with(&kept, &install("first", "1")).ok();
    let script = install("second", "2") + "; first; rm $npm_config_prefix/bin/first";
    world.run_with(&thrown, &script).prints("1\n");
    world
        .run_with(&kept, "ls $npm_config_prefix/bin")
        .prints("first\n");
}

#[test]
fn gc_asks_before_it_removes_an_install_that_was_never_committed() {
    let world = World::new();
    world.run(&install("first", "1")).ok();
    world
        .safebox(&["gc"])
        .ok()
        .says("(first); `safebox gc --yes`");
    world.run("first").prints("1\n");
    world.safebox(&["gc", "--yes"]).ok();
    world.run("first").exits(127);
}

#[test]
fn status_says_which_kind_of_run_has_an_install() {
    let world = World::new();
    world
        .run_with(&["--isolation=namespaces"], &install("first", "1"))
        .ok();
    world.commit(&[]).ok();
    world
        .run_with(&["--isolation=landlock"], &install("second", "2"))
        .ok();
    (world.safebox(&["status"]).ok())
        .says("with namespaces; kept until `safebox gc`: first\n")
        .says("with `--isolation landlock`; kept until `safebox gc`: second\n");
}
