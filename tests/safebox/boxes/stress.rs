//! Many runs, and commands that race and are killed. `scripts/stress` runs these at full length.

use std::collections::BTreeSet;
use std::process::Stdio;
use std::time::Duration;

use crate::harness::{World, binary, wait_until};

/// `short` in the everyday suite.
fn length(short: usize, long: usize) -> usize {
    if std::env::var_os("SAFEBOX_STRESS").is_some() {
        long
    } else {
        short
    }
}

pub fn seed() -> u64 {
    std::env::var("SAFEBOX_STRESS").map_or(1, |seed| seed.parse().unwrap())
}

/// After a commit, `expected` is on the host and nothing else is left anywhere.
fn assert_all_arrive_and_nothing_stays(world: &World, expected: &BTreeSet<String>) {
    wait_until("no run is live", || {
        world.safebox(&["ps"]).stdout.is_empty()
    });
    world.safebox(&["commit"]).ok();
    for name in expected {
        assert_eq!(world.read(name), format!("{name}\n"), "seed {}", seed());
    }
    world.sh("ls -A | grep -v '^file-' || true").prints("");
    assert_nothing_stays(world);
}

pub fn assert_nothing_stays(world: &World) {
    // Init wipes its environment, but its mounts name the project.
    let marks = format!(
        "grep -lsF {} /proc/[0-9]*/{{environ,mountinfo}} | wc -l",
        world.root.display()
    );
    let count_marked = || {
        std::process::Command::new("bash")
            .args(["-c", &marks])
            .output()
            .unwrap()
            .stdout
    };
    wait_until("no process or mount is left", || count_marked() == b"0\n");
    world.safebox(&["gc"]).ok();
    wait_until("the store is empty", || {
        world.memory.read_dir().unwrap().next().is_none()
    });
}

fn write_file(name: &str) -> String {
    format!("echo {name} > /tmp/draft; cp /tmp/draft {name}")
}

#[test]
fn runs_at_once_all_keep_their_changes() {
    let world = World::new();
    let names: BTreeSet<_> = (0..length(12, 50))
        .map(|number| format!("file-{number}"))
        .collect();
    std::thread::scope(|scope| {
        for name in &names {
            // Each waits for all the others, so all are live together.
            let script = format!(
                "{}; until test $(ls | wc -l) = {}; do sleep 0.1; done",
                write_file(name),
                names.len()
            );
            let world = &world;
            scope.spawn(move || world.run_with(&["--timeout", "2m"], &script).ok());
        }
    });
    assert_all_arrive_and_nothing_stays(&world, &names);
}

#[test]
fn runs_in_a_row_all_keep_their_changes() {
    let world = World::new();
    let names: BTreeSet<_> = (0..length(25, 1000))
        .map(|number| format!("file-{number}"))
        .collect();
    for name in &names {
        world.run(&write_file(name)).ok();
    }
    assert_all_arrive_and_nothing_stays(&world, &names);
}

#[test]
fn commands_that_race_and_are_killed_lose_nothing() {
    let world = World::new();
    let racer = |racer: u64| {
        let (mut random, mut written) =
            (fastrand::Rng::with_seed(seed() * 100 + racer), Vec::new());
        for step in 0..length(25, 600) {
            let name = format!("file-{racer}-{step}");
            let script = format!(
                "{}; echo written; sleep 0.0{}",
                write_file(&name),
                random.u8(..3)
            );
            let mut command = world.command(binary());
            match random.choice([
                "run", "run", "run", "run", "commit", "commit", "undo", "status", "diff", "save",
                "gc", "list",
            ]) {
                Some("run") => command.args(["run", "--", "sh", "-ec", &script]),
                other => command.args(other),
            };
            let mut child = command
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap();
            if random.u8(..3) == 0 {
                std::thread::sleep(Duration::from_micros(random.u64(..40_000)));
                child.kill().unwrap();
            }
            let outcome = crate::harness::Outcome::from(child.wait_with_output().unwrap());
            let has_nothing_to_undo =
                outcome.status == 1 && command.get_args().next().unwrap() == "undo";
            // A diff lets go of the box before it prints, and says so if a commit then takes a file.
            let was_overtaken = outcome.stderr.contains("the diff is incomplete");
            assert!(
                matches!(outcome.status, 0 | 3 | 4 | 137) || has_nothing_to_undo || was_overtaken,
                "seed {}: {command:?}: {outcome:?}",
                seed()
            );
            written.extend((outcome.stdout == "written\n").then_some(name));
        }
        written
    };
    let written: BTreeSet<_> = std::thread::scope(|scope| {
        let racers: Vec<_> = (0..4)
            .map(|number| scope.spawn(move || racer(number)))
            .collect();
        racers
            .into_iter()
            .flat_map(|racer| racer.join().unwrap())
            .collect()
    });
    assert!(!written.is_empty());
    assert_all_arrive_and_nothing_stays(&world, &written);
}
