//! A key and a value on each line, separated by `=`, `:` or a space.

use super::{Scrubbed, is_left_out};
use crate::policy::credentials::{is_credential_name, without_passwords};

pub fn scrub(text: &str, scrubbed: &mut Scrubbed) -> String {
    let mut copy = String::new();
    // pip lets a value go on over lines that are indented further than its key.
    let mut dropped_at = None;
    let mut open_key = (String::new(), 0);
    for line in text.lines().map(without_passwords) {
        let content = line.trim();
        let indent = line.len() - line.trim_start().len();
        if content.starts_with(['#', ';']) || dropped_at.is_some_and(|above| indent > above) {
            continue;
        }
        let (key, value) = split(content);
        // npm's key may be a registry's URL, with the real key after its last slash.
        let is_credential = is_left_out(key.rsplit('/').next().unwrap_or_default())
            || key.starts_with("//") && is_credential_name(key);
        let is_harmless = !is_credential
            && scrubbed.admit(key, value).is_some()
            && scrubbed.admit("", key).is_some();
        dropped_at = (!is_harmless).then_some(indent);
        if is_harmless {
            copy.extend([&line, "\n"]);
            if indent > open_key.1 && !content.contains('=') {
                scrubbed.admit(&open_key.0, content);
            } else if !content.is_empty() {
                open_key = (key.to_owned(), indent);
            }
        }
    }
    copy
}

fn split(line: &str) -> (&str, &str) {
    let is_separator = |c: char| c == '=' || c.is_whitespace();
    let (key, value) = line.split_once(is_separator).unwrap_or((line, ""));
    let (key, value) = match key.split_once(':') {
        Some((word, _)) if !word.contains(['@', '/']) => (word, &line[word.len() + 1..]),
        _ => (key, value),
    };
    let value = value.trim_start_matches(|c| is_separator(c) || c == ':');
    (key.trim_matches('"'), value.trim_matches(['"', '\'']))
}
