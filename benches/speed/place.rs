//! The projects that the benchmarks work in.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub struct Place {
    pub home: PathBuf,
}

impl Place {
    pub fn current() -> Self {
        let home = PathBuf::from(std::env::var_os("HOME").unwrap());
        fs::create_dir_all(&home).unwrap();
        let config = "[user]\nname = Test\nemail = test@example.com\n[gc]\nauto = 0\n[maintenance]\nauto = false\n";
        fs::write(home.join(".gitconfig"), config).unwrap();
        Self { home }
    }

    pub fn empty(&self, name: &str) -> PathBuf {
        let project = self.home.join(name);
        fs::create_dir_all(&project).unwrap();
        project
    }

    /// Files of 40 lines, a hundred to a directory.
    pub fn tree(&self, name: &str, files: usize) -> PathBuf {
        let project = self.home.join(name);
        if !project.exists() {
            for number in 0..files {
                let path = project.join(file_name(number));
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                let lines = (0..40).map(|line| format!("line {line} of file {number}\n"));
                fs::write(path, lines.collect::<String>()).unwrap();
            }
        }
        project
    }

    pub fn repository(&self, files: usize) -> PathBuf {
        let project = self.tree(&format!("repository-{files}"), files);
        if !project.join(".git").exists() {
            // Git rereads files that are as new as its index.
            sh(
                &project,
                "git init -q -b main; git add -A; git commit -qm start; git repack -adq; sleep 1; git status -s; sync",
            );
        }
        project
    }
}

pub fn file_name(number: usize) -> String {
    format!(
        "src/{}/{}/{number}.txt",
        number / 10_000,
        number / 100 % 100
    )
}

/// `words` are separated by spaces, and followed by `more`.
pub fn command(directory: &Path, words: &str, more: &[&str]) -> Command {
    let mut words = words.split_whitespace().chain(more.iter().copied());
    let mut command = Command::new(find(words.next().unwrap()).unwrap());
    command
        .args(words)
        .current_dir(directory)
        .stdin(Stdio::null())
        .stdout(Stdio::null());
    command
}

pub fn sh(directory: &Path, script: &str) -> String {
    let output = command(directory, "bash -ec", &[script])
        .stdout(Stdio::piped())
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{script}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

pub fn find(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path)
        .map(|directory| directory.join(program))
        .find(|path| path.exists())
}
