//! `run --events FD`: a run's events for a script, a line of JSON each, as they happen.

use std::fs::File;
use std::io::Write;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::JoinHandle;

/// Lines that wait for a slow reader. Later ones are dropped, so that it cannot stall the run.
const MOST_WAITING: usize = 10_000;

pub struct Stream {
    queue: SyncSender<Vec<u8>>,
    writer: Writer,
    pub dropped: u64,
}

enum Writer {
    Waiting(File, Receiver<Vec<u8>>),
    Running(JoinHandle<()>),
    Failed,
}

impl Stream {
    pub fn new(file: File) -> Self {
        let (queue, lines) = sync_channel(MOST_WAITING);
        Self {
            queue,
            writer: Writer::Waiting(file, lines),
            dropped: 0,
        }
    }

    /// Lines wait until this is called, since a process with a thread cannot enter a user namespace.
    pub fn start(&mut self) {
        self.writer = match std::mem::replace(&mut self.writer, Writer::Failed) {
            Writer::Waiting(mut file, lines) => {
                let write = move || _ = lines.iter().try_for_each(|line| file.write_all(&line));
                std::thread::Builder::new()
                    .spawn(write)
                    .map_or(Writer::Failed, Writer::Running)
            }
            started => started,
        };
    }

    pub fn push(&mut self, line: Vec<u8>) {
        self.dropped += u64::from(self.queue.try_send(line).is_err());
    }

    /// Waits until the reader has taken everything, or has left.
    pub fn finish(mut self, last_lines: Vec<u8>) {
        self.start();
        let _ = self.queue.send(last_lines);
        drop(self.queue);
        if let Writer::Running(thread) = self.writer {
            let _ = thread.join();
        }
    }
}
