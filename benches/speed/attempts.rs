//! Attempts side by side, and a box in an editor.

use std::time::{Duration, Instant};

use crate::place::{Place, command, sh};
use crate::timing::{self, time};

const ATTEMPTS: usize = 8;

pub fn start(place: &Place) {
    let (project, meeting) = (place.repository(10_000), place.empty("meeting"));
    let all_running = || {
        let script = "touch ~/meeting/$SAFEBOX_ATTEMPT; exec sleep 60";
        let words = format!(
            "safebox --silent try -n {ATTEMPTS} --allow-write {} -- sh -c",
            meeting.display()
        );
        let started = Instant::now();
        let mut attempts = command(&project, &words, &[script]).spawn().unwrap();
        while meeting.read_dir().unwrap().count() < ATTEMPTS {
            assert!(attempts.try_wait().unwrap().is_none());
            std::thread::sleep(Duration::from_millis(1));
        }
        let took = started.elapsed();
        sh(&project, &format!("kill {}", attempts.id()));
        attempts.wait().unwrap();
        sh(
            &project,
            "rm ~/meeting/*; for n in $(seq 8); do safebox revert --yes --box try-$n; done",
        );
        took.as_secs_f64() * 1e3
    };
    let work_tree = || {
        let took = time(&mut command(
            &project,
            "git worktree add -q --detach ../linked",
            &[],
        ));
        sh(&project, "git worktree remove --force ../linked");
        took
    };
    timing::compare(
        7,
        (
            "try -n 8, until all run; 10,000 files",
            Box::new(all_running),
        ),
        ("one git worktree add", Box::new(work_tree)),
    );
}

pub fn editors(place: &Place) {
    let project = place.repository(10_000);
    sh(
        &project,
        "safebox run -q -- sh -c 'echo new >> src/0/0/0.txt'",
    );
    let after_removing = |words: &'static str| {
        let project = &project;
        Box::new(move || {
            sh(project, "rm -rf ../copy");
            time(&mut command(project, words, &[]))
        })
    };
    timing::compare(
        5,
        (
            "export, 10,000 files",
            after_removing("safebox export ../copy"),
        ),
        ("cp -a", after_removing("cp -a src ../copy")),
    );
    let grep = "grep -rc --exclude-dir=.git line";
    timing::compare(
        3,
        (
            "open, and grep all 10,000 files",
            timing::timed(command(&project, "safebox open", &[grep])),
        ),
        (
            "on the host",
            timing::timed(command(&project, grep, &["."])),
        ),
    );
    sh(&project, "safebox revert --yes");
}
