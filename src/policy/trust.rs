//! A project's own policy file, and the record of which contents the user trusts.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::process::geteuid;
use serde::{Deserialize, Serialize};

use super::file::{self, Role, Source};
use super::spelling::Anchors;
use super::view::{Resolver, View, is_within};
use super::{Rule, read_small};
use crate::common::dirs::{self, Dirs};
use crate::common::error::{Context, Error, Result};
use crate::common::stored;
use crate::common::text::show;

pub const PROJECT_FILE: &str = ".safebox.toml";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    #[serde(with = "stored::path")]
    file: PathBuf,
    blake3: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    Trusted,
    /// Other contents were trusted.
    Changed,
    Unknown,
}

pub struct ProjectFile {
    pub path: PathBuf,
    pub rules: Vec<Rule>,
    /// Of the very bytes that the rules were read from.
    pub blake3: String,
}

impl ProjectFile {
    /// The files of a project and of the directories above it, outermost first. The search does
    /// not stop at a repository's top, since a run could plant one to escape the file above.
    pub fn all_of(view: &mut View) -> Result<Vec<Self>> {
        let home = &view.dirs.home;
        let mut files = Vec::new();
        for base in view
            .project
            .ancestors()
            .take_while(|base| !is_within(home, base))
        {
            // Anybody can put a file in a directory such as /tmp.
            let is_ours =
                |metadata: fs::Metadata| [0, geteuid().as_raw()].contains(&metadata.uid());
            if base == view.project
                || base
                    .join(PROJECT_FILE)
                    .symlink_metadata()
                    .is_ok_and(is_ours)
            {
                files.extend(Self::read(Anchors { home, base }, &mut view.resolver)?);
            }
        }
        files.reverse();
        Ok(files)
    }

    fn read(anchors: Anchors, resolver: &mut Resolver) -> Result<Option<Self>> {
        let path = anchors.base.join(PROJECT_FILE);
        let found = resolver.resolve(&path).map_err(|why| {
            Error::new(why.into_error(&path).message).hint("put a copy of the file in its place")
        })?;
        if found.kind.is_none() {
            return Ok(None);
        }
        let bytes =
            read_small(&found.path).with_context(|| format!("cannot read {}", show(&path)))?;
        Ok(Some(Self {
            rules: file::parse(&Source::decode(&path, &bytes), Role::Rules, anchors)?.rules,
            blake3: blake3::hash(&bytes).to_hex().to_string(),
            path,
        }))
    }

    pub fn trust(&self, dirs: &Dirs) -> Result<Trust> {
        Ok(
            match stored::read::<Record>(&record_of(dirs, &self.path), FORMAT)? {
                Some(record) if record.blake3 == self.blake3 => Trust::Trusted,
                Some(_) => Trust::Changed,
                None => Trust::Unknown,
            },
        )
    }

    pub fn record_trust(&self, dirs: &Dirs) -> Result<()> {
        dirs::create_private(&dirs.state.join("trust"))?;
        let record = Record {
            version: FORMAT,
            file: self.path.clone(),
            blake3: self.blake3.clone(),
        };
        stored::write(&record_of(dirs, &self.path), &record)
    }
}

/// Forgets a file, which need not exist any more. Returns whether it was known.
pub fn revoke(dirs: &Dirs, file: &Path) -> Result<bool> {
    match fs::remove_file(record_of(dirs, file)) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(false),
        other => other
            .map(|()| true)
            .context("cannot remove the record of trust"),
    }
}

fn record_of(dirs: &Dirs, file: &Path) -> PathBuf {
    let key = blake3::hash(file.as_os_str().as_encoded_bytes()).to_hex();
    dirs.state.join(format!("trust/{}.json", &key[..32]))
}
