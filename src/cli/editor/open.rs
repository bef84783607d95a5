//! `safebox open`. An idle run keeps the box's overlay mounted, and this process shows it to the host.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fuser::MountOption;
use rustix::fs::{Mode, OFlags};

use super::copy::LiveCopy;
use super::filesystem::Served;
use super::view::BoxView;
use crate::cli::interrupts::{Interrupts, run_in, status_of};
use crate::cli::{Invocation, Status, output};
use crate::common::dir::Dir;
use crate::common::dirs::{Dirs, create_private};
use crate::common::error::{Context, Error, Result, cause};
use crate::common::text::{quote, show, some_of};
use crate::net::Programs;
use crate::overlay::{CopyPlace, StagedBox, path_key, remove_tree};

/// These hand the directory to a window and return, unless they are told to wait.
const LAUNCHERS: [&str; 8] = [
    "code",
    "code-insiders",
    "codium",
    "cursor",
    "idea",
    "subl",
    "windsurf",
    "zed",
];
const COPY_INTERVAL: Duration = Duration::from_millis(500);
/// A large copy is looked over less often, so that it takes at most a fifth of a processor.
const REST_FACTOR: u32 = 4;
const UNMOUNT: &str = r#"fusermount3 -uzq -- "$1" || fusermount -uzq -- "$1" || umount -l -- "$1""#;

const EXAMPLES: &str = "\
Examples:
  safebox open code    until the window is closed
  safebox open         prints the path, and waits for Ctrl-C

What the host would run, and all of .git, is shown in the host's version, read-only.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A shell command, which gets the path; the view closes when it ends
    #[arg(value_name = "EDITOR")]
    editor: Option<OsString>,
    /// Keep a copy in sync with the box, even where FUSE would work
    #[arg(long)]
    copy: bool,
}

impl Arguments {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let Invocation {
            ui, dirs, box_name, ..
        } = invocation;
        let (project, _) = invocation.next_run()?;
        let home = dirs
            .state
            .join("open")
            .join(format!("{}-{box_name}", &path_key(&project)[..8]));
        let place = home.join(project.file_name().unwrap_or("root".as_ref()));
        let _claim = claim(&home, &place, &project, invocation)?;
        let interrupts = Interrupts::catch()?;
        let (mut run, view) = start_run(invocation, &project)?;
        let view = Arc::new(view);
        let mount = (!self.copy)
            .then(|| Mount::new(&view, &place))
            .and_then(|mount| {
                mount
                    .inspect_err(|error| {
                        ui.note(format!(
                            "showing a copy, since FUSE is not available: {}",
                            cause(error).trim_end()
                        ))
                    })
                    .ok()
            });
        let mut copy = mount
            .is_none()
            .then(|| LiveCopy::new(&view, &place, ui))
            .transpose()?;
        copy.as_mut().map(LiveCopy::pass);
        tell(&view, invocation);
        let mut editor = self
            .editor
            .as_deref()
            .map(|editor| start_editor(editor, &place, &project))
            .transpose();
        if let Ok(None) = editor {
            output::print(&format!("{}\n", place.display()))?;
            ui.say("edits there go into the box; Ctrl-C closes it");
        }
        let mut rest = COPY_INTERVAL;
        let ending = loop {
            let editor = match &mut editor {
                Ok(editor) => editor.as_mut(),
                Err(error) => break Err(error.clone()),
            };
            let has_editor = editor.is_some();
            if let Some(Ok(Some(ended))) = editor.map(Child::try_wait) {
                break Ok(Status::Exit(status_of(ended)));
            }
            if !matches!(run.0.try_wait(), Ok(None)) {
                break Err(Error::new("the view is closed, since its run was ended"));
            }
            // Ctrl-C is the editor's.
            match interrupts.wait(copy.is_some().then_some(rest)) {
                Some(signal) if signal != libc::SIGINT || !has_editor => break Ok(Status::Done),
                _ => {}
            }
            let started = Instant::now();
            copy.as_mut().map(LiveCopy::pass);
            rest = COPY_INTERVAL.max(started.elapsed() * REST_FACTOR);
        };
        drop(mount);
        match copy.as_mut().map(LiveCopy::pass) {
            Some(false) => ui.warn(format!(
                "some edits did not reach the box, so the copy stays at {}",
                quote(&place)
            )),
            Some(true) => drop(remove_tree(&place)),
            None => drop(fs::remove_dir(&place)),
        }
        let _ = fs::remove_dir(&home);
        ending
    }
}

/// Makes `place` an empty directory that is this command's alone.
fn claim(home: &Path, place: &Path, project: &Path, invocation: &Invocation) -> Result<File> {
    create_private(home)?;
    let failure = || format!("cannot prepare {}", show(place));
    let claim = File::open(home).with_context(failure)?;
    if claim.try_lock().is_err() {
        return Err(Error::live(format!(
            "the box is already open at {}",
            quote(place)
        )));
    }
    if place
        .metadata()
        .is_err_and(|error| error.kind() == io::ErrorKind::NotConnected)
    {
        let _ = shell(UNMOUNT.as_ref(), place, project).status();
    }
    if fs::read_dir(place).is_ok_and(|mut entries| entries.next().is_some()) {
        let kept = place.with_added_extension(crate::common::clock::now().to_string());
        fs::rename(place, &kept).with_context(failure)?;
        invocation.ui.warn(format!(
            "an earlier copy may have edits that the box lacks; it is now at {}",
            quote(kept)
        ));
    }
    create_private(place).map(|()| claim)
}

/// It ends when this process closes its input, or dies.
struct IdleRun(Child);

impl Drop for IdleRun {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

fn start_run(invocation: &Invocation, project: &Path) -> Result<(IdleRun, BoxView)> {
    let Invocation {
        ui, dirs, box_name, ..
    } = invocation;
    let failure = "cannot open the box";
    let mut messages = tempfile::tempfile().context(failure)?;
    let mut command = run_in(box_name);
    command.args([
        "--profile",
        "none",
        "--",
        "/bin/sh",
        "-c",
        "echo; read -r _",
        "safebox open",
    ]);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(messages.try_clone().context(failure)?);
    let mut run = IdleRun(command.spawn().context(failure)?);
    if run
        .0
        .stdout
        .take()
        .is_none_or(|mut output| output.read_exact(&mut [0]).is_err())
    {
        drop(run);
        let mut text = String::new();
        let _ = io::Seek::rewind(&mut messages).and_then(|()| messages.read_to_string(&mut text));
        return Err(Error::new(format!(
            "{failure}: {}",
            text.trim().trim_start_matches("error: ")
        )));
    }
    let staged = StagedBox::open(dirs, project, box_name)?.ok_or_else(|| Error::new(failure))?;
    let view = BoxView::new(&staged, overlay_of(&staged, run.0.id(), dirs)?, dirs, ui)?;
    Ok((run, view))
}

fn overlay_of(staged: &StagedBox, supervisor: u32, dirs: &Dirs) -> Result<OwnedFd> {
    let runs = staged.live_runs()?;
    if runs.iter().any(|run| run.is_in_copy) {
        let copy = CopyPlace::of(dirs, staged.project(), staged.name()).inside(staged.project());
        return Dir::HOST
            .open(&copy, OFlags::PATH)
            .context("cannot open the box");
    }
    let path = runs
        .iter()
        .filter(|run| run.supervisor as u32 == supervisor)
        .find_map(|run| {
            let mut mounts = run.mounts.iter();
            let own = mounts
                .find(|it| it.upper == staged.roots()[0].upper && it.part.as_os_str().is_empty())?;
            Some(run.proc_path(&format!("fd/{}", own.fd)))
        });
    let path: PathBuf =
        path.ok_or_else(|| Error::new("cannot open the box: its run has not staged the project"))?;
    rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
        .context("cannot open the box")
}

/// A process of its own unmounts it once this one has let go, so that not even a kill leaves it.
struct Mount {
    unmounter: Child,
}

impl Mount {
    fn new(view: &Arc<BoxView>, place: &Path) -> io::Result<Self> {
        let mut unmounter = shell(
            format!("read -r _; {UNMOUNT}").as_ref(),
            place,
            &view.project,
        );
        unmounter
            .current_dir("/")
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let mount = Self {
            unmounter: unmounter.spawn()?,
        };
        let mut config = fuser::Config::default();
        config.mount_options = vec![
            MountOption::FSName("safebox".into()),
            MountOption::DefaultPermissions,
        ];
        let session = fuser::Session::new(Served::new(view.clone(), place), place, &config)?;
        std::thread::spawn(move || session.run());
        Ok(mount)
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        let _ = self.unmounter.wait();
    }
}

fn tell(view: &BoxView, Invocation { ui, dirs, .. }: &Invocation) {
    let held = view.held();
    if !held.is_empty() {
        ui.note(format!(
            "the host would run {}, so the host's version is shown",
            some_of(held.iter().map(show), 1)
        ));
    }
    if !ui.silent && dirs.is_first_time("open") {
        ui.warn("a language server runs on the host, and may run the box's code: build scripts, macros, plugins");
        ui.hint("until you have read the changes, use your editor's restricted mode");
    }
}

fn start_editor(editor: &OsStr, place: &Path, project: &Path) -> Result<Child> {
    let mut script = editor.to_owned();
    let is_launcher = Path::new(editor)
        .file_name()
        .is_some_and(|name| LAUNCHERS.iter().any(|it| name == *it));
    script.push(if is_launcher {
        r#" --wait "$1""#
    } else {
        r#" "$1""#
    });
    shell(&script, place, project)
        .spawn()
        .with_context(|| format!("cannot start {}", show(editor)))
}

/// A script that gets `place` as `$1`, and finds no program in the project.
fn shell(script: &OsStr, place: &Path, project: &Path) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.env(
        "PATH",
        Programs::outside(&[project.to_owned()]).search_path(),
    );
    shell.arg("-c").arg(script).arg("sh").arg(place);
    shell
}
