//! Configuration files, with their includes.

use std::ffi::OsString;

use super::*;
use crate::git::effective_config::{MAX_CONFIG, Scope, Sources};

fn config_text(random: &mut Rng, includable: &[&str]) -> String {
    let mut text = pick(random, &["", "\u{feff}", "# note\n"]).to_owned();
    for _ in 0..random.usize(1..5) {
        let end = pick(random, &["\n", "\r\n", " ; note\n", "\n\n"]);
        if !includable.is_empty() && random.bool() {
            let condition = pick(
                random,
                &[
                    "gitdir:~/",
                    "gitdir:./",
                    "gitdir:work/",
                    "gitdir:WORK/",
                    "gitdir/i:WORK/",
                    "gitdir:work",
                    "gitdir:**/w*k/.git",
                    "gitdir:/work/",
                    "onbranch:topic/",
                    "onbranch:topic",
                    "onbranch:t*/o?e",
                    "onbranch:*",
                    "hasconfig:remote.*.url:https://*.test/**",
                    "hasconfig:remote.*.url:ssh://**",
                    "other:x",
                ],
            );
            let header = match random.usize(..3) {
                0 => "[Include]".to_owned(),
                _ => format!("[includeIf \"{condition}\"]"),
            };
            text += &format!("{header} path = {}{end}", pick(random, includable));
            continue;
        }
        text += pick(
            random,
            &[
                "[a]",
                "[A-1]",
                "[a.B]",
                "[a \"B c\"]",
                "[a  \"q\\\"]\\\\\\x\"]",
                "[a \"\"]",
                "[a.b \"C\"]",
            ],
        );
        for _ in 0..random.usize(..4) {
            text += pick(random, &["\n", "\n\t", "\r\n  "]);
            text += pick(random, &["key", "Key-2", "k"]);
            if random.usize(..5) > 0 {
                text += pick(random, &["=", " = ", "\t=\t"]);
                text += &several(
                    random,
                    5,
                    &[
                        "v",
                        "é",
                        " ",
                        "  ",
                        "\"\"",
                        "\" #;\"",
                        "\\\n",
                        "\\\r\n",
                        "\\n",
                        "\\t",
                        "\\\"",
                        "\\\\",
                        "=",
                        "[x]",
                        "\"a\\\nb\"",
                    ],
                );
                text += pick(random, &["", " # \"note", ";note\\"]);
            }
        }
        text += "\n";
    }
    text
}

#[test]
fn the_effective_configuration_is_gits() {
    let place = Repository(tempfile::tempdir().unwrap());
    place.sh(
        "git init -q -b topic/one work; mkdir -p .config/git; cp work/.git/config local
              printf '[remote \"o\"]\\nurl = https://a.test/b/c\\n' >> local",
    );
    let home = place.0.path().canonicalize().unwrap();
    let work_tree = WorkTree::at(&home.join("work")).unwrap();
    for seed in 0..150 {
        let random = &mut Rng::with_seed(seed);
        let outer = ["~/one", "two", "../../one", "absent"];
        for file in [
            "system",
            ".gitconfig",
            ".config/git/config",
            "chosen",
            "work/.git/config.worktree",
        ] {
            fs::write(home.join(file), config_text(random, &outer)).unwrap();
        }
        fs::write(home.join("one"), config_text(random, &["two", "~/two"])).unwrap();
        fs::write(home.join("two"), config_text(random, &[])).unwrap();
        let local = fs::read_to_string(home.join("local")).unwrap()
            + pick(
                random,
                &[
                    "",
                    "[extensions]\nworktreeConfig\n",
                    "[extensions]\nworktreeConfig = off\n",
                ],
            )
            + config_text(random, &outer).trim_start_matches('\u{feff}');
        fs::write(home.join("work/.git/config"), local).unwrap();
        let text = |name: &str| home.join(name).display().to_string();
        let mut variables = vec![
            ("HOME", home.display().to_string()),
            ("GIT_CONFIG_SYSTEM", text("system")),
        ];
        let optional = [
            vec![("GIT_CONFIG_GLOBAL", text("chosen"))],
            vec![("GIT_CONFIG_NOSYSTEM", pick(random, &["1", "false"]).into())],
            vec![("XDG_CONFIG_HOME", text("elsewhere"))],
            vec![(
                "GIT_CONFIG_PARAMETERS",
                "'A.b.C'='it'\\''s' 'a.flag'".into(),
            )],
            vec![
                ("GIT_CONFIG_COUNT", "1".into()),
                ("GIT_CONFIG_KEY_0", "include.path".into()),
                ("GIT_CONFIG_VALUE_0", text("two")),
            ],
        ];
        variables.extend(
            optional
                .into_iter()
                .filter(|_| random.usize(..3) == 0)
                .flatten(),
        );
        let assignments = variables
            .iter()
            .map(|(name, value)| format!("{name}={} ", shlex::try_quote(value).unwrap()));
        let expected = place.sh(&format!(
            "cd work; {} git config --list -z",
            assignments.collect::<String>()
        ));
        let config = Config::read(&Sources {
            work_tree: &work_tree,
            scope: Scope::Effective,
            variable: &|name| Some(OsString::from(&variables.iter().find(|it| it.0 == name)?.1)),
            file: &|path| read_host_file(path, MAX_CONFIG),
        });
        let line = |entry: &ConfigEntry| {
            let after = |mark: &str, bytes: &Option<Vec<u8>>| {
                bytes
                    .iter()
                    .map(|bytes| format!("{mark}{}", String::from_utf8_lossy(bytes)))
                    .collect::<String>()
            };
            format!(
                "{}{}.{}{}",
                entry.section,
                after(".", &entry.subsection),
                entry.name,
                after("\n", &entry.value)
            )
        };
        let found: Vec<_> = config.entries.iter().map(line).collect();
        assert_eq!(
            found,
            expected.split_terminator('\0').collect::<Vec<_>>(),
            "seed {seed}"
        );
    }
}
