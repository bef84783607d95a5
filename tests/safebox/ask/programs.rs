//! Rules on programs.

use super::{answer, open_questions};
use crate::harness::{World, wait_until};

#[test]
fn a_denied_program_is_refused_however_it_is_reached() {
    let world = World::new();
    let attempts = "ln -sf /usr/bin/python3 alias
        for attempt in python3 /usr/bin/python3 /bin/../bin/python3 ./alias $(realpath /usr/bin/python3) 'env python3'; do
            $attempt -c '' 2>/dev/null && echo ran || echo $?
        done";
    world.run(attempts).prints(&"ran\n".repeat(6));
    world
        .run_with(&["--deny-exec", "python3"], attempts)
        .ok()
        .prints(&"126\n".repeat(6))
        .says("denied by --deny-exec python3");
    world
        .safebox(&["run", "--deny-exec", "true", "true"])
        .exits(126);
}

#[test]
fn a_program_is_refused_when_run_from_a_descriptor() {
    let script = "python3 -c 'import os; os.execve(os.open(\"/usr/bin/id\", 0), [\"x\"], {})'";
    let world = World::new();
    world.run(script).ok();
    world
        .run_with(&["--deny-exec", "id"], script)
        .exits(1)
        .says("PermissionError");
}

#[test]
fn other_names_of_a_many_named_program_still_run() {
    let world = World::new();
    world
        .sh("mkdir bin; cp /bin/true bin/toolbox; ln -s toolbox bin/one; ln -s toolbox bin/two")
        .ok();
    world
        .sh("PATH=$PWD/bin:$PATH safebox run -q --deny-exec one -- sh -c 'two && ! one'")
        .ok();
}

#[test]
fn leading_arguments_decide_what_asks() {
    let world = World::new();
    let mut live = world.start(&["--ask", "--ask-exec", "git init"]);
    live.sh("git --version").ok();
    for (name, reply, status) in [("a", "once", 0), ("b", "no", 126), ("c", "run", 0)] {
        live.begin(&format!("/usr/bin/git init -q {name}"));
        assert_eq!(
            answer(&world, "run", &format!("git init -q {name}"), &[reply])["process"],
            "bash"
        );
        live.result().exits(status);
    }
    live.sh("git init -q d; ls").prints("a\nc\nd\n");
}

#[test]
fn with_nobody_to_ask_the_answer_is_no() {
    let world = World::new();
    world
        .run_with(&["--ask-exec", "git init"], "git init -q")
        .exits(126)
        .says("run git init -q (1 time)");
}

#[test]
fn a_refused_command_is_blamed_on_the_rule() {
    World::new()
        .safebox(&["run", "--deny-exec", "ls", "ls"])
        .exits(126)
        .says("cannot run ls: a rule on programs refuses it")
        .says("--deny-exec ls")
        .never_says("chmod");
}

#[test]
fn the_command_itself_is_asked_about_as_the_run() {
    let world = World::new();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            world
                .run_with(&["--ask", "--ask-exec", "bash"], "true")
                .ok()
        });
        assert_eq!(
            answer(&world, "run", "true", &["once"])["process"],
            "the run"
        );
    });
}

#[test]
fn options_for_files_are_refused_on_other_questions() {
    let world = World::new();
    let mut live = world.start(&["--ask", "--ask-exec", "id"]);
    live.begin("id");
    wait_until("there is a question", || !open_questions(&world).is_empty());
    for option in ["--directory", "--write"] {
        world
            .safebox(&["answer", "1", "run", option])
            .exits(2)
            .says("not about a file");
        world.safebox(&["answer", "1", "no", option]).exits(2);
    }
    answer(&world, "run", "id", &["run"]);
    live.result().ok();
}
