//! `diff --commits`: the box's commits, each with its patch.

use std::io;

use super::canvas::{Canvas, Style};
use super::describe::Describer;
use super::diff::{DiffOptions, write_changes};
use super::outline::Scope;
use super::output::{Output, reader_of, to_pager, to_stdout};
use crate::changes::{BoxCommits, ChangePlan};
use crate::cli::ui::Ui;
use crate::common::error::{Error, Result};
use crate::common::text::{escape, show};
use crate::git::log::LogEntry;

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
    if repositories.iter().any(|commits| commits.log.capped) {
        unread.push(Error::new("there are more new commits than can be shown"));
    }
    match unread.into_iter().next() {
        Some(error) => {
            Err(error.hint("the output is incomplete; `git log -p` in the box has the rest"))
        }
        None => Ok(has_any),
    }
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
    let mut paths = commits.objects.changes_of(entry).unwrap_or_else(|| {
        unread.push(Error::new(format!(
            "cannot read the files of commit {}",
            show(&entry.id)
        )));
        Vec::new()
    });
    if !scope.paths.is_empty() {
        paths.retain(|change| scope.has(&commits.top.join(&change.path)));
        if paths.is_empty() {
            return Ok(false);
        }
    }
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
    let end = memchr::memrchr(b'>', &text.author).map_or(text.author.len(), |end| end + 1);
    out.line(
        &format!("Author: {}", escape(&text.author[..end])),
        Style::Plain,
    )?;
    let time = jiff::ZonedDateTime::strptime("%s %z", text.author[end..].trim_ascii());
    if let Ok(time) = time {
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
