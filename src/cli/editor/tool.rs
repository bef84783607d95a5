//! `diff --tool`: both versions of each changed file, copied out for another program to compare.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::changes::{Change, ChangePlan, Side, is_held_name};
use crate::cli::review::trusted_search_path;
use crate::common::error::{Context, Error, Result};
use crate::common::text::show;
use crate::common::tree::FileKind;
use crate::git::{Config, WorkTree};

/// Git's names for tools whose command differs from the name, each with its program and options.
const KNOWN: [(&str, &str, &str); 6] = [
    ("vscode", "code", "--wait --diff"),
    ("vimdiff", "vim", "-d"),
    ("nvimdiff", "nvim", "-d"),
    ("gvimdiff", "gvim", "-f -d"),
    ("bc", "bcompare", ""),
    ("emerge", "emacs", "-f emerge-files-command"),
];

#[derive(clap::Args)]
pub struct DiffTool {
    /// Compare each file in this program [default: git's diff.tool]
    #[arg(long, value_name = "TOOL", num_args = 0..=1, conflicts_with_all = ["stat", "name_status", "binary", "commits"])]
    tool: Option<Option<OsString>>,
    /// Start the tool once, with two directories
    #[arg(short, long, requires = "tool")]
    dir_diff: bool,
}

impl DiffTool {
    /// A shell command that compares `$LOCAL` with `$REMOTE`, if a tool was asked for.
    pub fn command(&self, project: &Path) -> Result<Option<OsString>> {
        let Some(named) = &self.tool else {
            return Ok(None);
        };
        let top = project.to_owned();
        let outside = || WorkTree {
            git_dir: top.join(".git"),
            common_dir: top.join(".git"),
            top,
        };
        let config = Config::of(&WorkTree::enclosing(project).unwrap_or_else(outside));
        let setting = |key| Some(OsStr::from_bytes(config.last(key)?.value.as_ref()?).to_owned());
        let name = named
            .clone()
            .or_else(|| setting("diff.tool"))
            .or_else(|| setting("merge.tool"));
        let name = name.ok_or_else(|| {
            Error::usage("git's configuration names no diff.tool")
                .hint("name one, as in `safebox diff --tool 'diff -u'`")
        })?;
        let own = |keys: &[&str]| {
            keys.iter().find_map(|key| {
                let entry = config.entries.iter().rfind(|entry| {
                    entry.is(key) && entry.subsection.as_deref() == Some(name.as_bytes())
                });
                entry?.value.as_deref()
            })
        };
        if let Some(command) = own(&["difftool.*.cmd"]) {
            return Ok(Some(OsStr::from_bytes(command).to_owned()));
        }
        let known = KNOWN.iter().find(|(known, ..)| name == *known);
        let (program, options) = known.map_or((&*name, ""), |it| (it.1.as_ref(), it.2));
        let mut command = match own(&["difftool.*.path", "mergetool.*.path"]) {
            Some(path) => single_quoted(path),
            None => program.to_owned(),
        };
        command.push(format!(r#" {options} "$LOCAL" "$REMOTE""#));
        Ok(Some(command))
    }

    pub fn compare(&self, command: &OsStr, plan: &ChangePlan, changes: &[&Change]) -> Result<()> {
        let copies = tempfile::Builder::new()
            .prefix("safebox-diff-")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir();
        let copies = copies.context("cannot make a directory for the tool")?;
        let sides = ["host", "box"].map(|side| copies.path().join(side));
        sides
            .iter()
            .try_for_each(fs::create_dir)
            .context("cannot make a directory for the tool")?;
        // Ctrl-C is the tool's, and the copies must still be removed.
        signal_hook::flag::register(libc::SIGINT, Default::default())
            .context("cannot pass Ctrl-C on to the tool")?;
        let search_path = trusted_search_path(plan);
        for change in changes {
            let from = change.old_path();
            let mut files = [PathBuf::from("/dev/null"), PathBuf::from("/dev/null")];
            let mut has_file = false;
            for (index, (side, path)) in [(&change.old, from), (&change.new, &change.path)]
                .into_iter()
                .enumerate()
            {
                let Some(side) = side
                    .as_ref()
                    .filter(|it| matches!(it.kind, FileKind::File | FileKind::Symlink))
                else {
                    continue;
                };
                files[index] = sides[index].join(name_of(plan, change, path));
                write(side, &files[index])
                    .with_context(|| format!("cannot copy {} for the tool", show(&**path)))?;
                has_file = true;
            }
            if has_file && !self.dir_diff && !start(command, &search_path, &files)? {
                break;
            }
        }
        if self.dir_diff && !changes.is_empty() {
            start(command, &search_path, &sides)?;
        }
        Ok(())
    }
}

/// For `/bin/sh`, which may not know the `$'…'` of `text::quote`.
fn single_quoted(word: &[u8]) -> OsString {
    let parts: Vec<_> = word.split(|&byte| byte == b'\'').collect();
    OsString::from_vec([b"'", &*parts.join(&br"'\''"[..]), b"'"].concat())
}

/// An editor may obey the settings that it finds among the copies, so those get other names.
fn name_of(plan: &ChangePlan, change: &Change, path: &Path) -> PathBuf {
    let absolute = change.root.join(path);
    let outside =
        || Path::new("outside the project").join(absolute.strip_prefix("/").unwrap_or(path));
    let name = absolute
        .strip_prefix(&plan.project)
        .map_or_else(|_| outside(), Path::to_owned);
    let disarmed = |part: &OsStr| {
        if part.eq_ignore_ascii_case(".git") {
            OsString::from(".git.held")
        } else {
            part.to_owned()
        }
    };
    let name: PathBuf = name.iter().map(disarmed).collect();
    // A comparison of two boxes holds nothing.
    match change.runs_on_host.is_some() || is_held_name(&change.root, path) {
        true => name.with_added_extension("held"),
        false => name,
    }
}

/// Read-only, since an edit would be lost. A symlink is a file that holds its target, as in git.
fn write(side: &Side, path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o400)
        .open(path)?;
    io::copy(&mut side.open()?, &mut file).map(drop)
}

/// Says whether to go on. A tool's own status mostly means that the files differ.
fn start(command: &OsStr, search_path: &OsStr, [old, new]: &[PathBuf; 2]) -> Result<bool> {
    let failure = || format!("cannot start the tool {}", show(command));
    let mut tool = Command::new("/bin/sh");
    tool.env("PATH", search_path).arg("-c").arg(command).envs([
        ("LOCAL", old),
        ("REMOTE", new),
        ("MERGED", new),
        ("BASE", new),
    ]);
    let status = tool.status().with_context(failure)?;
    match status.code() {
        Some(126 | 127) => {
            Err(Error::new(failure()).hint("name another after `--tool`; paths go before it"))
        }
        code => Ok(status.signal().is_none() && code < Some(128)),
    }
}
