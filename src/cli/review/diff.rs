//! `diff`: which changes are shown, and in what form.

use std::io::{self, IsTerminal};

use super::canvas::{Canvas, Reader, Style};
use super::counts::changes_of;
use super::describe::Describer;
use super::outline::{Item, Scope, outline};
use super::output::{Output, reader_of, to_pager, to_stdout};
use super::patch::{DEFAULT_CONTEXT, FilePatch, Format, write_notes};
use super::stat::{Row, write_name_status, write_stat};
use super::status::{MAX_SUBJECTS, warn};
use crate::changes::{Change, ChangePlan};
use crate::cli::ui::Ui;
use crate::common::error::{Error, Result};
use crate::common::text::{self, count};
use crate::git::layout::git_dir_of;

/// `git apply` refuses a larger patch.
const MAX_BINARY: u64 = 1 << 30;

#[derive(clap::Args)]
pub struct DiffOptions {
    /// Count the changed lines of each file
    #[arg(long)]
    pub(super) stat: bool,
    /// List each path with a letter for its kind of change
    #[arg(long, conflicts_with_all = ["stat", "binary"])]
    name_status: bool,
    /// Write a patch for `git apply`, with binary and large files in full
    #[arg(long)]
    binary: bool,
    /// Show the patch, which is the default without `--stat`
    #[arg(short, long)]
    patch: bool,
    /// Show this many unchanged lines around each change
    #[arg(short = 'U', long, value_name = "LINES", default_value_t = DEFAULT_CONTEXT)]
    unified: usize,
    /// Show binary files as text
    #[arg(short = 'a', long)]
    text: bool,
    /// Name files from the project, not from the top of its repository
    #[arg(long)]
    relative: bool,
    /// Do not page the output
    #[arg(long)]
    pub(super) no_pager: bool,
}

impl DiffOptions {
    pub fn shows_contents(&self) -> bool {
        !self.name_status && (!self.stat || self.patch || self.binary)
    }

    pub(super) fn format(&self, plan: &ChangePlan) -> Format {
        let mut format = Format {
            context: self.unified,
            binary: self.binary,
            text: self.text,
            ..Format::of(plan)
        };
        if self.relative {
            format.base.clone_from(&plan.project);
        }
        format
    }
}

pub fn diff(plan: &ChangePlan, scope: &Scope, options: &DiffOptions, ui: &Ui) -> Result<()> {
    let format = options.format(plan);
    let describer = Describer::new(plan);
    let items = outline(plan, scope.indexes(plan), scope);
    let folds_ignored = io::stdout().is_terminal() && !options.binary;
    let (shown, folded): (Vec<_>, Vec<_>) = items.iter().partition(|item| match item {
        Item::Change(_) | Item::Added { .. } => true,
        Item::Ignored { .. } => !folds_ignored,
        Item::Git { .. } => false,
    });
    let mut changes = changes_of(plan, shown);
    if options.binary {
        keep_applicable(&mut changes, &describer, scope, ui)?;
    } else if options.shows_contents() && !io::stdout().is_terminal() {
        warn_of_conflicts(&changes, &describer, ui);
    }

    let mut unread = Vec::new();
    let write = |out: &mut Output| {
        if out.reader != Reader::Program && !options.binary {
            write_preface(out, &describer, &items, &folded)?;
        }
        write_changes(out, plan, &changes, options, &format, &mut unread)
    };
    let reader = reader_of(&io::stdout(), ui);
    if options.no_pager || items.is_empty() {
        to_stdout(reader, write)?
    } else {
        to_pager(plan, reader, write)?
    }
    match unread.into_iter().next() {
        // A run removes its temporary files as it goes.
        Some(error) if plan.live && !options.binary => {
            ui.warn_of(&error.hint("the live run may have removed it"))
        }
        Some(error) => {
            return Err(error.hint(
                "the diff is incomplete; if the file has just changed, run the command again",
            ));
        }
        None => {}
    }
    Ok(())
}

fn warn_of_conflicts(changes: &[&Change], describer: &Describer, ui: &Ui) {
    if let Some(change) = changes.iter().find(|change| change.conflict.is_some()) {
        ui.note(format!(
            "applying this patch would replace the host's version of {}; `--binary` leaves conflicts out",
            describer.path(&change.absolute())
        ));
    }
}

/// `git apply` gives up on a whole patch that reaches into `.git` or out of the repository, and
/// would apply what `commit` holds.
fn keep_applicable(
    changes: &mut Vec<&Change>,
    describer: &Describer,
    scope: &Scope,
    ui: &Ui,
) -> Result<()> {
    let is_out_of_reach = |change: &mut &Change| {
        let path = change.absolute();
        let place = match path.strip_prefix(&describer.plan.project) {
            Ok(inside) if inside.iter().all(|name| name != ".git") => return false,
            Ok(_) => git_dir_of(&path).unwrap_or(&path),
            Err(_) => &change.root,
        };
        !scope.looks_into(place)
    };
    let is_held =
        |change: &mut &Change| change.held().is_some() && !scope.looks_into(&change.absolute());
    let note = |left_out: Vec<&Change>, why: &str| {
        if let Some(first) = left_out.first() {
            let number = count(left_out.len(), "change");
            let example = describer.path(&first.absolute());
            ui.note(format!(
                "leaving out {number} that {why}, such as {example}"
            ));
        }
    };
    note(
        changes.extract_if(.., is_out_of_reach).collect(),
        "`git apply` would refuse",
    );
    note(
        changes.extract_if(.., is_held).collect(),
        "`commit` would hold",
    );
    let size = |change: &Change| {
        (change.old.iter().chain(&change.new))
            .map(|side| side.size)
            .max()
    };
    match changes
        .iter()
        .find(|change| size(change) > Some(MAX_BINARY))
    {
        None => Ok(()),
        Some(change) => Err(Error::new(format!(
            "cannot put {} into a patch: it is over {}, which `git apply` refuses",
            describer.path(&change.absolute()),
            text::size(MAX_BINARY),
        ))
        .hint("name the other paths, or copy that file with `safebox cat`")),
    }
}

/// What `commit` would apply beside the patch that follows.
fn write_preface(
    out: &mut Output,
    describer: &Describer,
    items: &[Item],
    folded: &[&Item],
) -> Result<()> {
    let deletion = describer.mass_deletion(items);
    if let Some(deletion) = &deletion {
        warn(out, deletion)?;
    }
    if !folded.is_empty() {
        out.line(
            "Pending too, and shown when named or with --all:",
            Style::Faint,
        )?;
    }
    for item in folded {
        describer.write(out, item, MAX_SUBJECTS)?;
    }
    if deletion.is_some() || !folded.is_empty() {
        out.end_line()?;
    }
    Ok(())
}

/// One file that cannot be read does not hide the others.
pub(super) fn write_changes(
    out: &mut Output,
    plan: &ChangePlan,
    changes: &[&Change],
    options: &DiffOptions,
    format: &Format,
    unread: &mut Vec<Error>,
) -> Result<()> {
    let mut patches = |change| {
        FilePatch::of(change, format).unwrap_or_else(|error| {
            unread.push(error);
            Vec::new()
        })
    };
    if options.name_status {
        return (changes.iter())
            .try_for_each(|change| write_name_status(out, change, &plan.project));
    }
    if options.stat {
        let row = |&change| Row::of(change, &patches(change));
        let rows: Vec<_> = changes.iter().map(row).collect();
        let window = rustix::termios::tcgetwinsize(io::stdout()).ok();
        let columns = window
            .map(|size| size.ws_col)
            .filter(|&columns| columns > 0);
        write_stat(out, &rows, &plan.project, columns.unwrap_or(80).into())?;
        if options.shows_contents() && !rows.is_empty() {
            out.end_line()?;
        }
    }
    for change in changes.iter().filter(|_| options.shows_contents()) {
        write_notes(out, change, format)?;
        for patch in patches(change) {
            patch.write(out, format)?;
        }
    }
    Ok(())
}
