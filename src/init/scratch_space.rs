//! Whether a run wrote to its scratch space. Only then does the supervisor look for what to keep.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::isolation::{MountPlan, Source, TEMPORARY};

/// Past this many directories, the supervisor may as well look.
const MOST_VISITED: usize = 200;

pub fn was_written(home: &Path, plan: &MountPlan) -> bool {
    [home]
        .into_iter()
        .chain(TEMPORARY.map(Path::new))
        .any(|top| {
            let is_scratch = matches!(plan.steps.get(top), Some(Source::Scratch { .. }));
            is_scratch && has_file(top, plan).unwrap_or(true)
        })
}

fn has_file(top: &Path, plan: &MountPlan) -> std::io::Result<bool> {
    let (mut pending, scratch) = (vec![top.to_owned()], top.metadata()?.dev());
    for _ in 0..MOST_VISITED {
        let Some(directory) = pending.pop() else {
            return Ok(false);
        };
        for entry in directory.read_dir()? {
            let entry = entry?;
            if matches!(
                plan.steps.get(&entry.path()),
                None | Some(Source::Directory)
            ) {
                match entry.metadata()? {
                    it if it.dev() != scratch => {}
                    it if it.is_dir() => pending.push(entry.path()),
                    _ => return Ok(true),
                }
            }
        }
    }
    Ok(true)
}
