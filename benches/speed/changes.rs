//! Reviewing, committing and reverting.

use std::path::Path;

use crate::place::{Place, command, file_name, sh};
use crate::timing::{compare, median, report, time, timed};

pub fn revert(place: &Place) {
    let project = place.empty("revert");
    for files in [10, 10_000, 100_000] {
        let fill = format!("safebox run -q -- sh -c 'seq {files} | xargs touch'; sleep 0.3");
        let sample = |_| {
            sh(&project, &fill);
            let trace = sh(&project, "safebox revert --yes --trace 2>&1");
            wait_for_deletions(&project);
            let (_, total) = trace.rsplit_once("(at ").unwrap();
            total.split(')').next().unwrap().parse().unwrap()
        };
        let mut samples: Vec<f64> = (0..if files < 100_000 { 7 } else { 3 })
            .map(sample)
            .collect();
        let work = format!("revert --yes, {files} files, by --trace");
        println!("{work:<46} {:9.2} ms", median(&mut samples));
    }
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

pub fn commit_and_undo(place: &Place) {
    for (files, rounds) in [(10_000, 7), (100_000, 3)] {
        let source = place.tree(&format!("source-{files}"), files);
        let (source, project) = (source.display(), place.empty(&format!("commit-{files}")));
        sh(
            &project,
            &format!("safebox run -q --allow-read {source} -- cp -a {source}/src ."),
        );
        let settled = |directory: &Path, words, more: &[&str]| {
            wait_for_deletions(directory);
            sh(directory, "sync; sleep 0.3");
            time(&mut command(directory, words, more))
        };
        let copy = format!("cp -a {source}/src .; sync -f .");
        let mut samples = [(); 3].map(|()| Vec::new());
        for round in 0..rounds {
            let fresh = place.empty(&format!("copy-{files}-{round}"));
            samples[0].push(settled(&fresh, "sh -ec", &[&copy]));
            samples[1].push(settled(&project, "safebox commit", &[]));
            samples[2].push(settled(&project, "safebox undo", &[]));
        }
        let [copy, commit, undo] = samples.map(|mut samples| median(&mut samples));
        let against = "cp -a and sync -f";
        report(&format!("commit, {files} new files"), commit, against, copy);
        report("  undo", undo, against, copy);
        for verb in ["status", "commit"].iter().filter(|_| files == 100_000) {
            let measure = format!("command time -o ../peak -f %M safebox {verb} >&2; cat ../peak");
            let peak: f64 = sh(&project, &measure).trim().parse().unwrap();
            let work = format!("  peak memory of {verb}");
            println!("{work:<46} {:9.2} MB", peak * 1024.0 / 1e6);
        }
    }
}

fn wait_for_deletions(project: &Path) {
    sh(
        project,
        "while ls $SAFEBOX_MEMORY_DIR ~/.local/state/safebox/history 2>&1 | grep -q leftover; do sleep 0.05; done",
    );
}
