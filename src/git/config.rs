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

/// Every value of `key`, a lower-case `section.name`, in the order of the file. Includes are not
/// followed, and a conditional one counts as `include.path`.
pub fn config_values(text: &[u8], key: &str) -> Vec<Vec<u8>> {
    let has_key = |entry: &ConfigEntry| {
        let name = match (entry.section.as_str(), &entry.subsection) {
            ("includeif", _) => key.strip_prefix("include."),
            (section, None) => key.strip_prefix(&format!("{section}.")),
            (section, Some(_)) => key.strip_prefix(&format!("{section}.*.")),
        };
        name == Some(&entry.name)
    };
    let entries = config_entries(text).filter(has_key);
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
            b'"' => is_quoted = !is_quoted,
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
