//! The paths in a shell command, as far as they can be told without running it.

use std::path::{Path, PathBuf};

use crate::policy::spelling::{path_in_text, path_variable};

/// The whole text as a path, and each of its words, but for what a shell would write to. Relative
/// ones count only in a known `directory`, or after a `cd`.
pub fn paths_in(home: &Path, directory: Option<&Path>, text: &str) -> Vec<PathBuf> {
    if !text.contains('/') && directory.is_none() {
        return Vec::new();
    }
    let text = without_defaults(text);
    let mut paths = Vec::from_iter(path_in_text(home, &text));
    add_words(home, directory.map(Path::to_owned), &text, &mut paths);
    paths.dedup();
    paths
}

fn add_words(home: &Path, mut directory: Option<PathBuf>, text: &str, paths: &mut Vec<PathBuf>) {
    let words = shlex::split(text).unwrap_or_default();
    let mut before = "";
    for word in &words {
        // As in `bash -c`. A quoted word is shorter than its text, so this ends.
        if before.starts_with('-') && before.ends_with('c') && word.contains(' ') {
            add_words(home, directory.clone(), word, paths);
        }
        if !before.ends_with('>') {
            paths.extend(path_in_text(home, word));
        }
        for piece in word.split([';', '&', '|', '(', ')', '<', '`']) {
            let read = piece.split('>').next().unwrap_or_default();
            let value = read.rsplit('=').next().unwrap_or_default();
            let relative = || {
                let path = directory.as_ref()?.join(value);
                Some(path.components().collect())
            };
            if before == "cd" {
                directory = path_in_text(home, &format!("{value}/")).or_else(relative);
            } else if !before.ends_with('>') && !value.is_empty() {
                paths.extend(path_in_text(home, value).or_else(relative));
            }
            before = piece;
        }
    }
}

/// Settles each `${VARIABLE:-default}`, from the inside out.
fn without_defaults(text: &str) -> String {
    let mut text = text.replace("${HOME}", "$HOME");
    let mut end = text.len();
    while let Some(start) = text[..end].rfind("${") {
        end = start;
        let Some((inner, after)) = text[start + 2..].split_once('}') else {
            continue;
        };
        if let Some((variable, default)) = inner.split_once(":-") {
            let value = match path_variable(variable) {
                Some(_) => format!("${variable}"),
                None => default.to_owned(),
            };
            text = format!("{}{value}{after}", &text[..start]);
        }
    }
    text
}
