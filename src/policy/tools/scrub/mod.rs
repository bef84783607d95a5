//! A tool's settings without the credentials in them. Comments go too: old tokens end up there.
//! A file that cannot be parsed comes out empty, since its tool could not read it either.

mod lines;
mod toml;
mod xml;
mod yaml;

use std::path::Path;

use crate::policy::credentials::{holds_credential, is_credential_name, without_passwords};

#[derive(Default)]
pub struct Scrubbed {
    pub text: String,
    /// Each string that stayed, with the key nearest to it as `plain_key` has it.
    pub values: Vec<(String, String)>,
}

pub fn settings(path: &Path, text: &str) -> Scrubbed {
    let mut scrubbed = Scrubbed::default();
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let copy = match name.rsplit('.').next().unwrap_or_default() {
        "toml" => toml::scrub(text, &mut scrubbed),
        "xml" => xml::scrub(text, &mut scrubbed),
        "yaml" | "yml" | "condarc" | "mambarc" => yaml::scrub(text, &mut scrubbed),
        _ => Some(lines::scrub(text, &mut scrubbed)),
    };
    if copy.is_none() {
        log::debug!("{name:?} cannot be parsed, so the run's copy is empty");
    }
    scrubbed.text = copy.unwrap_or_default();
    scrubbed
}

/// In lower case, and without what joins its words.
pub fn plain_key(key: &str) -> String {
    let letters = key.chars().filter(char::is_ascii_alphanumeric);
    letters.map(|c| c.to_ascii_lowercase()).collect()
}

impl Scrubbed {
    /// A string as the run may have it, if it may.
    fn admit(&mut self, key: &str, value: &str) -> Option<String> {
        let value = without_passwords(value);
        // conda's channels have their token in the path.
        let has_token = holds_credential(&value) || value.contains("://") && value.contains("/t/");
        (!has_token).then(|| {
            self.values.push((plain_key(key), value.to_string()));
            value.into_owned()
        })
    }
}

/// A proxy's address may hold a password in any form, and a run's way out is the gateway. Go's
/// "proxy" is a registry.
fn is_left_out(key: &str) -> bool {
    let lower = key.trim().to_ascii_lowercase();
    let is_registry = matches!(&*lower, "goproxy" | "gonoproxy") || lower.ends_with(":registry");
    is_credential_name(key) || lower.contains("proxy") && !is_registry
}

#[cfg(test)]
mod tests;
