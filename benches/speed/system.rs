//! What the system layer and a mirror cost.

use std::fs;

use crate::place::{Place, command, sh};
use crate::timing::{Sampler, compare, time, timed};
use crate::work::{against_bare, c_project};

const START: &str = "safebox run -- true";

pub fn packages(place: &Place) {
    let tools = std::env::var("SAFEBOX_TEST_TOOLS").unwrap_or("/var/tmp/safebox-test-tools".into());
    let (with, without) = (
        c_project(place, "with-packages"),
        c_project(place, "without-packages"),
    );
    sh(
        &with,
        &format!(
            "safebox run --allow-read {tools}/packages -- sudo dpkg -i {tools}/packages/*.deb; safebox commit"
        ),
    );
    compare(
        300,
        (
            "run -- true, with 7 packages",
            timed(command(&with, START, &[])),
        ),
        ("with none", timed(command(&without, START, &[]))),
    );
    compare(
        300,
        ("run -- true", timed(command(&without, START, &[]))),
        (
            "--no-sudo",
            timed(command(&without, "safebox run --no-sudo -- true", &[])),
        ),
    );
    against_bare(
        &with,
        "a C build, with 7 packages",
        "make -sj2",
        "rm *.o all.a",
    );
}

pub fn mounts(place: &Place) {
    let project = c_project(place, "with-mount");
    // The headers that it builds with are on the mount, as a `node_modules` would be.
    sh(
        &project,
        "cp -a /usr/include ../include; mkdir include; echo 'CFLAGS += -isystem include' >> Makefile",
    );
    let (user, group) = (
        rustix::process::geteuid().as_raw(),
        rustix::process::getegid().as_raw(),
    );
    let sample = |prefix: &'static str, clean: &'static str| -> Sampler<'_> {
        let script = format!(
            "mount --bind ../include include; exec unshare --map-user {user} --map-group {group} {prefix} make -sj2"
        );
        let project = &project;
        Box::new(move || {
            let took = time(&mut command(project, "unshare -Urm sh -ec", &[&script]));
            sh(project, &format!("{clean}; sleep 1"));
            took
        })
    };
    compare(
        7,
        (
            "a C build, with a mount beneath",
            sample("safebox run --", "safebox revert --yes"),
        ),
        ("bare", sample("", "rm *.o all.a")),
    );
    fs::remove_dir_all(place.home.join("include")).unwrap();
}
