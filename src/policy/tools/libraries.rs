//! The directories that variables such as PYTHONPATH name. Without them the variable is of no use.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::policy::pattern::Pattern;
use crate::policy::view::{LIBRARY, View, is_within, kernel_directory};
use crate::policy::{Origin, Rule, Setting, read_small};

/// Offers each, and returns the rules that hide what may be a secret in them.
pub fn offer_libraries(
    view: &mut View,
    variables: &[&str],
    env: &[(OsString, OsString)],
) -> Vec<Rule> {
    let values = env
        .iter()
        .filter(|(name, _)| variables.iter().any(|it| name == it));
    let paths = values.flat_map(|(_, value)| std::env::split_paths(value));
    let mut secrets = Vec::new();
    for path in paths.filter(|path| path.is_absolute()) {
        let Some(found) = view.resolver.find(&path) else {
            continue;
        };
        // What lies around the project is the user's other work.
        let is_narrow = !is_within(view.project, &found.path)
            && view.must_split(&found.path).is_none()
            && kernel_directory(&found.path).is_none();
        if is_narrow && let Some(offered) = view.offer_read(&path, LIBRARY) {
            secrets.extend(secrets_in(&offered.path));
        }
    }
    // A grant within one of them shows what it did before.
    secrets.retain(|it| (view.showing(it)).is_some_and(|it| it.origin == Origin::BuiltIn(LIBRARY)));
    let hide = |path: PathBuf| Rule {
        setting: Setting::Hide(Pattern::exactly(&path)),
        origin: Origin::BuiltIn(LIBRARY),
    };
    secrets.into_iter().map(hide).collect()
}

/// With the sockets, and what cannot be searched.
fn secrets_in(top: &Path) -> Vec<PathBuf> {
    let (mut found, mut walk) = (Vec::new(), walkdir::WalkDir::new(top).into_iter());
    while let Some(entry) = walk.next() {
        match entry {
            Err(error) => found.extend(error.path().map(Path::to_owned)),
            // One leads only to what the run can see anyway.
            Ok(entry) if entry.file_type().is_symlink() => {}
            Ok(entry) if entry.file_type().is_dir() => {
                if entry.depth() > 0 && is_secret_name(&entry.file_name().to_string_lossy()) {
                    walk.skip_current_dir();
                    found.push(entry.into_path());
                }
            }
            Ok(entry) if entry.file_type().is_file() && !may_be_secret(entry.path()) => {}
            Ok(entry) => found.push(entry.into_path()),
        }
    }
    found
}

fn is_secret_name(name: &str) -> bool {
    #[rustfmt::skip]
    const NAMES: [&str; 12] = [
        ".git", ".git-credentials", ".ssh", ".aws", ".gnupg", ".netrc", ".npmrc", ".pypirc", ".pgpass",
        "id_rsa", "id_ecdsa", "id_ed25519",
    ];
    NAMES.contains(&name) || name.starts_with(".env")
}

/// A library has many a `token.py` and `key.h`, so only data is judged by the words in its name.
fn may_be_secret(file: &Path) -> bool {
    const WORDS: [&str; 5] = ["secret", "secrets", "credentials", "password", "token"];
    let name = (file.file_name().unwrap_or_default().to_string_lossy()).to_lowercase();
    let (stem, extension) = name.rsplit_once('.').unwrap_or((&name, ""));
    let by_kind = match extension {
        "env" | "key" | "p12" | "pfx" | "jks" | "ppk" | "kdbx" => true,
        "pem" => {
            !read_small(file).is_ok_and(|it| memchr::memmem::find(&it, b"PRIVATE KEY").is_none())
        }
        _ if stem.is_empty() => WORDS.contains(&extension),
        "" | "json" | "yaml" | "yml" | "toml" | "ini" | "txt" => {
            (stem.split(['.', '-', '_'])).any(|word| WORDS.contains(&word))
        }
        _ => false,
    };
    by_kind || is_secret_name(&name)
}
