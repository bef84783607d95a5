//! Git works inside, from anywhere in a repository, and gets no credentials.

use super::{CANARY, READ_EVERYTHING, assert_no_canary};
use crate::harness::World;

fn repository() -> World {
    let world = World::new();
    world.write_home(
        ".gitconfig",
        "[user]\nname = Me\nemail = me@example.com\n[protocol \"file\"]\nallow = always\n",
    );
    world.write("web/index", "old\n");
    world.write("other/file", "");
    world.git_init();
    world
}

/// Commits in a run that starts in `directory`, then reverts, then does it again for good.
fn commits_from(world: &World, directory: &str) {
    let here = |script: &str| world.sh(&format!("cd {directory}; {script}")).ok();
    let state = "git for-each-ref; git rev-parse HEAD; git count-objects; git status --short";
    let before = here(state).stdout;
    let work = "safebox run -q -- sh -ec 'git status --short; echo new > added; git add -A; git commit -qm inside'";
    assert_eq!(here(work).prints("").stderr, "");
    here(state).prints(&before);
    here("safebox revert --yes");
    here(state).prints(&before);
    here(&format!("{work}; safebox commit; git fsck --no-progress"));
    here("git status --short; git show --format=%s --name-only --relative")
        .prints("inside\n\nadded\n");
}

#[test]
fn git_works_from_a_subdirectory() {
    commits_from(&repository(), "web");
}

#[test]
fn git_works_from_a_linked_work_tree_without_showing_the_main_one() {
    let world = repository();
    world.write("untracked", CANARY);
    world.sh("git worktree add -q ../linked").ok();
    commits_from(&world, "../linked");
    assert_no_canary(
        &world
            .sh(&format!(
                "cd ../linked; safebox run -- bash -c \"{READ_EVERYTHING}\""
            ))
            .ok()
            .stdout,
    );
}

#[test]
fn git_works_from_a_submodule() {
    let world = repository();
    world
        .sh("git clone -q . ../library; git submodule add -q ../library vendor")
        .ok();
    commits_from(&world, "vendor");
}

#[test]
fn a_planted_pointer_stages_no_other_repository() {
    let world = World::new();
    world
        .sh(&format!(
            "git init -q ../victim; cd ../victim; git -c user.name=a -c user.email=a@b commit -q --allow-empty -m a
             git worktree add -q ../linked; echo {CANARY} > .git/description"
        ))
        .ok();
    for plant in [
        "echo 'gitdir: ../victim/.git' > .git",
        "echo 'gitdir: ../victim/.git/worktrees/linked' > .git",
        "ln -s ../victim/.git .git",
        "git init -q; echo ../../victim/.git > .git/commondir",
        "mkdir -p worktrees/x; echo $PWD/.git > worktrees/x/gitdir; echo ~/victim/.git > worktrees/x/commondir
         echo 'gitdir: worktrees/x' > .git",
    ] {
        world.sh(&format!("rm -rf .git; {plant}")).ok();
        assert_no_canary(&world.run(READ_EVERYTHING).ok().stdout);
    }
}

#[test]
fn a_repository_of_dotfiles_in_home_is_not_the_projects() {
    let world = World::new();
    world.write_home("diary", CANARY);
    world.sh("git init -q ~").ok();
    world.run("test ! -e ~/.git; test ! -e ~/diary").ok();
}

#[test]
fn git_has_the_users_settings_but_no_credentials() {
    let world = World::new();
    world.write_home(
        "store/gitconfig",
        &format!(
            "[user]\nname = \"Me \\\"My\\\" Self\" # {CANARY}\nemail = home@example.com\n[alias]\nst = status \\\n--short\n\
             [commit]\ngpgsign\n[core]\nexcludesFile = ~/.ignored\n[credential]\nhelper = !echo {CANARY}\n\
             [url \"https://me:{CANARY}@example.com/\"]\ninsteadOf = https://example.com/\n\
             [http]\nextraHeader = X: {CANARY}\n[github]\ntoken = {CANARY}\n\
             [includeIf \"gitdir:~/app/\"]\npath = ~/work.inc\n[includeIf \"gitdir:~/else/\"]\npath = ~/else.inc\n"
        ),
    );
    world.write_home(
        "work.inc",
        &format!("[user]\nemail = work@example.com\n[sendemail]\nsmtpPass = {CANARY}\n"),
    );
    world.write_home("else.inc", "[user]\nemail = else@example.com\n");
    world.write_home(".ignored", "*.log\n");
    world.write_home(".git-credentials", CANARY);
    world
        .sh("ln -s store/gitconfig ~/.gitconfig; git init -q")
        .ok();
    let script = "touch a a.log; git st; git add -A; git commit -qm a; git log --format='%an %ae'
                  ! git config --get-regexp credential";
    world
        .run(script)
        .ok()
        .prints("?? a\nMe \"My\" Self work@example.com\n");
    assert_no_canary(&world.run(READ_EVERYTHING).ok().stdout);
}

#[test]
fn a_token_in_the_repositorys_own_settings_is_pointed_out() {
    let world = repository();
    world
        .sh(&format!(
            "git remote add origin https://me:{CANARY}@example.com/a"
        ))
        .ok();
    assert_no_canary(&world.run("true").ok().says("(remote.url)").stderr);
}
