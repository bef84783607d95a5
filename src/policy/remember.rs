//! The answer "always": a rule for one project, added to the user's own config.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use toml_edit::{Array, DocumentMut, Item, Table, TableLike, Value};

use super::file::{self, Role, Source};
use super::sources::config_file;
use super::spelling::Anchors;
use crate::common::atomic::Draft;
use crate::common::dirs::{self, Dirs, resolve_existing};
use crate::common::error::{Context, Error, Result};
use crate::common::text::show;
use crate::wire::rules::{HostRule, Publish};

#[derive(Clone, Debug)]
pub enum Remembered {
    Read(PathBuf),
    Staged(PathBuf),
    Host(HostRule),
    Publish(Publish),
    /// A program and its leading arguments.
    Exec(Vec<String>),
}

/// Leaves the file's comments and layout as they are, and the file itself if it has a mistake.
pub fn remember(dirs: &Dirs, project: &Path, what: Remembered) -> Result<()> {
    let (section, key, value) = match what {
        Remembered::Read(path) => ("files", "read", text_of(&path)?),
        Remembered::Staged(path) => ("files", "allow", text_of(&path)?),
        Remembered::Host(rule) => ("network", "allow", rule.to_string()),
        Remembered::Publish(ports) => ("network", "publish", ports.to_string()),
        Remembered::Exec(words) => {
            let line = shlex::try_join(words.iter().map(String::as_str));
            (
                "exec",
                "allow",
                line.map_err(|_| Error::new("cannot remember a command with a NUL"))?,
            )
        }
    };
    dirs::create_private(&dirs.config)?;
    let _lock = File::open(&dirs.config)
        .and_then(|directory| directory.lock().map(|()| directory))
        .with_context(|| format!("cannot lock {}", show(&dirs.config)))?;
    // Dotfile managers make the config a symlink, which must stay one.
    let path = resolve_existing(&config_file(dirs));
    let anchors = Anchors {
        home: &dirs.home,
        base: project,
    };
    let old = Source::read(&path)?.unwrap_or_else(|| Source::decode(&path, b""));
    file::parse(&old, Role::Config, anchors)?;
    let unwritable = || Error::new(format!("cannot add a rule to {}", show(&path)));
    let mut document: DocumentMut = old.text().parse().map_err(|_| unwritable())?;
    let was_empty = document.is_empty();
    let tables = ["projects", &text_of(project)?, section];
    append(document.as_table_mut(), &tables, key, value).ok_or_else(unwritable)?;
    let mut new = String::new();
    // In a file of comments alone, they all count as its end, and would move below the rule.
    if was_empty && !old.text().trim().is_empty() {
        document.set_trailing("");
        new = format!("{}\n\n", old.text().trim_end());
    }
    new.push_str(&document.to_string());
    file::parse(
        &Source::decode(&path, new.as_bytes()),
        Role::Config,
        anchors,
    )?;
    replace(&path, &new).with_context(|| format!("cannot write {}", show(&path)))
}

/// A policy file is UTF-8, and blanks around a value are dropped from it.
fn text_of(path: &Path) -> Result<String> {
    let text = path.to_str().filter(|text| text.trim() == *text);
    text.map(str::to_owned).ok_or_else(|| {
        Error::new(format!(
            "cannot write the path {} in a policy file",
            show(path)
        ))
    })
}

fn append(mut table: &mut dyn TableLike, tables: &[&str], key: &str, value: String) -> Option<()> {
    let mut is_inline = false;
    for name in tables {
        let mut fresh = Table::new();
        fresh.set_implicit(true);
        let fresh = if is_inline {
            fresh.into_inline_table().into()
        } else {
            Item::Table(fresh)
        };
        let item = table.entry(name).or_insert(fresh);
        is_inline = item.is_inline_table();
        table = item.as_table_like_mut()?;
    }
    let item = table.entry(key).or_insert(Array::new().into());
    if let Some(single) = item.as_value().filter(|value| !value.is_array()) {
        let mut list = Value::Array(Array::from_iter([single.clone().decorated("", "")]));
        *list.decor_mut() = single.decor().clone();
        *item = list.into();
    }
    let list = item.as_array_mut()?;
    if !list.iter().any(|known| known.as_str() == Some(&value)) {
        list.push(value);
    }
    Some(())
}

fn replace(path: &Path, text: &str) -> std::io::Result<()> {
    let draft = Draft::with(path, text.as_bytes())?;
    if let Ok(metadata) = fs::metadata(path) {
        draft.file().set_permissions(metadata.permissions())?;
    }
    draft.synced()?.publish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_are_added_once_and_comments_stay() {
        let home = tempfile::tempdir().unwrap();
        let dirs = Dirs {
            home: home.path().into(),
            config: home.path().into(),
            state: home.path().join("state"),
            memory: None,
            copies: home.path().join("copies"),
        };
        let before = "# Mine.\n[projects.\"/p\".files]\nread = \"/a\" # why\n";
        fs::write(config_file(&dirs), before).unwrap();
        for what in [
            Remembered::Read("/b".into()),
            Remembered::Read("/b".into()),
            Remembered::Exec(vec!["sh".into(), "a b".into()]),
        ] {
            remember(&dirs, "/p".as_ref(), what).unwrap();
        }
        assert_eq!(
            fs::read_to_string(config_file(&dirs)).unwrap(),
            "# Mine.\n[projects.\"/p\".files]\nread = [\"/a\", \"/b\"] # why\n\n\
             [projects.\"/p\".exec]\nallow = [\"sh 'a b'\"]\n"
        );
        fs::write(config_file(&dirs), "# Mine.").unwrap();
        remember(&dirs, "/p".as_ref(), Remembered::Read("/b".into())).unwrap();
        assert_eq!(
            fs::read_to_string(config_file(&dirs)).unwrap(),
            "# Mine.\n\n[projects.\"/p\".files]\nread = [\"/b\"]\n"
        );
    }
}
