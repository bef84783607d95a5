//! The system's directories, and the files in them that need another form inside.

use std::path::{Path, PathBuf};

use super::{View, entries};
use crate::policy::spelling::{moved_directories, path_variable};
use crate::policy::{Access, Origin};

const PART: &str = "system";

const DIRECTORIES: &[&str] = &[
    "/usr",
    "/etc",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/opt",
    // Not all of /nix: its daemon's socket would be a way out.
    "/nix/store",
    "/gnu/store",
    "/run/current-system",
    "/var/lib/ca-certificates",
    "/sys/devices/system/cpu",
];

const SSH_DROP_INS: &str = "/etc/ssh/ssh_config.d";

pub fn is_system_directory(path: &Path) -> bool {
    DIRECTORIES
        .iter()
        .any(|directory| path.as_os_str() == *directory)
}

/// Whether a path is in one of the system's directories.
pub fn holds(path: &Path) -> bool {
    DIRECTORIES
        .iter()
        .any(|directory| super::is_within(path, directory.as_ref()))
}

pub fn offer(view: &mut View) {
    for directory in DIRECTORIES {
        view.offer_read(directory.as_ref(), PART);
    }
    // HOME is often reached through a symlink, and scripts have that spelling in them.
    for directory in path_variable("HOME").into_iter().chain(moved_directories()) {
        if let Ok(found) = view.resolver.resolve(&directory) {
            view.keep_links(&found.links, &Origin::BuiltIn(PART));
            if !found.path.starts_with(&view.dirs.home)
                && view
                    .must_split(&found.path)
                    .is_none_or(|inner| view.is_own(inner))
            {
                view.add(&found.path, Access::Directory, Origin::BuiltIn(PART));
            }
        }
    }
    if !rustix::process::geteuid().is_root() {
        copy_ssh_drop_ins(view);
        add_user_to_passwd(view);
    }
}

/// The working directory as the user's shell spells it, which may be through symlinks.
pub fn offer_spelling_of(view: &mut View, cwd: &Path) -> Option<PathBuf> {
    let spelt = path_variable("PWD").filter(|spelt| spelt != cwd)?;
    let found = view.resolver.find(&spelt).filter(|it| it.path == cwd)?;
    view.keep_links(&found.links, &Origin::BuiltIn(PART));
    Some(spelt)
}

/// Root's files appear as `nobody`'s inside, and ssh refuses to include those.
fn copy_ssh_drop_ins(view: &mut View) {
    let directory = Path::new(SSH_DROP_INS);
    let drop_ins = entries(directory);
    if !drop_ins.is_empty() {
        view.place(directory, Access::Directory, Origin::BuiltIn(PART));
    }
    for (path, _) in drop_ins {
        let Some(text) = view.read_settings(&path) else {
            continue;
        };
        let mut copy = String::new();
        for line in text.lines() {
            let included = match line.split_whitespace().collect::<Vec<_>>()[..] {
                [word, file]
                    if word.eq_ignore_ascii_case("include") && file.starts_with("/etc/") =>
                {
                    view.read_settings(file.as_ref())
                }
                _ => None,
            };
            copy.extend([included.as_deref().unwrap_or(line), "\n"]);
        }
        view.generate(&path, copy, PART);
    }
}

/// A user from LDAP or systemd-homed is known through a socket that the run cannot reach, and ssh
/// and many others refuse to work for a uid with no name.
fn add_user_to_passwd(view: &mut View) {
    let passwd = Path::new("/etc/passwd");
    let is_field = |text: &str| !text.is_empty() && !text.contains([':', '\n']);
    let name = std::env::var("USER").ok().filter(|name| is_field(name));
    let home = view.dirs.home.to_str().filter(|home| is_field(home));
    let Some((name, home)) = name.zip(home) else {
        return;
    };
    let Some(text) = view.read_settings(passwd) else {
        return;
    };
    let uid = rustix::process::geteuid().as_raw().to_string();
    if !text
        .lines()
        .any(|line| line.split(':').nth(2) == Some(&uid))
    {
        let gid = rustix::process::getegid().as_raw();
        let text = text.trim_end();
        view.generate(
            passwd,
            format!("{text}\n{name}:x:{uid}:{gid}::{home}:/bin/sh\n"),
            PART,
        );
    }
}
