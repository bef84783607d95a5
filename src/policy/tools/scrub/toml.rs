//! TOML, for cargo, uv, Bun, Poetry and mise.

use toml_edit::{Array, DocumentMut, InlineTable, Value};

use super::{Scrubbed, is_left_out};
use crate::policy::credentials::is_credential_name;

pub fn scrub(text: &str, scrubbed: &mut Scrubbed) -> Option<String> {
    let document: DocumentMut = text.parse().ok()?;
    let mut top = document.into_table().into_inline_table();
    // Deeper down, a table is named by the user, after a registry or a source.
    top.retain(|key, _| !is_credential_name(key));
    Some(DocumentMut::from(table(&top, scrubbed).into_table()).to_string())
}

fn table(table: &InlineTable, scrubbed: &mut Scrubbed) -> InlineTable {
    (table.iter())
        .filter(|(key, it)| it.is_inline_table() || !is_left_out(key))
        .filter_map(|(key, it)| Some((key, value(key, it, scrubbed)?)))
        .collect()
}

fn value(key: &str, old: &Value, scrubbed: &mut Scrubbed) -> Option<Value> {
    match old {
        Value::InlineTable(inner) => Some(table(inner, scrubbed).into()),
        Value::Array(values) => {
            let kept = values.iter().filter_map(|it| value(key, it, scrubbed));
            Some(kept.collect::<Array>().into())
        }
        Value::String(text) => scrubbed.admit(key, text.value()).map(Value::from),
        other => {
            let mut bare = other.clone();
            bare.decor_mut().clear();
            Some(bare)
        }
    }
}
