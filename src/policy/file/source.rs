//! The text of a policy file, and errors that point into it.

use std::borrow::Cow;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use crate::common::error::{Context, Error, Result};
use crate::common::text::show;
use crate::policy::{Origin, read_small};

pub struct Source {
    text: Cow<'static, str>,
    /// Where each line but the first begins.
    line_starts: Vec<usize>,
    place: Place,
}

enum Place {
    File(Arc<Path>),
    BuiltIn(Arc<str>),
}

impl Source {
    /// A missing file is `None`.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        match read_small(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            other => {
                let bytes = other.with_context(|| format!("cannot read {}", show(path)))?;
                Ok(Some(Self::decode(path, &bytes)))
            }
        }
    }

    pub fn built_in(name: &'static str, text: &'static str) -> Self {
        Self::new(text.into(), Place::BuiltIn(name.into()))
    }

    /// Takes a file as editors save it: with a byte order mark, in UTF-16, with any line ending.
    /// Bytes in another encoding do no harm in a comment, and are refused in a value.
    pub fn decode(path: &Path, bytes: &[u8]) -> Self {
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        Self::new(text.into(), Place::File(path.into()))
    }

    fn new(text: Cow<'static, str>, place: Place) -> Self {
        let line_starts = memchr::memchr_iter(b'\n', text.as_bytes())
            .map(|end| end + 1)
            .collect();
        Self {
            text,
            line_starts,
            place,
        }
    }

    /// `None` for a built-in profile.
    pub fn path(&self) -> Option<&Path> {
        match &self.place {
            Place::File(path) => Some(path),
            Place::BuiltIn(_) => None,
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn origin(&self, span: Option<Range<usize>>) -> Origin {
        let offset = span.map_or(0, |span| span.start);
        match &self.place {
            Place::BuiltIn(name) => Origin::Profile(name.clone()),
            Place::File(file) => Origin::Line {
                file: file.clone(),
                line: 1 + self.line_at(offset),
            },
        }
    }

    pub fn error(&self, span: Option<Range<usize>>, message: &str) -> Error {
        Error::new(format!(
            "{}: {}",
            self.origin(span),
            message.trim_end().replace('\n', " ")
        ))
    }

    /// Text that was pasted from a page or a chat brings its own kinds of mistake.
    pub(super) fn syntax_error(&self, cause: &toml_edit::TomlError) -> Error {
        let offset = cause.span().map_or(0, |span| span.start);
        let line = self
            .text
            .lines()
            .nth(self.line_at(offset))
            .unwrap_or_default();
        let hint = if line.trim_start().starts_with("```") {
            "remove the ``` lines around the file"
        } else if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
            "the line has a no-break or other special space: retype its spaces"
        } else if line.contains(['\u{201c}', '\u{201d}', '\u{2018}', '\u{2019}']) {
            "the line has curly quotes: use straight ones"
        } else {
            "the file is TOML, as in: read = [\"~/notes\"]"
        };
        self.error(cause.span(), cause.message()).hint(hint)
    }

    fn line_at(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= offset)
    }

    /// `known` are dotted like `key`. One whose last part is the same counts as nearest.
    pub(super) fn unknown_key(
        &self,
        span: Option<Range<usize>>,
        key: &str,
        known: impl Iterator<Item = String>,
    ) -> Error {
        let key: String = key.chars().take(80).collect();
        let error = self.error(span, &format!("unknown key `{}`", show(&key)));
        let lower = key.to_lowercase();
        let distance = |known: &String| {
            let is_misplaced =
                known.contains('.') && known.rsplit('.').next() == lower.rsplit('.').next();
            let edits = strsim::damerau_levenshtein(&lower, known);
            (if is_misplaced { edits.min(2) } else { edits }, edits)
        };
        match known.min_by_key(distance) {
            Some(nearest) => error.hint(format!("the nearest known key is `{nearest}`")),
            None => error,
        }
    }
}
