//! Exit statuses, signals, and the end of every process.

use rustix::process::Signal;

use crate::harness::{World, processes_named, wait_until};

#[test]
fn the_exit_status_is_the_commands() {
    let world = World::new();
    world.write("plain", "text");
    world.write("orphan", "#!/no/such/shell\n");
    world.sh("chmod +x orphan").ok();
    world.run("exit 42").exits(42);
    world.run("kill -USR1 $$").exits(128 + libc::SIGUSR1);
    world
        .safebox(&["run", "--", "./plain"])
        .exits(126)
        .says("chmod +x");
    world
        .safebox(&["run", "--", "no-such-tool"])
        .exits(127)
        .says("command not found");
    world
        .safebox(&["run", "--", "./orphan"])
        .exits(127)
        .says("interpreter");
    world
        .safebox(&["run", "--", "ls -l"])
        .exits(127)
        .says("sh -c 'ls -l'");
    world.safebox(&["run"]).exits(2);
    world.safebox(&["run", "--no-such-flag", "true"]).exits(2);
}

#[test]
fn the_commands_own_flags_are_left_alone() {
    World::new()
        .safebox(&["run", "-q", "echo", "--box", "-q", "--help"])
        .ok()
        .prints("--box -q --help\n");
}

#[test]
fn signals_are_forwarded() {
    for (signal, name) in [
        (Signal::TERM, "TERM"),
        (Signal::INT, "INT"),
        (Signal::HUP, "HUP"),
        (Signal::USR2, "USR2"),
    ] {
        let world = World::new();
        let mut live = world.start(&[]);
        live.sh(&format!("trap 'exit 9' {name}")).ok();
        live.begin("sleep 1000 & wait");
        live.signal(signal);
        live.finish().exits(9);
    }
}

#[test]
fn the_command_may_use_the_cores_that_safebox_was_given() {
    let world = World::new();
    let show = "grep Cpus_allowed: /proc/self/status";
    for prefix in ["", "taskset -c $(taskset -pc $$ | grep -o '[0-9]*$')"] {
        let outside = world.sh(&format!("{prefix} {show}")).ok();
        world
            .sh(&format!("{prefix} safebox run -q -- {show}"))
            .prints(&outside.stdout);
    }
}

#[test]
fn the_command_inherits_the_signal_state_that_safebox_was_given() {
    let world = World::new();
    let show = "grep -E '^Sig(Blk|Ign)' /proc/self/status";
    for prefix in ["", "nohup"] {
        let outside = world.sh(&format!("{prefix} {show}")).ok();
        world
            .sh(&format!("{prefix} safebox run -q -- {show}"))
            .prints(&outside.stdout);
    }
    world
        .sh("trap '' CHLD; exec safebox run -q -- sh -c 'exit 5'")
        .exits(5);
}

#[test]
fn orphans_are_reaped() {
    let script = "(sleep 0 &); for _ in $(seq 6000); do set -- /proc/[0-9]*; test $# = 2 && exit; sleep 0.01; done; exit 1";
    World::new().run(script).ok();
}

#[test]
fn nothing_outlives_the_command_or_a_killed_supervisor() {
    for is_killed in [false, true] {
        let world = World::new();
        let name = format!("daemon-of-{}", world.root.display());
        let mut live = world.start(&[]);
        live.sh(&format!("echo kept > file; NAME={name} setsid bash -c \"trap '' TERM HUP; exec -a \\$NAME sleep 1000\" & true")).ok();
        wait_until("the daemon runs", || processes_named(&name) > 0);
        if is_killed {
            live.signal(Signal::KILL);
            wait_until("the daemon is gone", || processes_named(&name) == 0);
        }
        live.finish().exits(if is_killed { 137 } else { 0 });
        assert_eq!(processes_named(&name), 0);
        world.run("cat file").prints("kept\n");
    }
}

#[test]
fn a_timeout_sends_term_then_kill_and_keeps_the_changes() {
    let world = World::new();
    world
        .run_with(&["--timeout", "1s"], "sleep 1000")
        .exits(124)
        .says("timeout");
    let stubborn =
        "trap 'echo asked > file' TERM; kill -STOP $$; while true; do sleep 1 || true; done";
    world.run_with(&["--timeout", "3s"], stubborn).exits(124);
    world.run("cat file").prints("asked\n");
}

#[test]
fn probe_prints_the_plan_and_runs_nothing() {
    let world = World::new();
    let plan = world
        .safebox(&["run", "--probe", "--", "touch", "x"])
        .ok()
        .stdout;
    assert!(
        plan.contains(&format!("staged    {}\n", world.project.display())),
        "{plan}"
    );
    assert!(!world.memory.exists());
    world
        .safebox(&["run", "--trace", "true"])
        .ok()
        .says("trace: mounts");
}
