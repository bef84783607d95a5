//! What the user is told about how a run ended.

use crate::changes::{ChangePlan, RefUpdate};
use crate::cli::review::summarize_run;
use crate::cli::ui::Ui;
use crate::common::exit;
use crate::common::report::Reporter;
use crate::common::text::{count, quote};
use crate::overlay::StagedBox;
use crate::policy::spelling::abbreviate;
use crate::policy::{Isolation, Policy, Questions, dropped_variables};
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
        if !(tell_dropped_variables(policy, reporter) || listed_some) {
            reporter.say("no refusal was seen");
        }
        tell_blind_spots(outcome, reporter);
    }
    if policy.drops_signatures && has_commits(&outcome.staged) {
        reporter.note("commits that were made in this run are not signed: it has no signing key");
        reporter.hint("sign them on the host after `safebox commit`; with an ssh key, `--ssh-agent` lets a run sign");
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
        reporter.hint(
            "if the sandbox blocked something, `safebox run --explain` lists what it refuses",
        );
    }
    if has_failed && policy.isolation == Isolation::Landlock {
        reporter.hint(
            "this run was denied /tmp, and the project's usual path; it has $TMPDIR, and a copy",
        );
    }
    tell_saved(outcome, reporter);
    summarize_run(&outcome.staged, std::mem::take(&mut outcome.reading), ui);
}

fn has_commits(staged: &StagedBox) -> bool {
    let is_new = |update: &RefUpdate| update.commits.count > 0;
    !staged.is_untouched()
        && ChangePlan::of(staged)
            .is_ok_and(|plan| (plan.repositories.iter()).any(|it| it.refs.iter().any(is_new)))
}

/// Returns whether there are any. Nothing shows which of them a program looked for.
fn tell_dropped_variables(policy: &Policy, reporter: &dyn Reporter) -> bool {
    let (agents, others): (Vec<_>, Vec<_>) = (dropped_variables(policy).into_iter().map(quote))
        .partition(|name| name == "SSH_AUTH_SOCK");
    if let [first, ..] = &others[..] {
        reporter.say(format!(
            "the run did not get these variables; pass one on as in --env {first}:\n  {}",
            others.join(" ")
        ));
    }
    if !agents.is_empty() {
        reporter.say("the run did not get your ssh agent: allow with --ssh-agent");
    }
    !others.is_empty()
}

fn tell_saved(outcome: &Outcome, reporter: &dyn Reporter) {
    let Outcome { saved, staged, .. } = outcome;
    let (kept, home) = (staged.kept(), &outcome.policy().home);
    let earlier = (!saved.is_empty()).then(|| kept.earlier_saved(staged.name()));
    for path in saved.iter().take(MOST_NAMED) {
        reporter.note(format!(
            "{} is outside the project, so no commit will write it; it is saved as {}",
            abbreviate(path, home),
            quote(kept.place_of_saved(staged.name(), path))
        ));
        if let Some(versions) = earlier.iter().flatten().find(|(it, _)| it == path) {
            reporter.note(crate::cli::kept::of_earlier(versions, home));
        }
    }
    if let more @ 1.. = saved.len().saturating_sub(MOST_NAMED) {
        let place = quote(kept.work(staged.name()));
        reporter.note(format!("and {} in {place}", count(more, "other")));
    }
}

/// The kernel refuses these by itself, and the supervisor never hears of them.
fn tell_blind_spots(outcome: &Outcome, reporter: &dyn Reporter) {
    let reads = if outcome.policy().isolation == Isolation::Landlock {
        "any ungranted file, which Landlock denies by itself"
    } else if !outcome.had_gate() {
        "any ungranted file, since files were not watched without /dev/fuse"
    } else {
        "a read of a dotfile, a secret, or of /var, /run, /sys or /tmp"
    };
    reporter.say(format!(
        "--explain cannot see:\n  {reads}: --allow-read PATH\n  \
         a write to a read-only path: --allow PATH"
    ));
}
