//! `--trace`: how long each step took.

use std::cell::Cell;
use std::time::Instant;

pub struct Trace {
    /// When tracing began, and when the last step ended.
    times: Cell<Option<(Instant, Instant)>>,
}

impl Trace {
    pub fn new(enabled: bool) -> Self {
        let times = Cell::new(enabled.then(Instant::now).map(|now| (now, now)));
        Self { times }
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
        crate::cli::ui::write_lines(&line);
        self.times.set(Some((start, Instant::now())));
    }
}
