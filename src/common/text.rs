//! Text for people. Bytes from a run pass through here, so that they stay text.

use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

/// Whether a terminal would act on this character, hide it, or reorder the text around it.
pub fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{ad}' | '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}'
            | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}'
            | '\u{e0000}'..='\u{e007f}')
}

/// Untrusted bytes as one line of text, from which the bytes can be told.
pub fn escape(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                '\\' => text.push_str("\\\\"),
                '\n' => text.push_str("\\n"),
                '\r' => text.push_str("\\r"),
                '\t' => text.push_str("\\t"),
                c if is_unprintable(c) => {
                    push_hex(&mut text, c.encode_utf8(&mut [0; 4]).as_bytes())
                }
                c => text.push(c),
            }
        }
        push_hex(&mut text, chunk.invalid());
    }
    text
}

fn push_hex(text: &mut String, bytes: &[u8]) {
    for byte in bytes {
        let _ = write!(text, "\\x{byte:02x}");
    }
}

/// A path or name, escaped.
pub fn show(name: impl AsRef<OsStr>) -> String {
    escape(name.as_ref().as_bytes())
}

/// A word that can be pasted into a shell.
pub fn quote(word: impl AsRef<OsStr>) -> String {
    let bytes = word.as_ref().as_bytes();
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-./:@%+=,".contains(byte);
    match str::from_utf8(bytes) {
        Ok(text) if !bytes.is_empty() && bytes.iter().all(is_plain) => text.to_owned(),
        Ok(text) if !text.chars().any(is_unprintable) => {
            format!("'{}'", text.replace('\'', "'\\''"))
        }
        _ => format!("$'{}'", escape(bytes).replace('\'', "\\'")),
    }
}

/// A command line that can be pasted into a shell.
pub fn command_line(words: &[impl AsRef<OsStr>]) -> String {
    words.iter().map(quote).collect::<Vec<_>>().join(" ")
}

/// `1 file`, `2 files`.
pub fn count(number: usize, noun: &str) -> String {
    let stem = noun
        .strip_suffix('y')
        .filter(|it| !it.ends_with(['a', 'e', 'o', 'u']));
    match (number, stem) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) => format!("{number} {stem}ies"),
        _ if noun.ends_with(['x', 's']) => format!("{number} {noun}es"),
        _ => format!("{number} {noun}s"),
    }
}

/// `a, b and 3 more`: the first `most` of the names.
pub fn some_of(names: impl ExactSizeIterator<Item = String>, most: usize) -> String {
    let rest = names.len().saturating_sub(most);
    let named = names.take(most).collect::<Vec<_>>().join(", ");
    match rest {
        0 => named,
        _ => format!("{named} and {rest} more"),
    }
}

/// `512 B`, `1.5 MiB`.
pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string()
}

/// `40 seconds`, `3 days`.
pub fn age(duration: Duration) -> String {
    let seconds = duration.as_secs() as usize;
    match seconds {
        0..120 => count(seconds, "second"),
        120..7200 => count(seconds / 60, "minute"),
        7200..172_800 => count(seconds / 3600, "hour"),
        _ => count(seconds / 86_400, "day"),
    }
}

/// A path as a word of a command that is typed in `cwd`.
pub fn argument(path: &Path, cwd: &Path) -> String {
    let starts_badly = |rest: &Path| matches!(rest.as_os_str().as_encoded_bytes(), [] | [b'-', ..]);
    match path.strip_prefix(cwd) {
        Ok(rest) if starts_badly(rest) => quote(Path::new(".").join(rest)),
        Ok(rest) => quote(rest),
        Err(_) => quote(path),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaping_leaves_only_printable_text() {
        assert_eq!(escape(b"a\n\x1b[2J\xff\\"), r"a\n\x1b[2J\xff\\");
        assert_eq!(escape("é\u{202e}".as_bytes()), r"é\xe2\x80\xae");
    }

    #[test]
    fn a_shell_reads_quoted_words_back() {
        let words: [&[u8]; 6] = [b"", b"a b", b"it's $HOME", b"\x1b'\\\n", b"\xffa", b"~/*"];
        for word in words {
            let script = format!("printf %s {}", quote(OsStr::from_bytes(word)));
            let output = std::process::Command::new("bash")
                .args(["-c", &script])
                .output()
                .unwrap();
            assert_eq!(output.stdout, word, "{script}");
        }
    }
}
