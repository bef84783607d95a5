//! An agent's JSON, TOML and YAML files, and fields in them.

use std::io;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value};
use yaml_rust2::{Yaml, YamlLoader};

/// Keys separated by `/`. `*` stands for every key, and `{project}` for the project's path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Field(String);

/// The keys that lead to one value.
pub type Keys = Vec<String>;

impl Field {
    pub fn keys(&self, project: &Path) -> Keys {
        let key = |key: &str| match key {
            "{project}" => project.to_string_lossy().into_owned(),
            key => key.to_owned(),
        };
        self.0.split('/').map(key).collect()
    }

    /// Every value in a document that the field stands for.
    pub fn select<'a>(&self, document: &'a Value, project: &Path) -> Vec<(Keys, &'a Value)> {
        let mut found = vec![(Vec::new(), document)];
        for wanted in self.keys(project) {
            let children = |(keys, value): (Keys, &'a Value)| {
                let entries = value.as_object().into_iter().flatten();
                let matching = entries.filter(|(key, _)| wanted == "*" || wanted == **key);
                matching.map(move |(key, value)| {
                    ([&keys[..], std::slice::from_ref(key)].concat(), value)
                })
            };
            found = found.into_iter().flat_map(children).collect();
        }
        found
    }
}

pub fn get<'a>(document: &'a Value, keys: &[String]) -> Option<&'a Value> {
    keys.iter().try_fold(document, |value, key| value.get(key))
}

/// The value at `keys`, made along with the tables above it if need be.
pub fn entry<'a>(document: &'a mut Value, keys: &[String]) -> &'a mut Value {
    keys.iter().fold(document, |value, key| {
        if !value.is_object() {
            *value = Map::new().into();
        }
        &mut value[key]
    })
}

/// Sets a value. A list is added to.
pub fn set(document: &mut Value, keys: &[String], value: &Value) {
    match (entry(document, keys), value) {
        (Value::Array(list), Value::Array(more)) => {
            list.retain(|item| !more.contains(item));
            list.extend_from_slice(more);
        }
        (old, _) => *old = value.clone(),
    }
}

pub fn remove(document: &mut Value, keys: &[String]) {
    if let Some((last, parents)) = keys.split_last()
        && let Some(Value::Object(table)) = parents
            .iter()
            .try_fold(document, |value, key| value.get_mut(key))
    {
        table.remove(last);
    }
}

fn is_toml(file: &Path) -> bool {
    file.extension()
        .is_some_and(|extension| extension == "toml")
}

/// `None` unless the bytes are a table in the format that the file's name says.
pub fn parse(file: &Path, bytes: &[u8]) -> Option<Value> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let document = if is_toml(file) {
        toml_edit::de::from_slice(bytes).ok()
    } else {
        // Agents take comments and trailing commas in their JSON.
        let options = jsonc_parser::ParseOptions {
            allow_missing_commas: false,
            ..Default::default()
        };
        let relaxed =
            || jsonc_parser::parse_to_serde_value(str::from_utf8(bytes).ok()?, &options).ok();
        serde_json::from_slice(bytes).ok().or_else(relaxed)
    };
    document.filter(Value::is_object)
}

/// The same for a file of the host's, which may also be YAML. No run's file is parsed as that,
/// since its aliases can grow without bound.
pub fn parse_hosts(file: &Path, text: &str) -> Option<Value> {
    if !file
        .extension()
        .is_some_and(|it| it == "yaml" || it == "yml")
    {
        return parse(file, text.as_bytes());
    }
    let documents = YamlLoader::load_from_str(text).ok()?;
    documents.into_iter().next().map(from_yaml)
}

/// YAML is only searched for strings, and never written. So a list becomes a table of its
/// positions, which `*` matches.
fn from_yaml(yaml: Yaml) -> Value {
    match yaml {
        Yaml::String(text) => text.into(),
        Yaml::Array(items) => (items.into_iter().enumerate())
            .map(|(position, item)| (position.to_string(), from_yaml(item)))
            .collect(),
        Yaml::Hash(entries) => (entries.into_iter())
            .filter_map(|(key, value)| Some((key.into_string()?, from_yaml(value))))
            .collect(),
        _ => Value::Null,
    }
}

pub fn print(file: &Path, document: &Value) -> io::Result<Vec<u8>> {
    if !is_toml(file) {
        return Ok(serde_json::to_vec_pretty(document)?);
    }
    let mut document = document.clone();
    remove_nulls(&mut document);
    let text = toml_edit::ser::to_string_pretty(&document).map_err(io::Error::other)?;
    Ok(text.into_bytes())
}

/// TOML has no null, but its `nan` and `inf` are read as one.
fn remove_nulls(value: &mut Value) {
    let is_kept = |value: &mut Value| {
        remove_nulls(value);
        !value.is_null()
    };
    match value {
        Value::Object(table) => table.retain(|_, value| is_kept(value)),
        Value::Array(list) => list.retain_mut(is_kept),
        _ => {}
    }
}
