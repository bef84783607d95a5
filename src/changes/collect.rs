//! Removing from a project's content store what no box needs any more.

use std::collections::HashSet;
use std::path::Path;

use crate::changes::base::base_index::{Base, Record};
use crate::changes::base::snapshot::Snapshot;
use crate::changes::base::stat_cache::StatCache;
use crate::changes::base::store::{ContentStore, Hash};
use crate::changes::format;
use crate::changes::limits::STORE_BYTES;
use crate::changes::steps::hashes_in;
use crate::common::dirs::{self, Dirs};
use crate::common::error::{OrLog, Result};
use crate::overlay::{contents_dir, records_dirs, remove_tree, steps_dirs_using};

const UNCOLLECTED: &str = "unused contents stay in the store";

/// Does nothing until the store has grown well past what was needed the last time.
pub fn collect_contents_if_due(dirs: &Dirs, project: &Path) {
    let directory = contents_dir(dirs, project);
    let store = ContentStore::at(&directory);
    if !store.is_due_for_collection() {
        return;
    }
    let cached = || StatCache::of(dirs, project).hashes().collect::<Vec<_>>();
    let needed = |with_earlier| needed(dirs, &directory, with_earlier).or_log(UNCOLLECTED);
    let with_spares = || Some(needed(true)?.into_iter().chain(cached()).collect());
    // Without the versions that a live run saw earlier, more of its changes are held.
    if store
        .collect(with_spares)
        .is_some_and(|left| left > STORE_BYTES * 3 / 4)
    {
        store.collect(|| needed(false));
    }
}

/// For `gc`: keeps only what boxes need, in every project. Returns the bytes that were freed.
pub fn collect_all_contents(dirs: &Dirs) -> u64 {
    let collect = |directory: std::path::PathBuf| {
        let store = ContentStore::at(&directory);
        let before = store.bytes();
        let left = store.collect(|| needed(dirs, &directory, true).or_log(UNCOLLECTED))?;
        if left == 0
            && records_dirs(dirs, &directory)
                .or_log(UNCOLLECTED)?
                .is_empty()
        {
            remove_tree(&directory).or_log(UNCOLLECTED)?;
        }
        Some(before.saturating_sub(left))
    };
    dirs::entries(&dirs.contents())
        .filter_map(|it| collect(it.path()))
        .sum()
}

/// It takes no box's lock: whoever is about to record a version holds the store's.
fn needed(dirs: &Dirs, store: &Path, with_earlier: bool) -> Result<HashSet<Hash>> {
    let mut needed = HashSet::new();
    let hash = |base: &Base| Some(base.likely_version()?.digest?.hash());
    let mut keep = |base: &Base| needed.extend(hash(base));
    for records in records_dirs(dirs, store)? {
        for (_, entry) in Snapshot::load(&records)?.entries() {
            keep(&entry.base);
            let edits = entry.edits.iter().filter(|_| with_earlier);
            edits
                .flat_map(|it| [&it.before, &it.after])
                .for_each(&mut keep);
        }
        for directory in dirs::list(&records.join("checkpoints"))?
            .into_iter()
            .chain([records])
        {
            for file in dirs::list(&directory)? {
                if file.extension().is_some_and(|it| it == "ledger") {
                    let records: Option<Vec<Record>> = format::read(&file)?;
                    records.iter().flatten().for_each(|it| keep(&it.base));
                }
            }
        }
    }
    for steps in steps_dirs_using(dirs, store)? {
        needed.extend(hashes_in(&steps)?);
    }
    Ok(needed)
}
