//! What the user is told about how a run ended.

use crate::cli::review::summarize_run;
use crate::cli::ui::Ui;
use crate::common::exit;
use crate::common::report::Reporter;
use crate::common::text::{count, quote};
use crate::policy::Questions;
use crate::policy::spelling::abbreviate;
use crate::supervisor::Outcome;

const MOST_NAMED: usize = 3;

pub fn tell(outcome: &mut Outcome, ui: &Ui, quiet: bool) {
    let (ending, refusals, policy) = (&outcome.ending, &outcome.network_refusals, outcome.policy());
    let reporter: &dyn Reporter = ui;
    outcome.limits.tell(reporter, quiet);
    if let Some(failure) = &ending.failure {
        reporter.error(failure);
    }
    if let Some(limit) = policy.limits.timeout.filter(|_| ending.timed_out) {
        reporter.warn(format!(
            "the run was ended by its timeout of {limit:?}; its changes are kept"
        ));
    }
    let listed_some = outcome.questions.list_refusals(reporter) || !refusals.is_empty();
    if !refusals.is_empty() {
        reporter.say("the network refused:");
        refusals
            .iter()
            .for_each(|refusal| reporter.say(format!("  {refusal}")));
    }
    if policy.questions == Questions::Explain {
        if !listed_some {
            reporter.say("no refusal was seen");
        }
        tell_blind_spots(outcome, reporter);
    }
    if quiet {
        return;
    }
    let has_failed = ending.status != 0
        && ending.failure.is_none()
        && !ending.timed_out
        && ending.status <= 128
        && ending.status != exit::FAILED;
    if has_failed && policy.questions != Questions::Explain {
        reporter
            .hint("if the sandbox was in the way, `safebox run --explain` lists what it refuses");
    }
    tell_saved(outcome, reporter);
    summarize_run(&outcome.staged, std::mem::take(&mut outcome.reading), ui);
}

fn tell_saved(outcome: &Outcome, reporter: &dyn Reporter) {
    let Outcome { saved, staged, .. } = outcome;
    let (kept, home) = (staged.kept(), &outcome.policy().home);
    for path in saved.iter().take(MOST_NAMED) {
        reporter.note(format!(
            "{} is outside the project, so no commit will write it; it is saved as {}",
            abbreviate(path, home),
            quote(kept.place_of_saved(staged.name(), path))
        ));
    }
    if let more @ 1.. = saved.len().saturating_sub(MOST_NAMED) {
        let place = quote(kept.work(staged.name()));
        reporter.note(format!("and {} in {place}", count(more, "other")));
    }
}

/// The kernel refuses these by itself, and the supervisor never hears of them.
fn tell_blind_spots(outcome: &Outcome, reporter: &dyn Reporter) {
    let reads = if !outcome.had_gate() {
        "any ungranted file, since files were not watched without /dev/fuse"
    } else {
        "a read of a dotfile, a secret, or of /var, /run, /sys or /tmp"
    };
    reporter.say(format!(
        "--explain cannot see:\n  {reads}: --allow-read PATH\n  \
         a write to a read-only path: --allow PATH\n  \
         a connection to the host's localhost: --allow-local PORT"
    ));
}
