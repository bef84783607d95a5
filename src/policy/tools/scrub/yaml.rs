//! YAML, for conda, Yarn and pnpm.

use yaml_rust2::{Yaml, YamlEmitter, YamlLoader};

use super::{Scrubbed, is_left_out};

pub fn scrub(text: &str, scrubbed: &mut Scrubbed) -> Option<String> {
    let document = YamlLoader::load_from_str(text).ok()?.into_iter().next()?;
    let mut copy = String::new();
    (YamlEmitter::new(&mut copy).dump(&value("", document, scrubbed)?)).ok()?;
    Some(copy + "\n")
}

fn value(key: &str, old: Yaml, scrubbed: &mut Scrubbed) -> Option<Yaml> {
    match old {
        Yaml::Hash(entries) => {
            let kept = entries.into_iter().filter_map(|(key, old)| {
                let name = key.as_str().unwrap_or_default();
                // A registry's URL is a key too, whatever words are in it.
                let is_harmless = name.contains("//") && old.is_hash() || !is_left_out(name);
                let name = scrubbed
                    .admit("", name)
                    .filter(|it| is_harmless && it == name)?;
                Some((key, value(&name, old, scrubbed)?))
            });
            Some(Yaml::Hash(kept.collect()))
        }
        Yaml::Array(items) => {
            let kept = items.into_iter().filter_map(|it| value(key, it, scrubbed));
            Some(Yaml::Array(kept.collect()))
        }
        Yaml::String(text) => scrubbed.admit(key, &text).map(Yaml::String),
        other => Some(other),
    }
}
