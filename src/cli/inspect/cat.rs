//! `safebox cat`.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::changes;
use crate::cli::{Invocation, Status, review};
use crate::common::error::{Context, Error, Result};
use crate::common::text::show;
use crate::common::tree::FileKind;
use crate::overlay::StagedBox;

/// The kernel's own limit.
const MAX_SYMLINKS: usize = 40;

#[derive(clap::Args)]
pub struct Arguments {
    /// A file in the project, or in another staged directory
    path: PathBuf,
}

impl Arguments {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let source = match invocation.find_box()? {
            Some(staged) => self.open_in_box(&staged, &invocation.cwd)?,
            None => self.open_on_host(&invocation.cwd)?,
        };
        review::print_file(source, &self.path, &invocation.ui)?;
        Ok(Status::Done)
    }

    /// With no box, the project is the one that a run here would have.
    fn open_on_host(&self, project: &Path) -> Result<Box<dyn Read>> {
        let failure = || format!("cannot print {}", show(&self.path));
        let path = self.path.canonicalize().with_context(failure)?;
        if !path.starts_with(project) {
            return Err(self.not_staged(&path));
        }
        if !fs::metadata(&path).with_context(failure)?.is_file() {
            return Err(self.refusal("it is not a regular file"));
        }
        Ok(Box::new(File::open(&path).with_context(failure)?))
    }

    /// Follows the box's symlinks, but never out of the staged directories: a run chose them.
    fn open_in_box(&self, staged: &StagedBox, cwd: &Path) -> Result<Box<dyn Read>> {
        let mut path = changes::locate(staged.project(), cwd, &self.path);
        for _ in 0..=MAX_SYMLINKS {
            if !staged.stages(&path) {
                return Err(self.not_staged(&path));
            }
            let mut nearest = (path.ancestors().take_while(|up| staged.stages(up)))
                .filter_map(|up| Some((up, changes::read_file(staged, up).transpose()?)));
            let Some((place, side)) = nearest.next() else {
                break;
            };
            let (side, rest) = (side?, path.strip_prefix(place).unwrap_or(&path));
            match side.link_target() {
                Some(target) => {
                    path = changes::locate(
                        staged.project(),
                        place.parent().unwrap_or(place),
                        &target.join(rest),
                    )
                }
                None if place != path => break,
                None if side.kind == FileKind::File => {
                    return Ok(side
                        .open()
                        .with_context(|| format!("cannot read {}", show(&path)))?);
                }
                None => return Err(self.refusal("it is not a regular file")),
            }
        }
        Err(self
            .refusal("the box has no such file")
            .hint("`safebox status` lists what was deleted or renamed"))
    }

    fn not_staged(&self, path: &Path) -> Error {
        self.refusal(&format!("it leads to {}, which is not staged", show(path)))
    }

    fn refusal(&self, cause: &str) -> Error {
        Error::new(format!("cannot print {}: {cause}", show(&self.path)))
    }
}
