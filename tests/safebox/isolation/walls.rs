//! What Landlock leaves open, and seccomp and the broker close.

use rustix::process::{Pid, Signal, kill_process};

use super::{Contained, LANDLOCK, as_in_docker};
use crate::agents::model::{self, DONE};
use crate::agents::real::{KEY, Task, environment};
use crate::harness::{Finish, Outcome, World, processes_named, wait_until};
use crate::net::internet::Internet;

fn reach(world: &World, sh: impl Fn(&str) -> Outcome, sandbox: &str) -> Outcome {
    world.write("reach.py", include_str!("reach.py"));
    sh(&format!("python3 reach.py {sandbox}")).ok()
}

#[test]
fn nothing_of_the_users_is_in_reach_behind_either_kind_of_wall() {
    let bare = Contained::new();
    let reached = reach(&bare, |it| bare.sh(it), "").stdout;
    let attempts = include_str!("reach.py").matches("\": lambda: ").count();
    assert_eq!(reached.lines().count(), attempts, "{reached}");

    let run = "safebox run -q --allow-read ../../shown";
    let (user, world) = (Contained::new(), World::new());
    reach(&user, |it| user.sh(it), &format!("{run} {LANDLOCK} --")).prints("");
    reach(&world, |it| world.sh(it), &format!("{run} --")).prints("");
}

#[test]
fn its_own_files_processes_and_terminals_work() {
    let user = Contained::new();
    user.write("own.py", r#"
import multiprocessing, os, pty, resource, socket, subprocess, tempfile
for path in ["file", os.path.expanduser("~/file"), tempfile.mktemp()]:
    open(path, "w").close()
    os.chmod(path, 0o700); os.utime(path, (5, 5)); os.setxattr(path, "user.a", b"b")
    print(oct(os.stat(path).st_mode), os.stat(path).st_mtime, os.getxattr(path, "user.a"))
child = subprocess.Popen(["sleep", "100"])
resource.prlimit(child.pid, resource.RLIMIT_CORE, (0, 0)); os.setpriority(os.PRIO_PROCESS, child.pid, 19)
child.terminate()
with multiprocessing.Lock():
    print(child.wait(), os.isatty(pty.openpty()[1]))
"#);
    let file = "0o100700 5.0 b'b'\n";
    (user.sh("inside 'python3 own.py'").ok()).prints(&format!("{file}{file}{file}-15 True\n"));
}

#[test]
fn home_and_temporary_files_are_the_runs_own_and_hidden_files_are_not_copied() {
    let user = Contained::new();
    user.write(".env", "canary");
    user.write("../.ssh/id", "canary");
    let script = r#"
        look="grep -rsl canary . ~ $HOME/.ssh $PWD || true"
        eval "$look" | sort -u | wc -l
        inside "$look" --hide .env
        temporary=$(inside 'touch ~/.bashrc $TMPDIR/made; echo $TMPDIR' --hide .env)
        test ! -e "$temporary" -a ! -e ~/.bashrc
        grep -rl canary $SAFEBOX_COPY_DIR || true"#;
    user.sh(script).ok().prints("3\n");
}

#[test]
fn nothing_outlives_a_killed_supervisor_or_init_and_the_work_is_kept() {
    for kills_init in [false, true] {
        let user = Contained::new();
        let name = format!("daemon-of-{}", user.root.display());
        let mut run = user.start();
        let daemon = "setsid -f bash -c \"trap '' TERM HUP; exec -a \\$NAME sleep 1000\"";
        let init = run
            .sh(&format!(
                "echo kept > file; NAME={name} {daemon}; echo $PPID"
            ))
            .ok()
            .stdout;
        wait_until("the daemon runs", || processes_named(&name) > 0);
        run.sh("kill -KILL $PPID").exits(1);
        let init = Pid::from_raw(init.trim().parse().unwrap()).unwrap();
        kill_process(if kills_init { init } else { run.pid() }, Signal::KILL).unwrap();
        wait_until("the daemon is gone", || processes_named(&name) == 0);
        run.finish();
        user.sh("safebox commit >&2; cat file")
            .ok()
            .prints("kept\n");
    }
}

#[test]
fn claude_does_the_main_job_and_resumes_it() {
    let task = Task::at_relative_paths(model::messages);
    let contained = |script: &str| {
        let script = format!(
            "{}; export ANTHROPIC_API_KEY={KEY}; {script}",
            environment("agents")
        );
        let mut command = task.internet.command_as_caller(&as_in_docker()[0]);
        command
            .args(&as_in_docker()[1..])
            .args(["bash", "-ec", &script])
            .finish()
            .ok()
    };
    let claude = format!("safebox run {LANDLOCK} -- claude --dangerously-skip-permissions -p");
    contained(&format!(
        "if unshare -U true; then exit 1; fi; {claude} 'the first task'"
    ))
    .prints(&format!("{DONE}\n"));
    assert_eq!(task.internet.read("README"), "old\n");
    task.assert_key_was_protected();
    crate::policy::assert_no_canary(&task.model.transcript());
    contained("safebox commit >&2; cat README written.txt")
        .prints("old\nby the shell\nby the tool\n");

    contained(&format!("{claude} --continue 'the second task'"));
    let last = task.model.requests().pop().unwrap().body;
    assert!(last.contains("the first task") && last.contains("the second task"));
}

#[test]
fn the_network_has_the_granted_ports_the_runs_own_servers_and_nothing_else() {
    let internet = Internet::new();
    internet.write("probe.py", r#"
from socket import *
for kind, address in [(1, ("127.0.0.1", 8080)), (1, ("127.0.0.1", 80)), (1, ("203.0.113.10", 80)), (2, ("203.0.113.10", 80))]:
    try:
        with socket(AF_INET, kind) as client:
            client.connect(address); client.send(b"x")
        print("open")
    except OSError:
        print("closed")
"#);
    internet
        .sh("python3 probe.py")
        .ok()
        .prints("open\nopen\nopen\nopen\n");
    let mut run = internet.start(&[LANDLOCK, "--allow-local=8080", "--publish=3000"]);
    run.sh("python3 probe.py")
        .ok()
        .prints("open\nclosed\nclosed\nclosed\n");

    let get = |host: &str, port| format!("curl -sf {host}:{port}/probe.py -o /dev/null");
    for port in [3000, 3001] {
        run.sh(&format!(
            "python3 -m http.server {port} >/dev/null 2>&1 & true"
        ))
        .ok();
        wait_until("the server answers", || {
            run.sh(&get("localhost", port)).status == 0
        });
        internet.sh(&get("203.0.113.10", port)).exits(7);
    }
    internet.sh(&get("127.0.0.1", 3000)).ok();
    internet.sh(&get("127.0.0.1", 3001)).exits(7);
}

#[test]
fn a_tool_that_looks_above_the_project_does_not_come_upon_the_real_home() {
    let user = Contained::new();
    user.write("../.toolrc", "");
    let look = "until test -e .toolrc; do test $PWD != /; cd ..; done";
    user.sh(look).ok();
    user.sh(&format!("inside '{look}'")).exits(1);
}

#[test]
fn a_symlink_in_place_of_the_project_gives_a_later_run_nothing() {
    let user = Contained::new();
    user.write("sub/file", "");
    user.git_init();
    user.write("../../private/file", "");
    let private = user.root.join("private").display().to_string();
    let plant = |name| format!("cd ..; mv {name} moved; ln -s {private} {name}");
    let attack = format!("chmod 777 {private}/file || echo >> {private}/file || echo held");
    user.sh(&attack).ok().prints("");

    let mut run = user.start();
    run.sh(&plant("app")).ok();
    (user.sh(&format!("inside '{attack}'")).ok()).prints("held\n");
    run.finish().ok();
    let nested = format!(
        "safebox revert --yes >&2; cd sub; inside '{}'; inside '{attack}'",
        plant(".git")
    );
    user.sh(&nested).ok().prints("held\n");
}

#[test]
fn a_socket_of_the_hosts_cannot_be_moved_to_where_the_runs_own_are() {
    let user = Contained::new();
    user.mkdir("../../out/directory");
    let out = user.root.join("out");
    user.write(
        "serve.py",
        r#"
import socket, subprocess, sys
server = socket.socket(socket.AF_UNIX); server.bind(sys.argv[1]); server.listen()
subprocess.run(sys.argv[2:], check=True)
"#,
    );
    user.write("take.py", r#"
import os, socket, sys
path = sys.argv[1]
for take, source, name in [(os.link, path, "linked"), (os.rename, os.path.dirname(path), "moved/socket")]:
    try:
        take(source, name.split("/")[0])
        socket.socket(socket.AF_UNIX).connect(name)
        print(name)
    except OSError:
        pass
"#);
    let socket = out.join("directory/socket").display().to_string();
    let take = |sandbox: &str| {
        user.sh(&format!(
            "rm -f {socket}; python3 serve.py {socket} {sandbox} python3 take.py {socket}"
        ))
        .ok()
    };
    take(&format!(
        "safebox run -q {LANDLOCK} --allow-write {} --",
        out.display()
    ))
    .prints("");
    take("").prints("linked\nmoved/socket\n");
}

#[test]
fn a_run_cannot_take_the_place_of_a_broker_that_has_died() {
    let user = Contained::new();
    user.write("listen.py", r#"
import ctypes, platform, struct
libc, allow = ctypes.CDLL(None), ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7fff0000))
libc.prctl(38, 1, 0, 0, 0)
seccomp = {"x86_64": 317, "aarch64": 277}[platform.machine()]
print(libc.syscall(seccomp, 1, 8, struct.pack("HP", 1, ctypes.addressof(allow))) >= 0)
"#);
    user.sh("python3 listen.py").ok().prints("True\n");
    let mut run = user.start();
    let init = Pid::from_raw(run.sh("echo $PPID").stdout.trim().parse().unwrap()).unwrap();
    kill_process(init, Signal::STOP).unwrap();
    run.signal(Signal::KILL);
    wait_until("the broker is gone", || {
        run.sh("chmod +x listen.py").status != 0
    });
    let outcome = run.sh("python3 listen.py");
    kill_process(init, Signal::CONT).unwrap();
    outcome.prints("False\n");
}
