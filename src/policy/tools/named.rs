//! The files that a copied setting names. Without them the setting would only break its program.

use std::path::{Path, PathBuf};

use super::programs::offer_executable;
use crate::policy::credentials::{holds_credential, tokens_in};
use crate::policy::read_small;
use crate::policy::spelling::path_in_text;
use crate::policy::view::{Resolved, View};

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
        let path = path_in_text(&view.dirs.home, value);
        if let Some(path) = path.filter(|path| view.must_split(path).is_none()) {
            view.offer_read(&path, PART);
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

/// Offers each file that a path, or a command line, names.
pub fn bring(view: &mut View, text: &str) {
    for path in paths_in(&view.dirs.home, text) {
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

fn looks_secret(path: &Path) -> bool {
    #[rustfmt::skip]
    const WORDS: [&str; 14] = [
        "env", "secret", "secrets", "credentials", "password", "token", "tokens", "key", "keys",
        "p12", "pfx", "jks", "ppk", "kdbx",
    ];
    const CODE: [&str; 8] = ["sh", "py", "js", "mjs", "cjs", "ts", "rb", "md"];
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let name = name.to_lowercase();
    let (stem, extension) = name.rsplit_once('.').unwrap_or((&name, ""));
    // `block-secrets.py` is a script, and `secrets.sh` is what a script reads them from.
    let by_name = match CODE.contains(&extension) {
        true => WORDS.contains(&stem.trim_start_matches('.')),
        false => (name.split(['.', '-', '_'])).any(|word| WORDS.contains(&word)),
    };
    let text = read_small(path)
        .ok()
        .and_then(|it| String::from_utf8(it).ok());
    by_name || text.is_some_and(|text| holds_secret(&text, CODE.contains(&extension)))
}

/// Code speaks of tokens and passwords without holding any, and a certificate is random letters.
fn holds_secret(text: &str, is_code: bool) -> bool {
    let blocks: Vec<_> = (text.lines().map(str::trim))
        .filter(|line| line.starts_with("-----BEGIN "))
        .collect();
    match (&blocks[..], is_code) {
        ([], true) => tokens_in(text).next().is_some(),
        ([], false) => holds_credential(text),
        (blocks, _) => blocks.iter().any(|line| line.contains("PRIVATE KEY")),
    }
}

/// The whole text as a path, and each of its words, but for what a shell would write to.
pub fn paths_in(home: &Path, text: &str) -> Vec<PathBuf> {
    if !text.contains('/') {
        return Vec::new();
    }
    let words = shlex::split(text).unwrap_or_default();
    let before = [""].into_iter().chain(words.iter().map(String::as_str));
    let read = before
        .zip(&words)
        .filter(|(before, _)| !before.ends_with('>'));
    let values = read.map(|(_, word)| {
        let value = word.rsplit('=').next().unwrap_or_default();
        value.trim_end_matches([';', '&', '|', ')'])
    });
    let mut paths: Vec<_> = ([text].into_iter().chain(values))
        .filter_map(|word| path_in_text(home, word))
        .collect();
    paths.dedup();
    paths
}
