//! Random work on both sides of a box, with git and SQLite as the judges.
//!
//! `SAFEBOX_SEEDS=100..200` tries other seeds.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::git_soundness::{FSCK, PRUNE};
use super::units::{CLOSE, DIE, rows, sqlite};
use crate::harness::World;

const FILES: [&str; 5] = ["a", "b", "c", "d/e", "d/f"];
const ROUNDS: usize = 22;
/// Every token in the files of all work trees, and in the commits that refs and HEADs reach.
const TOKENS: &str = "{ grep -rhs --exclude-dir=.git --exclude='data*' ^token . ../other
    git log --all -p -m --format=%s | sed 's/^[-+ ]//' | grep ^token; } | sort -u || true";

struct Game {
    world: World,
    random: Rng,
    /// Lines and commit subjects that someone wrote, and nobody has discarded.
    tokens: BTreeSet<String>,
    /// The values that the host has put in the database.
    host_rows: BTreeSet<String>,
    history: Vec<String>,
}

impl Game {
    fn new(seed: u64) -> Self {
        let files = FILES.map(|file| format!("seq 30 | sed 's,^,{file} ,' > {file}\n"));
        let world = World::with(&format!(
            "mkdir d; {} printf 'data*\\n.wt\\n' > .gitignore; {}",
            files.concat(),
            sqlite("data", "create table t(x)", CLOSE)
        ));
        world.git_init();
        world.sh("git worktree add -q ../other").ok();
        Self {
            world,
            random: Rng::with_seed(seed),
            tokens: BTreeSet::new(),
            host_rows: BTreeSet::new(),
            history: vec![format!("seed {seed}")],
        }
    }

    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.random.usize(..choices.len())]
    }

    /// A script that never removes a token, and prints each that it adds.
    fn work(&mut self, is_host: bool) -> String {
        let number = self.history.len() * 10 + self.random.usize(..10);
        let token = format!("token{number}-{}", self.random.u16(..));
        let (file, other) = (self.pick(&FILES), self.pick(&["a", "g", "h", "d/g"]));
        match self.random.usize(..16) {
            0..3 => format!("mkdir -p d; echo {token} >> {file}; echo {token}"),
            3 => format!("sed -i '1i {token}' {file}; echo {token}"),
            4 | 5 => format!("mkdir -p d; mv -n {file} {other}"),
            6 | 7 => format!("git add -A; git commit -q --allow-empty -m {token}; echo {token}"),
            8 => "git add -A".to_owned(),
            9 => PRUNE.to_owned(),
            10 if is_host => {
                format!("cd ../other; git commit -q --allow-empty -m {token}; echo {token}")
            }
            10 => format!(
                "git worktree prune; git worktree add -q .wt/w{number}; echo {token} | tee .wt/w{number}/new"
            ),
            11 => format!(
                "git branch b{number} $(git commit-tree -m {token} -p HEAD HEAD^{{tree}}); echo {token}"
            ),
            12 => format!("git checkout -qb s{number}"),
            13 => "git checkout -q main".to_owned(),
            _ => {
                let insert = sqlite(
                    "data",
                    &format!("insert into t values ({number})"),
                    self.pick(&[CLOSE, DIE]),
                );
                insert
                    + if is_host {
                        format!("\necho row {number}")
                    } else {
                        String::new()
                    }
                    .as_str()
            }
        }
    }

    fn play(&mut self) {
        let path = self.pick(&["a", "b", "d", "g", ".git", "data", ".wt"]);
        let script = match self.random.usize(..20) {
            0..7 => {
                let work = [self.work(false), self.work(false)]
                    .map(|work| format!("sh -ec {} || true\n", quote(&work)));
                format!("safebox run -q -- sh -c {}", quote(&work.concat()))
            }
            7..12 => self.work(true),
            12 | 13 => "safebox commit --accept .".to_owned(),
            14 => format!(
                "safebox commit {}",
                self.pick(&["", "--no-ignored", "--take markers"])
            ),
            15 => format!("safebox commit {path}"),
            16 => format!(
                "printf '{}' | safebox commit -p >/dev/null",
                self.pick(&["y\\nn\\ny\\n", "n\\ny\\ny\\ny\\n"])
            ),
            17 | 18 => format!("safebox undo {}", self.pick(&["", "--keep-edits"])),
            // These lose no token either: the commits of the side that gives way get another ref.
            _ => format!(
                "safebox commit {}",
                self.pick(&[".git --take host", ".git --take box", "data --take host"])
            ),
        };
        let outcome = self.world.sh(&script);
        self.history.push(format!("$ {script}\n{}", outcome.stderr));
        for line in outcome.stdout.lines() {
            match line.strip_prefix("row ") {
                Some(value) => drop(self.host_rows.insert(value.to_owned())),
                None if line.starts_with("token") => drop(self.tokens.insert(line.to_owned())),
                None => {}
            }
        }
        self.judge();
    }

    fn judge(&self) {
        let story = || self.history.join("\n");
        let every_work_tree = format!(
            "git worktree list --porcelain | sed -n 's/^worktree //p' | while read -r top; do (cd $top; {FSCK}; git rev-parse -q --verify HEAD >/dev/null); done
             for top in .wt/*/; do test ! -e $top || git -C $top rev-parse --git-dir | grep -q worktrees; done
             {}; {TOKENS}",
            rows("data")
        );
        let host = self.world.sh(&every_work_tree);
        assert_eq!(host.status, 0, "{}\n{host:?}", story());
        let mut lines = host.stdout.lines();
        let values: Vec<_> = lines.next().unwrap().split(' ').collect();
        assert_eq!(values[0], "ok", "{}", story());
        let missing: Vec<_> = self
            .host_rows
            .iter()
            .filter(|row| !values.contains(&row.as_str()))
            .collect();
        assert!(
            missing.is_empty(),
            "{}\nthe host has lost rows {missing:?}",
            story()
        );
        let mut lost = self.tokens.clone();
        let on_host: BTreeSet<_> = lines.collect();
        lost.retain(|token| !on_host.contains(&**token));
        if !lost.is_empty() {
            let in_box = self.world.run(TOKENS).ok().stdout;
            lost.retain(|token| !in_box.lines().any(|line| line == token));
        }
        assert!(lost.is_empty(), "{}\nneither side has {lost:?}", story());
    }
}

fn quote(script: &str) -> String {
    format!("'{}'", script.replace('\'', "'\\''"))
}

#[test]
fn git_and_databases_stay_sound_and_no_work_vanishes() {
    let seeds = std::env::var("SAFEBOX_SEEDS").unwrap_or("0..6".into());
    let (first, end) = seeds.split_once("..").unwrap();
    for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
        let mut game = Game::new(seed);
        (0..ROUNDS).for_each(|_| game.play());
        assert!(game.tokens.len() > 1, "seed {seed} did no work");
    }
}
