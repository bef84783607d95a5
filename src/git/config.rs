//! Values in a configuration file, by the syntax in git-config(1).

use super::Cursor;

pub struct ConfigEntry {
    /// In lower case, as `name` is.
    pub section: String,
    pub subsection: Option<Vec<u8>>,
    pub name: String,
    /// `None` for a key that stands alone, which means true.
    pub value: Option<Vec<u8>>,
}

impl ConfigEntry {
    /// From `section.name` or `section.subsection.name`.
    pub(super) fn named(key: &[u8], value: Option<Vec<u8>>) -> Option<Self> {
        let (first, last) = (memchr::memchr(b'.', key)?, memchr::memrchr(b'.', key)?);
        let lower = |bytes| String::from_utf8_lossy(bytes).to_ascii_lowercase();
        Some(Self {
            section: lower(&key[..first]),
            subsection: (first < last).then(|| key[first + 1..last].to_owned()),
            name: lower(&key[last + 1..]),
            value,
        })
    }

    /// `key` is `section.name` or `section.*.name`, in lower case. The name may be `*` too.
    pub fn is(&self, key: &str) -> bool {
        let middle = if self.subsection.is_some() {
            ".*."
        } else {
            "."
        };
        let rest = key.strip_prefix(&self.section);
        (rest.and_then(|rest| rest.strip_prefix(middle)))
            .is_some_and(|name| name == self.name || name == "*")
    }
}

/// `None` if the value is no boolean.
pub(super) fn is_true(value: Option<&[u8]>) -> Option<bool> {
    match &value.map_or(b"true".to_vec(), <[u8]>::to_ascii_lowercase)[..] {
        b"true" | b"yes" | b"on" => Some(true),
        b"false" | b"no" | b"off" | b"" => Some(false),
        other => Some(str::from_utf8(other).ok()?.parse::<i64>().ok()? != 0),
    }
}

/// Every value of a key, as `ConfigEntry::is` spells it, in one file and none that it includes.
pub fn config_values(text: &[u8], key: &str) -> Vec<Vec<u8>> {
    let entries = config_entries(text).filter(|entry| entry.is(key));
    entries
        .map(|entry| entry.value.unwrap_or_default())
        .collect()
}

pub fn config_entries(text: &[u8]) -> impl Iterator<Item = ConfigEntry> {
    let mut rest = Cursor(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text));
    let (mut section, mut subsection) = (String::new(), None);
    std::iter::from_fn(move || {
        loop {
            rest.0 = rest.0.trim_ascii_start();
            if *rest.0.first()? == b'[' {
                (section, subsection) = header(&mut rest);
                continue;
            }
            let (name, value) = (word(&mut rest), value(&mut rest));
            if !name.is_empty() {
                let (section, subsection) = (section.clone(), subsection.clone());
                return Some(ConfigEntry {
                    section,
                    subsection,
                    name,
                    value,
                });
            }
        }
    })
}

/// Reads `[section]`, `[section "subsection"]` or the older `[section.subsection]`.
fn header(rest: &mut Cursor) -> (String, Option<Vec<u8>>) {
    // Every entry gets a copy, so a longer one would make reading quadratic.
    const LONGEST: usize = 1024;
    rest.byte();
    let mut name = word(rest);
    name.truncate(LONGEST);
    let (mut subsection, mut is_quoted) = (None, false);
    while let Some(byte) = rest
        .byte()
        .filter(|&byte| byte != b'\n' && (is_quoted || byte != b']'))
    {
        let is_first = subsection.is_none();
        let text = subsection.get_or_insert_with(Vec::new);
        match byte {
            b'"' => {
                // `[a.b "c"]` means `[a "b.c"]`.
                text.extend((!is_quoted && !text.is_empty()).then_some(b'.'));
                is_quoted = !is_quoted;
            }
            b'\\' => text.extend(rest.byte()),
            _ if is_quoted => text.push(byte),
            _ if is_first || byte.is_ascii_whitespace() => {}
            _ => text.push(byte.to_ascii_lowercase()),
        }
        text.truncate(LONGEST);
    }
    (name, subsection)
}

fn word(rest: &mut Cursor) -> String {
    let is_part = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b'-';
    let length = rest.0.iter().take_while(is_part).count();
    String::from_utf8_lossy(rest.take(length).unwrap_or_default()).to_ascii_lowercase()
}

/// Reads to the end of the line, and of any lines that continue it.
fn value(rest: &mut Cursor) -> Option<Vec<u8>> {
    let mut value = Vec::new();
    // Blanks after this many bytes are dropped if nothing follows them.
    let mut solid = 0;
    let (mut has_begun, mut is_quoted, mut is_comment) = (false, false, false);
    while let Some(byte) = rest.byte().filter(|&byte| byte != b'\n') {
        match byte {
            _ if is_comment => continue,
            b'#' | b';' if !is_quoted => is_comment = true,
            _ if !has_begun => has_begun = byte == b'=',
            b' ' | b'\t' | b'\r' if !is_quoted => {
                value.extend((!value.is_empty()).then_some(byte));
                continue;
            }
            b'"' => is_quoted = !is_quoted,
            b'\\' => match rest.byte() {
                Some(b'\r') => drop(rest.byte()),
                Some(b'\n') | None => {}
                Some(b'n') => value.push(b'\n'),
                Some(b't') => value.push(b'\t'),
                Some(b'b') => value.push(0x08),
                Some(other) => value.push(other),
            },
            _ => value.push(byte),
        }
        if !is_comment {
            solid = value.len();
        }
    }
    value.truncate(solid);
    has_begun.then_some(value)
}
