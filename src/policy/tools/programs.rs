//! Making the command, and what is on PATH, run, without exposing what lies beside them.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use crate::common::error::OrAbsent;
use crate::policy::view::{Resolved, View, entries, is_within, kernel_directory, system};

const PART: &str = "PATH";
/// What the programs in a `bin` need from beside it.
const BESIDE_BIN: [&str; 6] = ["lib", "lib64", "libexec", "share", "include", "pyvenv.cfg"];
/// One of these beside a `bin` marks conda, Go or a JDK, whose whole directory is the program.
const MARKS_OF_AN_INSTALL: [&str; 3] = ["conda-meta", "pkg/tool", "lib/modules"];

/// `search_path` is the run's PATH.
pub fn offer_programs(view: &mut View, search_path: &OsStr, command: Option<&OsStr>, cwd: &Path) {
    // WSL appends Windows' PATH, which is slow to read and holds nothing that could run here.
    let is_wsl = std::env::var_os("WSL_DISTRO_NAME").is_some();
    let is_windows = |path: &Path| {
        is_wsl
            && path.starts_with("/mnt")
            && path.iter().nth(2).is_some_and(|drive| drive.len() == 1)
    };
    let directories: Vec<_> = std::env::split_paths(search_path)
        .filter(|path| path.is_absolute() && !is_windows(path))
        .collect();
    for directory in &directories {
        offer_directory(view, directory);
    }
    // The one system directory that people link their own programs into.
    follow_links(view, "/usr/local/bin".as_ref());
    let candidates = match command {
        Some(path) if path.as_bytes().contains(&b'/') => vec![cwd.join(path)],
        Some(name) => directories
            .iter()
            .map(|directory| directory.join(name))
            .collect(),
        None => Vec::new(),
    };
    let is_there = |path: &&PathBuf| {
        view.resolver
            .follow(path)
            .is_ok_and(|found| found.is_file())
    };
    if let Some(program) = candidates.iter().find(is_there) {
        offer_command(view, program);
    }
}

fn offer_command(view: &mut View, path: &Path) {
    let Some(program) = find(view, path).filter(Resolved::is_file) else {
        return;
    };
    offer_file(view, &program.path);
    if !system::holds(&program.path)
        && let Some(interpreter) = interpreter_of(&program.path)
    {
        offer_executable(view, &interpreter);
    }
}

fn interpreter_of(script: &Path) -> Option<PathBuf> {
    let mut head = [0; 256];
    let length = File::open(script).or_absent(script)?.read(&mut head).ok()?;
    let line = head[..length].strip_prefix(b"#!")?.trim_ascii_start();
    let word = line.split(u8::is_ascii_whitespace).next()?;
    Some(PathBuf::from(OsStr::from_bytes(word))).filter(|path| path.is_absolute())
}

/// Whatever a run could have written decides nothing here, and is in the view already.
fn find(view: &mut View, path: &Path) -> Option<Resolved> {
    let found = view.find_offerable(path, PART)?;
    (!view.resolver.is_untrusted(&found.path) && kernel_directory(&found.path).is_none())
        .then_some(found)
}

/// Whether a directory holds more than programs, by what is known to be in it.
fn is_too_wide(view: &View, directory: &Path) -> bool {
    view.must_split(directory).is_some() || is_within(view.project, directory)
}

fn offer_directory(view: &mut View, path: &Path) {
    let Some(found) =
        find(view, path).filter(|found| found.is_dir() && !is_too_wide(view, &found.path))
    else {
        return;
    };
    if view.offer_read(&found.path, PART).is_some() && !offer_install(view, &found.path) {
        follow_links(view, &found.path);
    }
}

fn follow_links(view: &mut View, directory: &Path) {
    for (link, _) in entries(directory)
        .iter()
        .filter(|(_, kind)| kind.is_symlink())
    {
        offer_executable(view, link);
    }
}

pub fn offer_executable(view: &mut View, path: &Path) {
    let Some(found) = find(view, path).filter(Resolved::is_file) else {
        return;
    };
    // A virtual environment's python is a link, and is told by where the link is.
    for link in &found.links {
        offer_environment(view, &link.path);
    }
    if view.showing(&found.path).is_none()
        && rustix::fs::access(&found.path, Access::EXEC_OK).is_ok()
    {
        offer_file(view, &found.path);
    }
}

fn offer_file(view: &mut View, program: &Path) {
    if view.showing(program).is_some() {
        return;
    }
    // A package's dependencies are beside it as often as beneath it.
    if let Some(packages) = program
        .ancestors()
        .filter(|path| path.ends_with("node_modules"))
        .last()
    {
        view.offer_read(packages, PART);
        return;
    }
    offer_environment(view, program);
    view.offer_read(program, PART);
    if let Some(directory) = program.parent() {
        offer_install(view, directory);
    }
}

/// A program in a virtual environment needs the python beside it.
fn offer_environment(view: &mut View, program: &Path) {
    if let Some(bin) = program
        .parent()
        .filter(|bin| bin.ends_with("bin") && view.showing(bin).is_none())
        && view
            .resolver
            .find(&bin.with_file_name("pyvenv.cfg"))
            .is_some()
    {
        offer_directory(view, bin);
    }
}

/// Offers the rest of the installation that a `bin` belongs to. Returns whether that was all of
/// its parent.
fn offer_install(view: &mut View, bin: &Path) -> bool {
    let prefix = bin
        .parent()
        .filter(|_| bin.ends_with("bin") || bin.ends_with("sbin"));
    let Some(prefix) = prefix.filter(|prefix| !is_within(view.project, prefix)) else {
        return false;
    };
    let is_dot_local = prefix.ends_with(".local");
    if !is_dot_local
        && !is_too_wide(view, prefix)
        && MARKS_OF_AN_INSTALL
            .iter()
            .any(|mark| view.resolver.find(&prefix.join(mark)).is_some())
    {
        return view.offer_read(prefix, PART).is_some();
    }
    // Every program keeps its private data in ~/.local/share, and HOME is not an installation directory.
    if prefix != view.dirs.home {
        for name in BESIDE_BIN
            .iter()
            .filter(|name| !is_dot_local || **name != "share")
        {
            view.offer_read(&prefix.join(name), PART);
        }
    }
    false
}
