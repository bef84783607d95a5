//! Reading a toolchain file of the user's.

use toml_edit::{Document, Item, Key};

use super::{Source, check_version, entries, table, values};
use crate::common::error::Result;
use crate::policy::toolchain::Toolchain;
use crate::policy::words;

const KEYS: [&str; 16] = [
    "version",
    "when",
    "pass",
    "options",
    "search",
    "read",
    "programs",
    "cache",
    "keep",
    "settings",
    "path",
    "temporary",
    "incidental",
    "set",
    "default",
    "append",
];

type Check = fn(&str) -> Result<(), String>;

/// Its strings last as long as the process, like those of the built-in ones.
pub fn parse_toolchain(source: &Source) -> Result<Toolchain> {
    let document = Document::parse(source.text()).map_err(|error| source.syntax_error(&error))?;
    let mut it = Toolchain::EMPTY;
    for (key, item) in entries(document.as_table()) {
        let list = |check| list(source, item, check);
        match key.get() {
            "version" => check_version(source, item)?,
            "when" => it.when = list(|_| Ok(()))?,
            "pass" => it.pass = list(variable)?,
            "options" => it.options = list(variable)?,
            "search" => it.search = list(assignable)?,
            "read" => it.read = list(place)?,
            "programs" => it.programs = list(place)?,
            "cache" => it.cache = list(place)?,
            "keep" => it.keep = list(place)?,
            "settings" => it.settings = list(|text| place(text.trim_start_matches('.')))?,
            "path" => it.path = list(place)?,
            "temporary" => it.temporary = list(place)?,
            "incidental" => it.incidental = list(|text| place(&text.replace('{', "")))?,
            "set" => it.set = pairs(source, key, item, assignable)?,
            "default" => it.default = pairs(source, key, item, assignable)?,
            "append" => {
                let files = entries(table(source, key, item)?).map(|(file, item)| {
                    let lines = pairs(source, file, item, |_| Ok(()))?;
                    Ok((checked_key(source, file, place)?, lines))
                });
                it.append = files.collect::<Result<Vec<_>>>()?.leak();
            }
            other => {
                let known = KEYS.into_iter().map(str::to_owned);
                return Err(source.unknown_key(key.span(), other, known));
            }
        }
    }
    Ok(it)
}

fn list(source: &Source, item: &Item, check: Check) -> Result<&'static [&'static str]> {
    let texts = values::texts(source, item)?.into_iter().map(|text| {
        check(text.trim()).map_err(|why| source.error(item.span(), &why))?;
        Ok(text.leak().trim())
    });
    Ok(texts.collect::<Result<Vec<_>>>()?.leak())
}

fn pairs(
    source: &Source,
    key: &Key,
    item: &Item,
    check: Check,
) -> Result<&'static [(&'static str, &'static str)]> {
    let pairs = entries(table(source, key, item)?).map(|(name, item)| {
        match list(source, item, without_nul)? {
            [value] if !item.is_array() => Ok((checked_key(source, name, check)?, *value)),
            _ => Err(source.error(item.span(), "expected a single value")),
        }
    });
    Ok(pairs.collect::<Result<Vec<_>>>()?.leak())
}

fn checked_key(source: &Source, key: &Key, check: Check) -> Result<&'static str> {
    check(key.get()).map_err(|why| source.error(key.span(), &why))?;
    Ok(key.get().to_owned().leak())
}

fn variable(text: &str) -> Result<(), String> {
    words::variable_pattern(text).map(drop)
}

fn assignable(name: &str) -> Result<(), String> {
    words::assignment(name, "".as_ref()).map(drop)
}

fn without_nul(text: &str) -> Result<(), String> {
    match text.contains('\0') {
        true => Err("a value cannot hold a NUL".into()),
        false => Ok(()),
    }
}

fn place(text: &str) -> Result<(), String> {
    let is_anchored = |path: &str| path.starts_with(['/', '$', '{']) || path.starts_with("~/");
    match text.split(" or ").all(is_anchored) {
        true => without_nul(text),
        false => Err("expected a path that begins with /, ~/, a $VARIABLE or a {setting}".into()),
    }
}
