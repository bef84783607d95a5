//! What was committed after a step stays through a rewind to it.

use super::repository;

#[test]
fn so_do_the_hosts_later_git_commits() {
    for way in ["safebox commit", "safebox checkpoint kept; safebox commit"] {
        let world = repository();
        world.run("echo run >> f; git commit -qam run").ok();
        world.sh(way).ok();
        world.sh("echo host >> src/a; git commit -qam host").ok();
        world.run("echo later >> src/b").ok();
        world.safebox(&["rewind", "1"]).ok();
        assert_eq!(world.changes(), [""; 0], "{way}");
        let look = "git log -1 --format=%s; tail -1 src/a; git status --short";
        world.run(look).ok().prints("host\nhost\n");
    }
}

#[test]
fn a_repository_stays_whole() {
    let world = repository();
    (world.run("git checkout -qb work; echo run >> f; git commit -qam run")).ok();
    (world.run("git checkout -q -; git merge -q work; git branch -qd work")).ok();
    world.commit(&[]).ok();
    world.sh("echo host >> src/a; git commit -qam host").ok();
    world.safebox(&["rewind", "1"]).ok();
    assert_eq!(world.changes(), [""; 0]);
}

#[test]
fn so_do_the_hosts_edits_of_what_was_committed() {
    let world = repository();
    world.run("sed -i s/^3$/Run/ f; touch new").ok();
    world.commit(&[]).ok();
    world.sh("sed -i s/Run/Host/ f; rm new").ok();
    world.safebox(&["rewind", "1"]).ok();
    assert_eq!(world.changes(), [""; 0]);
}

#[test]
fn a_later_version_makes_no_conflict() {
    for is_live in [false, true] {
        let world = repository();
        world.run("echo one >> f").ok();
        world.run("echo two >> f; touch other").ok();
        let run = is_live.then(|| world.start_scanned(&[]));
        world.commit(&["f"]).ok();
        world.safebox(&["rewind", "1"]).ok();
        run.map(|mut run| run.finish().ok());
        assert_eq!(world.changes(), [""; 0]);
        world.run("tail -2 f").ok().prints("one\ntwo\n");
    }
}

#[test]
fn the_steps_other_lines_come_back() {
    let world = repository();
    world.run("sed -i 's/^3$/Lost/; s/^20$/One/' f").ok();
    world.run("sed -i 's/Lost/3/; s/One/Two/' f").ok();
    world.sh("safebox commit; safebox rewind 1").ok();
    world.commit(&[]).ok();
    world.sh("grep [A-Z] f").ok().prints("Lost\nTwo\n");
}

#[test]
fn what_was_undone_or_only_dropped_comes_back() {
    for way in [
        "safebox commit; safebox undo",
        "safebox commit --branch x",
        "echo host >> f; safebox commit --no-git --take host .",
    ] {
        let world = repository();
        world.run("echo one >> f; git commit -qam one").ok();
        world.run("echo two >> f; git commit -qam two").ok();
        world.sh(way).ok();
        world.safebox(&["rewind", "1"]).ok();
        (world.run("tail -1 f; git log -1 --format=%s").ok()).prints("one\none\n");
    }
}
