//! A tool's settings without the credentials in them. Comments go too: old tokens end up there.

use std::path::Path;

use toml_edit::{Array, DocumentMut, InlineTable, Value};

use crate::policy::credentials::{holds_credential, is_credential_name, without_passwords};

pub fn settings(path: &Path, text: &str) -> String {
    if path
        .extension()
        .is_some_and(|extension| extension == "toml")
    {
        toml(text)
    } else {
        lines(text)
    }
}

/// A proxy's address may hold a password in any form, and a run's way out is the gateway. Go's
/// "proxy" is a registry.
fn is_left_out(key: &str) -> bool {
    let lower = key.trim().to_ascii_lowercase();
    let is_registry = matches!(&*lower, "goproxy" | "gonoproxy") || lower.ends_with(":registry");
    is_credential_name(key) || lower.contains("proxy") && !is_registry
}

/// `key = value`, a line each.
fn lines(text: &str) -> String {
    let is_harmless = |line: &str| {
        let key = line.split('=').next().unwrap_or_default();
        // pip also takes `key: value`.
        let word = line
            .split(':')
            .next()
            .filter(|word| word.len() < key.len() && !word.contains(['@', '/']));
        !line.trim_start().starts_with(['#', ';'])
            && !word.is_some_and(is_left_out)
            && !is_left_out(key.rsplit('/').next().unwrap_or_default())
            && !holds_credential(line)
    };
    let kept = text
        .lines()
        .map(without_passwords)
        .filter(|line| is_harmless(line));
    kept.map(|line| format!("{line}\n")).collect()
}

fn toml(text: &str) -> String {
    if !text.contains('#') && !is_left_out(text) && !holds_credential(text) {
        return text.to_owned();
    }
    // The tool could not read a broken file either.
    let document: DocumentMut = text.parse().unwrap_or_default();
    let table = scrub_table(&document.into_table().into_inline_table());
    DocumentMut::from(table.into_table()).to_string()
}

fn scrub_table(table: &InlineTable) -> InlineTable {
    let harmless = table
        .iter()
        .filter(|(key, value)| value.is_inline_table() || !is_left_out(key));
    harmless
        .filter_map(|(key, value)| Some((key, scrub_value(value)?)))
        .collect()
}

fn scrub_value(value: &Value) -> Option<Value> {
    match value {
        Value::InlineTable(table) => Some(scrub_table(table).into()),
        Value::Array(values) => Some(
            values
                .iter()
                .filter_map(scrub_value)
                .collect::<Array>()
                .into(),
        ),
        Value::String(text) => {
            let text = without_passwords(text.value());
            (!holds_credential(&text)).then(|| Value::from(&*text))
        }
        other => {
            let mut bare = other.clone();
            bare.decor_mut().clear();
            Some(bare)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_npmrc_keeps_its_registry() {
        let text = "registry=https://me:pw@r.example/\n//r.example/:_authToken=x\n; _auth=y\n_password=z\n";
        assert_eq!(
            settings(".npmrc".as_ref(), text),
            "registry=https://r.example/\n"
        );
    }

    #[test]
    fn proxies_are_left_out_and_registries_stay() {
        let pip =
            "[global]\nproxy = me:pw@p:8080\nProxy: me:pw@p/\nhttps-proxy=http://p\nretries = 1\n";
        assert_eq!(
            settings("pip.conf".as_ref(), pip),
            "[global]\nretries = 1\n"
        );
        let cargo = "[http]\nproxy = 'me:pw@p:8080'\n[source.proxy]\na = 1\n";
        assert_eq!(
            settings("config.toml".as_ref(), cargo),
            "http = {}\nsource = { proxy = { a = 1 } }\n"
        );
        let kept = "GOPROXY=https://r.example\n@proxy:registry=https://proxy.example\n";
        assert_eq!(settings("env".as_ref(), kept), kept);
    }

    #[test]
    fn toml_is_scrubbed_at_any_depth() {
        let text = "# token = 'old'\n[registries.a]\ntoken = '''\nx'''\njobs = 2 # old\n\
                    [[index]]\nurl = 'https://me:pw@r.example'\n";
        assert_eq!(
            settings("config.toml".as_ref(), text),
            "registries = { a = { jobs = 2 } }\nindex = [{ url = \"https://r.example\" }]\n"
        );
    }
}
