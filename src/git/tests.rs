//! Git writes the data, and says what it holds.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use super::*;

pub(super) struct Repository(pub tempfile::TempDir);

impl Repository {
    /// Thirty commits to one file, a merged side branch and an annotated tag.
    fn new(format: &str) -> Self {
        let repository = Self(tempfile::tempdir().unwrap());
        repository.sh(&format!(
            "git init -q -b main --object-format={format} .
             git config user.name T; git config user.email t@example.com
             mkdir dir; seq 500 > dir/file; ln -s dir link; echo x > dir/file2
             for n in $(seq 30); do echo $n >> dir/file; git add -A; git commit -qm \"step $n\"; done
             git checkout -qb side HEAD~10; echo s > side; git add side; git commit -qm aside
             git checkout -q main; git merge -q --no-edit side; git tag -am tag v1 main~3"
        ));
        repository
    }

    pub fn sh(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(self.0.path());
        shell
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap());
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn id(&self, revision: &str) -> String {
        self.sh(&format!("git rev-parse {revision}"))
            .trim()
            .to_owned()
    }

    fn objects(&self) -> Objects {
        Objects::open(vec![
            File::open(self.0.path().join(".git/objects"))
                .unwrap()
                .into(),
        ])
    }

    fn index(&self) -> Vec<u8> {
        fs::read(self.0.path().join(".git/index")).unwrap()
    }
}

#[test]
fn objects_and_history_agree_with_git_however_they_are_stored() {
    for format in ["sha1", "sha256"] {
        let repository = Repository::new(format);
        let by_id = "git -c repack.useDeltaBaseOffset=false repack -qadf";
        for storing in ["true", "git gc -q --aggressive", by_id] {
            repository.sh(storing);
            let objects = repository.objects();
            for revision in ["HEAD:dir/file", "HEAD~12:dir/file", "HEAD~30:dir/file"] {
                let expected = repository.sh(&format!("git cat-file blob {revision}"));
                let id = repository.id(revision);
                assert_eq!(objects.blob(&id, 1 << 20).unwrap(), expected.as_bytes());
                assert_eq!(objects.blob(&id, 100), None);
            }
            for (new, known) in [
                ("main", "side"),
                ("side", "main^"),
                ("side", "main"),
                ("v1", "side"),
                ("main", "v1"),
            ] {
                let history = objects.history(&repository.id(new), &[repository.id(known)]);
                let expected = repository.sh(&format!("git rev-list {new} ^{known} --"));
                assert_eq!(
                    (history.count, history.capped),
                    (expected.lines().count(), false)
                );
                assert!(history.subjects.iter().all(|(id, _)| expected.contains(id)));
            }
            let all = objects.history(&repository.id("main"), &[]);
            assert_eq!(
                (all.count, &all.subjects[0].1[..]),
                (32, &b"Merge branch 'side'"[..])
            );
        }
    }
}

#[test]
fn a_damaged_pack_gives_the_right_object_or_none() {
    let repository = Repository::new("sha1");
    repository.sh("git gc -q --aggressive; chmod u+w .git/objects/pack/*");
    let id = repository.id("HEAD~20:dir/file");
    let expected = repository.objects().blob(&id, 1 << 20).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    for pattern in ["*.pack", "*.idx"] {
        let name = repository.sh(&format!("ls .git/objects/pack/{pattern}"));
        let path = repository.0.path().join(name.trim());
        let intact = fs::read(&path).unwrap();
        for _ in 0..200 {
            fs::write(&path, damaged(&intact, &mut random)).unwrap();
            match repository.objects().blob(&id, 1 << 20) {
                Some(blob) => assert_eq!(blob, expected),
                None => refused += 1,
            }
        }
        fs::write(&path, intact).unwrap();
    }
    assert!(refused > 0);
}

pub(super) fn damaged(intact: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = intact.to_vec();
    for _ in 0..intact.len() / 200 + 1 {
        bytes[random.usize(..intact.len())] = random.u8(..);
    }
    bytes
}

#[test]
fn an_index_is_the_same_until_its_entries_change() {
    for format in ["sha1", "sha256"] {
        let repository = Repository::new(format);
        let (before, digest) = (
            repository.index(),
            index_digest(&repository.index()).unwrap(),
        );
        for refresh in [
            "touch -d yesterday dir/file; git status",
            "git update-index --index-version 4",
        ] {
            repository.sh(refresh);
            assert_ne!(repository.index(), before);
            assert_eq!(index_digest(&repository.index()), Some(digest));
        }
        let entries = index_entries(&repository.index()).unwrap();
        let ids: Vec<_> = entries.iter().map(|entry| entry.oid.clone()).collect();
        assert_eq!(
            ids,
            [":dir/file", ":dir/file2", ":side"].map(|name| repository.id(name))
        );
        assert_eq!(entries[2].size, 2);
        let tracked = Index::parse(&repository.index(), |_| None).unwrap();
        assert!(tracked.contains(Path::new("link")) && !tracked.contains(Path::new("dir")));

        repository.sh("git update-index --skip-worktree side");
        assert!(index_digest(&repository.index()).is_some_and(|now| now != digest));
        let mut random = fastrand::Rng::with_seed(1);
        let parsed = (0..2000).filter_map(|_| index_digest(&damaged(&before, &mut random)));
        assert!(parsed.count() < 2000);
        repository.sh("git update-index --split-index");
        assert_eq!(index_digest(&repository.index()), None);
    }
}

#[test]
fn configuration_values_are_those_that_git_reads() {
    let text = "# [core] hookspath = no\n[Core]HooksPath = one  two ; comment\r\n\
                [core \"sub]\"]\n hookspath = no\n[core]\n bare\n other = \"a\\\n hookspath = no\"\n\
                \thookspath = \" #th\"re\\\ne\\t \n[core.x]\nhookspath = no\n\
                [includeIf \"gitdir:~/a/\"]\n path = more";
    let repository = Repository(tempfile::tempdir().unwrap());
    fs::write(repository.0.path().join("config"), text).unwrap();
    let expected = repository.sh("git config -f config --get-all core.hookspath");
    let expected: Vec<_> = expected.lines().map(str::as_bytes).collect();
    assert_eq!(expected.len(), 2);
    assert_eq!(config_values(text.as_bytes(), "core.hookspath"), expected);
    assert_eq!(
        config_values(text.as_bytes(), "includeif.*.path"),
        [b"more"]
    );
}

#[test]
fn a_tree_diff_lists_what_git_lists() {
    for format in ["sha1", "sha256"] {
        let repository = Repository::new(format);
        repository.sh(
            "git rm -q side link dir/file2; mkdir -p side/deep; echo s > side/deep/f; echo l > link
             chmod +x dir/file; git add -A
             git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),module
             git commit -qm shapes",
        );
        let line = |change: &tree::TreeChange| {
            let side = |entry: &Option<tree::TreeEntry>| match entry {
                Some(entry) => (entry.mode, entry.id.clone()),
                None => (0, "0".repeat(repository.id("HEAD").len())),
            };
            let (old, new, path) = (side(&change.old), side(&change.new), change.path.display());
            format!(":{:06o} {:06o} {} {} {path}", old.0, new.0, old.1, new.1)
        };
        for (old, new) in [("HEAD~", "HEAD"), ("HEAD", "v1"), ("", "HEAD~31")] {
            let expected = repository.sh(&format!(
                "git diff-tree -r --root --no-commit-id {old} {new} | awk '{{print $1,$2,$3,$4,$6}}'"
            ));
            let old = (!old.is_empty()).then(|| repository.id(old));
            let found = (repository.objects()).tree_diff(old.as_deref(), &repository.id(new));
            let mut found: Vec<_> = found.unwrap().iter().map(line).collect();
            let mut expected: Vec<_> = expected.lines().collect();
            found.sort();
            expected.sort_unstable();
            assert!(found.len() > 1);
            assert_eq!(found, expected);
        }
    }
}

#[test]
fn a_tree_diff_gives_up_on_trees_that_are_missing_unsafe_or_endless() {
    let repository = Repository::new("sha1");
    let diff = |making: &str| {
        let commit = repository.sh(&format!(
            "blob=$(git rev-parse HEAD:side); {making}; git commit-tree -m x $tree"
        ));
        repository.objects().tree_diff(None, commit.trim())
    };
    let named = |name| format!("tree=$(printf '100644 blob %s\\t{name}\\n' $blob | git mktree)");
    assert_eq!(diff(&named("f")).unwrap().len(), 1);
    for name in ["..", ".GIT"] {
        assert_eq!(diff(&named(name)), None);
    }
    let missing = format!("printf '040000 tree {}\\td\\n'", "1".repeat(40));
    assert_eq!(
        diff(&format!("tree=$({missing} | git mktree --missing)")),
        None
    );
    let billion = "tree=$(seq 1000 | sed \"s/^/100644 blob $blob\\t/\" | git mktree)
         for _ in 1 2; do tree=$(seq 1000 | sed \"s/^/040000 tree $tree\\t/\" | git mktree); done";
    assert_eq!(diff(billion), None);
}
