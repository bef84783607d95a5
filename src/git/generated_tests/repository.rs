//! The index, refs and objects.

use super::*;
use crate::git::tests::damaged;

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
