//! The user's subordinate ids, with which containers can have more users than root.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::{getegid, geteuid};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use crate::common::channel::Channel;
use crate::common::error::{Context, Error, OrLog, Result};
use crate::common::helper;
use crate::common::text::{escape, quote};

/// Not PATH, which may lead into the project.
const PROGRAM_DIRECTORIES: [&str; 4] = ["/usr/bin", "/bin", "/usr/local/bin", "/run/wrappers/bin"];

/// The first id of a range, and how many it has.
type Range = (u32, u32);

/// Enters a new user namespace that maps the user and the subordinate ids, each to itself. After
/// an error the process is where it was. No other thread may be running.
pub fn enter_namespace() -> Result<()> {
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    let name = user_name(uid);
    let maps = [
        (
            program("newuidmap")?,
            uid,
            ranges("/etc/subuid", uid, &name)?,
        ),
        (
            program("newgidmap")?,
            gid,
            ranges("/etc/subgid", uid, &name)?,
        ),
    ];
    let failure = "cannot make a user namespace";
    let (holder, channel) =
        helper::start_with_channel::<(), ()>(helper::WAIT, UnshareFlags::NEWUSER)
            .context(failure)?;
    let enter = || {
        for (program, own, ranges) in &maps {
            let ranges = [(*own, 1)].into_iter().chain(ranges.iter().copied());
            map(program, holder.as_raw_pid() as u32, ranges)?;
        }
        let namespace =
            File::open(format!("/proc/{}/ns/user", holder.as_raw_pid())).context(failure)?;
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::User)).context(failure)
    };
    let entered = enter();
    drop(channel);
    let _ = rustix::process::waitpid(Some(holder), rustix::process::WaitOptions::empty());
    entered
}

/// The process whose namespace the setuid programs fill in.
pub fn wait() -> io::Result<()> {
    let channel: Channel<(), ()> = helper::channel()?;
    channel.receive().map(drop)
}

/// A map for a child namespace: root is the user, and all else that this one maps follows from 1.
pub(super) fn map_from_root(own_map: &str, own_id: u32) -> io::Result<String> {
    let (mut map, mut next) = (format!("0 {own_id} 1\n"), 1u64);
    for line in fs::read_to_string(own_map)?.lines() {
        if let [first, _, count] = line.split_whitespace().collect::<Vec<_>>()[..]
            && first != own_id.to_string()
        {
            map += &format!("{next} {first} {count}\n");
            next += count.parse::<u64>().map_err(io::Error::other)?;
        }
    }
    Ok(map)
}

/// Whether this process's namespace has any.
pub fn are_mapped() -> bool {
    fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| map.lines().count() > 1)
}

fn map(program: &Path, process: u32, ranges: impl Iterator<Item = Range>) -> Result<()> {
    let numbers = ranges.flat_map(|(first, count)| [first, first, count]);
    let mut command = Command::new(program);
    command.args(
        [process]
            .into_iter()
            .chain(numbers)
            .map(|number| number.to_string()),
    );
    let output = (command.env_clear().stdin(Stdio::null()).output())
        .with_context(|| format!("cannot run {}", quote(program)))?;
    match output.status.success() {
        true => Ok(()),
        false => Err(Error::new(escape(output.stderr.trim_ascii()))
            .hint("check that it is setuid root, and your lines in /etc/subuid and /etc/subgid")),
    }
}

fn program(name: &str) -> Result<PathBuf> {
    let mut places = PROGRAM_DIRECTORIES
        .iter()
        .map(|it| Path::new(it).join(name));
    places.find(|place| place.is_file()).ok_or_else(|| {
        Error::new(format!("{name} is not installed"))
            .hint("install uidmap (Debian, Ubuntu) or shadow-utils (Fedora)")
    })
}

fn ranges(file: &str, uid: u32, name: &str) -> Result<Vec<Range>> {
    let range = |line: &str| match line.trim().split(':').collect::<Vec<_>>()[..] {
        [owner, first, count] if owner == name || owner == uid.to_string() => {
            first.parse().ok().zip(count.parse().ok())
        }
        _ => None,
    };
    let ranges: Vec<Range> = read(file).lines().filter_map(range).collect();
    match ranges.is_empty() {
        false => Ok(ranges),
        true => Err(
            Error::new(format!("{file} gives you no subordinate ids")).hint(format!(
                "`sudo usermod --add-subuids FIRST-LAST --add-subgids FIRST-LAST {}`, \
             with 65,536 ids that no other line there has",
                quote(name)
            )),
        ),
    }
}

/// `newuidmap` checks it, so a wrong guess costs only the ids.
fn user_name(uid: u32) -> String {
    let (users, number) = (read("/etc/passwd"), uid.to_string());
    let entry = (users.lines()).find(|line| line.split(':').nth(2) == Some(&number));
    let listed = entry.and_then(|line| line.split(':').next());
    (listed
        .map(str::to_owned)
        .or_else(|| std::env::var("USER").ok()))
    .unwrap_or(number)
}

fn read(file: &str) -> String {
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|mut file| file.read_to_end(&mut bytes))
        .or_log("no subordinate ids are read");
    String::from_utf8_lossy(&bytes).into_owned()
}
