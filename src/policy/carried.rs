//! What earlier runs left for this one, besides their changes to the project.

use std::path::PathBuf;

use super::pattern::Pattern;
use super::view::{Mode, View, is_within};
use super::{Origin, Rule, Setting};
use crate::common::report::Reporter;
use crate::common::text::show;
use crate::wire::rules::Publish;

#[derive(Default)]
pub struct Carried {
    /// Caches and installations for which the box or the project has a layer.
    pub layered: Vec<PathBuf>,
    /// Directories saved from scratch space: where each was, and where it is stored.
    pub saved: Vec<(PathBuf, PathBuf)>,
    /// Paths outside the project that were granted, and have pending changes.
    pub staged: Vec<PathBuf>,
    /// What was hidden in those.
    pub hidden: Vec<PathBuf>,
    pub attempt: Option<CarriedAttempt>,
}

/// Set for a box that `try` made.
pub struct CarriedAttempt {
    /// Sets its agents' state apart from the project's.
    pub name: String,
    pub number: usize,
    /// Each port of the host's that is to be published, and the one to use in its place.
    pub ports: Vec<(u16, u16)>,
}

impl CarriedAttempt {
    pub fn move_ports(&self, published: &mut [Publish]) {
        for publish in published {
            let moved = self
                .ports
                .iter()
                .find(|(wanted, _)| *wanted == publish.host_port);
            publish.host_port = moved.map_or(publish.host_port, |(_, own)| *own);
        }
    }
}

impl Carried {
    /// Stages those paths again, unless one of `theirs` says how the run is to see them.
    pub(super) fn rules(
        &self,
        theirs: &[Rule],
        view: &mut View,
        reporter: &dyn Reporter,
    ) -> Vec<Rule> {
        let numbered = |it: &CarriedAttempt| {
            Setting::SetVariable("SAFEBOX_ATTEMPT".into(), it.number.to_string().into())
        };
        let mut settings = Vec::from_iter(self.attempt.as_ref().map(numbered));
        for path in &self.staged {
            let is_granted = theirs.iter().any(|rule| match &rule.setting {
                Setting::Path(mode, granted) => view.resolver.find(granted).is_some_and(|found| {
                    found.path == *path || *mode == Mode::Stage && is_within(path, &found.path)
                }),
                _ => false,
            });
            let is_as_it_was = (view.resolver.find(path)).is_some_and(|it| it.links.is_empty());
            if is_granted || !is_as_it_was {
                continue;
            }
            reporter.note(format!(
                "the run also has {}, where the box has pending changes",
                show(path)
            ));
            settings.push(Setting::Path(Mode::Stage, path.clone()));
            let hidden = self.hidden.iter().filter(|hidden| is_within(hidden, path));
            settings.extend(hidden.map(|hidden| Setting::Hide(Pattern::exactly(hidden))));
        }
        let rule = |setting| Rule {
            setting,
            origin: Origin::Pending,
        };
        settings.into_iter().map(rule).collect()
    }
}
