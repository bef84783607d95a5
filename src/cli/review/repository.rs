//! What a box did to a repository, in git's terms and not as files.

use std::path::Path;

use super::canvas::{Canvas, LABEL_WIDTH, Remark, SHORT_ID, Style};
use crate::changes::{RefUpdate, Repository};
use crate::common::error::Result;
use crate::common::text::{self, count, show};

const STASH: &str = "refs/stash";

/// What happens to HEAD and to the index.
pub fn facts(repository: &Repository) -> impl Iterator<Item = String> {
    let head = repository.head.as_ref().map(|head| {
        if head.contains('/') {
            format!("switches to {}", ref_name(head.as_ref()))
        } else {
            format!("detaches HEAD at {}", short_id(head))
        }
    });
    let index = repository
        .index_changed
        .then(|| "updates the index".to_owned());
    let linked = repository.linked_heads.iter().map(|(work_tree, head)| {
        let place = match head.contains('/') {
            true => ref_name(head.as_ref()),
            false => short_id(head),
        };
        format!("work tree {} is on {place}", show(work_tree))
    });
    head.into_iter().chain(linked).chain(index)
}

/// At most `max_subjects` refs, which share as many subjects among them.
pub fn write_refs(canvas: &mut dyn Canvas, refs: &[RefUpdate], max_subjects: usize) -> Result<()> {
    let indent = " ".repeat(LABEL_WIDTH);

    let shown = refs.len().min(max_subjects);
    for update in &refs[..shown] {
        let (text, style) = ref_update(update);
        canvas.put(&indent, Style::Plain)?;
        canvas.line(&text, style)?;
        // A stash's other commits are git's way of keeping the index and untracked files.
        let is_stash = update.name == Path::new(STASH);
        let subjects: Vec<_> = (update.commits.subjects.iter())
            .filter(|(id, _)| !is_stash || Some(id) == update.new.as_ref())
            .take(max_subjects / shown)
            .collect();
        let unlisted = update.commits.count.saturating_sub(subjects.len());
        let is_cut = unlisted > 0 && !subjects.is_empty() && !is_stash;
        for (id, subject) in subjects {
            canvas.put(&format!("{indent}  {} ", short_id(id)), Style::Modified)?;
            canvas.line(&text::escape(subject), Style::Plain)?;
        }
        if is_cut {
            canvas.line(&format!("{indent}  and {unlisted} more"), Style::Faint)?;
        }
    }
    match refs.len() - shown {
        0 => Ok(()),
        rest => canvas.line(
            &format!("{indent}and {}", count(rest, "more ref")),
            Style::Faint,
        ),
    }
}

fn ref_update(update: &RefUpdate) -> Remark {
    let name = ref_name(&update.name);
    let Some(new) = &update.new else {
        return (format!("! deletes {name}"), Style::Attention);
    };
    let commits = if update.commits.capped {
        format!("over {} commits", update.commits.count)
    } else {
        count(update.commits.count, "commit")
    };
    let target = new
        .strip_prefix("ref: ")
        .map_or_else(|| short_id(new), |name| ref_name(name.as_ref()));
    let text = match (update.commits.count, &update.old) {
        (_, None) if update.name == Path::new(STASH) => "stashes changes".to_owned(),
        _ if update.name == Path::new(STASH) => "changes the stash".to_owned(),
        (0, None) => format!("creates {name} at {target}"),
        (0, Some(_)) => format!("moves {name} to {target}"),
        (_, None) => format!("{commits} on {name}, which is new"),
        (_, Some(_)) => format!("{commits} on {name}"),
    };
    if update.diverged {
        (format!("{text}; ! the host moved it too"), Style::Attention)
    } else {
        (text, Style::Plain)
    }
}

pub fn ref_name(full: &Path) -> String {
    let kinds = [
        ("refs/heads", ""),
        ("refs/tags", "tag "),
        ("refs/remotes", ""),
        ("refs", ""),
    ];
    let short = |(prefix, kind): (&str, &str)| {
        Some(format!("{kind}{}", show(full.strip_prefix(prefix).ok()?)))
    };
    kinds
        .into_iter()
        .find_map(short)
        .unwrap_or_else(|| show(full))
}

pub fn short_id(id: &str) -> String {
    show(id.get(..SHORT_ID).unwrap_or(id))
}
