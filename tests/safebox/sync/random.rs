//! Seeded races between the host and live runs. Nothing here waits for a sync.
//! `SAFEBOX_TEST_SEEDS=0..50` tries 10,000 files.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use rustix::process::Signal;

use crate::changes::random::seeds;
use crate::harness::World;

const FILES: usize = 200;
const ROUNDS: usize = 12;
/// Every fourth line may be edited, once, so that no two edits of a file touch.
const PLACES: usize = 30;

/// Each edit replaces a line that no other does, so every one must be on the host in the end.
struct Edits {
    random: Rng,
    free: Vec<Vec<usize>>,
    made: BTreeSet<String>,
    /// The files of which the run holds an edited copy that it has yet to write.
    stale: BTreeMap<usize, String>,
}

impl Edits {
    /// Few files in a round, so that the two sides meet.
    fn files(&mut self, round: usize) -> Vec<usize> {
        let window = FILES / 4;
        let first = round * (FILES - window) / (ROUNDS - 1);
        let mut files: Vec<_> = (first..first + window)
            .filter(|_| self.random.bool())
            .collect();
        files.retain(|&file| !self.free[file].is_empty());
        files
    }

    /// A sed script, and the line that it makes.
    fn edit(&mut self, file: usize, side: &str) -> (String, String) {
        let pick = self.random.usize(..self.free[file].len());
        let line = 4 * self.free[file].swap_remove(pick) + 2;
        (
            format!("s/^{line}$/{side}{line}/"),
            format!("f{file}:{side}{line}"),
        )
    }

    fn on_host(&mut self, round: usize) -> String {
        let mut script = String::new();
        for file in self.files(round) {
            let (sed, line) = self.edit(file, "host");
            self.made.insert(line);
            script += &match self.random.u8(..20) {
                0..9 => format!("sed -i {sed} f{file}\n"),
                9..18 => format!("sed {sed} f{file} > ../text; cat ../text > f{file}\n"),
                18 => format!("sed -i {sed} f{file}; git stash -q; git stash pop -q\n"),
                _ => format!(
                    "git commit -qam host --allow-empty; git -C ../other pull -q; sed -i {sed} ../other/f{file}
                    git -C ../other commit -qam other; git pull -q ../other main\n"
                ),
            };
        }
        if self.random.bool() {
            script +=
                "git commit -qam host --allow-empty; git checkout -q HEAD^; git checkout -q main\n";
        }
        script
    }

    fn inside(&mut self, round: usize, may_hold_text: bool) -> String {
        let mut script = String::new();
        for file in self.files(round) {
            if self.stale.contains_key(&file) {
                continue;
            }
            let (sed, line) = self.edit(file, "box");
            // The run may find the file missing, or half written, while the host's git works.
            let make = format!(
                "test -s f{file} && sed {sed} f{file} > ${{TMPDIR:-/tmp}}/f{file} && grep -q '^{}$' ${{TMPDIR:-/tmp}}/f{file}",
                line.split_once(':').unwrap().1
            );
            script += &match self.random.u8(..if may_hold_text { 3 } else { 2 }) {
                0 => format!("{make} && cat ${{TMPDIR:-/tmp}}/f{file} > f{file} && echo {line}\n"),
                1 => format!(
                    "{make} && cp ${{TMPDIR:-/tmp}}/f{file} new{file} && mv new{file} f{file} && echo {line}\n"
                ),
                _ => {
                    self.stale.insert(file, line);
                    format!("{make} || rm -f ${{TMPDIR:-/tmp}}/f{file}\n")
                }
            };
        }
        script + "true"
    }

    fn write_stale(&mut self) -> String {
        let stale = std::mem::take(&mut self.stale).into_iter();
        let write = |(file, line)| {
            format!(
                "test -e ${{TMPDIR:-/tmp}}/f{file} && cat ${{TMPDIR:-/tmp}}/f{file} > f{file} && echo {line}\n"
            )
        };
        stale.map(write).collect::<String>() + "true"
    }

    fn note(&mut self, printed: &str) {
        let lines = printed
            .lines()
            .filter(|line| line.starts_with('f') && line.contains(":box"));
        self.made.extend(lines.map(str::to_owned));
    }
}

fn edited_lines(world: &World, place: &str) -> BTreeSet<String> {
    let search = "grep -HE '^(host|box)[0-9]+$' f* || true";
    let found = match place {
        "host" => world.sh(search),
        _ => world.run(search),
    };
    found.ok().stdout.lines().map(str::to_owned).collect()
}

#[test]
fn no_edit_is_lost_among_racing_saves_stale_writers_joining_runs_commits_and_kills() {
    let (mut edits_made, mut held) = (0, BTreeMap::new());
    for seed in seeds(0..2) {
        eprintln!("seed {seed}");
        let world = World::with(&format!(
            "for n in {{0..{}}}; do seq {} > f$n; done",
            FILES - 1,
            4 * PLACES
        ));
        world.git_init();
        world.sh("git clone -q . ../other; git -C ../other config user.name O; git -C ../other config user.email o@example.com").ok();
        let mut edits = Edits {
            random: Rng::with_seed(seed),
            free: vec![(0..PLACES).collect(); FILES],
            made: BTreeSet::new(),
            stale: BTreeMap::new(),
        };
        let mut run = world.start_scanned(&[]);
        for round in 0..ROUNDS {
            let late = edits.write_stale();
            let (inside, on_host) = (edits.inside(round, true), edits.on_host(round));
            run.begin(&format!("{late}\n{inside}"));
            world.sh(&on_host).ok();
            edits.note(&run.result().stdout);
            match edits.random.u8(..6) {
                0 => {
                    let joined = edits.inside(round, false);
                    edits.note(&world.run(&format!("set +e\n{joined}")).ok().stdout);
                }
                1..3 => assert!([0, 4].contains(&world.commit(&[]).status)),
                3 => {
                    run.signal(Signal::KILL);
                    run.finish();
                    edits.stale.clear();
                    run = world.start_scanned(&[]);
                }
                _ => {}
            }
        }
        run.finish().ok();
        let said = world.commit(&[]).stderr;
        let (host, boxed) = (edited_lines(&world, "host"), edited_lines(&world, "box"));
        let conflicts = world.changes();
        for line in &edits.made {
            let (file, side) = line.split_once(':').unwrap();
            let is_held = conflicts
                .iter()
                .any(|it| it.ends_with(&format!(" {file} (conflict)")));
            let is_safe =
                host.contains(line) || (side.starts_with("box") && is_held && boxed.contains(line));
            assert!(is_safe, "seed {seed} lost {line}\n{said}");
        }
        let whole = format!(
            "for f in f*; do test $(wc -l < $f) = {} || echo $f; done",
            4 * PLACES
        );
        world.sh(&whole).prints("");
        world.sh("git fsck --no-dangling 2>&1").prints("");
        edits_made += edits.made.len();
        // No two edits touch, so `git merge-file` has no conflict. What is held is so by the table.
        for line in world.safebox(&["status"]).ok().stdout.lines() {
            if let Some((_, reason)) = line.split_once("conflict: ") {
                *held.entry(reason.to_owned()).or_insert(0) += 1;
            }
        }
    }
    eprintln!("{edits_made} edits; held: {held:?}");
    // Before an unread edit the file can be half written or missing, and a merge from that conflicts.
    let table = ["undoes an edit", "during the run", "same lines", "added it"];
    let is_in_table = |reason: &&String| table.iter().any(|it| reason.contains(it));
    assert_eq!(held.keys().find(|reason| !is_in_table(reason)), None);
}
