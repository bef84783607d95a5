//! `--isolation landlock`: its starts, and work inside.

use std::path::Path;
use std::process::Stdio;

use crate::place::{Place, command, sh};
use crate::start::{BUBBLEWRAP, peers};
use crate::timing::{Sampler, compare, medians, report, time, timed};
use crate::work::c_project;

const RUN: &str = "safebox run --silent --isolation landlock --";

pub fn compare_all(place: &Place) {
    starts(&place.repository(10_000));

    let project = place.tree("opens", 1);
    let opens = |prefix: &str| -> Sampler<'_> {
        let mut command = command(&project, prefix, &["speed", "--open-loop"]);
        Box::new(move || {
            let output = command.stdout(Stdio::piped()).output().unwrap().stdout;
            str::from_utf8(&output).unwrap().trim().parse().unwrap()
        })
    };
    compare(
        15,
        ("open, read, close x 50,000", opens(RUN)),
        ("bare", opens("")),
    );

    let project = c_project(place, "c");
    let build = |prefix| {
        after(
            &project,
            "safebox revert --yes; rm -f *.o *.a",
            format!("{prefix} make -j2"),
        )
    };
    let (inside, bare) = (build(RUN), build(""));
    compare(7, ("make, 40 C files", inside), ("bare", bare));
}

fn starts(project: &Path) {
    let clean = "safebox gc; rm -rf ~/copied; sync";
    compare(
        7,
        (
            "first start, 10,000 files",
            after(project, clean, format!("{RUN} true")),
        ),
        ("cp -a", after(project, clean, "cp -a . ../copied".into())),
    );
    let mut others = vec![("bubblewrap", BUBBLEWRAP.to_owned())];
    others.extend(peers(project));
    let prefixes = [RUN]
        .into_iter()
        .chain(others.iter().map(|(_, prefix)| &**prefix));
    let samplers = prefixes.map(|prefix| timed(command(project, prefix, &["true"])));
    let times = medians(30, &mut Vec::from_iter(samplers));
    for ((name, _), theirs) in others.iter().zip(&times[1..]) {
        report("second start, 10,000 files", times[0], name, *theirs);
    }
}

/// Times `words`, each time after the script `clean`.
fn after<'a>(project: &'a Path, clean: &'a str, words: String) -> Sampler<'a> {
    Box::new(move || {
        sh(project, clean);
        time(&mut command(project, &words, &[]))
    })
}
