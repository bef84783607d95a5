//! `--trace`: how long each step took.

use std::cell::Cell;
use std::time::Instant;

use super::report::{Level, Reporter};

pub struct Trace<'a> {
    reporter: &'a dyn Reporter,
    /// When tracing began, and when the last step ended.
    times: Cell<Option<(Instant, Instant)>>,
}

impl<'a> Trace<'a> {
    pub fn new(enabled: bool, reporter: &'a dyn Reporter) -> Self {
        let times = Cell::new(enabled.then(Instant::now).map(|now| (now, now)));
        Self { reporter, times }
    }

    pub fn is_on(&self) -> bool {
        self.times.get().is_some()
    }

    /// Reports the step that has just ended.
    pub fn step(&self, name: &str) {
        let Some((start, previous)) = self.times.get() else {
            return;
        };
        let [took, total] = [previous, start].map(|time| time.elapsed().as_secs_f64() * 1e3);
        let line = format!("trace: {name:<12} {took:7.3} ms  (at {total:.3})");
        self.reporter.report(Level::Trace, &line);
        self.times.set(Some((start, Instant::now())));
    }
}
