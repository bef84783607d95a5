//! A box follows the host by itself.

use super::{WORDS, comes_to_print, play_in, repository};
use crate::harness::{World, wait_until};
use crate::policy::test_tool;

#[test]
fn a_live_run_sees_the_hosts_edits_in_what_it_has_changed_or_committed() {
    let world = repository();
    let mut run = world.start_scanned(&[]);
    run.sh("sed -i 1s/.*/BOX/ f; mkdir d; echo 1 > d/a; cd d")
        .ok();
    world.sh("sed -i 10s/.*/ONE/ f").ok();
    comes_to_print(&mut run, "grep -h '[A-Z]' ../f", "BOX\nONE\n");
    world
        .sh("safebox commit; git commit -qam mine; echo TWO >> f; echo 2 > d/a; echo 3 > d/b")
        .ok();
    comes_to_print(
        &mut run,
        "cat a b; grep -h '[A-Z]' ../f",
        "2\n3\nBOX\nONE\nTWO\n",
    );
    world.sh("rm d/a").ok();
    comes_to_print(&mut run, "ls", "b\n");
    run.sh("cd ..; sed -i s/ONE/AGAIN/ f").ok();
    assert_eq!(world.changes(), ["modified f"]);
    world.commit(&[]).ok();
    world.sh(WORDS).prints("BOX\nAGAIN\nTWO\n");
}

#[test]
fn a_directory_that_the_run_made_anew_follows_too() {
    let world = World::with("mkdir d; seq 9 > d/f; echo 1 > d/gone");
    let mut run = world.start_scanned(&[]);
    run.sh("mv d e; mv e d").ok();
    world.sh("echo HOST >> d/f; rm d/gone; mkdir d/sub; echo new | tee d/new > d/sub/new; ln -s f d/link").ok();
    let look = "tail -1 d/link; find d -type f | sort";
    comes_to_print(&mut run, look, "HOST\nd/f\nd/new\nd/sub/new\n");
    assert_eq!(world.changes(), [""; 0]);
    run.sh("cat d/f > /dev/null; mv d/new d/moved").ok();
    assert_eq!(world.changes().len(), 2);
}

#[test]
fn a_pending_box_gets_the_hosts_edits_at_its_next_start() {
    let world = World::with("seq 30 | tee f > clash; mkdir d; echo 1 > d/old");
    world.run("sed -i 1s/.*/BOX/ f clash; rm -r d").ok();
    world
        .sh("sed -i 20s/.*/HOST/ f; sed -i 1s/.*/HOST/ clash; echo new > d/new")
        .ok();
    world
        .run("grep -h '[A-Z]' f clash; ls d")
        .prints("BOX\nHOST\nBOX\nnew\n");
    assert_eq!(
        world.changes(),
        ["modified clash (conflict)", "deleted d/old", "modified f"]
    );
    world
        .safebox(&["status"])
        .ok()
        .says("the box follows the host");
    assert_eq!(
        world.safebox(&["status", "--json"]).ok().json()["following"],
        true
    );
}

#[test]
fn sync_names_conflicts_and_settles_them_either_way() {
    for is_live in [true, false] {
        let world = repository();
        let mut run = play_in(
            &world,
            &["in: sed -i 1s/.*/BOX/ f g", "host: sed -i 1s/.*/HOST/ f g"],
        );
        if !is_live {
            run.finish().ok();
        }
        let said = world
            .safebox(&["sync"])
            .exits(4)
            .says("g: conflict: the host changed the same lines");
        let hinted = said.stderr.split('`').nth(1).unwrap();
        assert_eq!(hinted, "safebox sync f --take host");
        world.sh(hinted).ok();
        let left = world.safebox(&["sync", "--json"]).exits(4).json();
        assert_eq!(left["left"][0]["path"], "g");
        world.safebox(&["sync", "--take", "box"]).ok();
        world.run("head -qn1 f g").prints("HOST\nBOX\n");
        assert_eq!(world.changes(), ["modified g"]);
    }
}

#[test]
fn a_sync_waits_for_a_write_that_the_run_is_making() {
    let map = "python3 -c 'import mmap, os, signal
f = open(\"f\", \"r+b\"); m = mmap.mmap(f.fileno(), 0); f.close()
signal.pthread_sigmask(signal.SIG_BLOCK, [10]); open(os.environ[\"SCRATCH\"] + \"/ready\", \"w\")
signal.sigwait([10]); m[0:1] = b\"B\"' & until test -e $SCRATCH/ready; do sleep 0.01; done";
    for (begin, end, words) in [
        ("exec 3>> f", "echo BOX >&3; exec 3>&-", "HOST\nBOX\n"),
        (map, "kill -USR1 $!; wait", "B\nHOST\n"),
    ] {
        let world = repository();
        let mut run = world.start_scanned(&[]);
        run.sh(begin).ok();
        world.sh("sed -i 10s/.*/HOST/ f").ok();
        world
            .safebox(&["sync"])
            .exits(4)
            .says("f: the run is using it");
        run.sh(end).ok();
        comes_to_print(&mut run, WORDS, words);
        world.commit(&[]).ok();
        world.sh(WORDS).prints(words);
    }
}

#[test]
fn watchers_inside_hear_of_the_hosts_edits() {
    let watcher = r#"
import ctypes, os, struct
libc = ctypes.CDLL(None); fd = libc.inotify_init()
libc.inotify_add_watch(fd, b"src", 0x2 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200)
log = open(os.environ["SCRATCH"] + "/heard", "w", buffering=1)
while events := os.read(fd, 65536):
    while events:
        length = struct.unpack("iIII", events[:16])[3]
        print(events[16:16 + length].rstrip(b"\0").decode(), file=log)
        events = events[16 + length:]
"#;
    let world =
        World::with("mkdir src; for f in inplace renamed own deleted; do seq 9 > src/$f; done");
    world.write("watcher.py", watcher);
    let mut run = world.start_scanned(&[]);
    run.sh("sed -i 1s/.*/BOX/ src/own; python3 watcher.py & until test -e $SCRATCH/heard; do sleep 0.01; done").ok();
    for (name, save) in [
        ("inplace", "echo 1 >> src/inplace"),
        ("renamed", "sed -i 9d src/renamed"),
        ("renamed", "sed -i 8d src/renamed"),
        ("own", "sed -i 9d src/own"),
        ("new", "echo 1 > src/new"),
        ("directory", "mkdir src/directory"),
        ("deleted", "rm src/deleted"),
    ] {
        let count = format!("grep -cx {name} $SCRATCH/heard");
        let before = run.sh(&count).stdout;
        world.sh(save).ok();
        wait_until(save, || run.sh(&count).stdout != before);
    }
    assert_eq!(world.changes(), ["modified src/own"]);
}

#[test]
fn a_real_vite_server_reloads_when_the_user_saves() {
    let world =
        World::with("for f in plain own probe; do seq -f 'console.log(%g)' 9 > $f.js; done");
    let modules = test_tool("vite").join("node_modules");
    let modules = modules.to_str().unwrap();
    let mut run = world.start_scanned(&["--allow-read", modules]);
    run.sh(&format!(
        "sed -i 1s/1/100/ own.js; {modules}/.bin/vite --host 127.0.0.1 > /tmp/log 2>&1 &"
    ))
    .ok();
    // Vite answers from its cache until its watcher says that the file has changed.
    let served = |file| format!("curl -s 127.0.0.1:5173/{file} | grep -o '^console.log([0-9]*00)'");
    comes_to_print(&mut run, &served("own.js"), "console.log(100)\n");
    run.sh("curl -sf 127.0.0.1:5173/plain.js 127.0.0.1:5173/probe.js")
        .ok();
    // It listens before it watches.
    wait_until("vite watches", || {
        world.sh("echo >> probe.js").ok();
        run.sh("grep -q probe.js /tmp/log").status == 0
    });
    world.sh("echo 'console.log(200)' >> plain.js").ok();
    comes_to_print(&mut run, &served("plain.js"), "console.log(200)\n");
    world.sh("sed -i 9s/9/900/ own.js").ok();
    comes_to_print(
        &mut run,
        &served("own.js"),
        "console.log(100)\nconsole.log(900)\n",
    );
    comes_to_print(
        &mut run,
        "grep -o 'page reload.*own.js' /tmp/log | uniq | wc -l",
        "1\n",
    );
}

#[test]
fn lost_events_fall_back_to_a_scan() {
    let world = repository();
    let mut run = play_in(&world, &["in: sed -i 1s/.*/BOX/ f", "host: true"]);
    run.signal(rustix::process::Signal::STOP);
    let flood = "n=$(cat /proc/sys/fs/inotify/max_queued_events)
        python3 -c \"import os; [os.utime(name) for _ in range($n) for name in 'gh']\"";
    world.sh(&format!("{flood}; sed -i 20s/.*/HOST/ f")).ok();
    run.signal(rustix::process::Signal::CONT);
    comes_to_print(&mut run, WORDS, "BOX\nHOST\n");
}

#[test]
fn a_sync_leaves_the_box_by_no_symlink_or_mount_and_brings_in_nothing_hidden() {
    let world = World::with("mkdir d direct ../outside; echo 1 > d/f; echo SECRET > .env");
    let direct = world.path("direct");
    let flags = ["--hide", ".env", "--allow-write", direct.to_str().unwrap()];
    let mut run = world.start_scanned(&flags);
    let outside = world.home.join("outside");
    run.sh(&format!(
        "rm -r d; ln -s {} d; echo own > .env",
        outside.display()
    ))
    .ok();
    world.sh("echo 2 > d/f; echo 2 > d/new; echo CHANGED > .env; echo 1 > direct/f; touch -d @9 direct/f").ok();
    world.safebox(&["sync"]).exits(4);
    run.sh("cat .env").prints("own\n");
    world
        .sh("ls ../outside; stat -c %Y direct/f; ls -A direct")
        .prints("9\nf\n");
    world
        .sh("grep -rlE 'SECRET|CHANGED' ~/.local/state")
        .exits(1);
    world.sh("grep -rlx 2 ~/.local/state/safebox/contents").ok();
}

#[test]
fn the_hosts_edit_of_a_file_that_was_reviewed_needs_no_second_diff() {
    let world = repository();
    let turns = [
        "in: sed -i 1s/.*/BOX/ f",
        "host: safebox diff",
        "host: echo HOST >> f",
    ];
    let _run = play_in(&world, &turns);
    world.commit(&[]).ok();
    world.sh(WORDS).prints("BOX\nHOST\n");
}

#[test]
fn a_log_that_the_host_keeps_writing_is_seen_and_not_stored() {
    let world = World::with("echo ignored.log > .gitignore; git init -q");
    let mut run = world.start_scanned(&[]);
    let logging = "exec 3> open.log; for n in 1 2 3; do echo LINE | tee -a ignored.log >&3; safebox status; done";
    world.sh(logging).ok();
    comes_to_print(&mut run, "cat ignored.log open.log | wc -l", "6\n");
    world.catch_up(&[]);
    let versions = "grep -rhc LINE ~/.local/state/safebox/contents | grep -v '^0'";
    world.sh(versions).prints("3\n");
}

#[test]
fn a_sync_leaves_the_runs_hard_links_as_they_were() {
    let world = repository();
    let mut run = play_in(&world, &["in: ln f backup", "host: sed -i 1s/.*/HOST/ f"]);
    run.sh("head -qn1 f backup").prints("HOST\n1\n");
}

#[test]
fn a_lease_that_the_run_holds_stalls_no_command() {
    let world = repository();
    let mut run = world.start_scanned(&[]);
    let lease = "python3 -c 'import fcntl, os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO, signal.SIGUSR1])
f = open(\"f\", \"r+\"); fcntl.fcntl(f, fcntl.F_SETLEASE, fcntl.F_WRLCK)
open(os.environ[\"SCRATCH\"] + \"/ready\", \"w\"); signal.sigwait([signal.SIGUSR1])'";
    run.sh(&format!("sed -i 1s/.*/BOX/ f; {lease} &")).ok();
    comes_to_print(&mut run, "ls $SCRATCH", "ready\n");
    world.sh("sed -i 9s/.*/HOST/ f").ok();
    world.safebox(&["sync"]).exits(4);
    run.sh("kill -USR1 $!; wait").ok();
    comes_to_print(&mut run, WORDS, "BOX\nHOST\n");
}

#[test]
fn a_version_that_lost_to_the_hosts_is_held_if_the_run_writes_it_again() {
    let world = repository();
    let mut run = play_in(
        &world,
        &[
            "in: sed -i 5s/.*/BOX/ f; cp f $SCRATCH/held",
            "host: sed -i 5s/.*/HOST/ f; safebox sync f --take host",
        ],
    );
    run.sh("cat $SCRATCH/held > f").ok();
    world.commit(&[]).exits(4);
    world.sh(WORDS).prints("HOST\n");
}
