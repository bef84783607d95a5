//! `safebox open`, through FUSE and as a copy.

use super::with_changes;
use crate::harness::{Finish, OWN_FUSE_NODE, Outcome, World, ids, is_root};

/// Runs a script on the host while the box is open at `$view`, by the process `$opened`.
#[track_caller]
fn while_open(world: &World, flags: &str, script: &str) -> Outcome {
    let script = format!(
        "soon() {{ for _ in $(seq 1200); do eval \"$1\" 2>/dev/null && return; sleep 0.1; done; echo \"never: $1\"; false; }}
         fails() {{ ! eval \"$1\"; }}
         inside() {{ safebox run -q --hide .env -- sh -ec \"$1\"; }}
         rm -f ~/view; safebox open {flags} > ~/view & opened=$!
         trap 'kill $opened 2>/dev/null || true; wait' EXIT
         soon '[ -s ~/view ]'; view=$(cat ~/view)
         {script}"
    );
    // fusermount3 wants a name for the user.
    let (uid, gid) = ids();
    let named = format!(
        "{OWN_FUSE_NODE}; (cat /etc/passwd; echo test:x:{uid}:{gid}::/:/bin/sh) > ~/passwd; mount --bind ~/passwd /etc/passwd"
    );
    let mut bash = match is_root() {
        true => world.command_after_mounting(&named, "bash"),
        false => world.command("bash"),
    };
    let outcome = bash.args(["-ec", &script]).finish();
    outcome.never_says("FUSE is not available")
}

fn hiding_env() -> World {
    let world = with_changes();
    world.write_home(".config/safebox/config.toml", "[files]\nhide = ['.env']\n");
    world
}

#[test]
fn the_view_is_live_in_both_directions() {
    for (flags, mounts) in [("", 1), ("--copy", 0)] {
        let world = hiding_env();
        let before = world.snapshot();
        let script = "grep -c \" $view \" /proc/mounts || true
            cat $view/{a,d/b,d/c,link}; [ ! -e $view/gone ]; [ ! -e $view/.env ]; test -x $view/a
            inside 'echo agent >> d/b; mkdir n; echo n > n/n; rm d/c; ln -s $PWD/same whole'
            soon 'grep -q agent $view/d/b && [ -e $view/n/n ] && [ ! -e $view/d/c ] && [ -L $view/whole ]'
            echo user >> $view/whole; sed -i s/new/saved/ $view/a; mkdir $view/u; echo u > $view/u/u; rm -r $view/n
            mv $view/d $view/e
            soon \"inside 'grep -q user same && grep -q saved a && [ -e u/u -a -e e/b -a ! -e n -a ! -e d ]'\"
            echo last > $view/last; kill $opened; wait $opened; [ ! -e $view ]";
        let outcome = while_open(&world, flags, script);
        outcome
            .prints(&format!("{mounts}\nnew\nold\nnew\nnew\n"))
            .says("a language server runs on the host");
        assert_eq!(world.snapshot(), before);
        world
            .sh("safebox cat last; safebox cat e/b")
            .prints("last\nold\nagent\n");
        world
            .safebox(&["open", "--copy", "true"])
            .ok()
            .never_says("language server");
    }
}

#[test]
fn what_the_host_would_run_is_shown_in_the_host_s_version_even_when_it_is_new() {
    for flags in ["", "--copy"] {
        let world = hiding_env();
        let script = "cat $view/.envrc $view/tools/fsm
            inside 'grep -l evil .envrc; echo evil > .mcp.json; git init -q n; echo evil >> n/.git/config; rm tools/fsm
                    rm link; ln -s /etc link; touch zz'
            soon '[ -e $view/zz ] && [ ! -L $view/link ]'
            cat $view/tools/fsm; [ ! -L $view/far ]; grep -rl evil $view || true";
        while_open(&world, flags, script)
            .prints("old\nold\n.envrc\nold\n")
            .says("the host would run .envrc");
    }
}

#[test]
fn git_in_the_view_shows_the_box_s_work_and_cannot_change_the_host() {
    let world = hiding_env();
    world.sh("git config --unset core.fsmonitor").ok();
    let before = world.snapshot();
    let script = "cd $view; git status --short a gone; fails 'git add a'; fails 'echo x > .envrc'; fails 'touch .mcp.json'; cat .envrc; cd /";
    while_open(&world, "", script)
        .prints(" M a\n D gone\nold\n")
        .says("Read-only file system");
    assert_eq!(world.snapshot(), before);
}

#[test]
fn a_killed_open_leaves_no_mount_and_no_run() {
    let world = hiding_env();
    let script =
        "echo saved > $view/a; fails 'safebox open true'; exec 3< $view/a; kill -KILL $opened
        soon '! grep -q \" $view \" /proc/mounts'; soon '[ -z \"$(safebox ps)\" ]'
        safebox open 'see() { cat $1/a; }; see'";
    while_open(&world, "", script)
        .prints("saved\n")
        .says("already open");
}

#[test]
fn a_copy_loses_no_edit() {
    let world = hiding_env();
    let script =
        "kill -STOP $opened; echo user > $view/a; inside 'echo agent > a'; echo mine > $view/.envrc
        kill -CONT $opened; soon 'safebox cat a.yours'; safebox cat a; safebox cat .envrc
        kill $opened; wait $opened; cat $view/.envrc; safebox open --copy true; cat $view.*/.envrc";
    while_open(&world, "--copy", script)
        .prints("user\nagent\nevil\nmine\nmine\n")
        .says("your version is now a.yours")
        .says("the copy stays")
        .says("an earlier copy");
}

#[test]
fn in_a_copy_only_other_contents_are_a_change() {
    let world = hiding_env();
    // The sync makes the overlay forget its inodes, and a file that was copied up gets a new number.
    let script = "inside 'echo agent | tee -a same >> d/b'; soon 'grep -q agent $view/d/b && grep -q agent $view/same'
        kill -STOP $opened; mv $view/d $view/e; echo user >> $view/same; echo user >> $view/a
        touch new; safebox sync; inside 'touch a; echo both > both'; echo both > $view/both
        kill -CONT $opened; kill $opened; wait $opened; inside 'cat same e/b a; ls'";
    while_open(&world, "--copy", script)
        .prints("old\nagent\nuser\nold\nagent\nnew\nuser\na\nboth\ne\nfar\nlink\nnew\nout\nsame\ntools\n")
        .never_says("your version");
}

#[test]
fn a_copy_replaces_no_file_that_is_being_written() {
    let world = hiding_env();
    let script = "exec 3>> $view/a 4>> $view/same; inside 'echo agent > a; rm same; touch y'; soon '[ -e $view/y ]'
        echo late >&3; echo late >&4; exec 3>&- 4>&-
        kill $opened; wait $opened; inside 'cat a a.yours same'";
    while_open(&world, "--copy", script).prints("agent\nnew\nlate\nold\nlate\n");
}

#[test]
fn a_copy_stays_if_it_has_what_cannot_cross() {
    let world = hiding_env();
    for edit in ["git init -q $1/d", "touch $1/d/new; chmod 0 $1/d"] {
        let editor = format!("edit() {{ {edit}; }}; edit");
        (world.safebox(&["open", "--copy", &editor]).ok()).says("the copy stays");
        world.safebox(&["gc"]).ok().says("`open` left a copy");
        let removed = world.safebox(&["gc", "--yes", "--json"]).ok().json();
        assert_eq!(removed["open_copies"], 1);
        world.sh("ls -A ~/.local/state/safebox/open").prints("");
    }
}

#[test]
fn without_fuse_an_editor_gets_a_copy_and_its_status_is_passed_on() {
    let world = hiding_env();
    let mut command = world.command_after_mounting("mount --bind /dev/null /dev/fuse", "safebox");
    let outcome = command
        .args(["open", "edit() { echo edited >> $1/a; exit 5; }; edit"])
        .finish();
    outcome.exits(5).says("showing a copy");
    world.safebox(&["cat", "a"]).prints("new\nedited\n");
}

#[test]
fn gc_leaves_a_copy_that_is_open() {
    let world = hiding_env();
    while_open(&world, "--copy", "safebox gc --yes; cat $view/a").prints("new\n");
}

#[test]
fn it_goes_by_its_own_name_and_has_its_editor_s_status() {
    let world = hiding_env();
    let editor = "e() { safebox ps; exit 5; }; e";
    let listed = world.safebox(&["open", "--copy", editor]).exits(5).stdout;
    let title = format!("safebox open '{editor}'");
    assert!(listed.ends_with(&format!("  {title}\n")), "{listed}");
    let log = world.safebox(&["log", "--json"]).ok().json();
    let run = log["runs"].as_array().unwrap().last().unwrap();
    assert!(run["command"] == title && run["status"] == 5, "{run}");
}

#[test]
fn beside_a_run_with_no_namespaces_it_shows_nothing_that_is_yet_to_be_judged() {
    for flags in ["", "--copy"] {
        let world = World::with("echo old > .envrc; mkdir ~/signals; mkfifo ~/signals/{go,done}");
        let mut run = world.start(&[
            "--isolation=landlock",
            "--no-steps",
            "--allow-write",
            "~/signals",
        ]);
        let signals = world.home.join("signals").display().to_string();
        run.begin(&format!(
            "read -r _ < {signals}/go; mkdir v; echo evil | tee .envrc > v/tasks.json; mv v .vscode
             echo fine > zz; echo > {signals}/done"
        ));
        let script = "echo > ~/signals/go; read -r _ < ~/signals/done; soon 'grep -q fine $view/zz'
            cat $view/.envrc; grep -rl evil $view || true; echo user > $view/mine; kill $opened; wait $opened";
        while_open(&world, flags, script).prints("old\n");
        run.result().ok();
        run.sh("cat mine").prints("user\n");
    }
}

#[test]
fn a_run_of_the_other_kind_is_told_how_to_open_the_box_for_it() {
    let world = hiding_env();
    let script = "safebox run -q --isolation landlock -- cat a";
    (while_open(&world, "--copy --isolation namespaces", script).exits(3))
        .says("`safebox open --isolation landlock`");
    while_open(&world, "--copy --isolation landlock", script).prints("new\n");
}
