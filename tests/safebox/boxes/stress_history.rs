//! Syncs, steps, rewinds and detached runs under SIGKILL. Only `scripts/stress` runs these.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};

use super::stress::{assert_nothing_stays, seed};
use crate::harness::{Live, Outcome, World, binary, wait_until};

const KILLED: i32 = 137;
const ROUNDS: usize = 80;
const FILES: usize = 6;

/// Runs commands, and kills some at a random point of the time that they took before.
struct Killer<'a> {
    world: &'a World,
    random: Rng,
    took: BTreeMap<String, Duration>,
    kills: usize,
}

impl<'a> Killer<'a> {
    fn new(world: &'a World, number: u64) -> Self {
        Self {
            world,
            random: Rng::with_seed(seed() * 100 + number),
            took: BTreeMap::new(),
            kills: 0,
        }
    }

    #[track_caller]
    fn safebox(&mut self, words: &[&str], statuses: &[i32]) -> Outcome {
        let mut command = self.world.command(binary());
        command
            .args(words)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let (start, mut child) = (Instant::now(), command.spawn().unwrap());
        if let Some(took) = self.took.get(words[0]).filter(|_| self.random.bool()) {
            std::thread::sleep(took.mul_f64(self.random.f64()));
            child.kill().unwrap();
        }
        let outcome = Outcome::from(child.wait_with_output().unwrap());
        if outcome.status == KILLED {
            self.kills += 1;
        } else {
            assert!(statuses.contains(&outcome.status), "{words:?}: {outcome:?}");
            self.took.insert(words[0].to_owned(), start.elapsed());
        }
        outcome
    }

    fn kill_a_detached_run(&mut self) {
        let runs = self.world.safebox(&["ps", "--json"]).ok().json();
        let runs = runs["runs"].as_array().unwrap();
        if let Some(run) = runs.iter().find(|run| run["detached"] == true) {
            let supervisor = Pid::from_raw(run["pid"].as_i64().unwrap() as i32).unwrap();
            self.kills += usize::from(kill_process(supervisor, Signal::KILL).is_ok());
        }
    }
}

fn wait_for_runs(world: &World) {
    wait_until("no run is live", || {
        world.safebox(&["ps"]).stdout.is_empty()
    });
}

fn lines(outcome: Outcome) -> Vec<String> {
    outcome.ok().stdout.lines().map(str::to_owned).collect()
}

/// The host edits each line once, and runs append. A run notes each line that it has written.
#[test]
#[ignore = "scripts/stress runs it"]
fn syncs_and_detached_runs_that_are_killed_lose_no_line() {
    let world = World::with(&format!(
        "mkdir ~/notes; for n in {{1..{FILES}}}; do seq {} > f$n; done",
        ROUNDS + 10
    ));
    let host = |mut killer: Killer| {
        for round in 1..=ROUNDS {
            let file = killer.random.usize(1..=FILES);
            let edit = format!("sed -i s/^{round}$/host{round}/ f{file}");
            (world.sh(&format!("{edit}; echo f{file}:host{round} >> ~/notes/host"))).ok();
            match killer.random.u8(..4) {
                0 => killer.safebox(&["commit"], &[0, 3, 4]),
                _ => killer.safebox(&["sync"], &[0, 3, 4]),
            };
        }
        killer.kills
    };
    let runs = |mut killer: Killer, name: &str| {
        for round in 0..ROUNDS {
            let script = format!(
                "for n in 1 2 3; do echo {name}{round}.$n >> f{0}; echo f{0}:{name}{round}.$n >> ~/notes/box; sleep 0.1; done",
                killer.random.usize(1..=FILES)
            );
            let flag = if killer.random.bool() {
                "--detach"
            } else {
                "-q"
            };
            let run = [
                "run",
                flag,
                "--allow-write",
                "~/notes",
                "sh",
                "-ec",
                &script,
            ];
            let outcome = killer.safebox(&run, &[0, 3]);
            assert!(
                outcome.status != 3 || outcome.stderr.contains("join"),
                "{outcome:?}"
            );
        }
        killer.kills
    };
    let others = |mut killer: Killer| {
        for round in 0..2 * ROUNDS {
            match killer.random.u8(..8) {
                0 => drop(killer.safebox(&["checkpoint", &format!("c{round}")], &[0, 1, 3])),
                1 => drop(killer.safebox(&["wait"], &[0, 1, 125])),
                2 => drop(killer.safebox(&["log"], &[0])),
                3 => drop(killer.safebox(&["gc"], &[0])),
                4 => drop(killer.safebox(&["status"], &[0])),
                _ => killer.kill_a_detached_run(),
            }
        }
        killer.kills
    };
    let kills = std::thread::scope(|scope| {
        let threads = [
            scope.spawn(|| host(Killer::new(&world, 0))),
            scope.spawn(|| runs(Killer::new(&world, 1), "boxa")),
            scope.spawn(|| runs(Killer::new(&world, 2), "boxb")),
            scope.spawn(|| others(Killer::new(&world, 3))),
        ];
        threads.map(|thread| thread.join().unwrap())
    });
    wait_for_runs(&world);
    let committed = world.commit(&[]);
    assert!([0, 4].contains(&committed.status), "{committed:?}");
    let search = "grep -HE '^(host|box)' f*";
    let (on_host, in_box) = (lines(world.sh(search)), lines(world.run(search)));
    let (written, held) = (lines(world.sh("cat ~/notes/*")), world.changes());
    for line in &written {
        let (file, text) = line.split_once(':').unwrap();
        let is_held = held.contains(&format!("modified {file} (conflict)"));
        let is_kept = text.starts_with("box") && is_held && in_box.contains(line);
        assert!(
            on_host.contains(line) || is_kept,
            "lost {line}: {committed:?}"
        );
    }
    world
        .sh(&format!(
            "{search} | sort | uniq -d; ls -A | grep -v '^f.$' || true"
        ))
        .prints("");
    eprintln!("{} lines, {kills:?} kills, held: {held:?}", written.len());
    assert!(kills.iter().all(|kills| *kills > 0));
    world.safebox(&["revert", "--yes"]).ok();
    assert_nothing_stays(&world);
}

/// Whatever is killed, a rewind that ends well gives the tree that a run saw at its step.
#[test]
#[ignore = "scripts/stress runs it"]
fn steps_and_rewinds_that_are_killed_lose_no_step() {
    const LOOK: &str =
        "find . -printf '%p %y %m\\n' | sort; find . -type f -exec cksum {} + | sort";
    let world = World::with(
        "for d in 0 1 2; do mkdir d$d; for f in {0..9}; do seq 50 > d$d/$f; done; done",
    );
    let (mut killer, mut live) = (Killer::new(&world, 0), None::<Live>);
    let look = |live: &mut Option<Live>| match live {
        Some(run) => run.sh(LOOK).ok().stdout,
        None => world.run(LOOK).ok().stdout,
    };
    let mut seen = vec![("0".to_owned(), look(&mut live))];
    let mut history = Vec::new();
    for round in 0..ROUNDS {
        let [a, b] = [(); 2].map(|()| killer.random.u8(..5));
        let script = match killer.random.u8(..4) {
            0 => format!("rm -r d{a}"),
            1 => format!("mv -T d{a} d{b}"),
            _ => format!(
                "mkdir -p d{a}; for f in 0 1 2 3 4 5 {round}; do echo {round} >> d{a}/$f; done"
            ),
        };
        killer.safebox(&["run", "-q", "sh", "-c", &script], &[0, 1]);
        if killer.random.u8(..3) == 0 {
            live = live.is_none().then(|| world.start(&[]));
        }
        wait_until("the killed runs have ended", || {
            let runs = world.safebox(&["ps", "--json"]).ok().json();
            runs["runs"].as_array().unwrap().len() == usize::from(live.is_some())
        });
        let (name, tree) = (format!("c{round}"), look(&mut live));
        history.push(format!("{script}; live: {}; {name}", live.is_some()));
        let named = killer.safebox(&["checkpoint", &name], &[0, 1]);
        seen.extend((named.status == 0).then_some((name, tree)));
        if killer.random.bool() {
            let (step, then) = &seen[killer.random.usize(..seen.len())];
            history.push(format!("rewind {step}"));
            if killer.safebox(&["rewind", step], &[0]).status == KILLED {
                // The run may have been doing the work.
                live.take_if(|_| killer.random.bool());
                history.push(format!("killed; live: {}", live.is_some()));
                world.safebox(&["rewind", step]).ok();
            }
            assert_eq!(&look(&mut live), then, "{history:#?}");
        }
    }
    drop(live);
    wait_for_runs(&world);
    killer.random.shuffle(&mut seen);
    for (step, then) in &seen {
        world.safebox(&["rewind", step]).ok();
        assert_eq!(&look(&mut None), then, "{step} of {history:#?}");
    }
    eprintln!("{} steps, {} kills", seen.len(), killer.kills);
    assert!(killer.kills > 0 && seen.len() > 1);
    world.commit(&[]).ok();
    world.sh(LOOK).prints(&seen[seen.len() - 1].1);
    world.safebox(&["revert", "--yes"]).ok();
}
