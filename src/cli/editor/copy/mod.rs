//! Where there is no FUSE: a copy of a `BoxView`, which each pass syncs in both directions.

mod end;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use self::end::{DRAFT, End, Version};
use super::view::BoxView;
use crate::cli::ui::Ui;
use crate::common::error::{Result, cause};
use crate::common::text::show;
use crate::common::tree::Tree;

const MAX_DEPTH: usize = 256;

pub struct LiveCopy<'a> {
    boxed: End<'a>,
    copy: End<'a>,
    ui: &'a Ui,
    /// What both ends had when a path was last the same at both.
    agreed: BTreeMap<PathBuf, Version>,
    /// The paths that this pass has come to, and those that it has left out of step.
    met: HashSet<PathBuf>,
    left_over: BTreeSet<PathBuf>,
    /// Those that the user was told of.
    told: BTreeSet<PathBuf>,
}

impl<'a> LiveCopy<'a> {
    pub fn new(view: &'a BoxView, directory: &Path, ui: &'a Ui) -> Result<Self> {
        let copy = Tree::open(directory)?;
        Ok(Self {
            boxed: End::of_box(view, copy.clone()),
            copy: End::of_copy(copy),
            ui,
            agreed: BTreeMap::new(),
            met: HashSet::new(),
            left_over: BTreeSet::new(),
            told: BTreeSet::new(),
        })
    }

    /// Says whether the box has every edit that was made in the copy.
    pub fn pass(&mut self) -> bool {
        let is_listed = self.directory(Path::new("")).is_ok();
        let left_over = std::mem::take(&mut self.left_over);
        let met = std::mem::take(&mut self.met);
        if is_listed {
            // What both ends have deleted is new if it comes back.
            self.agreed.retain(|path, _| {
                met.contains(path) || path.ancestors().any(|it| left_over.contains(it))
            });
        }
        is_listed && !left_over.iter().any(|path| self.may_hold_an_edit(path))
    }

    fn may_hold_an_edit(&mut self, path: &Path) -> bool {
        match self.copy.version(path) {
            Ok(Some(Version::Directory)) | Err(_) => true,
            Ok(version) => version.as_ref() != self.agreed.get(path),
        }
    }

    fn directory(&mut self, path: &Path) -> io::Result<()> {
        let mut names = BTreeSet::from_iter(self.copy.names(path)?);
        match self.boxed.names(path) {
            // That loses no edit: whatever the copy has there is still tried, name by name.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                if self.told.insert(path.to_owned()) {
                    let name = show(Path::new(".").join(path));
                    (self.ui).note(format!(
                        "{name} cannot be read, so the copy lacks its files"
                    ));
                }
            }
            boxed => names.extend(boxed?),
        }
        for name in names.into_iter().filter(|name| name != DRAFT) {
            let path = path.join(&name);
            if name.eq_ignore_ascii_case(".git") || path.iter().count() > MAX_DEPTH {
                self.left_over.insert(path);
            } else if let Err(error) = self.entry(&path) {
                // A file that someone is writing is for a later pass.
                if error.kind() != io::ErrorKind::WouldBlock && self.told.insert(path.clone()) {
                    self.ui.warn(format!(
                        "{} is out of sync with the box: {}",
                        show(&path),
                        cause(&error)
                    ));
                }
                self.left_over.insert(path);
            }
        }
        Ok(())
    }

    fn entry(&mut self, path: &Path) -> io::Result<()> {
        self.met.insert(path.to_owned());
        let (boxed, copy) = (self.boxed.version(path)?, self.copy.version(path)?);
        let agreed = self.agreed.get(path);
        let is_from_box = match (&boxed, &copy) {
            _ if boxed == copy => return self.agree(path, copy),
            _ if copy.as_ref() == agreed => true,
            _ if boxed.as_ref() == agreed => false,
            // An edit outweighs a deletion.
            (_, None) => true,
            (None, _) => false,
            _ => {
                self.set_users_aside(path)?;
                return self.entry(path);
            }
        };
        let (new, mut old) = match is_from_box {
            true => (boxed, copy),
            false => (copy, boxed),
        };
        if old == Some(Version::Directory) {
            self.directory(path)?;
        }
        let (from, to) = match is_from_box {
            true => (&mut self.boxed, &mut self.copy),
            false => (&mut self.copy, &mut self.boxed),
        };
        let are_files = [&old, &new].map(|it| it.as_ref().is_some_and(Version::is_file_or_link));
        if let Some(old) = old.take_if(|_| are_files != [true; 2]) {
            match to.remove(path, &old) {
                // Something new in it has brought it back.
                Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty && new.is_none() => {
                    return Ok(());
                }
                other => other?,
            }
            self.agreed.remove(path);
        }
        let written = match new {
            None => return Ok(()),
            Some(Version::Directory) => to.make_directory(path).map(|()| Version::Directory)?,
            Some(new) => to.receive(from, path, &new, old.as_ref())?,
        };
        if written.is_file_or_link() && from.version(path).ok().flatten().as_ref() != Some(&written)
        {
            self.left_over.insert(path.to_owned());
        }
        self.agree(path, Some(written))
    }

    fn agree(&mut self, path: &Path, version: Option<Version>) -> io::Result<()> {
        let is_directory = version == Some(Version::Directory);
        match version {
            Some(version) => self.agreed.insert(path.to_owned(), version),
            None => self.agreed.remove(path),
        };
        match is_directory {
            true => self.directory(path),
            false => Ok(()),
        }
    }

    /// Both have changed it, so the user's version goes on under another name.
    fn set_users_aside(&mut self, path: &Path) -> io::Result<()> {
        let mut aside = path.with_added_extension("yours");
        while self.copy.has(&aside)? || self.boxed.has(&aside)? {
            aside = aside.with_added_extension("yours");
        }
        self.copy.rename(path, &aside)?;
        (self.agreed).retain(|known, _| !known.starts_with(path) && !known.starts_with(&aside));
        self.ui.warn(format!(
            "{} changed in the box as you edited it; your version is now {}",
            show(path),
            show(&aside)
        ));
        self.entry(&aside)
    }
}
