//! The files that a copied setting names. Without them the setting would only break its program.

use std::path::Path;

use super::command_line::paths_in;
use super::programs::offer_executable;
use crate::policy::secret_files::looks_secret;
use crate::policy::spelling::path_in_text;
use crate::policy::view::{LeftOut, Resolved, View};

const PART: &str = "named by a setting";

/// Keys whose directory is only read. Any other may be written to, and had better be scratch.
const NAMING_A_DIRECTORY: [&str; 5] = [
    "capath",
    "sslcapath",
    "findlinks",
    "directory",
    "localregistry",
];

/// Keys whose file holds the certificate authorities that a tool trusts.
const NAMING_AUTHORITIES: [&str; 6] = [
    "sslcainfo",
    "cainfo",
    "cafile",
    "cert",
    "sslverify",
    "httpscafilepath",
];

/// `key` is in lower case, with no dashes.
pub fn bring_for_setting(view: &mut View, key: &str, value: &str) {
    if NAMING_A_DIRECTORY.contains(&key) {
        // pip takes several, with spaces between them.
        let several = value.split_whitespace().filter(|_| key == "findlinks");
        for written in [value].into_iter().chain(several) {
            let path = path_in_text(&view.dirs.home, written);
            if let Some(path) = path.filter(|path| view.must_split(path).is_none()) {
                view.offer_read(&path, PART);
            }
        }
    } else if key == "path"
        && let Some(path) = path_in_text(&view.dirs.home, value)
        && path.join("Cargo.toml").exists()
    {
        // A whole checkout is the user's other work, and too large to search for secrets.
        if view.project.join("Cargo.toml").exists() {
            view.leave_out(&path, LeftOut::Patch);
        }
    } else if NAMING_AUTHORITIES.contains(&key) {
        let path = path_in_text(&view.dirs.home, value).unwrap_or_default();
        if let Some(found) = path
            .is_absolute()
            .then(|| harmless_file(view, &path))
            .flatten()
        {
            view.offer_read(&path, PART);
            view.authorities.push(found.path);
        }
    } else if !key.starts_with("log") {
        bring(view, value);
    }
}

/// cargo's relative paths begin above the directory of its settings `file`.
pub fn anchored(file: &Path, key: &str, value: &str) -> Option<String> {
    let is_relative = matches!(key, "directory" | "localregistry" | "path")
        && file.ends_with("config.toml")
        && !value.starts_with(['/', '~', '$']);
    let above = file.parent()?.parent().filter(|_| is_relative)?;
    above.join(value).into_os_string().into_string().ok()
}

/// Offers each file that a path, or a command line, names.
pub fn bring(view: &mut View, text: &str) {
    for path in paths_in(&view.dirs.home, None, text) {
        bring_file(view, &path);
    }
}

pub fn bring_file(view: &mut View, path: &Path) {
    if harmless_file(view, path).is_some() {
        offer_executable(view, path);
        view.offer_read(path, PART);
    }
}

/// A regular file that neither its place, its name nor its contents show to be a secret.
pub fn harmless_file(view: &mut View, path: &Path) -> Option<Resolved> {
    let found = view.resolver.find(path).filter(Resolved::is_file)?;
    let is_harmless = view.is_offerable(&found.path)
        && !view.is_hidden(path)
        && !view.is_hidden(&found.path)
        && (view.showing(&found.path).is_some() || !looks_secret(&found.path));
    if !is_harmless {
        log::debug!("a setting names {path:?}, which is hidden or may be a secret");
    }
    is_harmless.then_some(found)
}
