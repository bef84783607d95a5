//! File names as git spells them.

use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::common::text::is_unprintable;

/// `prefix` and `path`, in C quotes if a byte needs them. As with `core.quotePath=false`,
/// printable UTF-8 stays as it is, so the result is both safe on a terminal and exact.
pub fn quote(prefix: &str, path: &Path) -> String {
    let bytes = path.as_os_str().as_bytes();
    let mut name = String::from(prefix);
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match "\x07\x08\t\n\x0b\x0c\r\"\\".find(c) {
                Some(index) => name.extend(['\\', char::from(b"abtnvfr\"\\"[index])]),
                None if is_unprintable(c) => {
                    push_octal(&mut name, c.encode_utf8(&mut [0; 4]).as_bytes())
                }
                None => name.push(c),
            }
        }
        push_octal(&mut name, chunk.invalid());
    }
    if name.len() == prefix.len() + bytes.len() {
        name
    } else {
        format!("\"{name}\"")
    }
}

fn push_octal(name: &mut String, bytes: &[u8]) {
    for byte in bytes {
        let _ = write!(name, "\\{byte:03o}");
    }
}
