//! PID 1 of a run: a fork of the supervisor that raises the walls, starts the command and
//! outlives every other process.

mod channel;
mod command;
mod filter;
mod handle;
mod pty;
mod reaper;
mod root;
mod vanishing;

use std::ffi::{OsString, c_long};
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::mpsc;

pub use channel::{Order, Report};
pub use handle::Init;
pub use pty::PtySettings;
use rustix::fs::{Mode, OFlags, openat};
use rustix::process::{DumpableBehavior, Gid, Signal, Uid};
use rustix::thread::UnshareFlags;
pub use vanishing::Vanishing;

use self::channel::ToSupervisor;
use self::filter::Filter;
use self::pty::Pty;
use crate::common::error::{Context, Error, Result};
use crate::common::exit::FAILED;
use crate::common::machine::INIT_TITLE;
use crate::common::trace::Trace;
use crate::isolation::{MountPlan, Staging, View, privileges};
use crate::limits::{Census, Enforcement};
use crate::policy::Policy;
use crate::sys::signal::Mask;
use crate::{net, sys};

const NO_HANDLE: &str = "cannot open a namespace";
const UNREACHABLE: &str = "cannot reach the supervisor";

/// Everything that init needs, made before the clone.
pub struct Launch<'a> {
    pub policy: &'a Policy,
    pub env: Vec<(OsString, OsString)>,
    pub plan: &'a MountPlan,
    pub staging: Staging,
    /// A directory that init may cover.
    pub scratch_mount_point: &'a Path,
    /// Held until the kernel has torn the mounts down.
    pub mount_lock: File,
    pub network: &'a net::Setup,
    pub limits: &'a Enforcement,
    pub pty: Option<PtySettings>,
    pub paused_calls: Vec<c_long>,
    /// The signal mask that safebox was started with.
    pub signal_mask: Mask,
    pub trace: &'a Trace,
}

impl Launch<'_> {
    pub fn spawn(mut self) -> Result<Init> {
        let (to_init, to_supervisor) = channel::pair().context("cannot make a socket")?;
        let outside = (rustix::process::geteuid(), rustix::process::getegid());
        let namespaces = UnshareFlags::NEWUSER | UnshareFlags::NEWNS | UnshareFlags::NEWPID;
        let init = sys::process::spawn_in(namespaces, || {
            if let Err(error) = self.become_init(&to_supervisor, outside) {
                let _ = to_supervisor.send(&Report::Failed(error));
                return FAILED;
            }
            0
        });
        Ok(Init::new(
            init.map_err(|error| no_namespaces(&error))?,
            to_init,
        ))
    }

    fn become_init(&mut self, supervisor: &ToSupervisor, outside: (Uid, Gid)) -> Result<()> {
        // A supervisor that died before this is noticed at the first report, which then fails.
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
            .context("cannot tie the run to safebox")?;
        let mut kept = vec![supervisor.as_fd(), self.mount_lock.as_fd()];
        kept.extend(self.staging.descriptors());
        kept.extend(self.limits.descriptor());
        sys::process::close_all_but(&kept).context("cannot close inherited descriptors")?;
        self.trace.step("namespaces");

        let (mut view, filter) = self.build_view_and_confine(supervisor, outside)?;
        self.trace.step("mounts");

        // In a session of its own, the run cannot reach the user's terminal through /dev/tty.
        rustix::process::setsid().context("cannot start a session")?;
        let pty = self
            .pty
            .as_ref()
            .map(Pty::open)
            .transpose()
            .context("cannot make a terminal for the run")?;
        for (number, stream) in sys::standard_streams().into_iter().enumerate() {
            if !self.pty.as_ref().is_some_and(|pty| pty.replaces[number]) {
                view.admit_stream(number, stream)
                    .context("cannot hand over a standard stream")?;
            }
        }

        // This memory is a copy of the supervisor's, so the run must not be able to read it.
        sys::process::erase_environment_and_arguments(INIT_TITLE);
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
            .context("cannot protect init")?;
        view.rules.enforce()?;
        self.trace.step("landlock");

        let mut handed: Vec<_> = view.overlays.iter().map(AsFd::as_fd).collect();
        handed.extend(pty.as_ref().map(|(master, _)| master.as_fd()));
        report(supervisor, &Report::Ready, &handed)?;
        let pty = pty.map(|(_master, pty)| pty);
        if !matches!(supervisor.receive(), Some((Order::Start, _))) {
            return Ok(());
        }

        filter.report(supervisor).context(UNREACHABLE)?;
        let children = reaper::watch_children().context("cannot watch for signals")?;
        let command = command::spawn(self, pty.as_ref(), supervisor)?;
        // From here only the command keeps a pipe open.
        sys::replace_streams([true; 3], &children).context("cannot close the standard streams")?;
        let status = reaper::serve(
            command,
            &children,
            pty.as_ref(),
            self.policy.limits.timeout,
            Census::new(self.limits.cap),
            supervisor,
        );
        let vanishing = Vanishing::find(&self.policy.home, self.plan);
        report(supervisor, &Report::Ended { status, vanishing }, &[])?;
        // Leaving last, init is the one that waits for the mounts to be torn down.
        while supervisor.receive().is_some() {}
        Ok(())
    }

    /// The two take about as long, so a thread builds the view. The other namespaces, the filter
    /// and the loss of capabilities bind the calling thread alone, and the other ends here.
    fn build_view_and_confine(
        &mut self,
        supervisor: &ToSupervisor,
        outside: (Uid, Gid),
    ) -> Result<(View, Filter)> {
        let (policy, plan, scratch) = (self.policy, self.plan, self.scratch_mount_point);
        let mut staging = std::mem::take(&mut self.staging);
        let (release, released) = mpsc::sync_channel(1);
        let build = move || {
            released.recv().ok()?;
            Some(root::enter(policy, plan, &mut staging, scratch, supervisor))
        };
        std::thread::scope(move |scope| {
            let builder = std::thread::Builder::new().spawn_scoped(scope, build);
            let builder = builder.context("cannot start a thread")?;
            // The thread needs the ids, and takes the host's /proc away.
            let inside = if policy.as_root {
                (Uid::ROOT, Gid::ROOT)
            } else {
                outside
            };
            sys::map_ids(inside, outside).map_err(|error| no_namespaces(&error))?;
            let namespaces = File::open("/proc/self/ns").context(NO_HANDLE)?;
            let _ = release.send(());

            let filter = self.confine_this_thread(&namespaces, supervisor)?;
            let view = builder.join().ok().flatten();
            Ok((
                view.ok_or_else(|| Error::new("cannot build the run's view"))??,
                filter,
            ))
        })
    }

    fn confine_this_thread(&self, namespaces: &File, supervisor: &ToSupervisor) -> Result<Filter> {
        let others = UnshareFlags::NEWIPC | UnshareFlags::NEWUTS | UnshareFlags::NEWCGROUP;
        sys::process::enter_new(UnshareFlags::NEWNET | others)
            .map_err(|error| no_namespaces(&error))?;
        let sockets = self.network.enter()?;
        let flags = OFlags::RDONLY | OFlags::CLOEXEC;
        let open = |kind| openat(namespaces, kind, flags, Mode::empty()).context(NO_HANDLE);
        let handles = [open("user")?, open("net")?, open("mnt")?];
        let handed: Vec<_> = handles.iter().chain(&sockets).map(AsFd::as_fd).collect();
        report(supervisor, &Report::Entered, &handed)?;
        self.trace.step("network");

        let filter =
            Filter::install(&self.paused_calls).context("cannot install the seccomp filter")?;
        privileges::drop_all().context("cannot drop capabilities")?;
        self.trace.step("seccomp");
        Ok(filter)
    }
}

pub fn no_namespaces(error: &std::io::Error) -> Error {
    Error::new(format!(
        "cannot make the run's namespaces: {}",
        crate::common::error::cause(error)
    ))
}

fn report(
    supervisor: &ToSupervisor,
    report: &Report,
    descriptors: &[BorrowedFd<'_>],
) -> Result<()> {
    supervisor
        .send_with(report, descriptors)
        .context(UNREACHABLE)
}
