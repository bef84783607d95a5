//! `safebox open`. An idle run keeps the box's overlay mounted, and this process shows it to the host.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fuser::MountOption;

use super::copy::LiveCopy;
use super::filesystem::Served;
use super::idle_run::{IdleRun, isolation_flag};
use super::leftovers;
use super::view::BoxView;
use crate::cli::interrupts::{Interrupts, status_of};
use crate::cli::{Invocation, Status, output};
use crate::common::dirs::create_private;
use crate::common::error::{Context, Error, Result, cause};
use crate::common::text::{quote, show, some_of};
use crate::net::Programs;
use crate::overlay::{path_key, remove_tree};
use crate::policy::Isolation;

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
    /// The kind of run that can use the box meanwhile [default: that of its live runs]
    #[arg(long, value_name = "KIND")]
    isolation: Option<Isolation>,
}

impl Arguments {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let Invocation {
            ui, dirs, box_name, ..
        } = invocation;
        let (project, _) = invocation.next_run()?;
        let isolation = isolation_flag(self.isolation, invocation)?;
        let home =
            leftovers::directory(dirs).join(format!("{}-{box_name}", &path_key(&project)[..8]));
        let place = home.join(project.file_name().unwrap_or("root".as_ref()));
        let _claim = claim(&home, &place, &project, invocation)?;
        let interrupts = Interrupts::catch()?;
        let (mut run, view) =
            IdleRun::start(invocation, &project, isolation, self.editor.as_deref())?;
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
            if run.has_ended() {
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
            Some(false) => {
                ui.warn(format!(
                    "some edits did not reach the box, so the copy stays at {}",
                    quote(&place)
                ));
                ui.hint("take what you need from it; `safebox gc` then removes it");
            }
            Some(true) => drop(remove_tree(&place)),
            None => drop(fs::remove_dir(&place)),
        }
        let _ = fs::remove_dir(&home);
        run.end_with(match &ending {
            Ok(Status::Exit(status)) => *status,
            Ok(_) => 0,
            Err(error) => error.status(),
        });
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
