//! Seeded sequences of operations. `SAFEBOX_TEST_SEEDS=100..200` tries others.

use std::collections::BTreeSet;
use std::ops::Range;

use fastrand::Rng;

use crate::harness::{Live, World};

fn seeds(default: Range<u64>) -> Range<u64> {
    std::env::var("SAFEBOX_TEST_SEEDS").map_or(default, |range| {
        let (from, to) = range.split_once("..").unwrap();
        from.parse().unwrap()..to.parse().unwrap()
    })
}

/// Few names, so that operations meet.
fn any_path(random: &mut Rng) -> String {
    let names: Vec<_> = (0..random.usize(1..4))
        .map(|_| ["a", "b", "c"][random.usize(..3)])
        .collect();
    names.join("/")
}

/// Operations that may well fail, as they then do in a box.
fn any_script(random: &mut Rng, length: usize) -> String {
    let operations = (0..length).map(|_| {
        let (path, other, number) = (any_path(random), any_path(random), random.u16(..));
        match random.u8(..13) {
            0..3 => format!("mkdir -p {path}"),
            3..5 => format!("echo {number} > {path}"),
            5 => format!("echo {number} >> {path}"),
            6 => format!("rm -rf {path}"),
            7 => format!("rm -rf {path}; mkdir {path}"),
            8 => format!("mv -T {path} {other}"),
            9 => format!("ln -sT {other} {path}"),
            10 => format!("chmod {} {path}", [700, 750, 755][random.usize(..3)]),
            11 => format!("touch {path}"),
            _ => format!("cp -rT {path} {other}"),
        }
    });
    format!(
        "set +e; exec 2> /dev/null; {}; true",
        operations.collect::<Vec<_>>().join("; ")
    )
}

const LIST: &str = r"find . -mindepth 1 -printf '%p %y %m %l\n' | sort; grep -r '' . | sort";

#[test]
fn a_committed_box_equals_a_bare_run() {
    for seed in seeds(0..25) {
        eprintln!("seed {seed}");
        let random = &mut Rng::with_seed(seed);
        let setup = any_script(random, 30);
        let (bare, world) = (World::with(&setup), World::with(&setup));
        let mut states = Vec::new();
        for _ in 0..4 {
            let script = any_script(random, 10);
            bare.sh(&script).ok();
            world.run(&script).ok();
            let before = world.snapshot();
            let said = world.commit(&[&any_path(random)]).stderr;
            eprintln!("{script}\n{said}");
            assert!(!said.contains("conflict"));
            states.extend(
                said.starts_with("committed ")
                    .then_some(before)
                    .filter(|before| *before != world.snapshot()),
            );
            world.run(LIST).prints(&bare.sh(LIST).stdout);
        }
        if let Some(before) = states.pop().filter(|_| random.bool()) {
            world.safebox(&["undo"]).ok();
            assert_eq!(world.snapshot(), before);
            world.run(LIST).prints(&bare.sh(LIST).stdout);
        }
        world.commit(&["--accept", "."]);
        assert_eq!(
            (world.snapshot(), world.changes()),
            (bare.snapshot(), vec![])
        );
    }
}

/// Each edit adds a line that no other has. The run deletes only files that nobody has edited in
/// its sight, so every such line must be on the host in the end.
#[test]
fn no_edit_is_lost_among_host_edits_runs_commits_undos_and_kills() {
    for seed in seeds(0..12) {
        eprintln!("seed {seed}");
        let random = &mut Rng::with_seed(seed);
        let world = World::with("mkdir d e; for f in f g d/f d/g e/f; do seq 30 > $f; done");
        let mut edits = BTreeSet::new();
        let mut edit = |random: &mut Rng, side: &str| {
            let file = ["f", "g", "d/f", "d/g", "e/f", "d/new", "n/new"][random.usize(..7)];
            let line = format!("{side}{}", edits.len());
            edits.insert(line.clone());
            let insert = format!("sed -i '{}a {line}' {file}", random.usize(1..30));
            let insert = if random.bool() {
                insert
            } else {
                format!("echo {line} >> {file}")
            };
            format!("mkdir -p $(dirname {file}); test -e {file} || seq 30 > {file}; {insert}")
        };
        let mut live: Option<Live> = None;
        for _ in 0..30 {
            let step = random.u8(..14);
            let path = ["d", "e", "f", "d/f", "n", "."][random.usize(..6)];
            let outcome = match step {
                0..3 => Some(world.sh(&edit(random, "host")).ok()),
                3..7 => {
                    let prune = "for f in $(grep -rL '[a-z]' . | head -1); do rm $f; rmdir $(dirname $f) 2> /dev/null || true; done";
                    let script = if step == 6 {
                        prune.to_owned()
                    } else {
                        edit(random, "box")
                    };
                    match &mut live {
                        Some(run) => drop(run.sh(&script).ok()),
                        None => drop(world.run(&script).ok()),
                    }
                    None
                }
                7..9 => Some(world.commit(&[path])),
                9 => Some(world.safebox(&["undo"])),
                10..12 => {
                    let calls = ["renameat2", "?rename,?renameat"][random.usize(..2)];
                    let nth = random.usize(1..5).to_string();
                    world.injecting(
                        calls,
                        "signal=KILL",
                        &nth,
                        &[["commit", "undo"][random.usize(..2)]],
                    )
                }
                _ => {
                    match live.take() {
                        Some(mut run) => drop(run.finish().ok()),
                        None => live = Some(world.start(&[])),
                    }
                    None
                }
            };
            eprintln!(
                "step {step} {path}: {}",
                outcome.map(|outcome| outcome.stderr).unwrap_or_default()
            );
        }
        live.map(|mut run| run.finish().ok());
        world.commit(&["--take", "markers"]);
        for change in world.changes() {
            let side = if change.starts_with("deleted") {
                "host"
            } else {
                "box"
            };
            let path = change.split(' ').rev().nth(1).unwrap();
            world.commit(&[path, "--take", side]).ok();
        }
        let found = world.sh("grep -rhE '^(host|box)[0-9]+$' . || true").stdout;
        assert_eq!(
            found.lines().map(str::to_owned).collect::<BTreeSet<_>>(),
            edits
        );
        world.sh("find . -name '.*' ! -name .").prints("");
    }
}
