//! Renames, each of which is paused for the supervisor.

use std::fs;

use crate::place::{Place, command, file_name, sh};
use crate::timing::{compare, time};
use crate::work::against_bare;

const RENAMES: usize = 100_000;
const FILES: usize = 1_000;

pub fn compare_all(place: &Place) {
    against_bare(
        &place.tree("renames", FILES),
        "100,000 renames",
        "speed --rename-loop",
        ":",
    );

    let project = place.tree("directory", 50_000);
    // The box must get a copy of each file, so a copy into the same memory is the least it can take.
    let copy = "$SAFEBOX_MEMORY_DIR.copy";
    let sample = |script: String, clean: String| {
        let project = &project;
        Box::new(move || {
            let took = time(&mut command(project, "sh -ec", &[&script]));
            sh(project, &format!("{clean}; sleep 1"));
            took
        })
    };
    compare(
        3,
        (
            "renaming a directory of 50,000 files",
            sample(
                "safebox run -- mv src lib".into(),
                "safebox revert --yes".into(),
            ),
        ),
        (
            "cp -a",
            sample(format!("cp -a src {copy}"), format!("rm -r {copy}")),
        ),
    );
}

/// Each file ends with the name that it had.
pub fn rename_loop() {
    let names: Vec<_> = (0..FILES)
        .map(|number| [file_name(number), file_name(number) + ".old"])
        .collect();
    for round in 0..RENAMES / FILES {
        for pair in &names {
            fs::rename(&pair[round % 2], &pair[1 - round % 2]).unwrap();
        }
    }
}
