//! The lines above a file's hunks.

use super::{Body, FilePatch, Format, MAX_TEXT, Version, git_mode, quote};
use crate::changes::{Change, Side};
use crate::cli::review::canvas::{Canvas, SHORT_ID, Style};
use crate::cli::review::describe::{cautions, noun, relative};
use crate::common::error::Result;
use crate::common::text;

impl FilePatch {
    pub fn write_header(&self, canvas: &mut dyn Canvas, format: &Format) -> Result<()> {
        let [old, new] = self.versions();
        let (Some(first), Some(second)) = (old.or(new), new.or(old)) else {
            return Ok(());
        };
        let mut line = |text: String| canvas.line(&text, Style::Bold);
        let (a, b) = (quote("a/", &first.name), quote("b/", &second.name));
        line(format!("diff --git {a} {b}"))?;
        let mut shared_mode = String::new();
        match (old, new) {
            (None, _) => line(format!("new file mode {:o}", first.mode))?,
            (_, None) => line(format!("deleted file mode {:o}", first.mode))?,
            _ if first.mode == second.mode => shared_mode = format!(" {:o}", first.mode),
            _ => {
                line(format!("old mode {:o}", first.mode))?;
                line(format!("new mode {:o}", second.mode))?;
            }
        }
        if let Some(similarity) = self.similarity {
            line(format!("similarity index {similarity}%"))?;
            line(format!("rename from {}", quote("", &first.name)))?;
            line(format!("rename to {}", quote("", &second.name)))?;
        }
        let is_literal = format.binary && matches!(self.body, Body::Binary | Body::Large);
        if let Some([from, to]) = &self.ids {
            let length = if is_literal { from.len() } else { SHORT_ID };
            line(format!(
                "index {}..{}{shared_mode}",
                &from[..length],
                &to[..length]
            ))?;
        }

        let or_absent =
            |version: Option<&Version>, name| version.map_or("/dev/null".to_owned(), |_| name);
        let (a, b) = (or_absent(old, a), or_absent(new, b));
        match &self.body {
            _ if is_literal => canvas.line("GIT binary patch", Style::Plain),
            Body::Text(diff) if diff.edit_count() > 0 => {
                // The tab tells `patch` where a name with spaces ends.
                let end = |name: &str| if name.contains(' ') { "\t" } else { "" };
                line(format!("--- {a}{}", end(&a)))?;
                line(format!("+++ {b}{}", end(&b)))
            }
            Body::Text(_) | Body::Unchanged => Ok(()),
            Body::Binary => canvas.line(
                &format!("Binary files {a} and {b} differ"),
                Style::Attention,
            ),
            Body::Large => {
                // Worded so that `git apply` refuses the patch instead of passing over the file.
                let [from, to] = self.sizes().map(text::size);
                let limit = text::size(MAX_TEXT);
                let summary =
                    format!("Files over {limit} are not shown: {a} ({from}) and {b} ({to}) differ");
                canvas.line(&summary, Style::Attention)
            }
        }
    }
}

/// Comments, which `git apply` and `patch` skip: cautions, and what a patch cannot say.
pub fn write_notes(canvas: &mut dyn Canvas, change: &Change, format: &Format) -> Result<()> {
    let unsaid = beyond_git(change).map(|text| (text, Style::Modified));
    for (text, style) in unsaid.into_iter().chain(cautions(change)) {
        let name = quote("", &relative(&change.absolute(), &format.base));
        canvas.line(&format!("# {name}: {text}"), style)?;
    }
    Ok(())
}

/// Git knows neither directories nor FIFOs, and of a mode only whether the owner may execute.
fn beyond_git(change: &Change) -> Option<String> {
    let is_unknown = |side: &Side| git_mode(side).is_none();
    match (&change.old, &change.new) {
        (Some(old), Some(new)) if old.kind == new.kind => {
            let differing = old.mode ^ new.mode;
            let is_plain_chmod =
                !is_unknown(new) && differing & 0o100 != 0 && differing & !0o111 == 0;
            (differing != 0 && !is_plain_chmod)
                .then(|| format!("mode {:o} -> {:o}", old.mode, new.mode))
        }
        (Some(old), Some(new)) if is_unknown(old) || is_unknown(new) => {
            Some(format!("{} -> {}", noun(old), noun(new)))
        }
        (None, Some(new)) if is_unknown(new) => Some(format!("new {}", noun(new))),
        (Some(old), None) if is_unknown(old) => Some(format!("deleted {}", noun(old))),
        _ => None,
    }
}
