//! Each test shows that an access works outside, or without the wall, and fails inside.

use crate::harness::{Finish, Outcome, World, binary, ids, is_root};

/// A run in which the kernel pretends to carry out `calls`, so that their wall is never raised.
fn run_without(world: &World, calls: &str, flags: &[&str], script: &str) -> Outcome {
    let mut strace = world.command("strace");
    strace.args([
        "-fqq",
        "-o/dev/null",
        &format!("-etrace={calls}"),
        &format!("-einject={calls}:retval=0"),
    ]);
    strace
        .arg(binary())
        .args(["run", "-q"])
        .args(flags)
        .args(["--", "bash", "-ec", script])
        .finish()
}

fn world_with_secrets() -> World {
    let world = World::new();
    world.write("../.ssh/id", "secret\n");
    world.write("../notes/todo", "milk\n");
    world.write("file", "old\n");
    world
}

#[test]
fn the_host_is_untouched_and_a_later_run_sees_the_changes() {
    for store in ["memory", "disk"] {
        let world = world_with_secrets();
        world
            .run_with(
                &["--store", store],
                "echo new > file; echo x > added; rm -rf ~/notes ~/.ssh",
            )
            .ok();
        assert_eq!(world.read("file"), "old\n");
        assert!(
            !world.exists("added") && world.exists("../notes/todo") && world.exists("../.ssh/id")
        );
        world.run("cat file added").prints("new\nx\n");
    }
}

#[test]
fn what_is_not_granted_is_absent() {
    let world = world_with_secrets();
    world.write(world.root.join("beside"), "x");
    let check = format!(
        "for path in ~/.ssh ~/notes ~/../beside /root /run /mnt {}; do test -e $path && echo $path; done; true",
        world.memory.display()
    );
    world.run("touch x").ok();
    assert_eq!(world.sh(&check).stdout.lines().count(), 7);
    world.run(&check).ok().prints("");
}

#[test]
fn the_mounts_hold_without_landlock() {
    let world = world_with_secrets();
    let attempts = "cat /..$HOME/.ssh/id || echo absent; echo x >> ~/notes/todo || echo read-only
        mkdir /made || echo no-root; echo new > file";
    run_without(
        &world,
        "landlock_restrict_self",
        &["--allow-read", "../notes"],
        attempts,
    )
    .ok()
    .prints("absent\nread-only\nno-root\n");
    assert_eq!(
        (&*world.read("file"), &*world.read("../notes/todo")),
        ("old\n", "milk\n")
    );
}

/// Without the unmount, the host's whole tree stays in the view, at `/..`.
#[test]
fn landlock_holds_without_the_mounts() {
    let world = world_with_secrets();
    let attempts = "host=/..$HOME; test -e $host/.ssh/id
        for attempt in \"cat $host/.ssh/id\" \"ls $host\" \"touch $host/made\" \"rm $host/notes/todo\" \"cp /etc/hosts $host/app/file\"; do
            $attempt >/dev/null 2>&1 && echo allowed || echo denied
        done";
    run_without(&world, "umount2", &[], attempts)
        .ok()
        .prints(&"denied\n".repeat(5));
    assert_eq!(world.read("file"), "old\n");
    run_without(&world, "umount2,landlock_restrict_self", &[], attempts)
        .ok()
        .prints(&"allowed\n".repeat(5));
}

#[test]
fn a_redirected_file_opens_again_only_as_it_was_opened() {
    let world = world_with_secrets();
    let script = "cat /dev/stdin > /dev/stdout; echo overwritten >> /dev/stdin || echo refused >> /dev/stdout";
    world
        .sh(&format!(
            "safebox run -q -- sh -c '{script}' < ~/notes/todo > ~/out"
        ))
        .ok();
    assert_eq!(
        (&*world.read("../out"), &*world.read("../notes/todo")),
        ("milk\nrefused\n", "milk\n")
    );
    world
        .sh(&format!("sh -c '{script}' < ~/notes/todo > ~/out"))
        .ok();
    assert_eq!(world.read("../notes/todo"), "milk\noverwritten\n");
}

#[test]
fn a_directory_on_standard_input_is_refused() {
    World::new()
        .sh("safebox run -- true < ~")
        .exits(125)
        .says("is a directory");
}

#[test]
fn inherited_descriptors_are_closed() {
    let world = world_with_secrets();
    world
        .sh("exec 7< ~/.ssh/id; sh -c 'cat <&7'")
        .prints("secret\n");
    world
        .sh("exec 7< ~/.ssh/id 200< ~; safebox run -q -- ls /proc/self/fd")
        .prints("0\n1\n2\n3\n");
}

#[test]
fn every_namespace_is_the_runs_own() {
    let world = World::new();
    let list = "cd /proc/self/ns; readlink user mnt pid net ipc uts cgroup";
    let (outside, inside) = (world.sh(list).ok().stdout, world.run(list).ok().stdout);
    assert_eq!(
        outside
            .lines()
            .zip(inside.lines())
            .filter(|(one, other)| one != other)
            .count(),
        7
    );
    world.run("echo /proc/[0-9]*").prints("/proc/1 /proc/3\n");
    world
        .run("awk -F: 'NF > 1 { print $1 }' /proc/net/dev | xargs")
        .prints("lo\n");
}

#[test]
fn no_capability_is_left_even_as_uid_0() {
    let world = World::new();
    let script = "id -u; cat /proc/{1,self}/status | grep -E '^(Cap|NoNewPrivs|Seccomp:)' | cut -f2 | sort -u | xargs; wc -l < /proc/self/uid_map";
    world
        .run(script)
        .prints(&format!("{}\n0000000000000000 1 2\n1\n", ids().0));
    world
        .run_with(&["--root"], script)
        .prints("0\n0000000000000000 1 2\n1\n");
}

#[test]
fn init_gives_nothing_away_and_cannot_be_signalled() {
    let world = World::new();
    // Outside a PID namespace of the run's own, PID 1 is the machine's.
    assert!(
        !crate::harness::is_without_namespaces(),
        "this test needs a PID namespace"
    );
    let outside = std::fs::read_link("/proc/self/ns/pid").unwrap();
    let script = "own=$(readlink /proc/self/ns/pid) && [ \"$own\" != \"$1\" ] || exit 99
        cat /proc/1/environ /proc/1/mem 2>&1 | grep -c denied; ls /proc/1/fd/ /proc/1/root/ 2>/dev/null | grep -c '^[0-9a-z]'
        tr -d '\\0' < /proc/1/cmdline; echo; for signal in KILL STOP TERM SEGV; do kill -$signal 1; done; echo alive";
    let mut run = world.command(binary());
    run.env("TOKEN", "hunter2")
        .args(["run", "-q", "--", "bash", "-c", script, "bash"])
        .arg(outside)
        .finish()
        .ok()
        .prints("2\n0\nsafebox-init\nalive\n");
}

#[test]
fn a_socket_of_the_hosts_is_reached_only_by_its_own_grant() {
    let world = World::new();
    world.mkdir("../shared");
    let name = format!("safebox-test-{}", world.root.display());
    let script = format!(
        r#"
import os, socket, subprocess, sys
names = ["project.sock", os.path.expanduser("~/shared/shared.sock"), "\0{name}"]
if sys.argv[1:] == ["connect"]:
    print(*(socket.socket(socket.AF_UNIX).connect_ex(name) == 0 for name in names))
else:
    servers = [socket.socket(socket.AF_UNIX) for _ in names]
    for server, name in zip(servers, names):
        server.bind(name)
        server.listen()
    for flags in [None, ["--allow-read", "../shared"], ["--allow-socket", names[1]]]:
        sandbox = [] if flags is None else ["safebox", "run", "-q", *flags, "--"]
        subprocess.run([*sandbox, "python3", "sockets.py", "connect"], check=True)
"#
    );
    world.write("sockets.py", script);
    world
        .sh("python3 sockets.py")
        .ok()
        .prints("True True True\nFalse False False\nFalse True False\n");
}

#[test]
#[ignore = "needs root; scripts/test runs it where it can"]
fn with_root_real_root_cannot_change_the_kernels_or_the_systems_files() {
    assert!(is_root());
    let world = World::new();
    world.sh("rmdir $PWD").ok();
    std::fs::create_dir(&world.project).unwrap();
    // Each attempt would leave things as they are.
    let attempts = "for attempt in ': >> /proc/sys/kernel/core_pattern' ': >> /proc/sysrq-trigger' ': >> /etc/passwd' \
        'chmod 444 /proc/version' 'chmod 666 /dev/null' 'chmod 666 /dev/stdin' 'grep -q . /etc/shadow' 'grep -q . /proc/vmallocinfo'; do
            (eval \"$attempt\") 2>/dev/null && echo \"$attempt\"
        done; echo x > staged; id -u";
    let inside = world
        .command_as_caller(binary())
        .args(["run", "-q", "--", "bash", "-c", attempts])
        .finish();
    inside.ok().prints("0\n");
    assert!(!world.exists("staged"));
    let outside = world
        .command_as_caller("bash")
        .args([
            "-c",
            "test -w /proc/sys/kernel/core_pattern -a -w /etc/passwd -a -r /etc/shadow",
        ])
        .finish();
    outside.ok();
}
