//! A rewind to any step gives the tree that a run saw at that step.
//!
//! `SAFEBOX_SEEDS=100..200` tries other seeds.

use fastrand::Rng;

use super::repository;
use crate::harness::{Live, Outcome};

const PATHS: [&str; 9] = [
    "f", "g", "src", "src/a", "src/b", "src/d", "src/d/e", "n", "n/m",
];
const ROUNDS: usize = 14;
/// Every path with its type, mode, target and contents, and what git makes of them.
const LOOK: &str = "find . -name .git -prune -o -printf '%p %y %m %l\\n' | sort
    find . -name .git -prune -o -type f -exec cksum {} + | sort
    git for-each-ref; git symbolic-ref -q HEAD; git ls-files -s; git fsck --no-dangling 2>&1";

fn operation(random: &mut Rng) -> String {
    let [a, b] = [(); 2].map(|()| PATHS[random.usize(..PATHS.len())]);
    let word = random.u32(..);
    match random.u8(..14) {
        0..3 => format!("echo {word} >> {a}"),
        3 => format!("rm -rf {a}"),
        4 => format!("rm -rf {a}; mkdir -p {a}"),
        5 => format!("rm -rf {a}; echo {word} > {a}"),
        6 => format!("mv -T {a} {b}"),
        7 => format!(
            "test -L {a} || chmod {} {a}",
            ["755", "700"][random.usize(..2)]
        ),
        8 => format!("rm -rf {a}; ln -s nowhere-{word} {a}"),
        9 => format!("cp -aT {a} {b}"),
        10 | 11 => format!("git add -A; git commit -qm {word}"),
        12 => format!("git checkout -qb b{word}"),
        _ => "git reset -q --hard HEAD~".to_owned(),
    }
}

fn play(seed: u64) {
    let (world, mut random) = (repository(), Rng::with_seed(seed));
    let mut live: Option<Live> = None;
    let run = |live: &mut Option<Live>, script: &str| -> Outcome {
        match live {
            Some(run) => run.sh(&format!("({script})")),
            None => world.run(script),
        }
    };
    let mut history = vec![format!("seed {seed}")];
    let mut seen = vec![("0".to_owned(), run(&mut live, LOOK).stdout)];
    for _ in 0..ROUNDS {
        if random.u8(..4) == 0 {
            live = match live.take() {
                Some(mut run) => Some(run.finish().ok()).and(None),
                None => Some(world.start_scanned(&[])),
            };
            history.push(format!("live: {}", live.is_some()));
        }
        if random.u8(..3) == 0 {
            let (step, then) = seen[random.usize(..seen.len())].clone();
            let rewound = world.safebox(&["rewind", &step]);
            history.push(format!("rewind {step}: {}", rewound.stderr));
            let now = run(&mut live, LOOK).stdout;
            assert!(
                now == then && rewound.status == 0,
                "{history:#?}\nthen:\n{then}\nnow:\n{now}"
            );
        } else {
            let script = [(); 3].map(|()| operation(&mut random)).join("; ");
            run(&mut live, &script);
            history.push(script);
        }
        let tree = run(&mut live, LOOK).stdout;
        seen.push((world.last_step(), tree));
        history.push(format!("= step {}", seen[seen.len() - 1].0));
    }
    random.shuffle(&mut seen);
    for (step, then) in &seen {
        history.push(format!("rewind {step}"));
        world.safebox(&["rewind", step]).ok();
        assert_eq!(&run(&mut live, LOOK).stdout, then, "{history:#?}");
    }
    live.take().map(|mut run| run.finish().ok());
    let last = seen.pop().unwrap().1;
    let committed = world.commit(&["--accept", "."]);
    assert!(committed.status == 0, "{history:#?}\n{committed:#?}");
    assert_eq!(world.sh(LOOK).stdout, last, "{history:#?}");
}

#[test]
fn a_rewind_gives_the_tree_of_its_step() {
    let seeds = std::env::var("SAFEBOX_SEEDS").unwrap_or("0..4".into());
    let (first, end) = seeds.split_once("..").unwrap();
    (first.parse().unwrap()..end.parse().unwrap()).for_each(play);
}
