//! A run that stays live, and does what a test tells it.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::thread::JoinHandle;

use rustix::process::{Pid, Signal};

use super::{Outcome, PATIENCE, World, binary};

const END: &str = "end of step: ";

pub struct Live {
    child: Child,
    lines: Receiver<String>,
    stderr: Option<JoinHandle<String>>,
}

impl World {
    pub fn start(&self, flags: &[&str]) -> Live {
        Live::start(self.command(binary()), flags)
    }
}

impl Live {
    /// `safebox` is a command that still lacks its arguments. Returns once the run has begun.
    /// `$SCRATCH` names its temporary directory.
    pub fn start(mut safebox: Command, flags: &[&str]) -> Self {
        let mut child = (safebox.args(["run", "-q"]).args(flags).args(["--", "bash"]))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let (sender, lines) = channel();
        let (stdout, mut stderr) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        std::thread::spawn(move || {
            BufReader::new(stdout)
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        let stderr = std::thread::spawn(move || {
            let mut text = String::new();
            stderr.read_to_string(&mut text).unwrap();
            text
        });
        let mut live = Self {
            child,
            lines,
            stderr: Some(stderr),
        };
        live.sh("export SCRATCH=${TMPDIR:-/tmp}").ok();
        live
    }

    /// Runs a script in the run's shell, with its errors among its output.
    #[track_caller]
    pub fn sh(&mut self, script: &str) -> Outcome {
        self.begin(script);
        self.result()
    }

    pub fn begin(&mut self, script: &str) {
        let step = format!("{{ {script}\n}} 2>&1 </dev/null; echo \"{END}$?\"\n");
        // A run that has died is noticed when the result is read.
        let _ = self
            .child
            .stdin
            .as_mut()
            .unwrap()
            .write_all(step.as_bytes());
    }

    /// Waits for what `begin` began.
    #[track_caller]
    pub fn result(&mut self) -> Outcome {
        let mut stdout = String::new();
        loop {
            let Ok(line) = self.lines.recv_timeout(PATIENCE) else {
                self.signal(Signal::KILL);
                panic!("the run stopped after:\n{stdout}\n{}", self.finish().stderr);
            };
            if let Some((rest, status)) = line.split_once(END) {
                stdout.push_str(rest);
                let stdout_bytes = stdout.clone().into();
                return Outcome {
                    status: status.parse().unwrap(),
                    stdout,
                    stderr: String::new(),
                    stdout_bytes,
                    expected_status: 0,
                };
            }
            stdout.push_str(&format!("{line}\n"));
        }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Signals the supervisor.
    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(self.pid(), signal).unwrap();
    }

    /// Ends the shell's input, and waits for safebox.
    pub fn finish(&mut self) -> Outcome {
        let status = self.child.wait().unwrap();
        let stderr = self.stderr.take().unwrap().join().unwrap().into();
        std::process::Output {
            status,
            stdout: Vec::new(),
            stderr,
        }
        .into()
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// How many processes on the machine have `word` in their command line.
pub fn processes_named(word: &str) -> usize {
    let entries = std::fs::read_dir("/proc").unwrap().flatten();
    let lines = entries.filter_map(|entry| std::fs::read(entry.path().join("cmdline")).ok());
    lines
        .filter(|line| String::from_utf8_lossy(line).contains(word))
        .count()
}
