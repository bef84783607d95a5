//! What a finished command printed, and how it ended.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output};

#[derive(Debug)]
pub struct Outcome {
    /// 128+N for signal N, as a shell has it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    pub stdout_bytes: Vec<u8>,
    /// What `prints` expects the status to be.
    pub(super) expected_status: i32,
}

impl Outcome {
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(mut self, status: i32) -> Self {
        self.expected_status = status;
        assert_eq!(
            self.status, status,
            "stdout:\n{}\nstderr:\n{}",
            self.stdout, self.stderr
        );
        self
    }

    /// Also checks that the command succeeded, unless `exits` came first.
    #[track_caller]
    pub fn prints(self, stdout: &str) -> Self {
        assert_eq!(self.stdout, stdout, "stderr:\n{}", self.stderr);
        let status = self.expected_status;
        self.exits(status)
    }

    /// Checks that standard error contains `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stderr.contains(text),
            "no {text:?} in:\n{}",
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.stderr.contains(text), "{text:?} in:\n{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.stdout_bytes).unwrap()
    }
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Self {
        let by_signal = || 128 + output.status.signal().unwrap();
        Self {
            status: output.status.code().unwrap_or_else(by_signal),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
            stdout_bytes: output.stdout,
            expected_status: 0,
        }
    }
}

pub trait Finish {
    fn finish(&mut self) -> Outcome;
}

impl Finish for Command {
    #[track_caller]
    fn finish(&mut self) -> Outcome {
        let outcome = Outcome::from(self.output().unwrap());
        assert!(
            !outcome.stderr.contains("panicked at"),
            "{}",
            outcome.stderr
        );
        outcome
    }
}
