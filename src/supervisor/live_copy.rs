//! The work copy of a live run: detecting what the run changes there, and leaving it at the end.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use crate::changes::steps::{Dirty, Watch};
use crate::changes::sync::{Mount, Through};
use crate::changes::work_copy::{Reach, WorkCopy};
use crate::common::error::{Error, OrLog, Result};
use crate::common::report::Reporter;
use crate::common::sync::lock;
use crate::common::text::{count, show};
use crate::overlay::{CopyPlace, Part, Root, StagedBox, remove_tree};

pub struct LiveCopy {
    pub place: CopyPlace,
    /// The staged directories, each with its copy for an upper.
    pub roots: Vec<Root>,
    run_dir: PathBuf,
    /// Locked after the box.
    work: Arc<Mutex<WorkCopy>>,
    news: Mutex<News>,
}

#[derive(Default)]
struct News {
    /// Made at the first look, which a short run never has.
    watch: Option<Watch>,
    dirty: Dirty,
    has_run_ended: bool,
    /// Why the last look did not take in everything.
    failure: Option<Error>,
}

impl LiveCopy {
    /// `parts` are this run's, of which the copy may have more.
    pub fn new(work: WorkCopy, parts: &[Part], run_dir: PathBuf) -> Self {
        let staged = parts.iter().filter(|part| part.is_staged);
        let root = |part: &Part| Root {
            host: part.path.clone(),
            upper: work.place.inside(&part.path),
            hidden: Vec::new(),
        };
        Self {
            place: work.place.clone(),
            roots: staged.map(root).collect(),
            run_dir,
            work: Arc::new(work.into()),
            news: Mutex::default(),
        }
    }

    pub fn mounts(&self) -> impl Iterator<Item = Mount> {
        self.roots.iter().map(|root| Mount {
            host: root.host.clone(),
            through: Through::Copy(self.work.clone()),
        })
    }

    /// Directories that git ignores are not watched, and wait for the end or for another command.
    pub fn collect_news(&self, staged: &StagedBox) -> Result<()> {
        let (news, mut work) = (&mut *lock(&self.news), lock(&self.work));
        work.reload(staged)?;
        if !news.has_run_ended {
            let watch = news.watch.get_or_insert_default();
            watch.cover(&self.roots, &mut news.dirty)?;
            watch.listen(&mut news.dirty);
            news.dirty.is_all |= watch.is_incomplete;
        }
        let Dirty { is_all, paths } = std::mem::take(&mut news.dirty);
        if is_all {
            news.failure = work.collect_all().err();
            return news.failure.clone().map_or(Ok(()), Err);
        }
        let reach = |is_deep| if is_deep { Reach::Tree } else { Reach::Path };
        work.collect(
            paths
                .iter()
                .map(|(path, is_deep)| (&**path, reach(*is_deep))),
        )
    }

    /// For when the run's processes are gone. The next locking of the box looks at everything.
    pub fn expect_changes_anywhere(&self) {
        let mut news = lock(&self.news);
        (news.has_run_ended, news.dirty.is_all) = (true, true);
    }

    /// The last of a box's runs has its HOME salvaged and cleared. Returns what was saved.
    pub fn leave(
        &self,
        staged: &StagedBox,
        salvage: impl FnOnce(bool) -> Vec<PathBuf>,
        reporter: &dyn Reporter,
    ) -> Vec<PathBuf> {
        let is_last = staged.live_runs().is_ok_and(|runs| runs.len() == 1);
        let saved = salvage(is_last);
        remove_tree(&self.run_dir).or_log("the run's temporary files stay");
        let (mut news, mut work) = (lock(&self.news), lock(&self.work));
        if news.dirty.is_all {
            news.failure.get_or_insert(Error::new(
                "the run's changes are not in the box yet; the next safebox command will collect them",
            ));
        }
        let left = match news.failure.take() {
            Some(failure) => Err(failure),
            None if is_last => (work.set_aside(|part| !part.is_staged, reporter))
                .and_then(|()| work.clear_scratch())
                .and_then(|()| self.place.set_busy(false)),
            None => Ok(()),
        };
        left.unwrap_or_else(|error| reporter.warn_of(&error));
        if let Some(first) = work.located.first() {
            let files = count(work.located.len(), "program");
            reporter.warn(format!(
                "the path of the run's copy is built into {files}, such as {}",
                show(first)
            ));
            reporter.hint("after `safebox commit`, build or install them again on the host");
        }
        saved
    }
}
