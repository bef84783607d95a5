//! The container engine: the machine's Podman, as a sibling of the run.
//!
//! Whoever can call an engine can run anything with its power, so nothing here relies on Podman
//! for a wall. It works in its rootless mode within the run's network, over which it has no power:
//! containers get out through slirp4netns's ordinary sockets, and so through the gateway.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::Access;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::getpid;

use crate::common::dir::Dir;
use crate::common::error::{Error, Result, cause};
use crate::common::text::escape;
use crate::policy::DOCKER_SOCKET;
use crate::sys;

/// Where the engine has the project's images, containers and volumes.
pub(super) const STORAGE: &str = "/.safebox/containers";
pub(super) const TUN: &str = "/dev/net/tun";
const HOME: &str = "/run/engine";
const LOG: &str = "/run/engine/log";
const LONGEST_COMPLAINT: u64 = 600;

/// Each program that the engine needs, and where distributions put it.
const PROGRAMS: [(&str, &[&str]); 5] = [
    ("podman", BINARIES),
    ("crun", BINARIES),
    ("slirp4netns", BINARIES),
    ("netavark", PODMANS_HELPERS),
    ("aardvark-dns", PODMANS_HELPERS),
];
const BINARIES: &[&str] = &["/usr/bin", "/usr/local/bin", "/run/current-system/sw/bin"];
const PODMANS_HELPERS: &[&str] = &[
    "/usr/lib/podman",
    "/usr/libexec/podman",
    "/usr/local/lib/podman",
    "/usr/local/libexec/podman",
];

/// The run's own limits bind the engine as a whole, and it is given no cgroup to divide. runc
/// cannot do without one. Docker lets a container's users have any port, and images expect it.
const CONTAINERS_CONF: &str = r#"
[containers]
cgroups = "disabled"
cgroupns = "host"
keyring = false
log_driver = "k8s-file"
netns = "bridge"
default_sysctls = ["net.ipv4.ip_unprivileged_port_start=0"]

[engine]
runtime = "crun"
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"

[network]
network_backend = "netavark"
default_rootless_network_cmd = "slirp4netns"
"#;

/// As Docker has it.
const REGISTRIES_CONF: &str = r#"
[[registry]]
location = "localhost"
insecure = true

[[registry]]
location = "127.0.0.1"
insecure = true
"#;

/// Fails, with the cure, unless the machine has what the engine needs. Returns Podman's path.
pub fn require() -> Result<PathBuf> {
    let find = |(name, directories): &(&str, &[&str])| {
        let mut places = directories.iter().map(|it| Path::new(it).join(name));
        places.find(|place| place.is_file())
    };
    let missing = PROGRAMS.iter().filter(|program| find(program).is_none());
    let missing: Vec<_> = missing.map(|&(name, _)| name).collect();
    let podman = find(&PROGRAMS[0])
        .filter(|_| missing.is_empty())
        .ok_or_else(|| {
            Error::new(format!(
                "cannot offer containers: the machine lacks {}",
                missing.join(", ")
            ))
            .hint(format!(
                "on the host: sudo apt-get install {}",
                missing.join(" ")
            ))
        })?;
    rustix::fs::access(TUN, Access::READ_OK | Access::WRITE_OK).map_err(|error| {
        Error::new(format!(
            "cannot offer containers: cannot use {TUN}: {}",
            cause(&error.into())
        ))
        .hint(format!(
            "`sudo modprobe tun`, and `sudo chmod 666 {TUN}`, the mode that udev gives it"
        ))
    })?;
    Ok(podman)
}

/// Podman uses the first server itself, and gives containers those that are not on the loopback.
/// At the second address, slirp4netns passes their queries on to the first.
pub(super) fn resolv_conf() -> String {
    format!("nameserver {}\nnameserver 10.0.2.3\n", crate::net::RESOLVER)
}

/// The socket at which the run calls, made in its view. It has yet to listen.
pub fn bind() -> io::Result<OwnedFd> {
    let (kind, flags) = (SocketType::STREAM, SocketFlags::CLOEXEC);
    let socket = rustix::net::socket_with(AddressFamily::UNIX, kind, flags, None)?;
    rustix::net::bind(&socket, &SocketAddrUnix::new(DOCKER_SOCKET)?)?;
    Ok(socket)
}

/// Becomes Podman, which takes the socket over as it would from systemd. Returns only on failure.
pub(super) fn execute(
    socket: OwnedFd,
    podman: &OsStr,
    environment: &[(OsString, OsString)],
    user: (u32, u32),
) -> io::Error {
    let mut command = match configure(podman, environment, user) {
        Ok(command) => command,
        Err(error) => return error,
    };
    let socket = match super::exit_status::keep(socket, podman) {
        Ok(socket) => socket,
        Err(error) => return error,
    };
    command
        .env("LISTEN_FDS", "1")
        .env("LISTEN_PID", getpid().as_raw_pid().to_string());
    sys::process::pass_as_descriptor_3(&mut command, socket);
    command.exec()
}

pub(super) fn why_it_ended() -> Error {
    let log = Dir::HOST.regular_file(LOG).and_then(|mut log| {
        let (length, mut end) = (log.metadata()?.len(), Vec::new());
        log.seek(io::SeekFrom::Start(
            length.saturating_sub(LONGEST_COMPLAINT),
        ))?;
        log.take(LONGEST_COMPLAINT)
            .read_to_end(&mut end)
            .map(|_| end)
    });
    let log = log.unwrap_or_default();
    let last_line = log.trim_ascii().rsplit(|&byte| byte == b'\n').next();
    let complaint = escape(last_line.unwrap_or_default());
    Error::new(format!("the container engine has ended: {complaint}"))
        .hint("the next run starts it again; `safebox doctor` tries it")
}

fn configure(
    podman: &OsStr,
    environment: &[(OsString, OsString)],
    (uid, gid): (u32, u32),
) -> io::Result<Command> {
    let (settings, runtime) = (
        format!("{HOME}/.config/containers"),
        format!("/run/user/{uid}"),
    );
    // With one id, an image's files all become root's.
    let storage = format!(
        "[storage]\ndriver = \"overlay\"\nrunroot = \"{runtime}/containers\"\n\
         graphroot = \"{STORAGE}/storage\"\nrootless_storage_path = \"{STORAGE}/storage\"\n\
         [storage.options.overlay]\nignore_chown_errors = \"{}\"\n",
        !super::subordinate::are_mapped()
    );
    fs::create_dir_all(format!("{settings}/registries.conf.d"))?;
    fs::create_dir_all(&runtime)?;
    fs::create_dir_all(format!("{STORAGE}/tmp"))?;
    fs::write(format!("{settings}/containers.conf"), CONTAINERS_CONF)?;
    fs::write(format!("{settings}/storage.conf"), storage)?;
    fs::write(
        format!("{settings}/registries.conf.d/loopback.conf"),
        REGISTRIES_CONF,
    )?;

    let is_inherited = |name: &OsString| name.as_encoded_bytes().starts_with(b"SSL_CERT_");
    let mut command = super::program::command(podman);
    command.args(["system", "service", "--time=0"]).env_clear();
    command.envs(
        environment
            .iter()
            .filter(|(name, _)| is_inherited(name))
            .cloned(),
    );
    command.envs([
        (
            "PATH",
            "/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/bin:/run/current-system/sw/bin",
        ),
        ("HOME", HOME),
        ("XDG_RUNTIME_DIR", &runtime),
        // Layers pass through here as they are pulled, and the run's /var/tmp is memory.
        ("TMPDIR", &format!("{STORAGE}/tmp")),
        ("CONTAINERS_CONF", &format!("{settings}/containers.conf")),
        (
            "CONTAINERS_STORAGE_CONF",
            &format!("{settings}/storage.conf"),
        ),
        // What Podman tells itself once it has entered a user namespace.
        ("_CONTAINERS_USERNS_CONFIGURED", "done"),
        ("_CONTAINERS_ROOTLESS_UID", &uid.to_string()),
        ("_CONTAINERS_ROOTLESS_GID", &gid.to_string()),
    ]);
    command
        .stdin(File::open("/dev/null")?)
        .stdout(File::create("/dev/null")?)
        .stderr(File::create(LOG)?);
    Ok(command)
}
