//! The host goes on editing while changes are pending.

use super::support::numbers;
use crate::harness::World;

#[test]
fn edits_to_different_lines_merge_and_the_diff_shows_the_result() {
    let world = World::with("seq 20 > f");
    world.run("sed -i s/^2$/box/ f; chmod +x f").ok();
    world.sh("sed -i s/^19$/host/ f").ok();
    let patch = world.safebox(&["diff"]).ok().stdout;
    assert!(
        patch.contains("+box") && !patch.contains("-host"),
        "{patch}"
    );
    world.commit(&[]).ok().says("1 merged");
    world
        .sh("test -x f; grep '[a-z]' f")
        .ok()
        .prints("box\nhost\n");
}

#[test]
fn merges_agree_with_git() {
    let mut random = fastrand::Rng::with_seed(7);
    let world = World::with("mkdir ../base ../box ../host");
    let cases = 300;
    for case in 0..cases {
        let ending = ["\n", "\r\n"][case % 2];
        let base: Vec<_> = (0..14).map(|line| format!("line {line}")).collect();
        for side in ["base", "box", "host"] {
            let mut lines = base.clone();
            for _ in 0..if side == "base" {
                0
            } else {
                random.usize(1..3)
            } {
                let at = random.usize(..lines.len());
                match random.u8(..4) {
                    0 => drop(lines.remove(at)),
                    1 => lines.insert(at, format!("{side} added {at}")),
                    2 => lines.push(format!("{side} last")),
                    _ => lines[at] = format!("{side} changed {at}"),
                }
            }
            let last = if case % 3 == 0 { "" } else { ending };
            world.write(format!("../{side}/{case}"), lines.join(ending) + last);
        }
    }
    world.sh("cp ../base/* .").ok();
    let boxed = world.home.join("box");
    world
        .run_with(&["--allow-read", boxed.to_str().unwrap()], "cp ../box/* .")
        .ok();
    world.sh("cp ../host/* .").ok();
    world.commit(&[]).exits(4);
    let check = "for f in *; do
        if git merge-file -p ../host/$f ../base/$f ../box/$f > ../git; then
            cmp -s ../git $f && echo merged || echo WRONG $f
        else cmp -s ../host/$f $f && echo held || echo UNSAFE $f; fi
    done | sort | uniq -c";
    let tally = world.sh(check).ok().stdout;
    assert_eq!(tally.lines().count(), 2, "{tally}");
    assert!(
        tally.contains("merged") && tally.contains("held"),
        "{tally}"
    );
}

/// The setup, the run's script, the host's, and the one change that is then held.
const CONFLICTS: [(&str, &str, &str, &str); 11] = [
    (
        "seq 9 > f",
        "sed -i s/5/box/ f",
        "sed -i s/5/host/ f",
        "modified f",
    ),
    ("seq 9 > f", "echo box >> f", "rm f", "added f"),
    ("seq 9 > f", "rm f", "echo host >> f", "deleted f"),
    ("true", "echo box > f", "echo host > f", "modified f"),
    ("seq 9 > f", "chmod 755 f", "chmod 600 f", "mode f"),
    (
        "printf '\\0\\n%s\\n' {1..9} > f",
        "sed -i s/1/box/ f",
        "sed -i s/9/host/ f",
        "modified f",
    ),
    (
        "seq 40 > f",
        "mv f g; echo box >> g",
        "echo host >> f",
        "renamed f -> g",
    ),
    (
        "true",
        "echo box > f",
        "mkdir -p f/sub; echo host > f/sub/x",
        "type f",
    ),
    (
        "mkdir f",
        "rmdir f; echo box > f",
        "echo host > f/x",
        "type f",
    ),
    (
        "mkdir f",
        "echo box > f/x",
        "rmdir f; echo host > f",
        "added f/x",
    ),
    ("ln -s a f", "ln -sfn box f", "ln -sfn host f", "modified f"),
];

#[test]
fn a_conflict_is_held_with_both_versions_intact_until_a_side_is_taken() {
    for (setup, in_box, on_host, change) in CONFLICTS {
        let (world, bare) = (World::with(setup), World::with(setup));
        let held = [format!("{change} (conflict)")];
        bare.sh(&format!("{in_box}; echo 1 > rest")).ok();
        world.run(&format!("{in_box}; echo 1 > rest")).ok();
        world.sh(on_host).ok();
        let mut host = world.snapshot();
        world.commit(&[]).exits(4).says("conflict");
        host.insert(
            "rest".into(),
            world.snapshot()[std::path::Path::new("rest")].clone(),
        );
        assert_eq!(
            (world.snapshot(), world.changes()),
            (host.clone(), held.to_vec())
        );

        for (side, expected) in [
            ("host", host.clone()),
            ("box", bare.snapshot()),
            ("host", host.clone()),
        ] {
            world.commit(&["--take", side]).ok();
            assert_eq!(
                (world.snapshot(), world.changes()),
                (expected, vec![]),
                "{in_box}: {side}"
            );
            world.safebox(&["undo"]).ok();
            assert_eq!(world.snapshot(), host, "{in_box}: {side}");
            assert!(
                world
                    .changes()
                    .iter()
                    .any(|change| change.contains("(conflict)")),
                "{in_box}: {side}"
            );
        }
    }
}

#[test]
fn markers_hold_both_sides_and_undo_returns_the_boxs_own() {
    let world = World::with("seq 9 > f; seq 40 > old; echo 1 > gone");
    world
        .run("sed -i 's/5/box/; s/1/first/' f; mv old new; echo box >> new; echo 2 > gone")
        .ok();
    world
        .sh("sed -i s/5/host/ f; echo host >> old; rm gone")
        .ok();
    world
        .commit(&["--take", "markers"])
        .exits(4)
        .says("gone: conflict");
    assert_eq!(
        world.read("f"),
        "first\n2\n3\n4\n<<<<<<< host\nhost\n=======\nbox\n>>>>>>> box\n6\n7\n8\n9\n"
    );
    assert_eq!(
        (world.read("new"), world.exists("old")),
        (
            numbers(40) + "<<<<<<< host\nhost\n=======\nbox\n>>>>>>> box\n",
            false
        )
    );
    world.safebox(&["undo"]).ok();
    world
        .safebox(&["cat", "f"])
        .prints("first\n2\n3\n4\nbox\n6\n7\n8\n9\n");
}

#[test]
fn the_same_change_on_both_sides_is_none() {
    let world = World::with("echo 1 > f; echo 1 > gone; echo 1 > resaved");
    let script = "echo 2 > f; rm gone; mkdir d; echo new > d/new";
    world.run(&format!("{script}; rm resaved")).ok();
    world
        .sh(&format!("{script}; cp resaved tmp; mv tmp resaved"))
        .ok();
    assert_eq!(world.changes(), ["deleted resaved"]);
}

#[test]
fn a_file_that_the_host_adds_to_a_deleted_directory_survives() {
    let world = World::with("mkdir -p d/sub; echo 1 > d/sub/old");
    let mut run = world.start_scanned(&[]);
    run.sh("rm -rf d").ok();
    world.sh("echo host > d/sub/during").ok();
    run.finish().ok();
    world.sh("echo host > d/after").ok();
    world.run("echo 1 > later").ok();
    world.commit(&[]).ok();
    world
        .sh("find d -type f | sort")
        .prints("d/after\nd/sub/during\n");
    assert_eq!(world.changes(), [""; 0]);
}

#[test]
fn the_base_is_from_the_run_that_first_touched_the_file() {
    let world = World::with("seq 20 > f; seq 20 > g");
    world.run("sed -i s/^2$/first/ f").ok();
    world.sh("sed -i s/^10$/host/ f g").ok();
    world
        .run("sed -i s/^19$/second/ f; sed -i s/host/seen/ g")
        .ok();
    world.commit(&[]).ok();
    world
        .sh("grep -h '[a-z]' f g")
        .prints("first\nhost\nsecond\nseen\n");
}

#[test]
fn a_save_by_rename_during_the_run_is_merged() {
    let world = World::with("mkdir src; { echo witnessed; seq 20; } > src/f");
    let mut run = world.start_scanned(&[]);
    run.sh("cat src/f > /dev/null").ok();
    world.sh("sed -i s/^2$/host/ src/f").ok();
    run.sh("echo box >> src/f; echo new > src/new").ok();
    run.finish().ok();
    world.commit(&[]).ok();
    world
        .sh("grep -h '[a-z]' src/f src/new")
        .prints("witnessed\nhost\nbox\nnew\n");
}

#[test]
fn clean_and_uncommitted_files_both_have_a_base() {
    let world = World::with(
        "mkdir -p a/b; touch {1..400}; seq 20 > a/b/clean; seq 20 > a/b/dirty; touch -d @9 a/b/*",
    );
    world.git_init();
    world.sh("echo uncommitted >> a/b/dirty").ok();
    let mut run = world.start_scanned(&[]);
    world.sh("sed -i s/^2$/host/ a/b/*").ok();
    // A work copy may still have the draft of the host's `sed`, which a glob would match.
    run.sh("sed -i 's/^10$/box/; /uncommitted/d' a/b/{clean,dirty}")
        .ok();
    run.finish().ok();
    world.commit(&[]).ok();
    world
        .sh("grep -h '[a-z]' a/b/*")
        .prints("host\nbox\nhost\nbox\n");
}

#[test]
fn what_the_host_does_at_the_very_start_of_a_run_is_never_lost() {
    let setup = "mkdir d other; seq 20 > d/f; seq 20 | sed s/^2$/host/ > other/f";
    for on_host in [
        "sed -i s/^2$/host/ d/f",
        "mv d old; mv other d",
        "rm d/f",
        "rm -r d",
    ] {
        let world = World::with(setup);
        let mut run = world.start(&[]);
        run.sh("sed -i s/^19$/box/ d/f").ok();
        world.sh(on_host).ok();
        run.finish().ok();
        let status = world.commit(&[]).status;
        if on_host.starts_with("rm") {
            assert_eq!((status, world.exists("d/f")), (4, false), "{on_host}");
        } else {
            assert!(world.read("d/f").contains("host"), "{on_host}");
        }
        assert!(
            world.safebox(&["cat", "d/f"]).stdout.contains("box"),
            "{on_host}"
        );
    }
}

#[test]
fn a_killed_supervisor_costs_no_edit() {
    let world = World::with("seq 20 > before; seq 20 > after");
    let mut run = world.start(&[]);
    run.sh("echo box >> before; echo box >> after").ok();
    run.signal(rustix::process::Signal::KILL);
    run.finish();
    world.sh("sed -i s/^1$/host/ before").ok();
    world.run("true").ok();
    world
        .sh("sed -i s/^1$/host/ after; safebox commit || test $? = 4")
        .ok();
    world
        .sh("grep '[a-z]' after; head -1 before")
        .prints("host\nbox\nhost\n");
    assert!(world.safebox(&["cat", "before"]).stdout.contains("box"));
}

#[test]
fn a_symlink_that_the_host_puts_in_place_of_a_directory_is_not_followed() {
    let world = World::with("mkdir d ../outside; echo 1 > d/f; echo outside > ../outside/f");
    world.run("echo box > d/f; echo box > d/new").ok();
    world.sh("rm -r d; ln -s ../outside d").ok();
    world.commit(&[]).exits(4);
    world.commit(&["--take", "box"]).ok();
    world.sh("cat d/f ../outside/*").prints("box\noutside\n");
}

#[test]
fn a_hidden_file_is_never_deleted_or_replaced() {
    let world = World::with("mkdir d e; echo KEY | tee .env d/.env e/.env > d/f");
    world
        .run_with(
            &["--hide", "**/.env"],
            "echo mine > .env; rm -rf d e; echo file > e",
        )
        .ok();
    world.commit(&["--take", "box"]).exits(4).says("hidden");
    assert_eq!(
        world.changes(),
        ["modified .env (conflict)", "type e (conflict)"]
    );
    world.commit(&["--take", "host"]).ok();
    world
        .sh("cat .env d/.env e/.env; ls d")
        .prints("KEY\nKEY\nKEY\n");
}

#[test]
fn records_that_a_crash_emptied_make_conflicts_and_no_losses() {
    let world = World::with("seq 20 > f");
    world.run("echo box >> f").ok();
    world.sh("sed -i s/^1$/host/ f").ok();
    world.run("true").ok();
    world
        .sh(&format!(
            "truncate -s 0 {}/*/records/*.ledger",
            world.memory.display()
        ))
        .ok();
    assert_eq!(world.changes(), ["modified f (conflict)"]);
    world
        .sh(&format!(
            "truncate -s 0 {}/*/records/*",
            world.memory.display()
        ))
        .ok();
    world.run("tail -1 f").prints("box\n");
    assert_eq!(world.changes(), ["modified f (conflict)"]);
}

#[test]
fn a_deleted_root_does_not_hold_up_the_rest() {
    let world = World::with("mkdir ../other");
    let other = world.home.join("other");
    let other = other.to_str().unwrap();
    world
        .run_with(&["--allow", other], "echo 1 > f; echo 1 > ../other/g")
        .ok();
    world.sh("rmdir ../other").ok();
    world.commit(&[]).exits(4);
    world
        .commit(&["--take", "box"])
        .exits(1)
        .says("put it back");
    world.safebox(&["revert", "-y", other]).ok();
    assert_eq!((world.read("f"), world.changes()), ("1\n".into(), vec![]));
}
