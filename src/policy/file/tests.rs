use std::path::Path;

use fastrand::Rng;

use super::*;
use crate::policy::Origin;

fn every_key() -> String {
    let sections = KEYS.chunk_by(|a, b| a.section == b.section).map(|keys| {
        let lines = keys
            .iter()
            .map(|key| format!("{} = {}\n", key.name, key.example));
        format!("[{}]\n{}", keys[0].section, lines.collect::<String>())
    });
    format!("version = 1\n{}", sections.collect::<String>())
}

fn read(bytes: &[u8], role: Role) -> Result<Vec<Rule>> {
    let anchors = Anchors {
        home: "/h".as_ref(),
        base: "/h/app".as_ref(),
    };
    parse(&Source::decode("p.toml".as_ref(), bytes), role, anchors).map(|contents| contents.rules)
}

fn described(bytes: &[u8]) -> Vec<(&'static str, String)> {
    let rules = read(bytes, Role::Config).unwrap();
    rules
        .iter()
        .map(|rule| rule.setting.describe(Path::new("/h")))
        .collect()
}

fn complaint(text: &str) -> String {
    let error = read(text.as_bytes(), Role::Profile).unwrap_err();
    [vec![error.message], error.hints].concat().join("; ")
}

#[test]
fn every_key_is_described_by_its_own_name() {
    let mut keys: Vec<_> = described(every_key().as_bytes())
        .into_iter()
        .map(|(key, _)| key)
        .collect();
    keys.dedup();
    assert_eq!(keys, keys::dotted_keys().collect::<Vec<_>>());
}

#[test]
fn other_spellings_read_as_the_clean_file() {
    let utf16 = format!("\u{feff}{}", every_key())
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let variants: [Vec<u8>; 7] = [
        format!("\u{feff}{}", every_key().replace('\n', "\r\n")).into(),
        every_key().replace('\n', "\r").into(),
        every_key().replace("\"~/", "\"$HOME/").into(),
        every_key().replace("\"~/", "\"${HOME}//").into(),
        every_key()
            .replace("notes\"", "notes/\"")
            .replace(".env\"", ".env/ \"")
            .into(),
        [b"# caf\xe9\n", every_key().as_bytes()].concat(),
        utf16,
    ];
    for variant in variants {
        assert_eq!(described(&variant), described(every_key().as_bytes()));
    }
}

#[test]
fn an_unknown_key_is_named_with_its_line_and_the_nearest() {
    for (text, line, key, nearest) in [
        ("[files]\n\nhdie = []", 3, "files.hdie", "files.hide"),
        ("[netwrok]\nallow = []", 1, "netwrok", "network"),
        ("\nhide = ['x']", 2, "hide", "files.hide"),
        (
            "[network]\nmemory = 1",
            2,
            "network.memory",
            "limits.memory",
        ),
        ("[agent]\ncomands = []", 2, "comands", "commands"),
    ] {
        let expected =
            format!("p.toml:{line}: unknown key `{key}`; the nearest known key is `{nearest}`");
        assert_eq!(complaint(text), expected);
    }
}

#[test]
fn a_bad_value_is_named_with_its_line() {
    assert!(complaint("[files]\nread = [\n'a',\n'$NOPE/b']").starts_with("p.toml:4: files.read: "));
    assert!(complaint("[files]\ngpu = 'yes'").starts_with("p.toml:2: files.gpu: expected true"));
    assert!(complaint("\n[files\n").starts_with("p.toml:2: "));
    assert!(complaint("[files]\ngpu =\u{a0}true").contains("no-break"));
    assert!(complaint("```toml\n[files]").contains("remove the ```"));
}

#[test]
fn a_section_of_the_config_serves_its_project_and_those_beneath() {
    let text = "[projects.'~/app'.files]\nread = 'b'\n[projects.'~/apple'.files]\nread = 'c'\n\
                [projects.'~'.files]\nread = 'a'\n";
    let values: Vec<_> = described(text.as_bytes())
        .into_iter()
        .map(|(_, value)| value)
        .collect();
    assert_eq!(values, ["~/a", "~/app/b"]);
}

fn mutate(rng: &mut Rng, bytes: &mut Vec<u8>) {
    const PIECES: [&str; 20] = [
        "\"",
        "'",
        "[",
        "]",
        "{",
        "}",
        "=",
        ",",
        "\n",
        "\\",
        "~",
        "$",
        "*",
        "/../",
        ":",
        "é",
        "\\u0000",
        "\\u001b",
        "[agent]\n",
        "[projects.\"/\".files]\n",
    ];
    let start = rng.usize(..=bytes.len());
    let end = bytes.len().min(start + rng.usize(..6));
    let replacement = match rng.u8(..4) {
        0 => vec![rng.u8(..)],
        1 => Vec::new(),
        2 => bytes[start..end].repeat(rng.usize(..40)),
        _ => PIECES[rng.usize(..PIECES.len())].into(),
    };
    bytes.splice(start..end, replacement);
}

#[test]
fn a_damaged_file_gives_sound_rules_or_an_error_with_a_line() {
    let mut outcomes = [0; 2];
    for seed in 0..4000 {
        let mut rng = Rng::with_seed(seed);
        let mut bytes = every_key().as_bytes().to_vec();
        (0..rng.u8(1..4)).for_each(|_| mutate(&mut rng, &mut bytes));
        let lines = 1..=1 + bytes.iter().filter(|byte| b"\r\n".contains(byte)).count();
        let outcome = read(
            &bytes,
            [Role::Rules, Role::Config, Role::Profile][rng.usize(..3)],
        );
        outcomes[usize::from(outcome.is_ok())] += 1;
        if let Err(error) = &outcome {
            let line = error
                .message
                .split(':')
                .nth(1)
                .and_then(|line| line.parse().ok());
            assert!(
                line.is_some_and(|line| lines.contains(&line)),
                "seed {seed}: {error}"
            );
        }
        for Rule { setting, origin } in outcome.unwrap_or_default() {
            assert!(matches!(origin, Origin::Line { line, .. } if lines.contains(&line)));
            let (_, value) = setting.describe(Path::new("/h"));
            assert!(!value.contains(char::is_control), "seed {seed}: {value:?}");
            if let crate::policy::Setting::Path(_, path) = setting {
                assert!(path.is_absolute(), "seed {seed}");
            }
        }
    }
    assert!(outcomes.iter().all(|&count| count > 200), "{outcomes:?}");
}

#[test]
fn deep_nesting_is_refused() {
    let text = format!("[files]\nread = {}", "[".repeat(100_000));
    assert!(read(text.as_bytes(), Role::Rules).is_err());
}
