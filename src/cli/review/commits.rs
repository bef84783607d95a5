//! `diff --commits`: the box's commits, each with its patch.

use std::io;

use serde_json::{Value, json};

use super::canvas::{Canvas, Style};
use super::counts::with_lines;
use super::describe::Describer;
use super::diff::{DiffOptions, write_changes};
use super::outline::Scope;
use super::output::{Output, reader_of, to_pager, to_stdout};
use crate::changes::{BoxCommits, ChangePlan};
use crate::cli::ui::Ui;
use crate::common::error::{Error, Result};
use crate::common::text::{escape, show};
use crate::git::log::{CommitText, LogEntry};
use crate::git::tree::TreeChange;

/// Newest first, as `git log -p` has them. Says whether there were any.
pub fn diff_commits(
    plan: &ChangePlan,
    scope: &Scope,
    options: &DiffOptions,
    ui: &Ui,
) -> Result<bool> {
    let repositories: Vec<_> = plan
        .commits()
        .filter(|it| !it.log.entries.is_empty())
        .collect();
    let (mut unread, mut has_any) = (Vec::new(), false);
    let write = |out: &mut Output| {
        for commits in &repositories {
            for entry in &commits.log.entries {
                has_any |= write_commit(out, plan, (commits, entry), scope, options, &mut unread)?;
            }
        }
        Ok(())
    };
    match reader_of(&io::stdout(), ui) {
        reader if options.no_pager || repositories.is_empty() => to_stdout(reader, write)?,
        reader => to_pager(plan, reader, write)?,
    }
    require_whole(&repositories, unread).map(|()| has_any)
}

/// The same for a script.
pub fn commits_json(plan: &ChangePlan, scope: &Scope) -> Result<Vec<Value>> {
    let (repositories, mut unread, mut found) =
        (Vec::from_iter(plan.commits()), Vec::new(), Vec::new());
    for commits in &repositories {
        for entry in &commits.log.entries {
            let Some(paths) = paths_of(commits, entry, scope, &mut unread) else {
                continue;
            };
            let mut changes = Vec::new();
            for path in &paths {
                changes.extend(with_lines(plan, &[&commits.as_change(path)?]));
            }
            let text = commits.objects.commit_text(&entry.id);
            let (author, time) = text.as_ref().map(author_and_time).unzip();
            found.push(json!({
                "id": entry.id, "parents": entry.parents, "repository": commits.top.to_string_lossy(),
                "author": author.map(String::from_utf8_lossy),
                "time": time.flatten().map(|it| it.timestamp().as_second()),
                "message": text.as_ref().map(|it| String::from_utf8_lossy(&it.message)),
                "changes": changes,
            }));
        }
    }
    require_whole(&repositories, unread).map(|()| found)
}

fn require_whole(repositories: &[BoxCommits], mut unread: Vec<Error>) -> Result<()> {
    if repositories.iter().any(|commits| commits.log.capped) {
        unread.push(Error::new("there are more new commits than can be shown"));
    }
    let hint = "the output is incomplete; `git log -p` in the box has the rest";
    (unread.into_iter().next()).map_or(Ok(()), |error| Err(error.hint(hint)))
}

/// `None` if the commit has nothing within the scope.
fn paths_of(
    commits: &BoxCommits,
    entry: &LogEntry,
    scope: &Scope,
    unread: &mut Vec<Error>,
) -> Option<Vec<TreeChange>> {
    let mut paths = commits.objects.changes_of(entry).unwrap_or_else(|| {
        unread.push(Error::new(format!(
            "cannot read the files of commit {}",
            show(&entry.id)
        )));
        Vec::new()
    });
    if scope.paths.is_empty() {
        return Some(paths);
    }
    paths.retain(|change| scope.has(&commits.top.join(&change.path)));
    (!paths.is_empty()).then_some(paths)
}

fn author_and_time(text: &CommitText) -> (&[u8], Option<jiff::ZonedDateTime>) {
    let end = memchr::memrchr(b'>', &text.author).map_or(text.author.len(), |end| end + 1);
    let (author, time) = text.author.split_at(end);
    (
        author,
        jiff::ZonedDateTime::strptime("%s %z", time.trim_ascii()).ok(),
    )
}

/// Says whether the commit has anything within the scope.
fn write_commit(
    out: &mut Output,
    plan: &ChangePlan,
    (commits, entry): (&BoxCommits, &LogEntry),
    scope: &Scope,
    options: &DiffOptions,
    unread: &mut Vec<Error>,
) -> Result<bool> {
    let Some(paths) = paths_of(commits, entry, scope, unread) else {
        return Ok(false);
    };
    write_header(out, plan, commits, entry)?;
    let format = options.format(plan);
    // A patch is written a file at a time, so that only one is in memory.
    for group in paths.chunks(if options.stat { usize::MAX } else { 1 }) {
        let read = group.iter().map(|change| commits.as_change(change));
        let changes: Vec<_> = read
            .filter_map(|change| change.map_err(|error| unread.push(error)).ok())
            .collect();
        write_changes(
            out,
            plan,
            &Vec::from_iter(&changes),
            options,
            &format,
            unread,
        )?;
    }
    if !paths.is_empty() {
        out.end_line()?;
    }
    Ok(true)
}

/// The message is always indented and escaped, so that it cannot pass for a patch or a commit.
fn write_header(
    out: &mut Output,
    plan: &ChangePlan,
    commits: &BoxCommits,
    entry: &LogEntry,
) -> Result<()> {
    let tips = commits
        .updates
        .iter()
        .filter(|update| update.new.as_ref() == Some(&entry.id));
    let names: Vec<_> = tips
        .map(|update| super::repository::ref_name(&update.name))
        .collect();
    out.put(&format!("commit {}", show(&entry.id)), Style::Modified)?;
    if !names.is_empty() {
        out.put(&format!(" ({})", names.join(", ")), Style::Place)?;
    }
    out.end_line()?;
    if !plan.project.starts_with(&commits.top) {
        out.line(
            &format!("In:     {}", Describer::new(plan).path(&commits.top)),
            Style::Plain,
        )?;
    }
    if entry.parents.len() > 1 {
        let parents: Vec<_> = entry
            .parents
            .iter()
            .map(|id| super::repository::short_id(id))
            .collect();
        out.line(&format!("Merge:  {}", parents.join(" ")), Style::Plain)?;
    }
    let Some(text) = commits.objects.commit_text(&entry.id) else {
        return out.end_line();
    };
    let (author, time) = author_and_time(&text);
    out.line(&format!("Author: {}", escape(author)), Style::Plain)?;
    if let Some(time) = time {
        out.line(
            &format!("Date:   {}", time.strftime("%a %b %-d %T %Y %z")),
            Style::Plain,
        )?;
    }
    out.end_line()?;
    for line in text.message.trim_ascii_end().split(|&byte| byte == b'\n') {
        out.line(&format!("    {}", escape(line)), Style::Plain)?;
    }
    out.end_line()
}
