//! The readers agree with git on generated input.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use fastrand::Rng;

use super::effective_config::{MAX_CONFIG, Scope, Sources};
use super::ignored::IgnoreRules;
use super::tests::{Repository, damaged};
use super::*;
use crate::common::tree::Tree;

const IDENTITY: &str = "git config user.name T; git config user.email t@example.com";

fn repository(options: &str) -> Repository {
    let repository = Repository(tempfile::tempdir().unwrap());
    repository.sh(&format!("git init -q -b main {options} .; {IDENTITY}"));
    repository
}

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn several(random: &mut Rng, most: usize, choices: &[&str]) -> String {
    (0..random.usize(1..=most))
        .map(|_| pick(random, choices))
        .collect()
}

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

#[test]
fn the_ignored_paths_are_gits() {
    let repository = repository("");
    let top = repository.0.path().canonicalize().unwrap();
    let names = [
        "a", "b", "A", "a.o", "a b", "{a,b}", "#a", "!a", "1", "é", "a ",
    ];
    let mut files: Vec<PathBuf> = Vec::new();
    for directory in ["", "d", "d/e", "d/e/d", "f.o"] {
        fs::create_dir_all(top.join(directory)).unwrap();
        files.extend(names.map(|name| Path::new(directory).join(name)));
    }
    files.sort();
    files
        .iter()
        .for_each(|file| fs::write(top.join(file), "").unwrap());
    repository.sh("git add d/e/a a.o; git config include.path more
                   printf '[core]\\nexcludesFile = .git/users' > .git/more");
    let mut ignored = 0;
    for seed in 0..150 {
        let random = &mut Rng::with_seed(seed);
        for file in [
            ".gitignore",
            "d/.gitignore",
            "d/e/.gitignore",
            ".git/info/exclude",
            ".git/users",
        ] {
            let mut text = pick(random, &["", "\u{feff}"]).to_owned();
            for _ in 0..random.usize(..3) {
                text += pick(
                    random,
                    &[
                        "", "", "", "!", "/", "!/", "**/", "#", "\\#", "\\!", "d/", "*/",
                    ],
                );
                text += &several(
                    random,
                    2,
                    &[
                        "a",
                        "b",
                        "d",
                        "e",
                        "*",
                        "?",
                        ".o",
                        "/",
                        "/**/",
                        "[ab]",
                        "[!a]",
                        "[^a]",
                        "[a-c]",
                        "[[:digit:]]",
                        "[[:upper:]]",
                        "{a,b}",
                        " b",
                        "\\ ",
                        "é",
                        "[",
                        "\\",
                    ],
                );
                text += pick(random, &["\n", "\n", "/\n", "/**\n", "  \n", "\r\n"]);
            }
            fs::write(top.join(file), text).unwrap();
        }
        let listed = repository.sh(&format!(
            "git config core.ignoreCase {}; git ls-files -z --others --ignored --exclude-standard",
            seed % 5 == 0
        ));
        let listed: Vec<_> = listed.split('\0').map(Path::new).collect();
        let mut rules = IgnoreRules::of(&Tree::open(&top).unwrap());
        // Git then takes `A` for the tracked `a`.
        for file in files
            .iter()
            .filter(|file| seed % 5 != 0 || *file != Path::new("d/e/A"))
        {
            let is_ignored = rules.covering(file, false).is_some();
            let texts = || {
                repository.sh("tail -n +1 .gitignore d/.gitignore d/e/.gitignore .git/info/exclude .git/users")
            };
            assert_eq!(
                is_ignored,
                listed.contains(&&**file),
                "seed {seed}: {file:?}\n{}",
                texts()
            );
            ignored += usize::from(is_ignored);
        }
    }
    assert!(ignored > 500, "{ignored}");
}

#[test]
fn every_form_of_index_reads_as_git_lists_it() {
    let forms = [
        "git config index.version 2",
        "git config index.version 4; git config index.skipHash true",
        "git config core.splitIndex true; git config splitIndex.maxPercentChange 100",
        "git config core.splitIndex true; git config index.version 4; git config core.untrackedCache true",
        "git config index.sparse true; git config index.threads 2",
    ];
    for (seed, form) in forms.iter().enumerate() {
        let random = &mut Rng::with_seed(seed as u64);
        let repository = repository(["--object-format=sha1", "--object-format=sha256"][seed % 2]);
        repository.sh(&format!(
            "{form}; for d in a b c c/d; do mkdir $d; for n in $(seq 70); do echo $n > $d/$n; done; done
             ln -s a link; git add -A; git commit -qm one; git checkout -qb side; echo 1 > a/x; git add a
             git commit -qm side; git checkout -q main; echo 2 > a/x; git add a; git commit -qm main
             git merge -q side || true"
        ));
        let work_tree = WorkTree::at(repository.0.path()).unwrap();
        for round in 0..12 {
            let file = format!("a/{}", random.usize(1..90));
            let expected = repository.sh(&format!(
                "{{ {}; }} >/dev/null 2>&1 || true; git ls-files --stage -t",
                match (round, random.usize(..5)) {
                    (3, _) => "git add a/x; git commit -qm merged".to_owned(),
                    (6, _) if seed == 4 => "git sparse-checkout set --cone --sparse-index a".to_owned(),
                    (8, _) if seed < 4 => "git rm -rq --cached b; echo z | tee c/[0-9]*; git add c".to_owned(),
                    (_, 0) => format!("git rm -qf {file}"),
                    (_, 1) => format!("touch {file}; git add -N {file}"),
                    (_, 2) => format!("git update-index --skip-worktree {file}; rm {file}"),
                    (_, 3) => format!("git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),a/sub{round}"),
                    _ => format!("echo {round} >> {file}; chmod +x {file}; git add {file}; git status"),
                }
            ));
            assert_eq!(
                work_tree.tracked_paths().unwrap().describe(),
                expected,
                "{form}, round {round}"
            );
        }
        let bytes = fs::read(work_tree.git_dir.join("index")).unwrap();
        let shared = |name: &Path| fs::read(work_tree.git_dir.join(name)).ok();
        assert_eq!(Index::parse(&bytes, shared).unwrap().is_sparse(), seed == 4);
        assert_eq!(
            Index::parse(&bytes, |_| None).is_none(),
            form.contains("split")
        );
        assert!((0..100).any(|_| Index::parse(&damaged(&bytes, random), shared).is_none()));
    }
}

#[test]
fn refs_read_the_same_loose_packed_and_in_a_reftable() {
    for options in [
        "",
        "--ref-format=reftable",
        "--ref-format=reftable --object-format=sha256",
    ] {
        let repository = repository(options);
        let tree = Tree::open(repository.0.path()).unwrap();
        let git_dir = StoredGitDir {
            tree: &tree,
            path: ".git".as_ref(),
        };
        for script in [
            "git commit -q --allow-empty -m one; git tag -am note v1",
            "seq 900 | sed 's,.*,create refs/heads/many/& HEAD,' | git update-ref --stdin",
            "git branch -qD many/7; git commit -q --allow-empty -m two; git branch -f many/8",
            "git gc -q",
            "git branch -qD many/9; git branch -f many/10; git symbolic-ref refs/s refs/heads/main",
        ] {
            let format = "%(refname) %(if)%(symref)%(then)ref: %(symref)%(else)%(objectname)%(end)";
            let expected =
                repository.sh(&format!("{script}; git for-each-ref --format='{format}'"));
            let expected = expected.lines().chain(["HEAD ref: refs/heads/main"]);
            let expected = expected.filter_map(|line| line.split_once(' '));
            assert_eq!(
                git_dir.refs(),
                expected
                    .map(|(name, value)| (name.into(), value.into()))
                    .collect()
            );
        }
        if let Some(stack) = git_dir.stack(reftable::LIST.as_ref()) {
            let first = repository.sh("git rev-parse HEAD^");
            assert!(stack.logged_ids().filter(|id| *id == first.trim()).count() > 890);
        }
    }
}

#[test]
fn the_new_objects_are_those_that_git_lists_and_any_that_is_missing_is_noticed() {
    for seed in 0..2 {
        let (random, repository) = (&mut Rng::with_seed(seed), repository(""));
        let mut script = "mkdir -p d/e; echo 0 > d/e/f; git add -A; git commit -qm start; git branch x; git branch y\n".to_owned();
        for step in 0..16 {
            let (branch, file) = (
                pick(random, &["main", "x", "y"]),
                pick(random, &["f", "d/f", "d/e/f"]),
            );
            script += &format!("git checkout -q {branch}\n");
            script += &match random.usize(..4) {
                0 => format!(
                    "git merge -q -X ours --no-edit {}\n",
                    pick(random, &["main", "x", "y"])
                ),
                _ => format!("echo {seed}-{step} > {file}; git add -A; git commit -qm {step}\n"),
            };
        }
        repository.sh(&format!("{script} git tag -am note tip x"));
        let [tip, known] = ["tip", "main"].map(|name| {
            repository
                .sh(&format!("git rev-parse {name}"))
                .trim()
                .to_owned()
        });
        let git_dir = repository.0.path().join(".git");
        let tree = Tree::open(&git_dir).unwrap();
        let walk = || {
            let objects = Objects::on_host(&git_dir);
            let files = StoredGitDir {
                tree: &tree,
                path: "".as_ref(),
            };
            let mut reach = Reach::new(&objects, (&objects, [known.clone()]), &files);
            reach.value(&tip).map(|()| reach.found)
        };
        let listed = repository.sh("git rev-list --objects --no-object-names tip ^main --");
        let (mut found, mut expected) = (walk().unwrap(), listed.lines().collect::<Vec<_>>());
        found.sort();
        expected.sort();
        assert_eq!(found, expected, "seed {seed}");
        for id in found {
            let file = git_dir.join("objects").join(&id[..2]).join(&id[2..]);
            assert!(is_sound_loose_object(fs::File::open(&file).unwrap(), &id));
            assert!(!is_sound_loose_object(
                fs::File::open(&file).unwrap(),
                &known
            ));
            fs::rename(&file, git_dir.join("aside")).unwrap();
            assert_eq!(walk(), Err(Gap::Object(id)));
            fs::rename(git_dir.join("aside"), &file).unwrap();
        }
    }
}
