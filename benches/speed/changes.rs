//! Reviewing, committing and reverting.

use std::path::Path;
use std::process::Stdio;

use crate::place::{Place, command, file_name, sh};
use crate::timing::{compare, median, time, timed};

pub fn revert(place: &Place) {
    let project = place.empty("revert");
    for (files, rounds) in [(10_000, 15), (100_000, 7)] {
        let fill = || {
            wait_for_deletions(&project);
            sh(
                &project,
                &format!("safebox run -q -- sh -c 'seq {files} | xargs touch'; sleep 0.5"),
            );
        };
        // Both follow the same work, which leaves the processor's caches cold.
        let after_filling = |words: &'static str| {
            let (project, fill) = (&project, &fill);
            Box::new(move || {
                fill();
                time(&mut command(project, words, &[]))
            })
        };
        let work = format!("revert --yes, {files} files");
        compare(
            rounds,
            (&work, after_filling("safebox revert --yes")),
            ("--version", after_filling("safebox --version")),
        );

        let mut inside: Vec<f64> = (0..5)
            .map(|_| {
                fill();
                let trace = command(&project, "safebox revert --yes --trace", &[])
                    .stderr(Stdio::piped())
                    .output()
                    .unwrap();
                let trace = String::from_utf8(trace.stderr).unwrap();
                trace
                    .rsplit_once("(at ")
                    .unwrap()
                    .1
                    .split(')')
                    .next()
                    .unwrap()
                    .parse()
                    .unwrap()
            })
            .collect();
        println!(
            "{:<46} {:9.2} ms",
            "  inside the process",
            median(&mut inside)
        );
    }
    wait_for_deletions(&project);
}

pub fn status(place: &Place) {
    against_git(
        &place.repository(100_000),
        10,
        "status, 10 changes in 100,000 files",
        "status",
    );
}

pub fn diff(place: &Place) {
    against_git(
        &place.repository(10_000),
        1_000,
        "diff, 1,000 of 10,000 files",
        "diff",
    );
}

/// Git gets the same edits in a copy of the repository.
fn against_git(project: &Path, changed: usize, work: &str, verb: &str) {
    let names: Vec<_> = (0..changed).map(|number| file_name(number * 7)).collect();
    let edit = format!("sed -i 20s/line/LINE/ {}", names.join(" "));
    let copy = project.with_extension("copy");
    sh(
        project,
        &format!(
            "safebox run -q -- {edit}; cp -a . {0}; cd {0}; sleep 1; git status -s; {edit}; sync",
            copy.display()
        ),
    );
    let (ours, gits) = (format!("safebox {verb}"), format!("git {verb}"));
    compare(
        30,
        (work, timed(command(project, &ours, &[]))),
        (&gits, timed(command(&copy, &gits, &[]))),
    );
    sh(
        project,
        &format!("safebox revert --yes; rm -rf {}; sync", copy.display()),
    );
}

pub fn commit(place: &Place) {
    for (files, rounds) in [(1_000, 9), (10_000, 9)] {
        let source = place.tree(&format!("source-{files}"), files);
        let source = source.to_str().unwrap();
        // Deleting between samples would slow the file system's search for free inodes.
        let fresh = |kind: &str, round: &mut usize| {
            *round += 1;
            place.empty(&format!("{kind}-{files}-{round}"))
        };
        let (mut commits, mut copies) = (0, 0);
        let ours = Box::new(|| {
            let project = fresh("commit", &mut commits);
            sh(
                &project,
                &format!(
                    "safebox run -q --allow-read {source} -- cp -a {source}/src .; sync; sleep 0.3"
                ),
            );
            let took = time(&mut command(&project, "safebox commit", &[]));
            wait_for_deletions(&project);
            took
        });
        let copy = Box::new(|| {
            let project = fresh("copy", &mut copies);
            sh(&project, "sync");
            time(&mut command(
                &project,
                "sh -ec",
                &[&format!("cp -a {source}/src .; sync -f .")],
            ))
        });
        compare(
            rounds,
            (&format!("commit, {files} new files"), ours),
            ("cp -a and sync -f", copy),
        );
    }
}

fn wait_for_deletions(project: &Path) {
    sh(
        project,
        "while ls $SAFEBOX_MEMORY_DIR | grep -q leftover; do sleep 0.05; done",
    );
}
