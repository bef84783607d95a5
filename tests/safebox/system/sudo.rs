//! `sudo`: a pretended root, over a layer on the system's directories.

use super::walls::{ATTEMPTS, assert_all_fail, prepare};
use super::{run, safebox, start};
use crate::harness::{Finish, Terminal, World, binary, ids, wait_until};

#[test]
fn it_writes_to_a_layer_that_the_run_sees_at_once_and_the_host_never() {
    let world = World::new();
    let files = "/usr/local/bin/made /etc/made /var/lib/made";
    let script = format!(
        "sudo id -u; id -u; echo 'echo ran' | sudo tee {files} >/dev/null; sudo chmod +x {files}
        sudo sh -ec 'chmod 444 /etc/made; : >> /etc/made; chmod 755 /etc/made'
        made; sudo rm /etc/shells; test ! -e /etc/shells; touch /etc/own || echo refused"
    );
    run(&world, &[], &script).prints(&format!("0\n{}\nran\nrefused\n", ids().0));
    (world.sh(&format!(
        "ls {files} 2>&1 | grep -c 'No such'; test -e /etc/shells"
    )))
    .prints("3\n");
    // A later run needs no FUSE to have it.
    let later = "made; cat /var/lib/made; test ! -e /etc/shells; touch /etc/made || echo refused";
    world.run(later).prints("ran\necho ran\nrefused\n");
    (world.run_with(
        &["--no-sudo", "--no-steps"],
        "test -e /etc/shells -a ! -e /etc/made -a ! -e /.safebox",
    ))
    .ok();
}

#[test]
fn commit_keeps_the_layer_and_revert_drops_what_came_since() {
    let world = World::new();
    run(
        &world,
        &[],
        "sudo touch /etc/first /etc/gone; sudo rm /etc/shells; touch file",
    )
    .ok();
    world.safebox(&["commit"]).ok();
    run(
        &world,
        &[],
        "sudo touch /etc/second; sudo rm /etc/gone; touch other",
    )
    .ok();
    let list = "cd /etc; ls first gone second shells 2>/dev/null | xargs";
    world.run(list).prints("first second\n");
    world.safebox(&["revert", "--yes"]).ok();
    world.run(list).prints("first gone\n");
    world
        .run_with(&["--box", "other"], list)
        .prints("first gone\n");
    world.safebox(&["gc", "--yes"]).ok();
    world.run(list).prints("shells\n");
}

#[test]
fn one_that_writes_nothing_leaves_nothing() {
    let world = World::new();
    run(&world, &[], "sudo true").ok();
    assert_eq!(std::fs::read_dir(&world.memory).unwrap().count(), 0);
}

#[test]
fn the_walls_hold_against_it() {
    let world = World::new();
    let (flags, _servers) = prepare(&world);
    assert_all_fail(&world, run(&world, &flags, &format!("sudo {ATTEMPTS}")));
    let powers = "sudo sh -c 'grep -E \"^(Cap|NoNewPrivs|Seccomp:)\" /proc/self/status | cut -f2 | sort -u | xargs
        unshare -U true || echo no-namespace; ls /proc/1/root/ /proc/[12]/fd/3 || echo no-handles'";
    run(&world, &[], powers)
        .prints("0000000000000000 0000000000000002 1 2\nno-namespace\nno-handles\n");
}

#[test]
fn it_reads_nothing_that_the_run_cannot() {
    let world = World::new();
    world
        .sh("test -e /etc/shadow -a ! -r /etc/shadow -a -r /etc/shells -a -n \"$(ls /var/log)\"")
        .ok();
    let script = "for file in /etc/shadow /etc/shells /var/lib/dpkg/arch /var/log/dpkg.log; do
            sudo cat $file 2>/dev/null && echo $file; cat $file 2>/dev/null && echo $file
        done; sudo grep -c localhost /etc/hosts";
    let flags = ["--hide", "/etc/shells", "--hide", "/var/lib/dpkg/arch"];
    run(&world, &flags, script).prints("2\n");
}

#[test]
fn a_file_that_it_has_copied_cannot_be_hidden_later() {
    let world = World::new();
    run(&world, &[], "sudo touch /etc/shells").ok();
    (world
        .run_with(&["--hide", "/etc/shells"], "true")
        .exits(125))
    .says("has made a copy");
}

#[test]
fn a_link_in_the_layer_leads_nowhere_on_the_host() {
    let world = World::new();
    world.write("../.ssh/id", "secret\n");
    run(
        &world,
        &[],
        "sudo sh -c 'rm -rf /var/lib/pam; ln -s ~/.ssh /var/lib/pam'",
    )
    .ok();
    let attempt = "cat /var/lib/pam/id || sudo cat /var/lib/pam/id || echo absent";
    run(&world, &[], attempt).prints("absent\n");
}

#[test]
fn users_and_owners_are_pretended_alike_in_this_run_and_the_next() {
    let world = World::new();
    let script = "sudo useradd --system --uid 444 --user-group server
        sudo install -d -o server -g server /var/lib/server; sudo -u server id -un
        sudo runuser -u server -- id -un; sudo su server -s /bin/sh -c 'id -u'
        sudo -u server python3 -c 'import os; os.setuid(0)' 2>&1 | tail -1
        sudo sh -c 'touch /tmp/file; chown 7:8 /tmp/file; stat -c %u:%g /tmp/file'";
    run(&world, &[], script)
        .prints("server\nserver\n444\nPermissionError: [Errno 1] Operation not permitted\n7:8\n");
    run(&world, &[], "touch file; sudo chown 7 file").ok();
    world.safebox(&["commit"]).ok();
    world
        .sh("getfattr -d file; stat -c %u file")
        .prints(&format!("{}\n", ids().0));
    (run(&world, &[], "sudo stat -c %U:%G /var/lib/server /etc"))
        .prints("server:server\nroot:root\n");
}

#[test]
fn it_takes_the_options_and_gives_the_statuses_of_the_real_one() {
    let world = World::new();
    let script = r#"sudo -nv; sudo -k; export PYTHONPATH=/x KEPT=1
        sudo -H NAME=value sh -c 'echo $NAME $KEPT $USER $SUDO_UID ${PYTHONPATH-dropped}'
        sudo -E sh -c 'echo $PYTHONPATH'; sudo -D /usr -- pwd; sudo -s echo 'two  words'
        sudo sudo -u nobody id -un
        sudo sh -c 'exit 7' || echo $?; sudo sh -c 'kill $$' || echo $?
        sudo no-such-program || echo $?; sudo -u no-such-user true || echo $?"#;
    (run(&world, &[], script))
        .prints(&format!(
            "value 1 root {} dropped\n/x\n/usr\ntwo  words\nnobody\n7\n143\n1\n1\n",
            ids().0
        ))
        .says("no-such-program: command not found")
        .says("unknown user no-such-user");
}

#[test]
fn it_runs_in_the_background_edits_and_names_an_option_that_it_lacks() {
    let script = r#"sudo -b sh -c 'until [ -e go ]; do sleep 0.05; done; id -u > id; mv id done'
        touch go; until [ -e done ]; do sleep 0.05; done; cat done
        echo old | sudo tee /etc/motto > /dev/null
        EDITOR='sed -i s/old/new/' sudo -e /etc/motto; cat /etc/motto
        sudo -R / true || echo $?"#;
    (run(&World::new(), &[], script).prints("0\nnew\n1\n")).says("has no option -R");
}

#[test]
fn root_has_a_home_to_write_in_whether_or_not_the_run_has_a_gate() {
    for flags in [&[][..], &["--explain"]] {
        run(
            &World::new(),
            flags,
            "sudo -i sh -c 'touch ~/made'; ls ~/made",
        )
        .ok();
    }
}

#[test]
fn ctrl_c_reaches_the_command() {
    let world = World::new();
    let mut command = world.command_with_fuse("setsid");
    let script =
        "read line; echo got-$line; trap 'echo interrupted; exit' INT; echo waiting; sleep 600";
    command
        .arg("--ctty")
        .arg(binary())
        .args(["run", "--", "sudo", "sh", "-c", script]);
    let mut terminal = Terminal::start(command);
    terminal.press("typed\n");
    terminal.wait_for("got-typed\nwaiting");
    wait_until("it is interrupted", || {
        terminal.press("\x03");
        terminal.text().contains("interrupted")
    });
}

#[test]
fn its_servers_end_with_the_run_however_that_ends() {
    for is_killed in [false, true] {
        let world = World::new();
        let name = format!("server-in-{}", world.root.display());
        let mut live = start(&world, &[]);
        live.sh(&format!(
            "sudo setsid -f bash -c 'exec -a {name} sleep 600' >/dev/null"
        ))
        .ok();
        wait_until("it starts", || crate::harness::processes_named(&name) == 1);
        if is_killed {
            live.signal(rustix::process::Signal::KILL);
        }
        live.finish();
        wait_until("it ends", || crate::harness::processes_named(&name) == 0);
    }
}

#[test]
fn rules_on_programs_limits_and_later_grants_apply_to_it() {
    let world = World::new();
    world.write("../notes/todo", "milk\n");
    let mut live = start(&world, &["--deny-exec", "date", "--pids", "77"]);
    live.sh("sudo sh -c date").exits(126);
    live.sh("sudo bash -c 'ulimit -u'; ulimit -u")
        .prints("78\n78\n");
    world.safebox(&["allow", "--read", "../notes"]).ok();
    live.sh("sudo cat ~/notes/todo; sudo touch ~/notes/todo 2>/dev/null || echo refused")
        .prints("milk\nrefused\n");
}

#[test]
fn a_second_run_of_the_box_is_told_to_wait_its_turn() {
    let world = World::new();
    let mut first = start(&world, &[]);
    first.sh("sudo touch /etc/first").ok();
    let mut second = start(&world, &[]);
    let refused = second.sh("test -e /etc/first && sudo true").exits(1).stdout;
    assert!(refused.contains("another run of this box"), "{refused}");
    first.finish().ok();
    second.sh("sudo rm /etc/first; test ! -e /etc/first").ok();
}

#[test]
fn a_run_that_cannot_have_it_is_told_why() {
    let world = World::new();
    let mut without_fuse =
        world.command_after_mounting("mount --bind /dev/null /dev/fuse", binary());
    (without_fuse
        .args(["run", "--", "sudo", "true"])
        .finish()
        .exits(1))
    .says("/dev/fuse");
    safebox(
        &world,
        &["run", "--no-sudo", "--", "sh", "-c", "! sudo true"],
    )
    .ok();
}

#[test]
#[ignore = "needs root; scripts/test runs it where it can"]
fn with_root_a_project_in_a_system_directory_stays_what_it_was() {
    let world = World::new();
    let prepare = format!(
        "{}; mount -t tmpfs -o mode=755 none /opt; mkdir /opt/app; echo secret > /opt/app/.env
        chown -R {}:{} /opt/app; cd /opt/app",
        crate::harness::OWN_FUSE_NODE,
        ids().0,
        ids().1
    );
    let script =
        "safebox run -q --hide .env -- sh -ec 'touch a; sudo touch b /opt/tool; mv a /opt/app/c
            sudo ls -A . /opt'
        safebox run -q --hide .env -- ls -A /opt/app /opt/tool; ls -A /opt /opt/app";
    (world.command_after_mounting(&prepare, "bash").args(["-ec", script]).finish())
        .prints(".:\nb\nc\n\n/opt:\napp\ntool\n/opt/tool\n\n/opt/app:\nb\nc\n/opt:\napp\n\n/opt/app:\n.env\n");
}

#[test]
#[ignore = "needs root; scripts/test runs it where it can"]
fn with_root_it_gives_real_root_no_more_than_its_run_has() {
    let world = World::new();
    world.sh("rmdir $PWD").ok();
    std::fs::create_dir(&world.project).unwrap();
    // Each attempt would leave things as they are.
    let attempts = "for attempt in ': >> /proc/sys/kernel/core_pattern' 'chmod 444 /proc/version' \
        'chmod 666 /dev/null' 'grep -q . /etc/shadow' 'ls /var/cache/debconf/passwords.dat' 'touch /etc/made'; do
            (eval \"$attempt\") 2>/dev/null && echo \"$attempt\"
        done; true";
    (world
        .command_as_caller(binary())
        .args(["run", "-q", "--", "sudo", "bash", "-c", attempts])
        .finish())
    .prints("touch /etc/made\n");
    assert!(!world.exists("/etc/made"));
}

#[test]
fn what_sudo_alone_wrote_is_not_dropped_unasked() {
    let world = World::new();
    run(&world, &[], "echo rows | sudo tee /etc/data").ok();
    world.safebox(&["gc"]).ok().says("by sudo");
    world.safebox(&["revert"]).exits(2);
    run(&world, &[], "cat /etc/data").prints("rows\n");
}
