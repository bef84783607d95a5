//! A project's own policy file, and the record of which contents the user trusts.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::file::{self, Role, Source};
use super::spelling::Anchors;
use super::view::{Resolver, View};
use super::{Rule, read_small, tools};
use crate::dirs::{self, Dirs};
use crate::error::{Context, Result};
use crate::stored;
use crate::text::show;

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
    /// The files of a project and of the directories above it in its repository, outermost first.
    pub fn all_of(dirs: &Dirs, project: &Path) -> Result<Vec<Self>> {
        let mut view = View::new(dirs, project);
        let top = tools::find_repository(&mut view);
        Self::read_from(top.as_deref().unwrap_or(project), &mut view)
    }

    pub(super) fn read_from(top: &Path, view: &mut View) -> Result<Vec<Self>> {
        let mut files = Vec::new();
        for base in view
            .project
            .ancestors()
            .take_while(|base| base.starts_with(top))
        {
            let anchors = Anchors {
                home: &view.dirs.home,
                base,
            };
            files.extend(Self::read(anchors, &mut view.resolver)?);
        }
        files.reverse();
        Ok(files)
    }

    fn read(anchors: Anchors, resolver: &mut Resolver) -> Result<Option<Self>> {
        let path = anchors.base.join(PROJECT_FILE);
        let found = resolver.resolve(&path).map_err(|why| {
            crate::error::Error::new(why.into_error(&path).message)
                .hint("put a copy of the file in its place")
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
