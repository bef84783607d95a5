//! The numbers by which the kernel knows the gate's paths. A path keeps its number for as long as
//! the kernel remembers it: a new one would detach the mounts there.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

const ROOT: u64 = 1;

pub struct Nodes {
    /// Each with the number of lookups that the kernel has not forgotten.
    paths: HashMap<u64, (PathBuf, u64)>,
    numbers: BTreeMap<PathBuf, u64>,
    last: u64,
}

impl Nodes {
    pub fn new() -> Self {
        Self {
            paths: HashMap::from([(ROOT, ("/".into(), 1))]),
            numbers: BTreeMap::new(),
            last: ROOT,
        }
    }

    pub fn path(&self, number: u64) -> Option<PathBuf> {
        self.paths.get(&number).map(|(path, _)| path.clone())
    }

    pub fn look_up(&mut self, path: &Path) -> u64 {
        let number = *self.numbers.entry(path.to_owned()).or_insert_with(|| {
            self.last += 1;
            self.last
        });
        self.paths.entry(number).or_insert((path.to_owned(), 0)).1 += 1;
        number
    }

    pub fn forget(&mut self, number: u64, lookups: u64) {
        let Some((path, left)) = self.paths.get_mut(&number) else {
            return;
        };
        *left = left.saturating_sub(lookups);
        if *left == 0 {
            if self.numbers.get(path) == Some(&number) {
                self.numbers.remove(path);
            }
            self.paths.remove(&number);
        }
    }

    /// What is made here next is another file.
    pub fn unlink(&mut self, path: &Path) {
        self.numbers.remove(path);
    }

    pub fn rename(&mut self, from: &Path, to: &Path) {
        let moved: Vec<_> = self
            .numbers
            .extract_if(from.to_owned().., |path, _| path.starts_with(from))
            .collect();
        for (old, number) in moved {
            let new: PathBuf = to
                .components()
                .chain(old.components().skip(from.components().count()))
                .collect();
            if let Some((path, _)) = self.paths.get_mut(&number) {
                path.clone_from(&new);
            }
            self.numbers.insert(new, number);
        }
    }
}
