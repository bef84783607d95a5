//! Paths as people write them: relative, or beginning with `~` or a variable.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use crate::common::text::show;

/// The base directories that a path may begin with, and their defaults under HOME.
const XDG_DIRECTORIES: [(&str, &str); 4] = [
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_CACHE_HOME", ".cache"),
    ("XDG_DATA_HOME", ".local/share"),
    ("XDG_STATE_HOME", ".local/state"),
];

const LONGEST_PATH: usize = 4095;

/// What written paths are relative to.
#[derive(Clone, Copy)]
pub struct Anchors<'a> {
    pub home: &'a Path,
    pub base: &'a Path,
}

impl Anchors<'_> {
    /// An absolute path with no `.` and no doubled or trailing slash.
    pub fn expand(&self, written: impl AsRef<Path>) -> Result<PathBuf, String> {
        let (start, rest) = self.split(written.as_ref())?;
        Ok(start.join(rest).components().collect())
    }

    /// The directory that a path begins at, and the rest of it.
    pub fn split<'p>(&self, written: &'p Path) -> Result<(PathBuf, &'p Path), String> {
        let bytes = written.as_os_str().as_encoded_bytes();
        if bytes.contains(&0) || bytes.len() > LONGEST_PATH {
            return Err("a path has up to 4095 bytes, and no NUL".into());
        }
        let mut components = written.components();
        let start = match components.next().ok_or("the path is empty")? {
            Component::RootDir => Some("/".into()),
            Component::CurDir => Some(self.base.to_owned()),
            Component::Normal(first) => self.named_directory(first, bytes.contains(&b'/'))?,
            _ => None,
        };
        Ok(match start {
            Some(start) => (start, components.as_path()),
            None => (self.base.to_owned(), written),
        })
    }

    fn named_directory(&self, first: &OsStr, has_more: bool) -> Result<Option<PathBuf>, String> {
        let variable = match first.to_str().unwrap_or_default() {
            "~" => "HOME",
            name if name.starts_with('$') => name[1..].trim_matches(['{', '}']),
            name if name.starts_with('~') && has_more => name,
            _ => return Ok(None),
        };
        let unknown = || {
            format!(
                "a path can begin with ~, $HOME or $XDG_*_HOME, but not with {0}; \
                 for a file of that name, write ./{0}",
                show(first)
            )
        };
        base_directory(self.home, variable)
            .map(Some)
            .ok_or_else(unknown)
    }
}

fn base_directory(home: &Path, variable: &str) -> Option<PathBuf> {
    let default = match XDG_DIRECTORIES.iter().find(|(name, _)| *name == variable) {
        Some((_, default)) => default,
        None => return (variable == "HOME").then(|| roomy(home)),
    };
    path_variable(variable).or_else(|| {
        let mut path = roomy(home);
        path.push(default);
        Some(path)
    })
}

/// A copy that can be added to without being moved: every start makes over a hundred.
fn roomy(directory: &Path) -> PathBuf {
    let mut path = PathBuf::with_capacity(directory.as_os_str().len() + 64);
    path.push(directory);
    path
}

/// A path from one of safebox's own tables: absolute, or beginning with `~/` or any `$VARIABLE`.
/// `None` when the variable is not set.
pub fn well_known(home: &Path, written: &str) -> Option<PathBuf> {
    let (first, rest) = written.split_once('/').unwrap_or((written, ""));
    let mut path = match first.strip_prefix('$') {
        Some(variable) => base_directory(home, variable).or_else(|| path_variable(variable))?,
        None if first == "~" => roomy(home),
        None => return Some(written.into()),
    };
    if !rest.is_empty() {
        path.push(rest);
    }
    Some(path)
}

/// The first of several alternatives, separated by ` or `, whose variable is set.
pub fn first_known(home: &Path, alternatives: &str) -> Option<PathBuf> {
    alternatives
        .split(" or ")
        .find_map(|written| well_known(home, written))
}

/// The absolute path that a setting's value or a shell's word stands for, if it is one.
pub fn path_in_text(home: &Path, text: &str) -> Option<PathBuf> {
    let text = text.strip_prefix("file://").unwrap_or(text);
    let (first, rest) = text
        .split_once('/')
        .filter(|_| text.len() <= LONGEST_PATH)?;
    let start = match first
        .strip_prefix('$')
        .map(|it| it.trim_matches(['{', '}']))
    {
        Some("user.home") => home.to_owned(),
        Some(variable) => base_directory(home, variable).or_else(|| path_variable(variable))?,
        None if first == "~" => home.to_owned(),
        None if first.is_empty() && !rest.starts_with('/') => "/".into(),
        None => return None,
    };
    Some(start.join(rest).components().collect())
}

/// The base directories that the environment has moved.
pub fn moved_directories() -> impl Iterator<Item = PathBuf> {
    XDG_DIRECTORIES
        .iter()
        .filter_map(|(name, _)| path_variable(name))
}

pub fn path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name)
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
}

/// A path for people, with HOME as `~`.
pub fn abbreviate(path: &Path, home: &Path) -> String {
    match path.strip_prefix(home) {
        Ok(rest) if rest.as_os_str().is_empty() => "~".into(),
        Ok(rest) if home != "/" => format!("~/{}", show(rest)),
        _ => show(path),
    }
}
