//! Which of the host's versions a file in the box was made from, when it had several during a run.
//!
//! Times say which versions the run could see. They do not say which it used, since a program may
//! write back what it read long ago, so the file's text has to agree.

use std::path::Path;
use std::time::{Duration, Instant};

use super::base_index::Base;
use super::chronicle::{Cover, Sighting};
use super::descent::Descent;
use super::runs::Run;
use super::version::{BaseContents, Digest, Version};
use crate::changes::limits::MERGED_SIZE;
use crate::changes::side::Side;
use crate::common::tree::{FileKind, Node, SECOND, Time};

/// How many of the latest versions a file may have been made from, beside the first.
const CANDIDATES: usize = 8;
/// For all the comparisons of one file.
const PATIENCE: Duration = Duration::from_secs(4);
/// Nothing says which of the live runs wrote a file. One that has just joined gets the credit, but
/// not a shell or a server that stays open beside an older run.
const CREDITED: Time = 10 * SECOND;

pub struct Lineage<'a> {
    /// Where the file belongs on the host.
    path: &'a Path,
    base_contents: &'a BaseContents,
    start: Base,
    /// The version at the start, then those that the run may have seen.
    versions: Vec<Sighting>,
    /// The place of the last that it could see for certain.
    shown: usize,
    /// Whether the box's file came while the host changed its own and changed it back.
    has_gap: bool,
}

impl<'a> Lineage<'a> {
    pub fn new(
        path: &'a Path,
        start: Base,
        sightings: impl Iterator<Item = Sighting>,
        base_contents: &'a BaseContents,
    ) -> Self {
        let first = Sighting {
            began: Time::MIN,
            looked: Time::MIN,
            cover: Cover::Open,
            node: start.version().map(|start| start.node),
            birth: None,
            digest: start.version().and_then(|start| start.digest),
            text: start
                .version()
                .and_then(|start| start.contents(base_contents)),
        };
        let mut lineage = Self {
            path,
            base_contents,
            start,
            versions: vec![first],
            shown: 0,
            has_gap: false,
        };
        let mut is_covered = false;
        for sighting in sightings {
            is_covered = match sighting.cover {
                Cover::Open => {
                    lineage.has_gap = false;
                    lineage.add(sighting, true);
                    false
                }
                Cover::Since(born) if !is_covered && born >= sighting.began => {
                    lineage.add_racing(sighting, born);
                    true
                }
                Cover::Deleted(time) if !is_covered && time >= sighting.began => {
                    lineage.add(sighting, false);
                    true
                }
                _ => true,
            };
        }
        lineage
    }

    fn add(&mut self, mut sighting: Sighting, is_shown: bool) {
        // Saving the same bytes makes no version, and each live run records every one.
        if let Some(alike) = self.versions.pop_if(|last| is_alike(last, &sighting)) {
            sighting.text = sighting.text.or(alike.text);
            sighting.digest = sighting.digest.or(alike.digest);
        }
        self.versions.push(sighting);
        if is_shown {
            self.shown = self.versions.len() - 1;
        }
    }

    /// The box's file was made at `born`, before the overlay had been refreshed.
    fn add_racing(&mut self, sighting: Sighting, born: Time) {
        let last = &self.versions[self.versions.len() - 1];
        let nodes = last.node.zip(sighting.node);
        if nodes.is_some_and(|(last, node)| last.is_moved(&node)) {
            return;
        }
        // A stash or a checkout replaces the file. One that is only touched was never another.
        let is_same_file = nodes.is_some_and(|(last, node)| last.inode == node.inode)
            && sighting.birth.is_some_and(|birth| birth < sighting.began);
        self.has_gap = !is_same_file && is_alike(last, &sighting);
        if sighting.node.is_none_or(|node| node.ctime <= born) {
            // What is written in place shows at once. Within one tick, either may have been first.
            let is_shown =
                nodes.is_some_and(|(last, node)| last.inode == node.inode && node.ctime < born);
            self.add(sighting, is_shown);
        }
    }

    /// The base of the box's `own` file, which was made at `born`.
    pub fn base(self, own: &Side, born: Time, runs: &[Run]) -> Base {
        if self.versions.len() == 1 && !self.has_gap {
            return self.start;
        }
        let text = own.snapshot(MERGED_SIZE);
        let digest = text.as_deref().map(Digest::of_bytes);
        let is_copy = |place: usize| {
            let version = &self.versions[place];
            digest.is_some() && version.digest == digest && mode(version) == Some(own.mode)
        };
        let deadline = Instant::now() + PATIENCE;
        let descent = |earlier: usize, later: usize| {
            let text = text.as_ref().filter(|_| own.kind == FileKind::File)?;
            Descent::of(text, self.text(earlier)?, self.text(later)?, deadline)
        };
        let follows = |earlier: usize, later: usize| {
            let (old, new) = (&self.versions[earlier], &self.versions[later]);
            let has_mode = [None, mode(new)].contains(&mode(old)) || mode(new) == Some(own.mode);
            let is_same_text = old.digest.is_some() && old.digest == new.digest;
            has_mode
                && (is_same_text || descent(earlier, later).is_some_and(|d| d.has_every_edit()))
        };
        let is_source = |&place: &usize| {
            let mut earlier = (0..place).rev();
            is_copy(place)
                || (self.versions[place].node.is_some()
                    && earlier.all(|earlier| follows(earlier, place)))
        };
        let last = self.versions.len() - 1;
        let mut recent = (1..=last).rev().take(CANDIDATES);
        let source = recent.find(is_source).unwrap_or(0);
        let differs = |later: usize| {
            later > source && !is_alike(&self.versions[source], &self.versions[later])
        };
        if differs(self.shown) {
            // A run that began after the host's edit has never seen the text from before it.
            let edited = self.versions[self.shown].node.map(|node| node.ctime);
            let is_its_work = |run: &Run| {
                edited.is_some_and(|edited| edited < run.started)
                    && run.was_live_at(born)
                    && born - run.started < CREDITED
            };
            let is_fresh = runs.iter().any(is_its_work)
                && descent(source, self.shown).is_some_and(|d| !d.is_nearer_to_earlier());
            return match is_fresh {
                true => self.base_at(self.shown),
                false => self.base_at(source).doubted(),
            };
        }
        match self.has_gap || (differs(last) && is_copy(source)) {
            true => self.base_at(source).doubted(),
            false => self.base_at(source),
        }
    }

    pub fn last_shown(self) -> Base {
        match self.versions[self.shown].node {
            Some(_) => self.base_at(self.shown),
            None => self.start,
        }
    }

    /// The base of a file that the box deleted or renamed. If that was not the host's first
    /// version, the host's return to the first is no consent.
    pub fn base_of_deletion(self) -> Base {
        let (first, shown) = (&self.versions[0], &self.versions[self.shown]);
        let is_doubtful = match self.start.is_absent() {
            true => shown.node.is_some_and(|node| !node.is_directory()),
            false => (self.versions[self.shown..].iter()).any(|seen| !is_alike(first, seen)),
        };
        match is_doubtful {
            true => self.start.doubted(),
            false => self.start,
        }
    }

    /// No file counts as an empty one.
    fn text(&self, place: usize) -> Option<&[u8]> {
        let version = &self.versions[place];
        match version.node {
            None if place > 0 || self.start.is_absent() => Some(&[]),
            Some(Node {
                kind: FileKind::File,
                ..
            }) => version.text.as_deref(),
            _ => None,
        }
    }

    fn base_at(&self, place: usize) -> Base {
        let version = &self.versions[place];
        match (version.node, &version.text) {
            _ if place == 0 => self.start.clone(),
            (None, _) => Base::Absent,
            (Some(node), Some(text)) => {
                Version::of_bytes(node, text, self.path, self.base_contents).into()
            }
            (Some(node), None) => Version::new(node, version.digest).into(),
        }
    }
}

fn mode(version: &Sighting) -> Option<u32> {
    version.node.map(|node| node.mode)
}

fn is_alike(a: &Sighting, b: &Sighting) -> bool {
    a.node == b.node || (mode(a) == mode(b) && a.digest.is_some() && a.digest == b.digest)
}
