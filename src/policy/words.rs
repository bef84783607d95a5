//! Settings that flags and files spell alike.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::setting::Setting;
use super::spelling::Anchors;

/// `HOST:INSIDE`.
pub fn state(written: &OsStr, anchors: Anchors) -> Result<Setting, String> {
    let bytes = written.as_bytes();
    // The host's path may hold a colon; the one inside begins at a known place.
    let begins_inside = |pair: &[u8]| matches!(pair, [b':', b'/' | b'~' | b'$']);
    let colon = (bytes.windows(2).rposition(begins_inside))
        .ok_or("expected HOST:INSIDE with an absolute INSIDE, such as ~/tool-state:~/.tool")?;
    Ok(Setting::State {
        host: anchors.expand(OsStr::from_bytes(&bytes[..colon]))?,
        inside: anchors.expand(OsStr::from_bytes(&bytes[colon + 1..]))?,
    })
}

/// `NAME`, `PREFIX*` or `NAME=VALUE`.
pub fn variable(written: &OsStr) -> Result<Setting, String> {
    let bytes = written.as_bytes();
    match bytes.iter().position(|&byte| byte == b'=') {
        Some(end) => assignment(
            &String::from_utf8_lossy(&bytes[..end]),
            OsStr::from_bytes(&bytes[end + 1..]),
        ),
        None => variable_pattern(&written.to_string_lossy()).map(Setting::PassVariable),
    }
}

pub fn assignment(name: &str, value: &OsStr) -> Result<Setting, String> {
    if value.as_bytes().contains(&0) {
        return Err("a variable's value cannot hold a NUL".into());
    }
    Ok(Setting::SetVariable(variable_name(name)?, value.to_owned()))
}

pub fn variable_pattern(written: &str) -> Result<String, String> {
    variable_name(written.strip_suffix('*').unwrap_or(written))?;
    Ok(written.to_owned())
}

pub fn variable_name(name: &str) -> Result<String, String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    if name.is_empty() || !name.chars().all(is_allowed) {
        return Err("expected a variable's name, such as GITHUB_TOKEN, with no `$`".into());
    }
    Ok(name.to_owned())
}

/// A program's name or path.
pub fn program(written: &str, anchors: Anchors) -> Result<String, String> {
    let written = written.trim();
    if written.contains('/') && (anchors.expand(written)?.exists() || !written.contains(' ')) {
        return Ok(anchors.expand(written)?.to_string_lossy().into_owned());
    }
    match <[String; 1]>::try_from(command(written, anchors)?) {
        Ok([program]) => Ok(program),
        Err(_) => Err(
            "a denial covers every use of a program; to be asked about some of its uses, \
                       give this to `--ask-exec` or `exec.ask`"
                .into(),
        ),
    }
}

/// A program and its leading arguments, split as a shell would.
pub fn command(written: &str, anchors: Anchors) -> Result<Vec<String>, String> {
    let mut words = shlex::split(written).ok_or("a quote is not closed")?;
    let first = words
        .first_mut()
        .filter(|first| !first.is_empty() && !written.contains('\0'));
    let first = first.ok_or("expected a program's name")?;
    if first.contains('/') {
        *first = anchors.expand(&*first)?.to_string_lossy().into_owned();
    }
    Ok(words)
}
