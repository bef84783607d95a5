//! Taking interleaved samples, and printing their ratios.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const WARM_UPS: usize = 1;

/// Takes one sample, in milliseconds.
pub type Sampler<'a> = Box<dyn FnMut() -> f64 + 'a>;

pub fn time(command: &mut Command) -> f64 {
    let start = Instant::now();
    let status = command.stderr(Stdio::null()).status().unwrap();
    let took = start.elapsed();
    assert!(
        status.success(),
        "{command:?}: {:?}",
        command.stderr(Stdio::piped()).output()
    );
    took.as_secs_f64() * 1e3
}

/// Leaves the kernel a moment to clean up after the sample before, which may be another's.
pub fn timed(mut command: Command) -> Sampler<'static> {
    Box::new(move || {
        std::thread::sleep(Duration::from_millis(10));
        time(&mut command)
    })
}

/// The median of each, with the order rotated from round to round.
pub fn medians(rounds: usize, samplers: &mut [Sampler<'_>]) -> Vec<f64> {
    let mut samples = vec![Vec::new(); samplers.len()];
    for round in 0..WARM_UPS + rounds {
        for turn in 0..samplers.len() {
            let index = (round + turn) % samplers.len();
            samples[index].push(samplers[index]());
        }
    }
    samples
        .iter_mut()
        .map(|samples| median(&mut samples[WARM_UPS..]))
        .collect()
}

pub fn median(samples: &mut [f64]) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

pub fn report(work: &str, took: f64, against: &str, reference: f64) {
    println!(
        "{work:<46} {took:9.2} ms {:6.2}x {against} ({reference:.2} ms)",
        took / reference
    );
}

pub fn compare(
    rounds: usize,
    (work, sampler): (&str, Sampler<'_>),
    (against, reference): (&str, Sampler<'_>),
) {
    let times = medians(rounds, &mut [sampler, reference]);
    report(work, times[0], against, times[1]);
}
