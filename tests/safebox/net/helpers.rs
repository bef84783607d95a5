//! Choosing, watching and stopping pasta and slirp4netns.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use super::internet::Internet;
use crate::harness::{Finish, Live, binary, wait_until};

const BACKENDS: [&str; 2] = ["pasta", "slirp4netns"];

/// The supervisor's helpers, by id and name.
fn helpers_of(run: &Live) -> Vec<(i32, String)> {
    let children = format!("/proc/{0}/task/{0}/children", run.pid().as_raw_pid());
    let children = fs::read_to_string(children).unwrap();
    let named = children.split_whitespace().map(|id| {
        let words = fs::read_to_string(format!("/proc/{id}/cmdline")).unwrap_or_default();
        let program = words.split('\0').next().unwrap().rsplit('/').next();
        (id.parse().unwrap(), program.unwrap().to_owned())
    });
    let is_helper = |name: &str| BACKENDS.iter().any(|backend| name.starts_with(backend));
    named.filter(|(_, name)| is_helper(name)).collect()
}

fn is_running(id: i32) -> bool {
    fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

fn start(net: &Internet, backend: &str) -> (Live, i32) {
    let run = net.start(&["--net-backend", backend, "--allow-host", "api.test"]);
    let helper = helpers_of(&run)[0].0;
    (run, helper)
}

fn break_program(net: &Internet, name: &str) {
    net.write(
        format!("../bin/{name}"),
        "#!/bin/sh\necho out of order >&2; exit 1",
    );
    net.sh("chmod +x ../bin/*").ok();
}

fn path_with_broken_programs(net: &Internet) -> String {
    format!("{}/bin:/usr/bin:/bin", net.home.display())
}

#[test]
fn allow_net_takes_the_first_back_end_that_works() {
    let net = Internet::new();
    for expected in [Some("pasta"), Some("slirp4netns"), None] {
        let mut command = net.command(binary());
        command.env("PATH", path_with_broken_programs(&net));
        let mut run = super::start(command, &["--allow-net"]);
        run.sh("tcp other.test 7000").prints("open\n");
        let helpers = helpers_of(&run);
        let chosen = helpers.first().and_then(|(_, name)| name.split('.').next());
        assert_eq!(chosen, expected);
        run.finish().ok();
        expected.inspect(|name| break_program(&net, name));
    }
}

#[test]
fn a_back_end_that_was_asked_for_works_or_stops_the_run() {
    let net = Internet::new();
    for (broken, message) in [
        ("pasta", "pasta did not start: out of order"),
        ("nft", "cannot set up the run's firewall: nft: out of order"),
    ] {
        break_program(&net, broken);
        let mut command = net.sandboxed(&["--net-backend", "pasta"], "echo ran");
        command.env("PATH", path_with_broken_programs(&net));
        (command.finish().exits(125).prints("").says(message)).says("--net-backend builtin");
    }
}

#[test]
fn no_helper_is_taken_from_where_a_run_can_write() {
    let net = Internet::new();
    for name in ["nft", "pasta"] {
        break_program(&net, name);
    }
    net.sh("cp -r ../bin tools; ln -s app/tools ../linked").ok();
    let home = net.home.display();
    let mut command = net.sandboxed(&["--net-backend=pasta", "--allow-write=../bin"], "echo ran");
    command.env(
        "PATH",
        format!(
            "{home}/app/tools:{home}/linked:{}",
            path_with_broken_programs(&net)
        ),
    );
    command.finish().ok().prints("ran\n");
}

#[test]
fn a_helper_that_dies_is_reported_and_the_gateway_takes_over() {
    let net = Internet::new();
    for backend in BACKENDS {
        let (mut run, helper) = start(&net, backend);
        kill_process(Pid::from_raw(helper).unwrap(), Signal::KILL).unwrap();
        wait_until("it is reaped", || !net.exists(format!("/proc/{helper}")));
        (run.sh("tcp api.test 80; tcp other.test 80")).prints("open\nclosed\n");
        (run.finish().ok()).says(&format!("{backend} ended during the run"));
    }
}

#[test]
fn no_helper_outlives_its_run_or_a_killed_supervisor() {
    let net = Internet::new();
    for backend in BACKENDS {
        let (mut run, helper) = start(&net, backend);
        assert!(!run.finish().ok().stderr.contains("ended"));
        assert!(!is_running(helper));

        let (run, helper) = start(&net, backend);
        run.signal(Signal::KILL);
        wait_until("the helper dies", || !is_running(helper));
    }
}
