//! `safebox try`, and the flags for scripts.

mod agents;
mod scripts;

use std::net::{TcpListener, TcpStream};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Stdio;

use rustix::process::{Pid, Signal};
use serde_json::{Value, json};

use crate::harness::{Outcome, World, binary, wait_until};

fn repository() -> World {
    let world = World::with("seq 9 > a");
    world.git_init();
    world
}

fn attempt(world: &World, flags: &[&str], script: &str) -> Outcome {
    world.safebox(&[&["try"], flags, &["--", "bash", "-ec", script]].concat())
}

fn column(outcome: &Outcome, key: &str) -> Value {
    let attempts = outcome.json()["attempts"].as_array().unwrap().clone();
    attempts
        .iter()
        .map(|attempt| attempt[key].clone())
        .collect()
}

fn boxes(world: &World) -> Vec<String> {
    let list = world.safebox(&["list", "--json"]).ok().json();
    let names = list["boxes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["box"].as_str().unwrap().to_owned());
    let mut names: Vec<_> = names.collect();
    names.sort();
    names
}

#[track_caller]
fn hinted<'a>(outcome: &'a Outcome, word: &str) -> &'a str {
    let mut commands = outcome.stderr.split('`').skip(1).step_by(2);
    commands.find(|command| command.contains(word)).unwrap()
}

#[test]
fn the_table_tells_the_attempts_apart_and_its_command_keeps_one() {
    let world = repository();
    let script = "case $SAFEBOX_ATTEMPT in 1) echo bad >> a;; 2|4) echo good >> a;; 3) echo good | tee -a a > b;;
                  5) printf 'gave up\\e[2J'; exit 7;; esac";
    let outcome = attempt(&world, &["-n", "5", "--check", "grep -q good a"], script).ok();
    let times = |word: &&str| !word.starts_with("0:") && !word.starts_with("1:");
    let rows = outcome
        .stdout
        .lines()
        .map(|row| Vec::from_iter(row.split_whitespace().filter(times)).join(" "));
    assert_eq!(
        Vec::from_iter(rows),
        [
            "BOX OUTCOME CHECK TIME FILES LINES DIFFERS",
            "try-1 done failed 1 +1 -0 from try-2 in a",
            "try-2 done passed 1 +1 -0 a",
            "try-3 done passed 2 +2 -0 from try-2 in b",
            "try-4 done passed 1 +1 -0 same as try-2",
            "try-5 exit 7 failed 0 +0 -0 no changes",
        ]
    );
    assert!(!outcome.stderr.contains('\x1b'));
    world.sh("git status --short").prints("");
    world.sh(hinted(&outcome, "less")).ok();
    world
        .sh(hinted(&outcome, "commit"))
        .ok()
        .says("discarded try-1, try-3, try-4");
    world
        .sh("git status --short; tail -n1 a")
        .prints(" M a\ngood\n");
    assert_eq!(boxes(&world), [""; 0]);
    world
        .sh("find ~/.local/state/safebox/attempts -mindepth 1")
        .prints("");
}

#[test]
fn they_run_at_once_and_do_not_follow_the_host() {
    let world = repository();
    world.mkdir("../meeting");
    let meeting = world.home.join("meeting");
    let script = format!(
        "touch {0}/$SAFEBOX_ATTEMPT; until [ -e {0}/go ]; do sleep 0.05; done; sleep 1.5; tail -n1 a > seen",
        meeting.display()
    );
    let outcome = std::thread::scope(|scope| {
        let flags = [
            "-n",
            "3",
            "--json",
            "--allow-write",
            meeting.to_str().unwrap(),
            "--check",
            "grep -x 9 seen",
        ];
        let (world, script) = (&world, &script);
        let attempts = scope.spawn(move || attempt(world, &flags, script));
        wait_until("all three run", || meeting.read_dir().unwrap().count() == 3);
        (world
            .commit(&["--box", "try-1", "--discard-others"])
            .exits(3))
        .says("still running");
        world
            .sh("echo host >> a; git commit -qam host; touch ../meeting/go")
            .ok();
        attempts.join().unwrap().ok()
    });
    assert_eq!(column(&outcome, "passed"), json!([true, true, true]));
    assert_eq!(column(&outcome, "same_as"), json!([null, "try-1", "try-1"]));
}

#[test]
fn they_may_be_different_commands_and_start_from_a_pending_box() {
    let world = repository();
    world
        .run_with(&["--box", "draft"], "echo draft > d; rm a")
        .ok();
    let outcome = (world.sh("echo prompt | safebox try --box draft --json --env X='a b' -- sh -c 'cat d - > e' ::: sh -c 'echo $X; cat > f'")).ok();
    assert_eq!(
        column(&outcome, "paths"),
        json!([["a", "d", "e"], ["a", "d", "f"]])
    );
    assert_eq!(column(&outcome, "passed"), json!([null, null]));
    assert_eq!(
        world.read(column(&outcome, "log")[1].as_str().unwrap()),
        "a b\n"
    );
    world
        .sh("safebox cat --box try-1 e; safebox cat --box try-2 f")
        .prints("draft\nprompt\nprompt\n");

    // A second round leaves the first alone, and keeping one of it discards only its own.
    let second = attempt(&world, &["-n", "2", "--json"], "touch g").ok();
    assert_eq!(column(&second, "box"), json!(["try2-1", "try2-2"]));
    world
        .commit(&["--box", "try2-2", "--discard-others", "-n"])
        .ok()
        .says("would discard try2-1");
    world.commit(&["--box", "try2-2", "--discard-others"]).ok();
    assert_eq!(boxes(&world), ["draft", "try-1", "try-2"]);
    world
        .commit(&["--box", "draft", "--discard-others"])
        .exits(2)
        .says("not an attempt");
}

#[test]
fn the_others_stay_while_the_one_that_is_kept_is_held() {
    let world = repository();
    attempt(&world, &["-n", "2"], "echo $SAFEBOX_ATTEMPT >> a").ok();
    world.sh("echo host >> a").ok();
    world
        .commit(&["--box", "try-1", "--discard-others"])
        .exits(4)
        .says("other attempts stay");
    assert_eq!(boxes(&world), ["try-1", "try-2"]);
}

#[test]
fn each_has_its_own_agent_state_and_ports_and_an_interrupt_keeps_the_boxes() {
    let world = repository();
    let busy = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = busy.local_addr().unwrap().port();
    world.write_script(
        "bin/claude",
        "echo $SAFEBOX_ATTEMPT >> $CLAUDE_CONFIG_DIR/memory; cp $CLAUDE_CONFIG_DIR/memory seen
         [ $# = 0 ] || exec python3 -m http.server -b 127.0.0.1 8000",
    );
    let agent = world.home.join("bin/claude");
    let mut command = world.command(binary());
    command.args([
        "try",
        "-n",
        "2",
        "--json",
        "--check",
        "true",
        &format!("--publish={port}:8000"),
        "--",
    ]);
    let child = command
        .arg(&agent)
        .arg("serve")
        .stdout(Stdio::piped())
        .process_group(0)
        .spawn()
        .unwrap();
    let mut served = Vec::new();
    for name in ["try-1", "try-2"] {
        wait_until("it serves its own file", || {
            let record = world.sh(&format!(
                "cat ~/.local/state/safebox/attempts/*/{name}/attempt.json"
            ));
            let Ok(record) = serde_json::from_str::<Value>(&record.stdout) else {
                return false;
            };
            let own = record["ports"][0][1].clone();
            let is_up = world.sh(&format!("curl -sf localhost:{own}/seen")).stdout
                == format!("{}\n", record["number"]);
            served.extend(is_up.then(|| json!([{"wanted": port, "host_port": own}])));
            is_up
        });
    }
    rustix::process::kill_process_group(Pid::from_child(&child), Signal::INT).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.signal(), Some(libc::SIGINT));
    let outcome = Outcome::from(output);
    assert_eq!(column(&outcome, "ports"), json!(served));
    assert_eq!(
        (column(&outcome, "interrupted"), column(&outcome, "passed")),
        (json!([true, true]), json!([null, null]))
    );
    assert!(
        TcpStream::connect((
            "127.0.0.1",
            served[0][0]["host_port"].as_u64().unwrap() as u16
        ))
        .is_err()
    );

    world
        .sh("safebox run -q --box try-2 -- ~/bin/claude; safebox cat --box try-2 seen")
        .prints("2\n2\n");
    world.sh("safebox revert --yes --box try-1; safebox revert --yes --box try-2; find ~/.local/state -name memory").prints("");
}

#[test]
fn mistakes_are_told_once_and_failure_is_the_exit_status() {
    let world = repository();
    for flags in [&["-n", "0"][..], &["-n", "33"], &["--hide", ""]] {
        attempt(&world, flags, "touch f").exits(2);
    }
    world
        .safebox(&["try", "--", "true", ":::"])
        .exits(2)
        .says("a command on each side");
    attempt(&world, &["--box", "typo"], "touch f")
        .exits(1)
        .says("no pending changes to start from");
    assert_eq!(boxes(&world), [""; 0]);
    world
        .safebox(&["try", "-n", "1", "--", "absent"])
        .exits(1)
        .says("absent");
    let outcome = attempt(&world, &["-n", "1", "--check", "false"], "touch f").exits(1);
    outcome.says("the boxes are kept").never_says("commit");
}

#[test]
fn keeping_one_says_what_to_do_with_the_box_that_it_started_from() {
    let world = repository();
    world.run("echo base >> a; touch p").ok();
    attempt(&world, &["-n", "2"], "echo $SAFEBOX_ATTEMPT >> a; rm p").ok();
    let kept = world.commit(&["--box", "try-1", "--discard-others"]).ok();
    world.sh(hinted(&kept, "safebox diff")).ok();
    world
        .sh(&format!("{} --yes", hinted(&kept, "safebox revert")))
        .ok();
    world
        .sh("safebox commit; ls; tail -n2 a")
        .prints("a\nbase\n1\n");
}

#[test]
fn keeping_one_with_no_changes_discards_nothing() {
    let world = repository();
    attempt(&world, &["-n", "2"], "[ $SAFEBOX_ATTEMPT = 1 ] || touch f").ok();
    (world.commit(&["--box", "try-1", "--discard-others"]).ok()).says("nothing of this one");
    assert!(boxes(&world).contains(&"try-2".into()));
}
