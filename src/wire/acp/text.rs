//! The strings of a message: making them Unicode, and rewriting the paths in them.

use std::borrow::Cow;

use serde_json::Value;

/// Gives a string's new text, if it is to change.
pub type Rewrite<'a> = &'a dyn Fn(&str) -> Option<String>;

/// A peer must get its ids back as they were, and base64 can look like a path.
const OPAQUE: [&str; 5] = ["id", "requestId", "method", "data", "blob"];
const ESCAPE_LENGTH: usize = r"\u0000".len();

/// The line with U+FFFD for whatever is no character. JavaScript writes half a surrogate pair when
/// it cuts a string inside an emoji, and parsers differ on what that means.
pub fn well_formed(line: &[u8]) -> Cow<'_, str> {
    let (mut text, mut at) = (String::from_utf8_lossy(line), 0);
    let next_escape = |text: &str, at| memchr::memchr(b'\\', text.as_bytes().get(at..)?);
    while let Some(distance) = next_escape(&text, at) {
        at += distance;
        at += match (unit_at(&text, at), unit_at(&text, at + ESCAPE_LENGTH)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => 2 * ESCAPE_LENGTH,
            (Some(0xd800..0xe000), _) => {
                (text.to_mut()).replace_range(at..at + ESCAPE_LENGTH, r"\ufffd");
                ESCAPE_LENGTH
            }
            _ => 2,
        };
    }
    text
}

fn unit_at(text: &str, at: usize) -> Option<u16> {
    let digits = text.get(at..at + ESCAPE_LENGTH)?.strip_prefix(r"\u")?;
    u16::from_str_radix(digits, 16).ok()
}

/// Says whether anything changed. The parser bounds the depth.
pub fn rewrite_strings(value: &mut Value, rewrite: Rewrite) -> bool {
    let each = |changed, value| rewrite_strings(value, rewrite) | changed;
    match value {
        Value::String(text) => rewrite(text).map(|new| *text = new).is_some(),
        Value::Array(items) => items.iter_mut().fold(false, each),
        Value::Object(fields) => (fields.iter_mut())
            .filter(|(key, value)| !(value.is_string() && OPAQUE.contains(&key.as_str())))
            .map(|(_, value)| value)
            .fold(false, each),
        _ => false,
    }
}
