//! Patches, with git as the oracle.

use super::{assert_has, assert_lacks, numbers};
use crate::harness::World;

const START: &str = r#"
    mkdir src dir-to-file; seq 100 > src/moved; seq 200 300 > src/edited; echo x > dir-to-file/x
    printf 'fn one() {\n    1\n}\n\nfn two() {\n    let a = 1;\n    let b = 2;\n    let c = 3;\n    a\n}\n' > code.rs
    printf 'a\r\nb\r\n' > crlf; printf 'no end' > unended; printf 'ended\n' > ended
    printf 'bin\0ary' > binary; printf '\0gone' > binary-gone; echo bye > gone; : > empty-gone
    echo '#!/bin/sh' > script; echo f > file-to-link; echo g > file-to-dir; echo t > emptied
    ln -s gone link; ln -s ended link-to-file; echo s > 'with space'"#;

const EVERY_KIND: &str = r#"
    mv src lib; echo more >> lib/edited; chmod +x lib/edited script
    sed -i 's/^    a$/    a + b/' code.rs; printf 'a\r\nc\r\n' > crlf
    echo >> unended; printf ended > ended; printf '\377\0' >> binary; : > emptied
    rm binary-gone gone empty-gone file-to-link file-to-dir link-to-file; rm -r dir-to-file
    ln -s crlf file-to-link; echo plain > link-to-file; ln -sfn nowhere link
    mkdir file-to-dir; echo inner > file-to-dir/inner; echo flat > dir-to-file
    seq 9000 | gzip -n > new-binary; echo t >> 'with space'; printf '\377\033[2J\n' > not-utf8
    for name in $'new\nline' $'tab\there' 'quo"te' 'back\slash' ./-dash $'\e[31m' $'\xff' 'é b'; do
        echo "$name" > "$name"
    done"#;

/// A repository, and in `../bare` a copy of it in which `script` was run and its changes staged.
fn changed_both_ways(start: &str, script: &str) -> World {
    let world = World::new();
    world.sh(start).ok();
    world.git_init();
    world
        .sh(&format!(
            "cp -a . ../bare; cd ../bare; {script}\ngit add -A"
        ))
        .ok();
    world.run(script).ok();
    world
}

#[track_caller]
fn assert_applies(world: &World) {
    world
        .sh("set -o pipefail; safebox diff --binary | git apply; git add -A")
        .ok();
    let expected = world.sh("git -C ../bare write-tree").ok();
    world.sh("git write-tree").ok().prints(&expected.stdout);
}

#[test]
fn git_apply_reproduces_every_kind_of_change_and_reverses_it() {
    let world = changed_both_ways(START, &format!("{EVERY_KIND}\n: > new-empty"));
    world.sh("safebox diff --binary > ../patch").ok();
    assert_applies(&world);
    world
        .sh("git apply -R ../patch; git add -A; git diff --cached --exit-code ")
        .ok();
}

#[test]
fn the_patch_and_the_name_list_are_git_s_own_byte_for_byte() {
    // Left out: git knows no directories, rounds similarity its own way, and in this mode does
    // not quote a name that is not UTF-8.
    let script =
        format!("{EVERY_KIND}\nrm -r $'\\xff' file-to-dir dir-to-file; seq 200 300 > lib/edited");
    let world = changed_both_ways(START, &script);
    for form in ["-p", "-U1", "-U0", "--name-status"] {
        let git = format!("git -C ../bare -c core.quotePath=false diff --cached {form}");
        world
            .sh(&format!("diff -au <({git}) <(safebox diff {form})"))
            .ok();
    }
}

#[test]
fn random_edits_apply() {
    let world = World::new();
    let mut random = fastrand::Rng::with_seed(7);
    let pieces = [
        "a\n",
        "b\n",
        "}\n",
        "\n",
        "  c\r\n",
        "--- a/x\n",
        "@@ -1 +1 @@\n",
        "\\ d\n",
        "e",
    ];
    for file in 0..150 {
        let mut lines: Vec<_> = (0..random.usize(..80))
            .map(|_| random.choice(pieces).unwrap())
            .collect();
        world.write(format!("f{file}"), lines.concat());
        for _ in 0..random.usize(1..6) {
            let start = random.usize(..=lines.len());
            let end = lines.len().min(start + random.usize(..4));
            let new: Vec<_> = (0..random.usize(..4))
                .map(|_| random.choice(pieces).unwrap())
                .collect();
            lines.splice(start..end, new);
        }
        let name = if file % 5 == 0 { "g" } else { "f" };
        world.write(format!("../bare/{name}{file}"), lines.concat());
    }
    world.git_init();
    world.sh("cd ../bare; git init -q; git add -A").ok();
    world
        .run_with(&["--allow-read", "../bare"], "rm f*; cp ../bare/* .")
        .ok();
    assert_applies(&world);
}

#[test]
fn stat_counts_as_git_does() {
    let world = changed_both_ways(
        START,
        "seq 3 >> src/moved; rm gone; printf 1 >> binary; chmod +x script",
    );
    let expected = world.sh("git -C ../bare diff --cached --stat").ok();
    world
        .safebox(&["diff", "--stat"])
        .ok()
        .prints(&expected.stdout);
    let both = world.safebox(&["diff", "--stat", "-p"]).ok().stdout;
    assert!(
        both.starts_with(&format!("{}\ndiff --git", expected.stdout)),
        "{both}"
    );
}

#[test]
fn a_patch_applies_after_the_run_committed_and_added_a_hook() {
    let script = "echo b >> a; git commit -qam more; echo 'echo hi' > .git/hooks/pre-commit; mkdir out; echo o > out/o";
    let world = changed_both_ways("echo a > a; echo out > .gitignore", script);
    assert_has(&world.safebox(&["diff"]).ok().stdout, "+echo hi");
    world
        .safebox(&["diff", "--binary"])
        .ok()
        .says("leaving out 1 change");
    assert_applies(&world);
    assert_eq!(world.read("out/o"), "o\n");
}

#[test]
fn a_patch_for_git_apply_leaves_out_what_commit_holds() {
    let world = World::new();
    world.sh("echo a > a; echo b > b").ok();
    world.run("echo box | tee a b .envrc").ok();
    world.write("a", "host\n");
    world.safebox(&["diff"]).ok().says("host's version of a");
    let named = world.safebox(&["diff", "--binary", "a"]).ok();
    assert_has(&named.stdout, "-host\n+box");
    world
        .sh("safebox diff --binary . | git apply")
        .ok()
        .says("leaving out 2 changes that `commit` would hold");
    world.sh("ls -A; cat a b").prints("a\nb\nhost\nbox\n");
}

#[test]
fn a_patch_applies_from_a_subdirectory_of_a_sha256_repository() {
    let world = World::new();
    world.write("part/data", "one\0");
    world.sh("git init -q --object-format=sha256; cd part; safebox run -q -- sh -c 'printf two >> data'").ok();
    world
        .sh("cd part; safebox diff --relative | head -1")
        .ok()
        .prints("diff --git a/data b/data\n");
    world.sh("cd part; safebox diff --binary | git apply").ok();
    assert_eq!(world.read("part/data"), "one\0two");
}

#[test]
fn what_git_cannot_express_is_a_comment() {
    let world = World::new();
    world.sh("echo a > private; echo b > text; mkdir dir").ok();
    world
        .run("chmod 600 private; chmod 700 dir; mkdir empty; mkfifo pipe; echo c >> text")
        .ok();
    let patch = world.safebox(&["diff", "--binary"]).ok().stdout;
    for note in [
        "# dir: mode 755 -> 700",
        "# empty: new directory",
        "# pipe: new FIFO",
        "# private: mode 644 -> 600",
    ] {
        assert_has(&patch, note);
    }
    world.sh("safebox diff --binary | git apply").ok();
    assert_eq!(world.read("text"), "b\nc\n");
}

#[test]
fn paths_narrow_the_diff_from_any_directory() {
    let world = World::new();
    world.write("src/a", numbers(&[]));
    world
        .run("echo x >> src/a; echo y > src2; echo z > top")
        .ok();
    world
        .sh("safebox diff --name-status src")
        .ok()
        .prints("M\tsrc/a\n");
    world
        .sh("cd src; safebox diff --name-status a ../top")
        .ok()
        .prints("M\tsrc/a\nA\ttop\n");
    world
        .safebox(&["diff", "scr"])
        .ok()
        .prints("")
        .says("nothing is pending at scr");
}

#[test]
fn a_nul_or_an_attribute_cannot_hide_an_edit() {
    let world = World::new();
    world.sh("echo a > a; echo b > b").ok();
    world.git_init();
    world
        .run(r"echo '* -diff' > .gitattributes; echo one >> a; printf 'two\0' >> b")
        .ok();
    let patch = world.safebox(&["diff"]).ok().stdout;
    assert_has(&patch, "+one");
    assert_has(&patch, "Binary files a/b and b/b differ");
    assert_lacks(&patch, "+two");
    assert_has(&world.safebox(&["diff", "--text"]).ok().stdout, "+two\0");
}

#[test]
fn a_closed_pipe_ends_each_command_quietly() {
    let world = World::new();
    world
        .run("seq 200000 > long; touch $(seq -f 'a-name-of-some-length-%020g' 4000)")
        .ok();
    for command in [
        "diff",
        "diff --binary",
        "diff --stat",
        "status",
        "status --json",
        "cat long",
    ] {
        let outcome = world
            .sh(&format!("set -o pipefail; safebox {command} | head -c1"))
            .exits(141);
        assert_eq!(outcome.stderr, "", "{command}");
    }
    world
        .sh("safebox diff > /dev/full")
        .exits(1)
        .says("cannot write the output");
}

#[test]
fn cat_prints_the_box_s_bytes() {
    let world = World::new();
    world.sh("mkdir dir; echo old > dir/edited; echo same > same; echo x > gone; echo secret > ../outside").ok();
    world.safebox(&["cat", "same"]).ok().prints("same\n");
    world
        .run(
            r"printf '\377\033' > dir/edited; rm gone; ln -s dir via; ln -s via/edited link
                ln -s ../outside out; ln -s loop loop; mkfifo pipe",
        )
        .ok();
    for path in ["dir/edited", "via/edited", "link"] {
        assert_eq!(world.safebox(&["cat", path]).ok().stdout_bytes, b"\xff\x1b");
    }
    world
        .sh("cd dir; safebox cat ../same")
        .ok()
        .prints("same\n");
    let refusals = [
        ("gone", "no such file"),
        ("loop", "no such file"),
        ("out", "not staged"),
        ("pipe", "not a regular file"),
        ("dir", "not a regular file"),
    ];
    for (path, cause) in refusals {
        world
            .safebox(&["cat", path])
            .exits(1)
            .prints("")
            .says(cause);
    }
}
