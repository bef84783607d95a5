//! Seeded sequences of operations. `SAFEBOX_TEST_SEEDS=100..200` tries others.

use std::collections::BTreeSet;
use std::ops::Range;

use fastrand::Rng;

use crate::harness::{Live, World};

pub fn seeds(default: Range<u64>) -> Range<u64> {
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
            _ => format!("cp -a {path} copy; mv -T copy {other}; rm -rf copy"),
        }
    });
    format!(
        "set +e; exec 2> /dev/null; {}; true",
        operations.collect::<Vec<_>>().join("; ")
    )
}

const LIST: &str = r"find . -mindepth 1 -printf '%p %y %m %l\n' | sort; grep -r '' . | sort";

/// A pending path, or a directory above one.
fn any_pending(world: &World, random: &mut Rng) -> Option<String> {
    let status = world.safebox(&["status", "--json"]).ok().json();
    let path = random.choice(status["changes"].as_array().unwrap())?["path"]
        .as_str()
        .unwrap();
    let names: Vec<_> = path.split('/').collect();
    Some(names[..random.usize(1..=names.len())].join("/"))
}

/// Commits, and as often as not checks that undo restores the host, and leaves it so.
fn commit_and_perhaps_undo(world: &World, random: &mut Rng, arguments: &[&str]) -> String {
    let before = world.snapshot();
    let said = world.commit(arguments);
    eprintln!("commit {arguments:?}: {}", said.stderr);
    assert!([0, 4].contains(&said.status));
    if world.snapshot() != before && random.bool() {
        world.safebox(&["undo"]).ok();
        assert_eq!(world.snapshot(), before);
    }
    said.stderr
}

#[test]
fn a_committed_box_equals_a_bare_run() {
    for seed in seeds(0..15) {
        eprintln!("seed {seed}");
        let random = &mut Rng::with_seed(seed);
        let setup = any_script(random, 30);
        let (bare, world) = (World::with(&setup), World::with(&setup));
        for _ in 0..4 {
            let script = any_script(random, 10);
            eprintln!("{script}");
            bare.sh(&script).ok();
            world.run(&script).ok();
            if let Some(path) = any_pending(&world, random) {
                assert!(!commit_and_perhaps_undo(&world, random, &[&path]).contains("conflict"));
            }
            world.run(LIST).prints(&bare.sh(LIST).stdout);
        }
        if !world.changes().is_empty() {
            world.commit(&["--accept", "."]).ok();
        }
        assert_eq!(
            (world.snapshot(), world.changes()),
            (bare.snapshot(), vec![])
        );
    }
}

/// With no bare run to compare with, the box must at least come to agree with the host.
#[test]
fn any_clash_of_shapes_can_be_settled() {
    for seed in seeds(0..15) {
        eprintln!("seed {seed}");
        let random = &mut Rng::with_seed(seed);
        let world = World::with(&any_script(random, 30));
        for _ in 0..3 {
            let (in_box, on_host) = (any_script(random, 10), any_script(random, 5));
            eprintln!("box: {in_box}\nhost: {on_host}");
            world.run(&in_box).ok();
            world.sh(&on_host).ok();
            let Some(path) = any_pending(&world, random) else {
                continue;
            };
            match ["box", "host", "markers", "revert"][random.usize(..4)] {
                "revert" => {
                    let said = world.safebox(&["revert", "-y", &path]);
                    let is_within = |change: &String| change.contains(&format!(" {path}/"));
                    assert!(
                        said.stderr.contains("in place of")
                            || !world.changes().iter().any(is_within)
                    );
                }
                side => drop(commit_and_perhaps_undo(
                    &world,
                    random,
                    &[&path, "--take", side],
                )),
            }
        }
        let side = ["box", "host"][random.usize(..2)];
        if !world.changes().is_empty() {
            eprintln!("take {side}: {:?}", world.changes());
            world.commit(&["--accept", ".", "--take", side]).ok();
        }
        assert_eq!(world.changes(), [""; 0]);
        world.run(LIST).prints(&world.sh(LIST).stdout);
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
