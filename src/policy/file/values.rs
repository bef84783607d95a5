//! From the values in a section to rules.

use std::ops::Range;

use toml_edit::{Item, Key, Value};

use super::keys::Shape::{self, Assignments, List, One, Switch};
use super::keys::{Entry, KEYS, Parse, dotted_keys};
use super::{Source, entries, table};
use crate::common::error::Result;
use crate::policy::spelling::Anchors;
use crate::policy::{Rule, Setting, words};

pub(super) fn read_section(
    source: &Source,
    section: &Key,
    item: &Item,
    anchors: Anchors,
    rules: &mut Vec<Rule>,
) -> Result<()> {
    if !KEYS.iter().any(|known| known.section == section.get()) {
        let sections = KEYS.iter().map(|known| known.section.to_owned());
        let known = sections.chain(dotted_keys().filter(|_| !item.is_table_like()));
        return Err(source.unknown_key(section.span(), section.get(), known));
    }
    for (key, item) in entries(table(source, section, item)?) {
        let dotted = || format!("{}.{}", section.get(), key.get());
        let known = KEYS
            .iter()
            .find(|known| (known.section, known.name) == (section.get(), key.get()));
        let Entry {
            name,
            help,
            example,
            shape,
            ..
        } = known.ok_or_else(|| source.unknown_key(key.span(), &dotted(), dotted_keys()))?;
        for (span, setting) in settings(shape, item, anchors) {
            let span = span.or_else(|| key.span());
            let setting = setting.map_err(|why| {
                source
                    .error(span.clone(), &format!("{}: {why}", dotted()))
                    .hint(format!("{help}, as in `{name} = {example}`"))
            })?;
            rules.push(Rule {
                setting,
                origin: source.origin(span),
            });
        }
    }
    Ok(())
}

type Located = (Option<Range<usize>>, Result<Setting, String>);

fn settings(shape: &Shape, item: &Item, anchors: Anchors) -> Vec<Located> {
    let one = |value: &Value, parse: &Parse| {
        (
            value.span(),
            text(value).and_then(|text| parse(text.trim(), anchors)),
        )
    };
    let mistyped = |expected| vec![(item.span(), Err(format!("expected {expected}")))];
    match (shape, item.as_value()) {
        (List(parse), Some(Value::Array(values))) => {
            values.iter().map(|it| one(it, parse)).collect()
        }
        (List(parse) | One(parse), Some(value)) => vec![one(value, parse)],
        (Switch(setting), Some(Value::Boolean(on))) => vec![(on.span(), Ok(setting(*on.value())))],
        (Assignments, _) if item.is_table_like() => {
            let assign = |(name, item): (&Key, &Item)| {
                let value = item
                    .as_value()
                    .ok_or_else(|| "expected a string".to_owned());
                let value = value.and_then(text);
                (
                    name.span(),
                    value.and_then(|value| words::assignment(name.get(), value.as_ref())),
                )
            };
            item.as_table_like()
                .into_iter()
                .flat_map(entries)
                .map(assign)
                .collect()
        }
        (Assignments, _) => mistyped("a table, as in { NAME = \"value\" }"),
        (Switch(_), _) => mistyped("true or false, with no quotes"),
        (List(_), None) => mistyped("a list"),
        (One(_), None) => mistyped("a single value"),
    }
}

fn text(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) if text.value().contains(char::REPLACEMENT_CHARACTER) => {
            Err("the value is not UTF-8; save the file in that encoding".into())
        }
        Value::String(text) => Ok(text.value().clone()),
        Value::Integer(number) => Ok(number.value().to_string()),
        Value::Float(number) => Ok(number.value().to_string()),
        other => Err(format!(
            "expected a string in quotes, not this {}",
            other.type_name()
        )),
    }
}

/// One string, or a list of them.
pub(super) fn texts(source: &Source, item: &Item) -> Result<Vec<String>> {
    let texts = match item.as_value() {
        Some(Value::Array(values)) => values.iter().map(text).collect(),
        Some(value) => text(value).map(|text| vec![text]),
        None => Err("expected a list".into()),
    };
    texts.map_err(|why| source.error(item.span(), &why))
}
