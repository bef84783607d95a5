//! Whether a run wrote to its scratch HOME. Only then does the supervisor look for what to keep.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::isolation::{MountPlan, Source};

/// Past this many directories, the supervisor may as well look.
const MOST_VISITED: usize = 200;

pub fn was_written(home: &Path, plan: &MountPlan) -> bool {
    let is_scratch = matches!(plan.steps.get(home), Some(Source::Scratch { .. }));
    is_scratch && has_file(home, plan).unwrap_or(true)
}

fn has_file(home: &Path, plan: &MountPlan) -> std::io::Result<bool> {
    let (mut pending, scratch) = (vec![home.to_owned()], home.metadata()?.dev());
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
