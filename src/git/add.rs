//! What `git add` would make of a file, as gitattributes(5) and gitignore(5) describe it.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix_attributes::search::{MetadataCollection, Outcome};
use gix_attributes::{Search, StateRef};
use gix_glob::pattern::Case;

use super::effective_config::user_directory;
use super::{Config, WorkTree, read_host_file};
use crate::common::tree::{is_top, split};

pub const MAX_RULES: u64 = 1 << 20;
const ATTRIBUTES: [&str; 6] = [
    "filter",
    "working-tree-encoding",
    "ident",
    "text",
    "crlf",
    "eol",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conversion {
    None,
    LineEndings,
    /// The same, if the file looks like text and was not committed with carriage returns.
    LineEndingsOfText,
    /// It takes git itself, or a program such as git-lfs or git-crypt.
    Filter,
}

/// A work tree's rules, with its own files as `read` gives them, by their paths from its top.
pub struct AddRules<'a> {
    read: &'a dyn Fn(&Path) -> Option<Vec<u8>>,
    converts_text: bool,
    case: Case,
    collection: MetadataCollection,
    /// Weaker than the directories' attributes, and stronger.
    users: Search,
    private: Search,
    directories: HashMap<PathBuf, Directory>,
}

struct Directory {
    attributes: Search,
    ignores: Vec<gix_glob::Pattern>,
}

impl<'a> AddRules<'a> {
    pub fn new(
        work_tree: &WorkTree,
        config: &Config,
        read: &'a dyn Fn(&Path) -> Option<Vec<u8>>,
    ) -> Self {
        let value = |key| config.last(key).and_then(|entry| entry.value.as_deref());
        let users = match value("core.attributesfile") {
            Some(name) => config.path(&work_tree.top, name),
            None => user_directory(&|name| std::env::var_os(name)).join("attributes"),
        };
        let text_of = |path: &Path| read_host_file(path, MAX_RULES).unwrap_or_default();
        let outer = [
            b"[attr]binary -diff -merge -text".to_vec(),
            text_of("/etc/gitattributes".as_ref()),
            text_of(&users),
        ];
        let private = text_of(&work_tree.common_dir.join("info/attributes"));
        let mut collection = MetadataCollection::default();
        Self {
            read,
            converts_text: config.flag("core.autocrlf") == Some(true)
                || value("core.autocrlf").is_some_and(|it| it.eq_ignore_ascii_case(b"input")),
            case: match config.flag("core.ignorecase") {
                Some(true) => Case::Fold,
                _ => Case::Sensitive,
            },
            users: attributes(&outer.join(&b'\n'), &mut collection, true),
            private: attributes(&private, &mut collection, true),
            collection,
            directories: HashMap::new(),
        }
    }

    /// Whether a `.gitignore` excludes the file, or a directory above it.
    pub fn ignores(&mut self, file: &Path) -> bool {
        self.load_above(file);
        file.ancestors().any(|path| {
            let verdict = path.ancestors().skip(1).find_map(|directory| {
                let relative = path.strip_prefix(directory).ok()?.as_os_str().as_bytes();
                let name = memchr::memrchr(b'/', relative).map(|slash| slash + 1);
                let mode = gix_glob::wildmatch::Mode::NO_MATCH_SLASH_LITERAL;
                self.directories[directory].ignores.iter().rfind(|rule| {
                    rule.matches_repo_relative_path(
                        relative.into(),
                        name,
                        Some(path != file),
                        self.case,
                        mode,
                    )
                })
            });
            verdict.is_some_and(|rule| !rule.is_negative())
        })
    }

    pub fn conversion(&mut self, file: &Path) -> Conversion {
        self.load_above(file);
        let mut found = Outcome::default();
        found.initialize_with_selection(&self.collection, ATTRIBUTES);
        let top = Path::new("");
        let own = (file.ancestors().skip(1)).map(|up| (&self.directories[up].attributes, up));
        for (search, directory) in [(&self.private, top)]
            .into_iter()
            .chain(own)
            .chain([(&self.users, top)])
        {
            let relative = file
                .strip_prefix(directory)
                .unwrap_or(file)
                .as_os_str()
                .as_bytes();
            if !found.is_done() {
                search.pattern_matching_relative_path(
                    relative.into(),
                    self.case,
                    Some(false),
                    &mut found,
                );
            }
        }
        let states: Vec<_> = found
            .iter_selected()
            .map(|it| it.assignment.state)
            .collect();
        let &[filter, encoding, ident, text, crlf, eol] = &states[..] else {
            return Conversion::Filter;
        };
        if filter.as_bstr().is_some() || encoding.as_bstr().is_some() || ident.is_set() {
            return Conversion::Filter;
        }
        let by = |state: StateRef| match state.as_bstr().map(|value| &**value) {
            _ if state.is_unset() => Some(Conversion::None),
            None if state.is_set() => Some(Conversion::LineEndings),
            Some(b"input") => Some(Conversion::LineEndings),
            Some(b"auto") => Some(Conversion::LineEndingsOfText),
            _ => None,
        };
        by(text)
            .or(by(crlf))
            .unwrap_or(match eol.as_bstr().map(|value| &**value) {
                Some(b"lf" | b"crlf") => Conversion::LineEndings,
                _ if self.converts_text => Conversion::LineEndingsOfText,
                _ => Conversion::None,
            })
    }

    fn load_above(&mut self, file: &Path) {
        for directory in split(file).0.ancestors() {
            if self.directories.contains_key(directory) {
                break;
            }
            let text_of = |name| (self.read)(&directory.join(name)).unwrap_or_default();
            let rules = Directory {
                attributes: attributes(
                    &text_of(".gitattributes"),
                    &mut self.collection,
                    is_top(directory),
                ),
                ignores: gix_ignore::parse(&text_of(".gitignore"), false)
                    .map(|(rule, ..)| rule)
                    .collect(),
            };
            self.directories.insert(directory.to_owned(), rules);
        }
    }
}

fn attributes(text: &[u8], collection: &mut MetadataCollection, has_macros: bool) -> Search {
    let mut search = Search::default();
    // It fails only over the name of the source, which is empty here.
    let _ = search.add_patterns_buffer(text, PathBuf::new(), None, collection, has_macros);
    search
}

impl Conversion {
    /// The blob for a file. `committed` gives the one that it replaces.
    pub fn apply(self, mut bytes: Vec<u8>, committed: impl FnOnce() -> Option<Vec<u8>>) -> Vec<u8> {
        let has_crlf = |bytes: &[u8]| memchr::memmem::find(bytes, b"\r\n").is_some();
        let is_crlf_text = |bytes: &[u8]| has_crlf(bytes) && looks_like_text(bytes);
        let converts = match self {
            Self::None | Self::Filter => false,
            Self::LineEndings => has_crlf(&bytes),
            Self::LineEndingsOfText => {
                is_crlf_text(&bytes) && !committed().is_some_and(|blob| is_crlf_text(&blob))
            }
        };
        if converts {
            bytes.dedup_by(|next, kept| {
                let ends_line = (*kept, *next) == (b'\r', b'\n');
                if ends_line {
                    *kept = b'\n';
                }
                ends_line
            });
        }
        bytes
    }
}

/// No NUL, no carriage return on its own, and at most one control character in 128.
fn looks_like_text(bytes: &[u8]) -> bool {
    let bytes = bytes.strip_suffix(b"\x1a").unwrap_or(bytes);
    let (mut printable, mut others) = (0usize, 0);
    for (at, byte) in bytes.iter().enumerate() {
        match byte {
            0 => return false,
            b'\r' if bytes.get(at + 1) != Some(&b'\n') => return false,
            b'\r' | b'\n' => {}
            0x08 | b'\t' | 0x0c | 0x1b => printable += 1,
            ..b' ' | 0x7f => others += 1,
            _ => printable += 1,
        }
    }
    others <= printable / 128
}
