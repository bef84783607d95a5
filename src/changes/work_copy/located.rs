//! The files that record where their project is, and so must be rewritten for a copy of it.
//!
//! Sources are left alone, whatever they name: git would take the rewriting for an edit.

use std::path::Path;

use crate::git::layout::in_git_dir;

/// `exists` looks for another absolute path, beside the file's source.
pub fn records_its_path(path: &Path, exists: impl Fn(&Path) -> bool) -> bool {
    let mut names = path.iter().rev().map(|name| name.to_str().unwrap_or(""));
    let [name, parent, above] = [(); 3].map(|()| names.next().unwrap_or(""));
    match (above, parent, name) {
        // Python's virtualenvs, and the projects that are installed in them to be edited.
        (.., "pyvenv.cfg") => true,
        (_, "bin", _) => {
            (path.ancestors().nth(2)).is_some_and(|top| exists(&top.join("pyvenv.cfg")))
        }
        (_, "site-packages", _) => {
            name.ends_with(".pth")
                || name.ends_with(".egg-link")
                || name.starts_with("__editable__")
        }
        ("site-packages", _, "direct_url.json") => true,
        // pnpm's shims.
        ("node_modules", ".bin", _) => true,
        (_, "node_modules", _) => name.starts_with(".pnpm-workspace-state"),
        // Git's linked work trees and submodules.
        (.., ".git") => true,
        (.., "gitdir" | "commondir" | "config" | "config.worktree" | "alternates") => {
            in_git_dir("".as_ref(), path) || above == "worktrees"
        }
        // CMake's build trees.
        (.., "CMakeCache.txt" | "CTestTestfile.cmake" | "cmake_install.cmake") => true,
        (.., "Makefile" | "build.ninja") => exists(&path.with_file_name("CMakeFiles")),
        _ => name == "CMakeFiles" || path.iter().any(|name| name == "CMakeFiles"),
    }
}
