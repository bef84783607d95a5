//! The directories that variables such as PYTHONPATH name. Without them the variable is of no use.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::policy::pattern::Pattern;
use crate::policy::secret_files::{has_secret_name, is_secret_in_tree};
use crate::policy::spelling::path_variable;
use crate::policy::view::{LIBRARY, LeftOut, View, is_within, kernel_directory};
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
        if !is_narrow {
            continue;
        }
        if view.showing(&found.path).is_none() && found.links.iter().any(|it| is_ours(&it.path)) {
            if view.is_offerable(&found.path) {
                view.leave_out(&path, LeftOut::BehindLink);
            }
        } else if let Some(offered) = view.offer_read(&path, LIBRARY) {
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

/// Whether an earlier run that could write there may have made a symlink.
fn is_ours(link: &Path) -> bool {
    let user = rustix::process::geteuid().as_raw();
    !link.symlink_metadata().is_ok_and(|it| it.uid() != user)
        && !path_variable("HOME").is_some_and(|home| home.starts_with(link))
}

/// What may be a secret, by its name. With the sockets, and what cannot be searched.
pub fn secrets_in(top: &Path) -> Vec<PathBuf> {
    let (mut found, mut walk) = (Vec::new(), walkdir::WalkDir::new(top).into_iter());
    while let Some(entry) = walk.next() {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => {
                found.extend(error.path().map(Path::to_owned));
                continue;
            }
        };
        let (path, kind) = (entry.path(), entry.file_type());
        let is_secret = |is_directory| match path.strip_prefix(top) {
            Ok(within) if entry.depth() > 0 => is_secret_in_tree(within, is_directory),
            _ => !is_directory && has_secret_name(path),
        };
        if kind.is_symlink() {
            // It leads only to what the run can see, but its name tells what that is.
            if is_secret(false) && is_secret(path.is_dir()) {
                found.extend(path.canonicalize().ok().filter(|it| !path.starts_with(it)));
            }
        } else if kind.is_dir() {
            if is_secret(true) {
                walk.skip_current_dir();
                found.push(path.to_owned());
            }
        } else if !kind.is_file() || is_secret(false) || is_private_key(path) {
            found.push(path.to_owned());
        }
    }
    found
}

fn is_private_key(file: &Path) -> bool {
    file.extension()
        .is_some_and(|it| it.eq_ignore_ascii_case("pem"))
        && !read_small(file).is_ok_and(|it| memchr::memmem::find(&it, b"PRIVATE KEY").is_none())
}
