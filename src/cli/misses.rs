//! What the user may have meant: a box that a command did not look at, or a program to run.

use std::ffi::OsString;
use std::io::ErrorKind;

use clap::error::{ContextKind, ContextValue};

use super::Invocation;
use crate::common::error::Error;
use crate::common::text::{command_line, quote, show};
use crate::overlay::StagedBox;
use crate::policy::profiles::Profile;

const LISTED: usize = 5;

/// Names the boxes of runs that were started further down. If the command's own box is empty, also
/// the project's other boxes, and those whose project may have been moved here.
pub fn note_other_boxes(invocation: &Invocation) {
    let Invocation { ui, cwd, .. } = invocation;
    let boxes = StagedBox::pending(&invocation.dirs);
    let own = &invocation.box_name;
    let is_empty = !(boxes.iter()).any(|(project, name)| cwd.starts_with(project) && name == own);
    let is_missing = !invocation.has_found_box.get();
    if is_missing && !own.flag().is_empty() {
        ui.note(format!("this project has no box named {own}"));
    }
    let mut notes = Vec::new();
    for (project, name) in &boxes {
        let flag = name.flag();
        let is_gone = || (project.metadata()).is_err_and(|it| it.kind() == ErrorKind::NotFound);
        if cwd.starts_with(project) {
            notes
                .extend(is_empty.then(|| {
                    format!("the box {name} has pending changes: `safebox{flag} status`")
                }));
        } else if is_gone() {
            notes.extend(is_missing.then(|| {
                format!(
                    "{} is gone, but its box {name} has pending changes; if you moved or renamed \
                     that directory, move it back to commit them",
                    show(project)
                )
            }));
        } else if let Ok(beneath) = project.strip_prefix(cwd) {
            notes.push(format!(
                "{} has a box of its own, with pending changes: `safebox -C {}{flag} status`",
                show(beneath),
                quote(project),
            ));
        }
    }
    notes.iter().take(LISTED).for_each(|note| ui.note(note));
    if let rest @ 1.. = notes.len().saturating_sub(LISTED) {
        ui.note(format!("and {rest} more: `safebox list`"));
    }
}

/// For `safebox claude`, where the nearest command's name would be no help.
pub fn forgot_run(error: &clap::Error, words: &[OsString]) -> Option<Error> {
    let Some(ContextValue::String(word)) = error.get(ContextKind::InvalidSubcommand) else {
        return None;
    };
    let at = words.iter().skip(1).position(|it| it == word.as_str())? + 1;
    let (options, command) = words[1..].split_at(at - 1);
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let is_program = Profile::is_built_in(word)
        || word.contains('/')
        || std::env::split_paths(&search_path).any(|directory| directory.join(word).is_file());
    let is_nested = options.iter().any(|it| it == "policy" || it == "profile");
    (is_program && !is_nested).then(|| {
        let words = [
            &["safebox".into()],
            options,
            &["run".into(), "--".into()],
            command,
        ]
        .concat();
        Error::usage(format!("{} is not a command of safebox", show(word))).hint(format!(
            "to run it in the sandbox: {}",
            command_line(&words)
        ))
    })
}
