//! Starting a run.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::place::{Place, command, find, sh};
use crate::timing::{self, Sampler, time, timed};

pub const BUBBLEWRAP: &str = "bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc";
const SAFEBOX: &str = "safebox run --";
const ROUNDS: usize = 200;

fn run_true(project: &Path, sandbox: &str) -> Sampler<'static> {
    timed(command(project, sandbox, &["true"]))
}

/// In pairs, since what ran just before decides what is still in the processor's caches.
pub fn compare(place: &Place) {
    let project = place.repository(10_000);
    let bubblewrap = || ("bubblewrap", run_true(&project, BUBBLEWRAP));
    let ours = ("run -- true", run_true(&project, SAFEBOX));
    timing::compare(ROUNDS, ours, bubblewrap());
    print!("{}", with_terminal(&project, "speed --on-terminal"));

    // The stand-in for the agent says that it has started, and ends.
    let agent = place.empty(".local/bin").join("claude");
    std::fs::copy(find("echo").unwrap(), &agent).unwrap();
    let agent = agent.to_str().unwrap();
    sh(
        &place.home,
        "mkdir .claude; echo {} | tee .claude.json > .claude/settings.json",
    );
    let mut claude = command(&project, "safebox run --ask --", &[agent]);
    claude.env("ANTHROPIC_API_KEY", "a-dummy-key-0123456789");
    timing::compare(
        ROUNDS,
        ("  claude, until its exec", until_output(claude)),
        (
            "bubblewrap",
            until_output(command(&project, BUBBLEWRAP, &[agent])),
        ),
    );
    sh(&place.home, "rm -r .claude .claude.json .local/bin");

    for (name, sandbox) in peers(&project) {
        let peer = (&*format!("  {name}"), run_true(&project, &sandbox));
        timing::compare(ROUNDS / 2, peer, bubblewrap());
    }
}

fn until_output(mut command: Command) -> Sampler<'static> {
    command.stdout(Stdio::piped()).stderr(Stdio::null());
    Box::new(move || {
        std::thread::sleep(Duration::from_millis(10));
        let start = Instant::now();
        let mut child = command.spawn().unwrap();
        let output = child.stdout.as_mut().unwrap();
        output.read_exact(&mut [0]).unwrap();
        let took = start.elapsed();
        assert!(child.wait().unwrap().success(), "{command:?}");
        took.as_secs_f64() * 1e3
    })
}

/// Runs `words` in the foreground of a new terminal, which is its standard input.
fn with_terminal(project: &Path, words: &str) -> String {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags).unwrap();
    unlockpt(&master).unwrap();
    let size = Winsize {
        ws_row: 24,
        ws_col: 80,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    tcsetwinsize(&master, size).unwrap();
    let slave = ioctl_tiocgptpeer(&master, flags).unwrap();
    std::thread::spawn(move || io::copy(&mut File::from(master), &mut io::sink()));
    let output = command(project, &format!("setsid --ctty --wait {words}"), &[])
        .stdin(slave)
        .stdout(Stdio::piped())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// As a developer runs it: with questions, steps, and the caches of cargo, npm and pip.
pub fn on_terminal(place: &Place) {
    let project = place.repository(10_000);
    sh(
        &place.home,
        "mkdir -p ../developer/{.cargo/bin,.cargo/registry,.rustup,.npm/_cacache,.cache/pip}; cp .gitconfig ../developer",
    );
    let sampler = |sandbox| -> Sampler<'_> {
        let terminal = || rustix::io::dup(io::stdin()).unwrap();
        let mut command = command(&project, sandbox, &["true"]);
        command.env("HOME", place.home.with_file_name("developer"));
        (command.stdin(terminal()).stdout(terminal())).stderr(terminal());
        Box::new(move || {
            std::thread::sleep(Duration::from_millis(10));
            let start = Instant::now();
            assert!(command.status().unwrap().success(), "{command:?}");
            start.elapsed().as_secs_f64() * 1e3
        })
    };
    timing::compare(
        ROUNDS,
        ("  on a terminal, with three caches", sampler(SAFEBOX)),
        ("bubblewrap", sampler(BUBBLEWRAP)),
    );
}

/// What else could bear on a start.
pub fn scale(place: &Place) {
    let (small, large) = (place.repository(10_000), place.repository(100_000));
    timing::compare(
        ROUNDS,
        ("run -- true, 100,000 files", run_true(&large, SAFEBOX)),
        ("10,000 files", run_true(&small, SAFEBOX)),
    );
    let allowing = "safebox run --allow-host api.example.com --";
    timing::compare(
        ROUNDS,
        ("  with an allow-list", run_true(&small, allowing)),
        ("without", run_true(&small, SAFEBOX)),
    );
    let sleep = |sandbox| timed(command(&small, sandbox, &["sleep", "0.05"]));
    timing::compare(
        ROUNDS / 4,
        ("  sleep 0.05", sleep(SAFEBOX)),
        ("bubblewrap", sleep(BUBBLEWRAP)),
    );

    let in_a_row = |words| {
        let mut command = command(&small, words, &["true"]);
        Box::new(move || (0..50).map(|_| time(&mut command)).sum::<f64>() / 50.0)
    };
    timing::compare(
        9,
        ("  50 in a row, each", in_a_row(SAFEBOX)),
        ("bubblewrap", in_a_row(BUBBLEWRAP)),
    );

    let mount = "mkdir -p ~/.mounts; mount -t tmpfs none ~/.mounts
        for number in $(seq 500); do mount -m -t tmpfs none ~/.mounts/$number; done";
    let among = format!(
        "unshare -Urm sh -ec '{mount}; exec unshare --map-user $0 --map-group $1 speed --among-mounts' $(id -u) $(id -g)"
    );
    print!("{}", sh(&small, &among));

    let peak = sh(
        &small,
        "safebox run -q -- sleep 2 & sleep 1.5; awk '/VmHWM/ { print $2 }' /proc/$!/status; wait",
    );
    println!(
        "the supervisor's peak resident memory: {:.1} MB",
        peak.trim().parse::<f64>().unwrap() / 1024.0
    );
}

pub fn among_mounts(place: &Place) {
    let project = place.repository(10_000);
    let [safebox, bubblewrap] = [SAFEBOX, BUBBLEWRAP].map(|sandbox| run_true(&project, sandbox));
    timing::compare(
        100,
        ("  500 host mounts", safebox),
        ("bubblewrap", bubblewrap),
    );
}

/// The other sandboxes that are installed, each with the words that run a command in it.
pub fn peers(project: &Path) -> Vec<(&'static str, String)> {
    let (project, bin) = (project.display(), find("speed").unwrap().with_file_name(""));
    let bin = bin.display();
    let mut peers = vec![
        (
            "sandlock",
            format!(
                "sandlock run -r /usr -r /lib -r /lib64 -r /bin -r /etc -r {bin} -w {project} --workdir {project} --"
            ),
        ),
        (
            "nono",
            format!("nono run --silent --allow {project} --read {bin} --"),
        ),
    ];
    peers.retain(|(name, _)| find(name).is_some());
    peers
}
