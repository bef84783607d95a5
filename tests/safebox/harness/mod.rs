//! A throwaway user: a HOME, a project and a box store, used as an unprivileged uid.

mod live;
mod outcome;
mod private_mounts;
mod terminal;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Once, OnceLock};
use std::time::{Duration, Instant};

pub use live::{Live, processes_named};
pub use outcome::{Finish, Outcome};
pub use private_mounts::OWN_FUSE_NODE;
use tempfile::TempDir;
pub use terminal::Terminal;

/// Who the tests become when they are started as root.
const TEST_ID: u32 = 54321;
/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Whether the tests are to try `--isolation landlock` in place of the default.
pub fn is_without_namespaces() -> bool {
    std::env::var_os("SAFEBOX_TEST_WITHOUT_NAMESPACES").is_some()
}

/// The uid and gid that commands run as.
pub fn ids() -> (u32, u32) {
    if is_root() {
        (TEST_ID, TEST_ID)
    } else {
        (
            rustix::process::geteuid().as_raw(),
            rustix::process::getegid().as_raw(),
        )
    }
}

/// The binary that was built, or that `SAFEBOX_TEST_BINARY` names, at a path that the test user can reach.
pub fn binary() -> &'static Path {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    PATH.get_or_init(|| {
        let built = std::env::var_os("SAFEBOX_TEST_BINARY");
        let built = built.unwrap_or(env!("CARGO_BIN_EXE_safebox").into());
        let key = &blake3::hash(built.as_encoded_bytes()).to_hex()[..12];
        let caller = rustix::process::geteuid().as_raw();
        let dir = Path::new("/var/tmp").join(format!("safebox-test-bin-{caller}-{key}"));
        fs::create_dir_all(&dir).unwrap();
        assert_eq!(dir.metadata().unwrap().uid(), caller);
        fs::set_permissions(&dir, fs::Permissions::from_mode(0o755)).unwrap();
        // Another process makes the copy: a descriptor open for writing here could leak into a
        // child of another test's thread, and make the file busy.
        let copy = Command::new("install")
            .arg("-C")
            .arg(built)
            .arg(dir.join("safebox"))
            .status();
        assert!(copy.unwrap().success());
        dir.join("safebox")
    })
}

pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Tests that were started in the background or by `nohup` ignore some signals, and their children
/// would too. A signal that is caught instead is the default again after `exec`.
fn pass_on_no_ignored_signal() {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = u64::from_str_radix(ignored.unwrap().trim(), 16).unwrap();
    for signal in (1..32).filter(|signal| ignored >> (signal - 1) & 1 == 1) {
        if signal != libc::SIGPIPE {
            signal_hook::flag::register(signal, Default::default()).unwrap();
        }
    }
}

pub struct World {
    /// Holds `home`, and is the user's to write in, outside HOME.
    pub root: PathBuf,
    pub home: PathBuf,
    /// `~/app`, where commands start.
    pub project: PathBuf,
    /// SAFEBOX_MEMORY_DIR.
    pub memory: PathBuf,
    _dirs: [TempDir; 3],
}

impl World {
    pub fn new() -> Self {
        static ONCE: Once = Once::new();
        ONCE.call_once(pass_on_no_ignored_signal);
        let dirs = ["/var/tmp", "/dev/shm", "/var/tmp"].map(|base| {
            let dir = tempfile::Builder::new()
                .prefix("safebox-test-")
                .tempdir_in(base)
                .unwrap();
            fs::set_permissions(&dir, fs::Permissions::from_mode(0o755)).unwrap();
            give_to_user(dir.path());
            dir
        });
        let root = dirs[0].path().canonicalize().unwrap();
        let world = Self {
            home: root.join("home"),
            project: root.join("home/app"),
            memory: dirs[1].path().join("boxes"),
            root,
            _dirs: dirs,
        };
        world.furnish();
        world
    }

    /// Makes the project, and the policy that all the tests of this process are to have.
    pub fn furnish(&self) {
        self.mkdir("");
        let feature = std::env::var("SAFEBOX_TEST_FEATURE").map(|it| format!("{it} = true"));
        let isolation = is_without_namespaces().then(|| "isolation = \"landlock\"".into());
        if let Some(setting) = feature.ok().or(isolation) {
            self.write(
                "../.config/safebox/config.toml",
                format!("[run]\n{setting}\n"),
            );
        }
    }

    /// Any program on the host: as the test user, in the project, with a fixed environment in
    /// which `safebox` is on PATH.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.command_as_caller(program);
        if is_root() {
            command.uid(TEST_ID).gid(TEST_ID);
        }
        command
    }

    /// The same, as whoever started the tests.
    pub fn command_as_caller(&self, program: impl AsRef<OsStr>) -> Command {
        let bin = binary().parent().unwrap().display();
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("HOME", &self.home)
            .env(
                "PATH",
                format!("{bin}:/usr/bin:/bin:/usr/local/bin:/usr/sbin:/sbin"),
            )
            .env("LANG", "C.UTF-8")
            .env("SAFEBOX_MEMORY_DIR", &self.memory)
            .env("SAFEBOX_COPY_DIR", self._dirs[2].path())
            .current_dir(&self.project)
            .stdin(Stdio::null());
        command
    }

    pub fn safebox(&self, arguments: &[&str]) -> Outcome {
        self.command(binary()).args(arguments).finish()
    }

    /// A bash script on the host, which stops at its first failure.
    pub fn sh(&self, script: &str) -> Outcome {
        self.command("bash").args(["-ec", script]).finish()
    }

    /// The same script in the sandbox, with no summary.
    pub fn run(&self, script: &str) -> Outcome {
        self.run_with(&[], script)
    }

    pub fn run_with(&self, flags: &[&str], script: &str) -> Outcome {
        self.safebox(&[&["run", "-q"], flags, &["--", "bash", "-ec", script]].concat())
    }

    /// Makes the project a repository with one commit of whatever it holds.
    pub fn git_init(&self) {
        self.sh("git init -q -b main . && git config user.name Test \
             && git config user.email test@example.com \
             && git add -A && git commit -q --allow-empty -m start")
            .ok();
    }

    /// Paths here and below are relative to the project, or absolute.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.project.join(path)
    }

    pub fn mkdir(&self, path: impl AsRef<Path>) {
        let path = self.path(path);
        if !path.exists() {
            self.mkdir(path.parent().unwrap());
            fs::create_dir_all(&path).unwrap();
            give_to_user(&path);
        }
    }

    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        let path = self.path(path);
        self.mkdir(path.parent().unwrap());
        fs::write(&path, contents).unwrap();
        give_to_user(&path);
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        String::from_utf8(fs::read(self.path(path)).unwrap()).unwrap()
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        // Overlays and runs leave directories that not even their owner can enter.
        if !is_root() {
            let dirs = self._dirs.iter().map(TempDir::path);
            let _ = Command::new("chmod")
                .args(["-Rf", "u+rwX"])
                .args(dirs)
                .status();
        }
    }
}

fn give_to_user(path: &Path) {
    if is_root() {
        lchown(path, Some(TEST_ID), Some(TEST_ID)).unwrap();
    }
}
