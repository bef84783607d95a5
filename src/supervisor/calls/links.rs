//! Letting git clone a repository of the host's within a run.
//!
//! Git hard-links each object and dies if the link has another inode than the object had, which
//! is so once the overlay has copied it up. If it cannot link, it copies.

use std::path::Path;

use rustix::io::Errno;

use super::caller::Caller;
use crate::isolation::seccomp::LINK;
use crate::sys::seccomp::Verdict;

pub fn refuse_gits(caller: &Caller<'_>) -> Option<Verdict> {
    let [source, target] = LINK
        .paths
        .map(|index| caller.string_at(caller.call.arguments[index]));
    let (source, target) = (source?, target?);
    let (source, target) = (Path::new(&source), Path::new(&target));
    let is_an_object = source.iter().any(|name| name == "objects");
    (is_an_object && source.file_name() == target.file_name() && caller.name() == "git")
        .then_some(Verdict::Fail(Errno::XDEV))
}
