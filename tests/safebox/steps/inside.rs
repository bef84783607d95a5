//! What a run can do with its own steps.

use super::{hook, repository, tool_call};
use crate::harness::World;

const SAFEBOX: &str = "$(dirname ${SAFEBOX_SOCKET:-/.safebox/socket})/safebox";

#[test]
fn a_run_reads_names_and_rewinds_its_own_steps() {
    let world = repository();
    let mut run = world.start(&[]);
    let mut ask = |script: &str| run.sh(&script.replace("safebox", SAFEBOX));
    ask("echo work > f; safebox checkpoint green; rm -r src").ok();
    ask("safebox diff --name-status")
        .ok()
        .prints("M\tf\nD\tsrc/a\nD\tsrc/b\n");
    ask("safebox status | grep -c src/").ok().prints("2\n");
    ask("safebox log | grep -c green").ok().prints("1\n");
    ask("safebox --silent rewind green; cat f; ls src")
        .ok()
        .prints("work\na\nb\n");
    ask("safebox checkpoint --delete green").exits(1);
    ask("safebox checkpoint").ok().prints("green\n");
    ask("safebox commit; safebox revert -y; safebox gc");
    world.sh("git status --short").ok().prints("");
    assert!(world.labels().contains(&"checkpoint green".to_owned()));
}

#[test]
fn it_learns_nothing_of_hidden_paths_or_other_boxes() {
    let world = repository();
    world.run_with(&["--box", "other"], "touch elsewhere").ok();
    world.run("echo ses''ame > private; touch shown").ok();
    world.commit(&[]).ok();
    let script = format!(
        "S={SAFEBOX}; $S log --json; $S diff; $S show 1; $S --box other log || true; $S rewind 0; true"
    );
    let seen = world.run_with(&["--hide", "private"], &script).ok().stdout;
    assert!(
        seen.contains("shown") && !seen.contains("sesame") && !seen.contains("elsewhere"),
        "{seen}"
    );
    world
        .sh("safebox commit; cat private")
        .ok()
        .prints("sesame\n");
}

#[test]
fn bad_requests_and_floods_are_refused_and_harm_nothing() {
    let world = repository();
    let flood = "import os, socket
def ask(request):
    with socket.socket(socket.AF_UNIX) as it:
        it.connect(os.environ.get('SAFEBOX_SOCKET', '/.safebox/socket')); it.sendall(request); it.shutdown(socket.SHUT_WR)
        return it.recv(999)
print(b'malformed' in ask(b'\\xff' * 99), any(b'too many' in ask(b'\\0\\0') for _ in range(400)))";
    world
        .safebox(&["run", "python3", "-c", flood])
        .ok()
        .prints("True True\n");
}

fn told(world: &World, flags: &[&str], script: &str) -> String {
    world.run_with(flags, script).ok().stdout
}

#[test]
fn an_agent_is_told_of_a_mass_deletion_once() {
    let world = World::with("mkdir src; cd src; touch $(seq 12)");
    let calls = ["touch a", "rm -r src", "touch b"]
        .map(tool_call)
        .join("; ");
    let said = told(&world, &[], &calls);
    assert!(
        said.contains("deleted 12 files") && said.contains("`safebox rewind 1`"),
        "{said}"
    );
    assert_eq!(said.lines().count(), 1);
}

#[test]
fn and_of_a_refusal_with_its_cure() {
    let world = repository();
    let said = told(
        &world,
        &["--deny-exec", "cmp"],
        &tool_call("cmp f f || true"),
    );
    assert!(said.contains("The sandbox refused to run"), "{said}");
}

#[test]
fn and_of_the_users_rewind() {
    let world = repository();
    let mut run = world.start_scanned(&[]);
    run.sh(&tool_call("rm f")).ok();
    world.safebox(&["rewind", "0"]).ok();
    let said = run
        .sh(&hook("UserPromptSubmit", r#""prompt": "go on""#))
        .ok()
        .stdout;
    assert!(
        said.contains("The user rewound the project to step 0"),
        "{said}"
    );
}

#[test]
fn a_grant_of_one_file_shows_no_step_of_those_beside_it() {
    let world = World::new();
    world.write("../notes/granted", "old\n");
    world.write("../notes/private", "open\n");
    let mut run = world.start_scanned(&[]);
    world.safebox(&["allow", "../notes/granted"]).ok();
    world.safebox(&["status"]).ok();
    world.sh("echo sesame > ../notes/private").ok();
    world.safebox(&["status"]).ok();
    let script = format!("echo work > f; {SAFEBOX} checkpoint here; {SAFEBOX} diff --since 0");
    let seen = run.sh(&script).ok().stdout;
    assert!(seen.contains("+work") && !seen.contains("sesame"), "{seen}");
}

#[test]
fn what_a_run_cannot_do_fails() {
    let world = repository();
    let mut run = world.start(&[]);
    run.sh("echo work >> f; git commit -qam work").ok();
    for command in [
        "commit",
        "revert --yes",
        "sync",
        "save",
        "undo",
        "blame f",
        "diff --commits --exit-code",
        "bisect true",
        "--box other status",
    ] {
        let said = run.sh(&format!("{SAFEBOX} {command}")).exits(1).stdout;
        assert!(said.contains("error: this command cannot reach"), "{said}");
    }
    run.sh(&format!("{SAFEBOX} --silent cat f | tail -1"))
        .ok()
        .prints("work\n");
}

#[test]
fn with_no_steps_it_cannot_look_either_but_may_elsewhere() {
    let world = repository();
    (world
        .run_with(&["--no-steps"], "touch a; safebox status")
        .exits(1))
    .says("cannot reach the box");
    (world
        .run("mkdir /tmp/other; cd /tmp/other; safebox revert --yes")
        .ok())
    .says("nothing to revert");
}

#[test]
fn its_status_has_the_boxs_commits() {
    let script = format!("git commit -q --allow-empty -m subject; {SAFEBOX} status");
    let status = repository().run(&script).ok().stdout;
    assert!(
        status.contains("1 commit on main")
            && status.contains("subject")
            && !status.contains("no changes"),
        "{status}"
    );
}

#[test]
fn it_can_name_paths_in_a_work_copy() {
    let script = format!(
        "echo 1 | tee f src/a > src/b; cd src; {SAFEBOX} rewind 0 a; {SAFEBOX} diff --name-status ."
    );
    (repository()
        .run_with(&["--isolation", "landlock"], &script)
        .ok())
    .prints("M\tsrc/b\n");
}
