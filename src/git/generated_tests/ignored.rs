//! Ignore rules.

use std::path::PathBuf;

use super::*;
use crate::git::ignored::IgnoreRules;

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
