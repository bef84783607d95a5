//! The fields of a login file, and what may take their place.

use std::collections::BTreeMap;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use crate::policy::agent_spec::LoginSpec;
use crate::policy::document::{self, Field, Keys};

const LONGEST_TOKEN: usize = 16 << 10;

pub type Table<'d> = Vec<(Keys, &'d Value)>;

impl LoginSpec {
    pub fn parse(&self, bytes: &[u8]) -> Option<Value> {
        document::parse(self.file.as_ref(), bytes)
    }

    /// Agents leave the file behind at a logout, and keep other things in it.
    pub fn holds_login(&self, bytes: &[u8]) -> bool {
        let is_json = Path::extension(self.file.as_ref()).is_some_and(|it| it == "json");
        let proof = if self.proof.is_empty() {
            &self.fields
        } else {
            &self.proof
        };
        match self.parse(bytes) {
            Some(file) if proof.is_empty() => file != json!({}),
            Some(file) => select(proof, &file).any(|(_, value)| is_set(value)),
            None => proof.is_empty() && !is_json && !bytes.trim_ascii().is_empty(),
        }
    }

    /// The tokens that a file has, by the table that they are in.
    pub fn tables<'d>(&self, file: &'d Value) -> BTreeMap<String, Table<'d>> {
        let mut tables = BTreeMap::<_, Vec<_>>::new();
        for (keys, value) in select(&self.fields, file) {
            let name = keys[..keys.len() - 1].join("/");
            tables.entry(name).or_default().push((keys, value));
        }
        tables
    }

    /// Copies every field that the profile names, and that `to` has no value for.
    pub fn fill(&self, to: &mut Value, from: &Value) {
        for fields in [&self.fields, &self.identity, &self.details] {
            for (keys, value) in select(fields, from) {
                if !document::get(to, &keys).is_some_and(is_set) {
                    *document::entry(to, &keys) = value.clone();
                }
            }
        }
    }

    /// The fields that the profile names, less the tables that the host has tokens in.
    pub fn made_inside(&self, inside: &Value, host: &Value) -> Value {
        let mut login = json!({});
        self.fill(&mut login, inside);
        for (keys, _) in select(&self.fields, host).filter(|(_, value)| is_set(value)) {
            document::remove(&mut login, &keys[..keys.len() - 1]);
        }
        login
    }

    /// As far as the files tell: an opaque token names nobody.
    pub fn is_same_account(&self, old: &Value, new: &Value) -> bool {
        let offered = |keys: &Keys| document::get(new, keys).filter(|value| is_set(value));
        let mut names = select(&self.identity, old).filter(|(_, value)| is_set(value));
        let mut subjects =
            select(&self.fields, old).filter_map(|(keys, token)| Some((keys, subject_of(token)?)));
        names.all(|(keys, name)| offered(&keys).is_none_or(|new| new == name))
            && subjects.all(|(keys, subject)| {
                offered(&keys).is_none_or(|new| subject_of(new) == Some(subject))
            })
    }
}

/// The new values for a table, or `None` if one is unfit: half a login is worse than a stale one.
/// A refresh need not repeat every field.
pub fn refreshed<'d>(table: &Table, inside: &'d Value) -> Option<Table<'d>> {
    let offered = table.iter().filter_map(|(keys, old)| {
        let new = document::get(inside, keys).filter(|new| !new.is_null())?;
        Some(may_replace(old, new).then(|| (keys.clone(), new)))
    });
    offered.collect()
}

fn select<'d>(fields: &[Field], file: &'d Value) -> impl Iterator<Item = (Keys, &'d Value)> {
    (fields.iter()).flat_map(|field| field.select(file, "".as_ref()))
}

fn is_set(value: &Value) -> bool {
    !value.is_null() && value != ""
}

/// Whom a JWT says that it is for. Its signature is not checked.
fn subject_of(token: &Value) -> Option<Value> {
    let claims = token.as_str()?.split('.').nth(1)?.trim_end_matches('=');
    let mut claims: Value = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(claims).ok()?).ok()?;
    claims.get_mut("sub").map(Value::take)
}

/// A token gives way only to a token, and a time to a time.
fn may_replace(old: &Value, new: &Value) -> bool {
    let is_token_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~+/=:".contains(&byte);
    match (old, new) {
        _ if old == new => true,
        (Value::String(_) | Value::Null, Value::String(text)) => {
            (1..=LONGEST_TOKEN).contains(&text.len()) && text.bytes().all(is_token_byte)
        }
        (Value::Number(_) | Value::Null, Value::Number(_)) => true,
        _ => false,
    }
}
