//! Values in a configuration file, by the syntax in git-config(1).

use super::Cursor;

/// Every value of `key`, a lower-case `section.name`, in the order of the file. Includes are not
/// followed, and a conditional one counts as `include.path`.
pub fn config_values(text: &[u8], key: &str) -> Vec<Vec<u8>> {
    let mut rest = Cursor(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text));
    let mut values = Vec::new();
    let mut name_here = None;
    loop {
        rest.0 = rest.0.trim_ascii_start();
        match rest.0.first() {
            None => return values,
            Some(b'[') => name_here = key.strip_prefix(&section(&mut rest)),
            Some(_) => {
                let name = word(&mut rest);
                let value = value(&mut rest);
                if name_here == Some(&name) {
                    values.push(value);
                }
            }
        }
    }
}

/// Reads a header, and returns what the keys beneath it start with.
fn section(rest: &mut Cursor) -> String {
    rest.byte();
    let name = word(rest);
    let (mut has_subsection, mut is_quoted) = (false, false);
    while let Some(byte) = rest
        .byte()
        .filter(|&byte| byte != b'\n' && (is_quoted || byte != b']'))
    {
        has_subsection = true;
        match byte {
            b'"' => is_quoted = !is_quoted,
            b'\\' => drop(rest.byte()),
            _ => {}
        }
    }
    match name.as_str() {
        "includeif" => "include.".to_owned(),
        _ if has_subsection => format!("{name}.*."),
        _ => format!("{name}."),
    }
}

fn word(rest: &mut Cursor) -> String {
    let is_part = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b'-';
    let length = rest.0.iter().take_while(is_part).count();
    String::from_utf8_lossy(rest.take(length).unwrap_or_default()).to_ascii_lowercase()
}

/// Reads to the end of the line, and of any lines that continue it.
fn value(rest: &mut Cursor) -> Vec<u8> {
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
    value
}
