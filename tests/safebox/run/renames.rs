//! Renaming directories that exist on the host, compared with a bare run.

use crate::harness::{Finish, World, binary};

const TREE: &str = "mkdir -p src/a/b src/read-only empty full/x other; echo 1 > src/a/b/f; echo 2 > src/g
    ln -s g src/link; mkfifo src/pipe; echo 3 > src/read-only/f; chmod 555 src/read-only; chmod 750 src/a
    touch -d 2001-01-01 src/a src/g";
const LISTING: &str = "find . -mindepth 1 -printf '%p %y %m %l\n' | sort; find . -mindepth 2 ! -newermt 2002-01-01 | sort; find . -type f | sort | xargs cat";

fn assert_same_as_bare(python: &str) {
    let script = format!(
        "python3 -c 'import ctypes, os\ntry: {python}\nexcept OSError as error: print(error.errno)'; {LISTING}"
    );
    let world = World::new();
    world.sh(TREE).ok();
    let inside = world.run(&script).ok().stdout;
    assert_eq!(inside, world.sh(&script).ok().stdout, "{python}");
}

#[test]
fn a_rename_does_what_it_does_outside() {
    for python in [
        r#"os.rename("src", "lib")"#,
        r#"os.rename("src/", "other/lib/")"#,
        r#"os.rename(os.path.abspath("src/a"), os.path.abspath("a"))"#,
        r#"os.rename("src", "empty")"#,
        r#"os.rename("src", "lib"); os.rename("lib/a/b", "b"); os.rename("lib", "src")"#,
        r#"open("src/a/new", "w").close(); os.remove("src/g"); os.rename("src", "lib")"#,
        r#"os.rename("a", "moved", src_dir_fd=os.open("src", 0), dst_dir_fd=os.open("other", 0))"#,
        r#"print(ctypes.CDLL(None).renameat2(-100, b"src", -100, b"full", 2))"#,
        r#"os.mkdir("new"); held = os.open("new", 0); os.rename("new", "newer"); os.mkdir("x", dir_fd=held)"#,
    ] {
        assert_same_as_bare(python);
    }
}

#[test]
fn a_rename_that_fails_outside_fails_the_same_way() {
    for python in [
        r#"os.rename("src", "src/a/inside")"#,
        r#"os.rename("src", "missing/lib")"#,
        r#"os.rename("src/a", "src/g")"#,
        r#"os.rename("other", "src/read-only/other")"#,
        r#"os.rename("src", "full")"#,
        r#"os.rename("src", "src")"#,
        r#"os.rename("src/a", "src")"#,
    ] {
        assert_same_as_bare(python);
    }
}

#[test]
fn a_large_directory_keeps_every_file_as_it_was() {
    let world = World::with(
        "for d in $(seq 12); do mkdir -p src/$d; (cd src/$d; seq 60 | split -l1; chmod 400 xaa; ln -s xab link); done",
    );
    let describe = "find . -mindepth 2 -printf '%p %m %s %T@ %l\\n' | sort; cat */x* | cksum";
    let before = world.sh(&format!("cd src; {describe}")).ok().stdout;
    let rename = "python3 -c 'import os; os.rename(\"src\", \"lib\")'";
    world
        .run(&format!("{rename}; test ! -e src; cd lib; {describe}"))
        .prints(&before);
    world.commit(&[]).ok();
    world.sh("ls; cat lib/*/x* | wc -l").prints("lib\n720\n");
}

#[test]
fn git_mv_works() {
    let world = World::new();
    world.write("src/deep/a.rs", "fn main() {}\n");
    world.git_init();
    world
        .run("git mv src lib; git status --short")
        .ok()
        .prints("R  src/deep/a.rs -> lib/deep/a.rs\n");
}

#[test]
fn the_repair_grants_nothing() {
    let world = World::new();
    world.write("../notes/dir/file", "");
    let script = "python3 -c 'import os; os.rename(\"../notes/dir\", \"../notes/moved\")'";
    world
        .run_with(&["--allow-read", "../notes"], script)
        .exits(1)
        .says("Read-only file system");
    world.sh(script).ok();
}

/// The kernel is made to report the first version, which safebox then uses.
#[test]
fn files_move_between_directories_under_the_first_landlock() {
    let world = World::new();
    world.sh(TREE).ok();
    let script = "python3 -c 'import os; os.rename(\"src/g\", \"other/g\"); os.rename(\"src/a\", \"other/a\")'; ls other; ! ln other/g g";
    let mut strace = world.command("strace");
    strace.args([
        "-fqq",
        "-o/dev/null",
        "-etrace=landlock_create_ruleset",
        "-einject=landlock_create_ruleset:retval=1:when=1",
    ]);
    let outcome = strace
        .arg(binary())
        .args(["run", "-q", "--", "bash", "-ec", script])
        .finish();
    outcome
        .ok()
        .prints("a\ng\n")
        .says("forbids hard links between directories");
}
