//! PID 1 of a run: a fork of the supervisor that raises the walls, starts the command and
//! outlives every other process.

mod channel;
mod command;
mod filter;
mod handle;
mod pty;
mod reaper;
mod vanishing;

use std::ffi::{OsString, c_long};
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

pub use channel::{Order, Report};
pub use handle::Init;
pub use pty::PtySettings;
use rustix::process::{DumpableBehavior, Gid, Signal, Uid};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};
pub use vanishing::Vanishing;

use self::channel::ToSupervisor;
use self::pty::Pty;
use crate::error::{Context, Error, Result};
use crate::isolation::{Plan, Staging, View, Workshop, privileges};
use crate::limits::{Census, Enforcement};
use crate::policy::Policy;
use crate::sys::signal::Mask;
use crate::text::show;
use crate::trace::Trace;
use crate::{gate, net, sys};

pub const TIMED_OUT: u8 = 124;
/// The exit status of a run that safebox itself failed.
pub const FAILED: u8 = 125;

/// Everything that init needs, made before the clone.
pub struct Launch<'a> {
    pub policy: &'a Policy,
    pub env: Vec<(OsString, OsString)>,
    pub plan: &'a Plan,
    pub staging: Staging,
    /// A directory that init may cover.
    pub workshop: &'a Path,
    /// Held until the kernel has torn the mounts down.
    pub mount_lock: File,
    pub network: &'a net::Setup,
    pub limits: &'a Enforcement,
    /// Whether the command starts only when the supervisor says so.
    pub must_wait: bool,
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
        let namespaces = UnshareFlags::NEWUSER
            | UnshareFlags::NEWNS
            | UnshareFlags::NEWPID
            | UnshareFlags::NEWIPC
            | UnshareFlags::NEWUTS;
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
        let inside = if self.policy.as_root {
            (Uid::ROOT, Gid::ROOT)
        } else {
            outside
        };
        sys::map_ids(inside, outside).map_err(|error| no_namespaces(&error))?;
        sys::process::separate_thread(UnshareFlags::NEWCGROUP)
            .map_err(|error| no_namespaces(&error))?;
        self.trace.step("namespaces");

        // The network namespace takes as long to make as the view, so a thread makes it meanwhile.
        let network = self.network;
        let (view, network) = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new()
                .spawn_scoped(scope, || make_network(network, supervisor));
            let view = self.build_view(supervisor);
            self.trace.step("mounts");
            let failed = |_| Err(Error::new("cannot set up the run's network"));
            (
                view,
                thread
                    .context("cannot start a thread")
                    .and_then(|thread| thread.join().unwrap_or_else(failed)),
            )
        });
        move_into_link_name_space(network?.as_fd(), Some(LinkNameSpaceType::Network))
            .context("cannot enter the run's network")?;
        let mut view = view?;
        self.trace.step("network");
        view.enter()?;
        self.enter_working_directory()?;
        self.trace.step("pivot");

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
        sys::process::erase_environment_and_arguments("safebox-init");
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
            .context("cannot protect init")?;
        privileges::drop_all().context("cannot drop capabilities")?;
        view.rules.enforce()?;
        self.trace.step("landlock");

        let mut handed: Vec<_> = view.overlays.iter().map(AsFd::as_fd).collect();
        handed.extend(pty.as_ref().map(|(master, _)| master.as_fd()));
        report(supervisor, &Report::Ready, &handed)?;
        let pty = pty.map(|(_master, pty)| pty);
        if self.must_wait && !matches!(supervisor.receive(), Some((Order::Start, _))) {
            return Ok(());
        }

        filter::install(&self.paused_calls, supervisor)
            .context("cannot install the seccomp filter")?;
        self.trace.step("seccomp");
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

    fn build_view(&mut self, supervisor: &ToSupervisor) -> Result<View> {
        let workshop = Workshop::open(self.workshop)?;
        let gate = self.mount_gate(&workshop, supervisor)?;
        View::build(self.plan, &mut self.staging, &workshop, gate)
    }

    fn mount_gate(
        &self,
        workshop: &Workshop,
        supervisor: &ToSupervisor,
    ) -> Result<Option<OwnedFd>> {
        match self.plan.has_gate().then(|| gate::mount(workshop)) {
            Some(Ok((mount, device))) => {
                report(supervisor, &Report::Gate, &[device.as_fd()]).map(|()| Some(mount))
            }
            Some(Err(error)) => {
                report(supervisor, &Report::Missing(gate::is_off(&error)), &[]).map(|()| None)
            }
            None => Ok(None),
        }
    }

    fn enter_working_directory(&self) -> Result<()> {
        let cwd = &self.policy.cwd;
        std::env::set_current_dir(cwd)
            .with_context(|| format!("cannot start in {}", show(cwd)))
            .map_err(|error| {
                let project = show(&self.policy.project);
                error.hint(format!(
                    "it is hidden, or an earlier run removed it; start in {project}"
                ))
            })
    }
}

pub fn no_namespaces(error: &std::io::Error) -> Error {
    Error::new(format!(
        "cannot make the run's namespaces: {}",
        crate::error::cause(error)
    ))
}

/// Moves the calling thread into a new network namespace, and returns that.
fn make_network(network: &net::Setup, supervisor: &ToSupervisor) -> Result<File> {
    sys::process::separate_thread(UnshareFlags::NEWNET).map_err(|error| no_namespaces(&error))?;
    let sockets = network.enter()?;
    let open = |kind| {
        File::open(format!("/proc/thread-self/ns/{kind}")).context("cannot open a namespace")
    };
    let (user, net, mounts) = (open("user")?, open("net")?, open("mnt")?);
    let mut handed = vec![user.as_fd(), net.as_fd(), mounts.as_fd()];
    handed.extend(sockets.iter().map(AsFd::as_fd));
    report(supervisor, &Report::Entered, &handed).map(|()| net)
}

fn report(
    supervisor: &ToSupervisor,
    report: &Report,
    descriptors: &[BorrowedFd<'_>],
) -> Result<()> {
    supervisor
        .send_with(report, descriptors)
        .context("cannot reach the supervisor")
}
