//! Questions about files, through the gate.

use rustix::process::Signal;

use super::{answer, open_questions, world_with_notes};
use crate::harness::{Finish, Live, Outcome, World, binary, wait_until};

fn asking(world: &World) -> Live {
    Live::start(world.command_with_fuse(binary()), &["--ask"])
}

fn explain(world: &World, script: &str) -> Outcome {
    world
        .command_with_fuse(binary())
        .args(["run", "-q", "--explain", "--", "bash", "-c", script])
        .finish()
}

#[test]
fn a_read_waits_for_the_answer_and_grants_that_file_alone() {
    let world = world_with_notes();
    let mut live = asking(&world);
    live.begin("cat ~/notes/todo");
    assert_eq!(
        answer(&world, "read", "/notes/todo", &["run"])["process"],
        "cat"
    );
    live.result().ok().prints("milk\n");
    live.sh("cat ~/notes/todo; ! echo x 2>/dev/null >> ~/notes/todo")
        .ok()
        .prints("milk\n");

    live.begin("cat ~/notes/done");
    answer(&world, "read", "/notes/done", &["no"]);
    assert!(live.result().exits(1).stdout.contains("Permission denied"));
    live.sh("cat ~/notes/done").exits(1);
    live.finish()
        .says("/notes/done (2 times): allow with --allow-read");

    let log = world.safebox(&["audit", "--json"]).stdout;
    assert_eq!(
        (
            log.matches("\"question\"").count(),
            log.matches("\"event\":\"answer\"").count()
        ),
        (2, 2),
        "{log}"
    );
}

#[test]
fn once_is_one_open_and_is_offered_only_for_a_file() {
    let world = world_with_notes();
    let mut live = asking(&world);
    for _ in 0..2 {
        live.begin("cat ~/notes/todo");
        answer(&world, "read", "/todo", &["once"]);
        live.result().ok().prints("milk\n");
    }
    live.begin("ls ~/notes");
    wait_until("it asks", || !open_questions(&world).is_empty());
    world
        .safebox(&["answer", "3", "once"])
        .exits(2)
        .says("cannot be answered `once`");
    answer(&world, "list", "/notes", &["run"]);
    live.result().ok().prints("done\nsub\ntodo\n");
}

#[test]
fn always_lasts_into_the_next_run_and_keeps_the_configs_comments() {
    let world = world_with_notes();
    world.write("../.config/safebox/config.toml", "# mine\n");
    let mut live = asking(&world);
    live.begin("cat ~/notes/todo");
    answer(&world, "read", "/todo", &["always", "--directory"]);
    live.result().ok();
    live.finish().ok();
    world.run("cat ~/notes/done").prints("eggs\n");
    assert!(
        world
            .read("../.config/safebox/config.toml")
            .contains("# mine\n")
    );
}

#[test]
fn every_kind_of_write_asks_once_and_is_staged() {
    let cases = [
        ("echo more >> ~/notes/todo", "write", "/todo"),
        ("echo new > ~/notes/todo", "write", "/todo"),
        ("chmod 700 ~/notes/todo", "write", "/todo"),
        ("echo new > ~/notes/new", "create", "/new"),
        (
            "cp /etc/hostname /etc/passwd ~/notes/",
            "create",
            "/hostname",
        ),
        ("mkdir -p ~/notes/a/b", "create", "/a"),
        ("ln -s todo ~/notes/link", "create", "/link"),
        ("rm ~/notes/todo", "delete", "/todo"),
        ("mv ~/notes/todo ~/notes/later", "rename", "/todo"),
    ];
    let listing =
        "cd ~/notes; find . -printf '%p %y %m\n' | sort; find . -type f | sort | xargs cat";
    for (script, access, target) in cases {
        let world = world_with_notes();
        let (before, mut live) = (world.sh(listing).stdout, asking(&world));
        live.begin(script);
        // `mkdir -p` walks there by `chdir`.
        match script.starts_with("mkdir") {
            true => answer(&world, "enter", "/notes", &["run", "--write"]),
            false => answer(&world, access, target, &["run"]),
        };
        live.result().ok().prints("");
        live.finish().ok();
        world.sh(listing).prints(&before);
        let staged = world.run_with(&["--allow", "../notes"], listing).stdout;
        assert_eq!(
            staged,
            world.sh(&format!("{script}; {listing}")).stdout,
            "{script}"
        );
    }
}

#[test]
fn a_write_to_one_file_shows_no_other_and_can_be_widened() {
    let world = world_with_notes();
    let mut live = asking(&world);
    live.begin("echo more >> ~/notes/todo");
    answer(&world, "write", "/todo", &["run"]);
    live.result().ok();
    live.begin("cat ~/notes/done");
    answer(&world, "read", "/done", &["run", "--directory", "--write"]);
    live.result().prints("eggs\n");
    live.sh("cat ~/notes/todo; rm ~/notes/todo")
        .ok()
        .prints("milk\nmore\n");
}

#[test]
fn a_static_program_asks_to_be_executed_and_to_read() {
    let world = world_with_notes();
    world.write(
        "../tools/show.c",
        "#include <stdio.h>\nint main(int n, char **w) { putchar(fgetc(fopen(w[1], \"r\"))); }",
    );
    world.sh("cd ~/tools; gcc -static -o show show.c").ok();
    let mut live = asking(&world);
    live.begin("~/tools/show ~/notes/todo");
    answer(&world, "execute", "/tools/show", &["run"]);
    assert_eq!(answer(&world, "read", "/todo", &["run"])["process"], "show");
    live.result().ok().prints("m");
}

#[test]
fn entering_a_directory_asks_and_leads_to_the_real_one() {
    let world = world_with_notes();
    let mut live = asking(&world);
    live.begin("cd ~/notes/sub && ls && cat deep");
    answer(&world, "enter", "/sub", &["run"]);
    live.result().ok().prints("deep\ndeep\n");
}

#[test]
fn secrets_dotfiles_and_routine_probes_never_ask() {
    let world = world_with_notes();
    for name in [
        "CLAUDE.md",
        "package.json",
        "node_modules/x/index.js",
        ".env",
        ".bashrc",
    ] {
        world.write(format!("../{name}"), "x");
    }
    world
        .sh("ln -s ~/.ssh ~/keys; ln -s ~/.ssh/id ~/notes/key")
        .ok();
    let probes = "for path in .ssh/id keys/id notes/key notes/.hidden CLAUDE.md package.json node_modules .env .bashrc notes/missing; do
        test -e ~/$path && echo $path; done; stat -c %s ~/notes/todo; ! touch ~/notes/.new 2>/dev/null";
    asking(&world).sh(probes).ok().prints("5\n");
    assert_eq!(world.sh(probes).stdout.lines().count(), 10);
}

#[test]
fn repeats_merge_while_other_work_goes_on() {
    let world = world_with_notes();
    let mut live = asking(&world);
    live.sh("for n in 1 2 3; do cat ~/notes/todo > /tmp/$n & done; echo free > file")
        .ok();
    wait_until("all three wait", || {
        live.sh("grep -l request_wait /proc/*/wchan | wc -l").stdout == "3\n"
    });
    assert_eq!(open_questions(&world).len(), 1);
    answer(&world, "read", "/todo", &["run"]);
    live.sh("wait; cat /tmp/[123]").prints("milk\nmilk\nmilk\n");
}

#[test]
fn a_flood_is_capped_and_the_end_of_the_run_refuses_the_rest() {
    let world = world_with_notes();
    world.sh("cd ~/notes; touch $(seq 40)").ok();
    let mut live = asking(&world);
    live.sh("for n in $(seq 40); do cat ~/notes/$n 2>> /tmp/refused & done")
        .ok();
    wait_until("the excess is refused", || {
        live.sh("grep -o denied /tmp/refused | wc -l").stdout == "24\n"
    });
    assert_eq!(open_questions(&world).len(), 16);
    live.finish().ok().says("the run was refused");
}

#[test]
fn a_waiting_run_can_be_ended_in_every_way() {
    for how in ["kill", "TERM", "KILL"] {
        let world = world_with_notes();
        let mut live = asking(&world);
        live.begin("exec cat ~/notes/todo");
        wait_until("it asks", || !open_questions(&world).is_empty());
        match how {
            "kill" => drop(world.safebox(&["kill"]).ok()),
            "TERM" => live.signal(Signal::TERM),
            _ => live.signal(Signal::KILL),
        }
        assert_ne!(live.finish().status, 0, "{how}");
        world.run("true").ok();
    }
}

/// The grant's mount waits for the directory's lock, which the waiting `touch` holds.
#[test]
fn a_supervisor_that_waits_on_its_own_gate_can_be_killed() {
    let world = world_with_notes();
    let mut live = asking(&world);
    live.begin("touch ~/notes/new");
    wait_until("it asks", || !open_questions(&world).is_empty());
    std::thread::scope(|scope| {
        scope.spawn(|| world.safebox(&["allow", "--read", "../notes"]).exits(1));
        let states = format!(
            "grep -s '^State:.D' /proc/{}/task/*/status",
            live.pid().as_raw_pid()
        );
        wait_until("the mount waits", || world.sh(&states).status == 0);
        live.signal(Signal::KILL);
    });
    live.finish().exits(137);
    world.safebox(&["revert", "--yes"]).ok();
}

#[test]
fn explain_lists_flags_that_work() {
    let world = world_with_notes();
    world.write("../odd name\x1b/file", "odd\n");
    let script = "cat ~/odd*/file; ls ~/notes/sub; echo x > ~/notes/new";
    let refused = explain(&world, script).exits(1).prints("").stderr;
    let flags: Vec<_> = refused
        .lines()
        .filter_map(|line| line.split_once("allow with "))
        .map(|(_, flag)| flag)
        .collect();
    assert_eq!(flags.len(), 3, "{refused}");
    world
        .sh(&format!(
            "safebox run -q {} -- bash -ec '{script}'",
            flags.join(" ")
        ))
        .ok()
        .prints("odd\ndeep\n");
    explain(&world, "true").says("no refusal was seen");
    world.safebox(&["run", "false"]).exits(1).says("--explain");
}

#[test]
fn without_fuse_it_says_so_once_and_files_are_absent() {
    let world = world_with_notes();
    let mut command = world.command_after_mounting("mount --bind /proc/version /dev/fuse", "bash");
    let outcome = command
        .args([
            "-ec",
            "for _ in 1 2; do safebox run -q --ask -- test ! -e ~/notes; done",
        ])
        .finish();
    assert_eq!(
        outcome
            .ok()
            .stderr
            .matches("file questions are off")
            .count(),
        1
    );
}
