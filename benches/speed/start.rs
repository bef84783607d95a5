//! Starting a run.

use std::path::Path;

use crate::place::{Place, command, find, sh};
use crate::timing::{self, time, timed};

const BUBBLEWRAP: &str = "bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc true";
const SAFEBOX: &str = "safebox run -- true";
const ROUNDS: usize = 300;

pub fn compare(place: &Place) {
    let (small, large) = (place.repository(10_000), place.repository(100_000));
    let mut with_caches = command(&small, SAFEBOX, &[]);
    sh(
        &place.home,
        "mkdir -p ../developer/{.cargo/bin,.cargo/registry,.rustup,.npm/_cacache,.cache/pip}; cp .gitconfig ../developer",
    );
    with_caches.env("HOME", place.home.with_file_name("developer"));
    let ours = || timed(command(&small, SAFEBOX, &[]));
    let bubblewrap = || ("bubblewrap", timed(command(&small, BUBBLEWRAP, &[])));
    let with = |words| timed(command(&small, words, &[]));
    // In pairs, since what ran just before decides what is still in the processor's caches.
    let pairs = [
        (("run -- true, 10,000 files", ours()), bubblewrap()),
        (
            ("  100,000 files", timed(command(&large, SAFEBOX, &[]))),
            ("10,000 files", ours()),
        ),
        (
            (
                "  with an allow-list",
                with("safebox run --allow-host api.example.com -- true"),
            ),
            ("without", ours()),
        ),
        (
            ("  with --ask", with("safebox run --ask -- true")),
            bubblewrap(),
        ),
        (
            ("  with cargo, npm and pip caches", timed(with_caches)),
            bubblewrap(),
        ),
    ];
    for (work, against) in pairs {
        timing::compare(ROUNDS, work, against);
    }
    for (name, prefix) in peers(&small) {
        let peer = timed(command(&small, &prefix, &["true"]));
        timing::compare(ROUNDS / 3, (&format!("  {name}"), peer), bubblewrap());
    }

    let in_a_row = |words| {
        let mut command = command(&small, words, &[]);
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
    let [safebox, bubblewrap] =
        [SAFEBOX, BUBBLEWRAP].map(|words| timed(command(&project, words, &[])));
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
