//! What init knows, and what a bug in the supervisor leaves behind.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use crate::harness::{Finish, Live, World, binary, is_root};

/// Whether any readable page of a process holds `text`.
fn memory_holds(pid: &str, text: &str) -> bool {
    let memory = File::open(format!("/proc/{pid}/mem")).unwrap();
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let mut writable = maps.lines().filter(|line| line.contains(" rw"));
    writable.any(|line| {
        let range = line.split([' ', '-']).take(2);
        let range: Vec<_> = range
            .map(|it| u64::from_str_radix(it, 16).unwrap())
            .collect();
        let mut bytes = vec![0; (range[1] - range[0]) as usize];
        memory.read_exact_at(&mut bytes, range[0]).unwrap();
        memchr::memmem::find(&bytes, text.as_bytes()).is_some()
    })
}

fn init_of(live: &Live) -> String {
    let pid = live.pid().as_raw_pid();
    let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    let is_init =
        |child: &&str| fs::read(format!("/proc/{child}/cmdline")).unwrap() == b"safebox-init\0";
    children.split_whitespace().find(is_init).unwrap().into()
}

#[test]
#[ignore = "needs root; scripts/test runs it where it can"]
fn with_root_no_secret_is_found_in_inits_memory() {
    assert!(is_root());
    let world = World::new();
    let kept_out = [
        ("SERVICE_KEY", "protected-0123456789"),
        ("GITHUB_TOKEN", "dropped-0123456789"),
        ("UNREMARKABLE", "unnamed-0123456789"),
        ("https_proxy", "http://me:password-0123456789@127.0.0.1:9"),
    ];
    let mut safebox = world.command(binary());
    safebox.envs(kept_out).env("GIVEN", "given-0123456789");
    let flags = ["--secret", "SERVICE_KEY@api.example.com", "--env", "GIVEN"];
    let live = Live::start(safebox, &flags);
    let (supervisor, init) = (live.pid().as_raw_pid().to_string(), init_of(&live));
    assert!(memory_holds(&init, "given-0123456789"));
    for (name, value) in kept_out {
        assert!(memory_holds(&supervisor, value), "{name}");
        assert!(!memory_holds(&init, value), "{name}");
    }
}

#[test]
fn the_specification_carries_any_bytes_and_any_size() {
    let script = r#"mkdir $'p\xff'; cd $'p\xff'; echo shown > $'f\xfe'; echo hidden > $'h\xfd.key'
        export BIG=$(head -c 100000 /dev/zero | tr '\0' x)
        safebox run -q --hide '*.key' --env BIG -- sh -c 'cat ./* "$0"; echo ${#BIG}' $'f\xfe'"#;
    World::new().sh(script).prints("shown\nshown\n100000\n");
}

#[test]
fn a_message_out_of_turn_is_an_error() {
    // The bytes of `Order::Start`, where `Order::Prepare` is due.
    let script = "import socket, subprocess, sys
ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
ours.send(bytes([0, 1]))
status = subprocess.call(['safebox-init'], executable=sys.argv[1], stdin=theirs)
print(status, b'did not receive its settings' in ours.recv(999))";
    let world = World::new();
    let mut python = world.command("python3");
    python
        .args(["-c", script])
        .arg(binary())
        .finish()
        .prints("125 True\n");
}

#[test]
#[ignore = "needs root; scripts/test runs it where it can"]
fn with_root_a_panic_restores_the_terminal_and_keeps_the_box() {
    assert!(is_root());
    let world = World::new();
    let mut terminal = world.terminal(
        r#"modes=$(stty -g)
        safebox run -- sh -c 'echo work > file; printf "\033[?1049hready"; sleep 600'
        echo "status $?"; [ "$modes" = "$(stty -g)" ] && echo restored"#,
    );
    terminal.wait_for("ready");
    let pid = world.safebox(&["ps", "--json"]).json()["runs"][0]["pid"].to_string();
    // A function of the standard library that takes nothing, and panics.
    let symbol = world
        .sh("nm $(command -v safebox) | grep -o '[^ ]*panic_cannot_unwind[^ ]*'")
        .ok()
        .stdout;
    let panic = &format!("call ((void (*)(void)) {})()", symbol.trim());
    let mut gdb = world.command_as_caller("gdb");
    gdb.args([
        "-batch",
        "-iex",
        "set demangle-style none",
        "-p",
        &pid,
        "-ex",
        "set language c",
        "-ex",
        panic,
    ]);
    // gdb itself may fail, since the process ends within its call.
    gdb.finish();
    assert_eq!(terminal.finish(), 0);
    assert!(!terminal.screen().alternate_screen());
    terminal.wait_for("status 125\nrestored");
    world.safebox(&["cat", "file"]).prints("work\n");
}
