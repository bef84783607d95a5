//! Finding a cgroup beneath which the user may set limits, and leaving it as it was found.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::process::{Pid, PidfdFlags, getppid, pidfd_open};

use super::cgroup::{Cgroup, TREE};
use super::systemd;
use crate::common::error::{Context, Error, OrLog, Result};
use crate::common::helper;
use crate::common::machine::{self, Surroundings};
use crate::common::text::show;
use crate::common::wait::ready_by;

/// Starts the name of a run's cgroup, which its supervisor keeps locked.
const RUN_PREFIX: &str = "safebox-run-";
/// Where a cgroup's own processes wait while it has runs beneath it.
const ASIDE: &str = "safebox-aside";

pub struct Delegation {
    pub parent: Cgroup,
    /// systemd removes a scope, and all beneath it, once its processes have gone.
    pub is_scope: bool,
}

impl Delegation {
    pub fn find(controllers: &[&str], run_id: &str) -> Result<Self> {
        let own = Cgroup::own().ok_or_else(no_cgroup_v2)?;
        let subtree = || {
            let parent = nearest_usable(&own, controllers)?;
            Some(Self {
                parent,
                is_scope: false,
            })
        };
        // The rest of systemd's tree is writable too, but there it may undo what others set.
        let manager = (!is_marked_as_delegated(&own)).then(systemd::Manager::connect);
        let Some(manager) = manager.flatten() else {
            return subtree().ok_or_else(|| not_delegated(controllers));
        };
        match manager.enter_scope(run_id) {
            Ok(parent) => match lacking(&parent, controllers) {
                Some(controller) => Err(not_delegated_by_systemd(controller)),
                None => Ok(Self {
                    parent,
                    is_scope: true,
                }),
            },
            Err(refusal) => subtree().ok_or(refusal),
        }
    }

    /// Leaves a process that tidies up once this one has gone, however it went.
    pub fn leave_janitor(&self, run_id: &str) -> io::Result<()> {
        let (child, supervisor) = (self.child(run_id), std::process::id().to_string());
        helper::start_detached(
            helper::TIDY_CGROUP,
            &[child.path.as_ref(), supervisor.as_ref()],
        )
    }

    fn child(&self, run_id: &str) -> Cgroup {
        self.parent.child(&format!("{RUN_PREFIX}{run_id}"))
    }

    /// Makes a run's cgroup, and returns it with its lock.
    pub fn make_child(&self, controllers: &[&str], run_id: &str) -> Result<(Cgroup, File)> {
        let parent = &self.parent;
        let make = || -> io::Result<_> {
            let _turn = parent.lock()?;
            while_busy(|| {
                if !parent.can_limit_children() {
                    let aside = parent.child(ASIDE);
                    fs::create_dir_all(&aside.path)?;
                    parent.move_processes_to(&aside)?;
                }
                parent.write("cgroup.subtree_control", signed('+', controllers))
            })?;
            let child = self.child(run_id);
            fs::create_dir(&child.path)?;
            let lock = child.lock()?;
            Ok((child, lock))
        };
        make()
            .inspect_err(|_| {
                tidy(parent);
            })
            .with_context(|| format!("cannot make a cgroup in {}", show(&parent.path)))
    }
}

/// The process that `leave_janitor` starts.
pub fn tidy_after(child: &Path, supervisor: &OsStr) -> Option<()> {
    const EXIT_TIMEOUT: Duration = Duration::from_secs(60);
    let supervisor = Pid::from_raw(supervisor.to_str()?.parse().ok()?)?;
    let watched = pidfd_open(supervisor, PidfdFlags::empty());
    while let (Ok(watched), true) = (&watched, getppid() == Some(supervisor)) {
        ready_by(watched, PollFlags::IN, None);
    }
    let (start, path) = (Instant::now(), child.parent()?.to_owned());
    let parent = Cgroup { path };
    loop {
        tidy(&parent);
        if !child.exists() || start.elapsed() > EXIT_TIMEOUT {
            return Some(());
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Removes the cgroups that killed runs left around this process's, and returns how many.
pub fn gc() -> usize {
    let own = Cgroup::own();
    let lineage = own.iter().flat_map(Cgroup::lineage);
    lineage
        .filter(Cgroup::is_writable)
        .map(|it| tidy(&it))
        .sum()
}

/// Removes the cgroups of the runs that have ended, and returns how many. After the last, the
/// processes that were moved aside go back.
pub fn tidy(parent: &Cgroup) -> usize {
    let Ok(_turn) = parent.lock() else {
        return 0;
    };
    let removed = (parent.children().iter())
        .filter(|child| child.name().starts_with(RUN_PREFIX) && !child.is_locked())
        .filter(|child| fs::remove_dir(&child.path).is_ok())
        .count();
    let aside = parent.child(ASIDE);
    if parent.children() == std::slice::from_ref(&aside) {
        let enabled = parent.read("cgroup.subtree_control");
        let enabled: Vec<_> = enabled.split_whitespace().collect();
        while_busy(|| {
            parent.write("cgroup.subtree_control", signed('-', &enabled))?;
            aside.move_processes_to(parent)?;
            fs::remove_dir(&aside.path)
        })
        .or_log("the user's processes stay in the cgroup that they were moved to");
    }
    removed
}

/// One that holds no process is best. None lies above a cgroup with limits of its own, which a
/// run placed there would escape.
fn nearest_usable(own: &Cgroup, controllers: &[&str]) -> Option<Cgroup> {
    let mut occupied = None;
    for group in own.lineage().filter(|group| group.name() != ASIDE) {
        if group.is_writable() && lacking(&group, controllers).is_none() {
            if group.can_limit_children() {
                return Some(group);
            }
            occupied = occupied.or(Some(group.clone()));
        }
        if group.has_limits() {
            break;
        }
    }
    occupied
}

/// A cgroup stays busy while its processes fork, or are on their way out.
fn while_busy(mut attempt: impl FnMut() -> io::Result<()>) -> io::Result<()> {
    const BUSY_TIMEOUT: Duration = Duration::from_secs(10);
    let start = Instant::now();
    loop {
        match attempt() {
            Err(error)
                if error.kind() == io::ErrorKind::ResourceBusy
                    && start.elapsed() < BUSY_TIMEOUT =>
            {
                std::thread::sleep(Duration::from_millis(2));
            }
            other => return other,
        }
    }
}

fn signed(sign: char, controllers: &[&str]) -> String {
    let words: Vec<_> = controllers.iter().map(|it| format!("{sign}{it}")).collect();
    words.join(" ")
}

fn lacking<'a>(group: &Cgroup, controllers: &[&'a str]) -> Option<&'a str> {
    (controllers.iter().copied()).find(|controller| !group.has_controller(controller))
}

/// systemd 251 and later mark the cgroup of a unit with `Delegate=yes`.
fn is_marked_as_delegated(own: &Cgroup) -> bool {
    let unit = own.lineage().find(|group| group.name() != ASIDE);
    unit.is_some_and(|unit| rustix::fs::getxattr(unit.path, "user.delegate", &mut [0; 8]).is_ok())
}

fn no_cgroup_v2() -> Error {
    Error::new(format!("{TREE} is not cgroup v2")).hint(match Surroundings::find() {
        Surroundings::Wsl2 => {
            "add `kernelCommandLine = cgroup_no_v1=all` under `[wsl2]` in .wslconfig in your \
             Windows home, then run `wsl --shutdown`"
        }
        Surroundings::Container => CONTAINER_CURE,
        Surroundings::Safebox => machine::NESTED,
        _ => "add `systemd.unified_cgroup_hierarchy=1` to the kernel's command line, and reboot",
    })
}

const CONTAINER_CURE: &str =
    "limit the container instead, as with `docker run --memory SIZE --pids-limit N --cpus N`";

fn not_delegated_by_systemd(controller: &str) -> Error {
    Error::new(format!(
        "systemd does not delegate the {controller} controller to you"
    ))
    .hint(
        "run this, then log in again:\n  sudo mkdir -p /etc/systemd/system/user@.service.d\n  \
         printf '[Service]\\nDelegate=cpu memory pids\\n' | \
         sudo tee /etc/systemd/system/user@.service.d/delegate.conf\n  \
         sudo systemctl daemon-reload",
    )
}

fn not_delegated(controllers: &[&str]) -> Error {
    let uid = rustix::process::geteuid().as_raw();
    if Surroundings::find() == Surroundings::Container {
        return Error::new("this container has no cgroup in which you may create others")
            .hint(CONTAINER_CURE);
    }
    if let Some(controller) = lacking(&Cgroup { path: TREE.into() }, controllers) {
        return Error::new(format!("cgroup v2 has no {controller} controller here")).hint(format!(
            "add `cgroup_enable={controller} cgroup_no_v1=all` to the kernel's command line, and reboot"
        ));
    }
    let error =
        Error::new("no cgroup is delegated to you, and no systemd user manager is running for you");
    error.hint(if machine::runs_systemd() {
        format!("start it with `sudo loginctl enable-linger {uid}`")
    } else {
        format!(
            "delegate one to this shell:\n  sudo sh -ec \"cd {TREE}; \
             echo +cpu +memory +pids > cgroup.subtree_control; mkdir -p user-{uid}; \
             chown -R {uid} user-{uid}; echo $$ > user-{uid}/cgroup.procs\""
        )
    })
}
