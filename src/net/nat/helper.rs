//! Starts, watches and stops pasta or slirp4netns.

use std::io::{self, PipeReader, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::Child;
use std::sync::{Arc, Mutex};
use std::thread;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::programs::Program;
use super::{INTERFACE, MTU, Programs};
use crate::common::error::{Context, Error, OrLog, Result};
use crate::common::text;
use crate::net::lock;
use crate::net::namespace::{self, Namespace};
use crate::net::report::Supervisor;
use crate::sys;
use crate::wire::address::{LINK, ROUTER, RUN};
use crate::wire::rules::Backend;

/// pasta closes every other descriptor, so the namespaces travel as standard streams.
const USER_NAMESPACE: &str = "/proc/self/fd/0";
const NET_NAMESPACE: &str = "/proc/self/fd/1";
const MAX_LOG: usize = 4096;
const START_TIMEOUT: Timespec = Timespec {
    tv_sec: 20,
    tv_nsec: 0,
};

/// How long a helper that could not be killed is given to end by itself.
const EXIT_TIMEOUT: Timespec = Timespec {
    tv_sec: 1,
    tv_nsec: 0,
};

/// Killed when dropped, and when the thread that started it ends.
pub struct Helper(Arc<Process>);

struct Process {
    child: Mutex<Option<Child>>,
    namespace: Namespace,
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.0.stop();
    }
}

impl Process {
    /// None if it had been stopped before.
    fn stop(&self) -> Option<String> {
        let mut child = lock(&self.child).take()?;
        if let Err(refusal) = child.kill() {
            // AppArmor's profile for pasta takes no signal from a confined safebox. The helper
            // ends when it loses its interface, and in any case the run must not wait for it.
            (self.namespace.visit(|| namespace::remove_link(INTERFACE)))
                .or_log("the helper keeps its interface");
            let exit = pidfd_open(Pid::from_child(&child), PidfdFlags::empty());
            let wait = |exit: OwnedFd| {
                poll(
                    &mut [PollFd::new(&exit, PollFlags::IN)],
                    Some(&EXIT_TIMEOUT),
                )
            };
            if exit.and_then(wait) != Ok(1) {
                log::debug!(
                    "the helper, process {}, is left running: {refusal}",
                    child.id()
                );
                return Some(refusal.to_string());
            }
        }
        Some((child.wait()).map_or_else(|error| error.to_string(), |status| status.to_string()))
    }
}

pub fn find(backend: Backend, programs: &Programs) -> Result<Program> {
    match backend {
        Backend::Pasta => programs.find("pasta", "passt"),
        _ => programs.find("slirp4netns", "slirp4netns"),
    }
}

pub struct Starting {
    backend: Backend,
    helper: Helper,
    log: Log,
}

pub fn spawn(
    backend: Backend,
    programs: &Programs,
    namespace: &Namespace,
    user: &OwnedFd,
) -> Result<Starting> {
    let program = find(backend, programs)?;
    let spawn = || {
        let (pipe, stderr) = io::pipe()?;
        let ready = OwnedFd::from(stderr.try_clone()?);
        let arguments = match backend {
            Backend::Pasta => pasta_arguments(),
            _ => slirp4netns_arguments(&program, &ready),
        };
        let mut command = program.command();
        command.args(arguments.split_whitespace());
        (command.stdin(user.try_clone()?).stdout(namespace.handle()?)).stderr(stderr);
        sys::net::tie_to_this_thread(&mut command, ready);
        let helper = Helper(Arc::new(Process {
            namespace: Namespace::new(namespace.handle()?),
            child: Mutex::new(Some(command.spawn()?)),
        }));
        let text = Vec::new();
        let log = Log { pipe, text };
        io::Result::Ok(Starting {
            backend,
            helper,
            log,
        })
    };
    spawn().with_context(|| format!("cannot start {}", text::show(&program.path)))
}

fn pasta_arguments() -> String {
    let length = LINK.prefix_len();
    let mut arguments = format!(
        "--foreground --quiet --pid /proc/self/fd/2 --ipv4-only --no-dhcp --no-map-gw
         --tcp-ports none --udp-ports none --tcp-ns none --udp-ns none
         --ns-ifname {INTERFACE} --mtu {MTU} --address {RUN} --netmask {length} --gateway {ROUTER}
         --no-netns-quit --userns {USER_NAMESPACE} --netns {NET_NAMESPACE}"
    );
    // Started as root, it would become nobody, who cannot enter the namespace.
    if rustix::process::geteuid().is_root() {
        arguments += " --runas 0:0";
    }
    // It insists on an interface to copy settings from, though all of them are given here.
    if !has_default_route() {
        arguments += " --interface lo --mac-addr 02:00:00:00:00:02";
    }
    arguments
}

fn has_default_route() -> bool {
    let routes = std::fs::read_to_string("/proc/net/route").unwrap_or_default();
    routes.lines().any(|route| {
        let fields: Vec<&str> = route.split_whitespace().collect();
        matches!(fields[..], [_, "00000000", router, ..] if router != "00000000")
    })
}

fn slirp4netns_arguments(program: &Program, ready: &OwnedFd) -> String {
    // Version 1.0 lacks this option. The firewall keeps a run from its DNS server all the same.
    const NO_DNS: &str = "--disable-dns";
    let help = program.command().arg("--help").output();
    let has_option = help.is_ok_and(|it| String::from_utf8_lossy(&it.stdout).contains(NO_DNS));
    let no_dns = if has_option { NO_DNS } else { "" };
    let ready = ready.as_raw_fd();
    format!(
        "--disable-host-loopback {no_dns} --enable-seccomp --cidr {LINK} --mtu {MTU}
         --ready-fd {ready} --userns-path {USER_NAMESPACE} --netns-type path
         {NET_NAMESPACE} {INTERFACE}"
    )
}

impl Starting {
    pub fn wait_until_ready(self, supervisor: Arc<dyn Supervisor>) -> Result<Helper> {
        let (backend, helper, mut log) = (self.backend, self.helper, self.log);
        while !log.says_ready() {
            if !log.read_more(Some(&START_TIMEOUT)) {
                let status = helper.0.stop().unwrap_or_default();
                let why = log.last_words().unwrap_or(status);
                let error = Error::new(format!("{backend} did not start: {why}"));
                return Err(match can_open_tun() {
                    true => error,
                    false => error.hint("it needs to read and write /dev/net/tun"),
                });
            }
        }
        let child = helper.0.clone();
        let watch = move || {
            while log.read_more(None) {}
            if let Some(status) = child.stop() {
                let message = format!("{backend} ended during the run ({status})");
                let hint = "the built-in gateway carries new TCP connections; UDP and ping are off";
                supervisor.warn(Error::new(message).hint(hint));
            }
        };
        (thread::Builder::new().spawn(watch)).with_context(|| format!("cannot watch {backend}"))?;
        Ok(helper)
    }
}

pub fn can_open_tun() -> bool {
    use rustix::fs::{Access, access};
    access("/dev/net/tun", Access::READ_OK | Access::WRITE_OK).is_ok()
}

/// The end of a helper's standard error.
struct Log {
    pipe: PipeReader,
    text: Vec<u8>,
}

impl Log {
    /// False once the helper has ended, or has been silent for too long.
    fn read_more(&mut self, patience: Option<&Timespec>) -> bool {
        let readable = || poll(&mut [PollFd::new(&self.pipe, PollFlags::IN)], patience);
        if rustix::io::retry_on_intr(readable) != Ok(1) {
            return false;
        }
        let mut buffer = [0; MAX_LOG];
        let Ok(length @ 1..) = self.pipe.read(&mut buffer) else {
            return false;
        };
        self.text.drain(..self.text.len().saturating_sub(MAX_LOG));
        self.text.extend(&buffer[..length]);
        true
    }

    fn lines(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        (self.text.split(|&byte| byte == b'\n')).filter(|line| !line.is_empty())
    }

    /// When it is ready, pasta writes its process id, and slirp4netns writes `1`.
    fn says_ready(&self) -> bool {
        self.lines().any(|line| line.iter().all(u8::is_ascii_digit))
    }

    fn last_words(&self) -> Option<String> {
        let lines = self.lines().filter(|line| !line.ends_with(b"to syslog"));
        let mut last: Vec<String> = lines.rev().take(3).map(text::escape).collect();
        last.reverse();
        (!last.is_empty()).then(|| last.join("; "))
    }
}
