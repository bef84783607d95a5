//! Whether a run wrote to its scratch HOME. Only then does the supervisor look for what to keep.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::isolation::{MountPlan, Source};

/// Past this many directories, the supervisor may as well look.
const MOST_VISITED: usize = 200;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Vanishing {
    pub is_any: bool,
}

impl Vanishing {
    pub fn find(home: &Path, plan: &MountPlan) -> Self {
        let is_scratch = matches!(plan.steps.get(home), Some(Source::Scratch { .. }));
        let is_any = is_scratch && has_file(home, plan).unwrap_or(true);
        Self { is_any }
    }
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
