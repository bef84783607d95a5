//! Which commits are new, and what they hold.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::path::Path;

use super::id::{COMMIT, TAG};
use super::objects::Objects;

const MAX_SUBJECTS: usize = 10;
const MAX_SUBJECT_BYTES: usize = 200;
pub(super) const MAX_NEW_COMMITS: usize = 1000;
/// Commits to look at, new or not, beside the known tips.
const MAX_STEPS: usize = 20_000;
const MAX_PARENTS: usize = 32;
pub(super) const MAX_COMMIT_BYTES: u64 = 1 << 20;
const MAX_TAG_DEPTH: usize = 8;

/// Commits that one tip has and others lack.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct History {
    pub count: usize,
    /// Whether there are more than `count`.
    pub capped: bool,
    /// Object ids and subjects, newest first.
    pub subjects: Vec<(String, Vec<u8>)>,
}

pub(super) struct Commit {
    pub id: String,
    pub tree: Option<String>,
    pub parents: Vec<String>,
    pub time: i64,
    subject: Vec<u8>,
    is_known: bool,
}

/// Walks from all tips at once, newest first, handing "known" down to parents.
struct Walk<'a> {
    objects: &'a Objects,
    /// In the order found.
    commits: Vec<Commit>,
    places: HashMap<String, usize>,
    queue: BinaryHeap<(i64, Reverse<usize>)>,
}

impl Objects {
    /// The commits that can be reached from `new` and from none of `known`.
    pub fn history(&self, new: &str, known: &[String]) -> History {
        if known.iter().any(|tip| tip == new) {
            return History::default();
        }
        let (new, is_complete) = self.new_commits(&[new.to_owned()], known);
        History {
            count: new.len().min(MAX_NEW_COMMITS),
            capped: !is_complete || new.len() > MAX_NEW_COMMITS,
            subjects: (new.into_iter().take(MAX_SUBJECTS))
                .map(|commit| (commit.id, commit.subject))
                .collect(),
        }
    }

    /// Newest first, and whether that is all of them.
    pub(super) fn new_commits(&self, tips: &[String], known: &[String]) -> (Vec<Commit>, bool) {
        let mut walk = Walk {
            objects: self,
            commits: Vec::new(),
            places: HashMap::new(),
            queue: BinaryHeap::new(),
        };
        tips.iter().for_each(|tip| walk.reach(tip, false));
        known.iter().for_each(|tip| walk.reach(tip, true));
        let is_complete = walk.run(MAX_STEPS + known.len());
        let mut new = walk.commits;
        new.retain(|commit| !commit.is_known);
        new.sort_by_key(|commit| Reverse(commit.time));
        (new, is_complete)
    }

    /// Whether `earlier` is `later`, or is shown to be among its ancestors.
    pub fn leads_to(&self, earlier: &str, later: &str) -> bool {
        let is_reached = || {
            let lost = self.history(earlier, &[later.to_owned()]);
            lost.count == 0 && !lost.capped
        };
        earlier == later || (self.commit(earlier).is_some() && is_reached())
    }

    /// In seconds since 1970.
    pub fn commit_time(&self, id: &str) -> Option<i64> {
        self.commit(id).map(|commit| commit.time)
    }

    /// The id of what a commit has at `path`.
    pub fn entry(&self, commit: &str, path: &Path) -> Option<String> {
        self.tree_entry(commit, path).map(|entry| entry.id)
    }

    pub(super) fn tree_of(&self, commit: &str) -> Option<String> {
        self.commit(commit)?.tree
    }

    /// The commit that `id` is, or that it tags.
    pub(super) fn commit(&self, id: &str) -> Option<Commit> {
        let mut id = id.to_owned();
        for _ in 0..MAX_TAG_DEPTH {
            let object = self.read(&id, MAX_COMMIT_BYTES)?;
            match object.kind {
                COMMIT => return Some(Commit::parse(id, &object.bytes)),
                TAG => id = ids(&object.bytes, "object ").next()?.to_owned(),
                _ => break,
            }
        }
        None
    }
}

impl Walk<'_> {
    fn reach(&mut self, id: &str, is_known: bool) {
        if let Some(&place) = self.places.get(id) {
            let commit = &mut self.commits[place];
            if is_known && !std::mem::replace(&mut commit.is_known, true) {
                self.queue.push((commit.time, Reverse(place)));
            }
        } else if let Some(commit) = self.objects.commit(id) {
            if commit.id != id {
                return self.reach(&commit.id, is_known);
            }
            self.queue.push((commit.time, Reverse(self.commits.len())));
            self.places.insert(commit.id.clone(), self.commits.len());
            self.commits.push(Commit { is_known, ..commit });
        }
    }

    /// Whether the answer was reached within `steps`.
    fn run(&mut self, steps: usize) -> bool {
        let mut new = Vec::new();
        let mut seen = 0;
        for _ in 0..steps {
            new.extend(seen..self.commits.len());
            seen = self.commits.len();
            new.retain(|&place| !self.commits[place].is_known);
            // A known commit cannot have a newer one among its ancestors.
            let oldest_new = new.iter().map(|&place| self.commits[place].time).min();
            let matters = |&(time, _): &(i64, _)| oldest_new.is_some_and(|oldest| time >= oldest);
            let Some((_, Reverse(place))) = self.queue.pop().filter(matters) else {
                return true;
            };
            if new.len() > 2 * MAX_NEW_COMMITS {
                break;
            }
            let is_known = self.commits[place].is_known;
            for parent in self.commits[place].parents.clone() {
                self.reach(&parent, is_known);
            }
        }
        false
    }
}

impl Commit {
    pub(super) fn parse(id: String, bytes: &[u8]) -> Self {
        // The field ends with the time and the zone.
        let committer = fields(bytes, "committer ").next();
        let time = committer.and_then(|field| field.rsplit(|&byte| byte == b' ').nth(1));
        let mut message = lines(bytes).skip_while(|line| !line.is_empty());
        let subject = message.find(|line| !line.is_empty()).unwrap_or_default();
        Self {
            id,
            tree: ids(bytes, "tree ").next().map(str::to_owned),
            parents: ids(bytes, "parent ")
                .take(MAX_PARENTS)
                .map(str::to_owned)
                .collect(),
            time: time
                .and_then(|time| str::from_utf8(time).ok()?.parse().ok())
                .unwrap_or(0),
            subject: subject[..subject.len().min(MAX_SUBJECT_BYTES)].to_vec(),
            is_known: false,
        }
    }
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(|&byte| byte == b'\n')
}

pub(super) fn fields<'a>(object: &'a [u8], name: &'static str) -> impl Iterator<Item = &'a [u8]> {
    let header = lines(object).take_while(|line| !line.is_empty());
    header.filter_map(move |line| line.strip_prefix(name.as_bytes()))
}

/// The values of a header field that holds an object id.
pub(super) fn ids<'a>(object: &'a [u8], name: &'static str) -> impl Iterator<Item = &'a str> {
    fields(object, name).filter_map(|value| str::from_utf8(value).ok().filter(|id| id.len() <= 64))
}
