//! `commit --discard-others`: keeping one attempt.

use crate::cli::Invocation;
use crate::common::error::{Context, Error, Result};
use crate::overlay::{Attempt, BoxName, StagedBox, remove_tree};

/// Comes before the commit, so that a mistake changes nothing.
pub fn require_attempt(invocation: &Invocation) -> Result<Attempt> {
    let Invocation { dirs, box_name, .. } = invocation;
    let (project, _) = invocation.next_run()?;
    let attempt = Attempt::of(dirs, &project, box_name).ok_or_else(|| {
        Error::usage(format!(
            "the box `{box_name}` is not an attempt of `safebox try`"
        ))
        .hint("name the attempt to keep with `--box`; `safebox list` shows them")
    })?;
    if attempt.is_under_way(dirs) {
        return Err(Error::live("the attempts are still running")
            .hint("let `safebox try` finish, or stop it with Ctrl-C"));
    }
    for other in others(&attempt, invocation) {
        if let Some(staged) = StagedBox::open(dirs, &project, &other.name)? {
            staged.require_idle(&format!("discard {}", other.name))?;
        }
    }
    Ok(attempt)
}

/// The box that an attempt started from still has what the attempt's commit has applied or undone.
pub fn tell_of_origin(invocation: &Invocation) -> Result<()> {
    let Invocation {
        ui,
        dirs,
        cwd,
        box_name,
        ..
    } = invocation;
    let attempt = (cwd.ancestors()).find_map(|project| Attempt::of(dirs, project, box_name));
    let Some((origin, project)) = attempt
        .filter(|it| it.has_inherited_changes)
        .and_then(|it| Some((it.origin?, it.project)))
    else {
        return Ok(());
    };
    if StagedBox::open(dirs, &project, &origin)?.is_some_and(|it| !it.is_untouched()) {
        let flag = origin.flag();
        ui.note(format!(
            "the box `{origin}` still has the changes that {box_name} started from; committing it too could undo {box_name}'s work"
        ));
        ui.hint(format!(
            "if `safebox diff{flag}` shows nothing newer, drop them with `safebox revert{flag}`"
        ));
    }
    Ok(())
}

fn others(kept: &Attempt, invocation: &Invocation) -> Vec<Attempt> {
    let mut all = Attempt::all(&invocation.dirs, Some(&kept.project));
    all.retain(|other| other.group == kept.group && other.name != kept.name);
    all.sort_by_key(|other| other.number);
    all
}

pub fn discard_others(
    kept: &Attempt,
    invocation: &Invocation,
    is_preview: bool,
) -> Result<Vec<BoxName>> {
    let mut discarded = Vec::new();
    for other in others(kept, invocation) {
        let Some(staged) = StagedBox::open(&invocation.dirs, &other.project, &other.name)? else {
            continue;
        };
        staged.require_idle(&format!("discard {}", other.name))?;
        if !is_preview {
            staged.drop_newly_saved()?;
            let steps = staged.steps_dir();
            staged.discard()?;
            remove_tree(&steps)
                .with_context(|| format!("cannot remove the steps of {}", other.name))?;
        }
        discarded.push(other.name);
    }
    Ok(discarded)
}
