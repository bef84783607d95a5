//! A sorted map by path, for one that may hold every file of a project.

use std::borrow::{Borrow, Cow};
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Bound;
use std::path::Path;
use std::sync::Arc;

use super::path_order::{compare, is_within, normal};

/// In the order of `Path`.
#[derive(Debug)]
pub struct PathMap<V>(BTreeMap<Key, V>);

impl<V> Default for PathMap<V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<V> PathMap<V> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains_key(&self, path: &Path) -> bool {
        self.get(path).is_some()
    }

    pub fn get(&self, path: &Path) -> Option<&V> {
        self.0.get::<dyn Lookup>(&&*normal(path))
    }

    pub fn get_mut(&mut self, path: &Path) -> Option<&mut V> {
        self.0.get_mut::<dyn Lookup>(&&*normal(path))
    }

    pub fn get_or_insert(&mut self, path: impl Into<Arc<Path>>, value: V) -> &mut V {
        self.0.entry(Key::of(path)).or_insert(value)
    }

    pub fn insert(&mut self, path: impl Into<Arc<Path>>, value: V) -> Option<V> {
        self.0.insert(Key::of(path), value)
    }

    pub fn remove(&mut self, path: &Path) -> Option<V> {
        self.0.remove::<dyn Lookup>(&&*normal(path))
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&Arc<Path>, &V)> {
        self.0.iter().map(|(key, value)| (&key.0, value))
    }

    pub fn into_entries(self) -> impl Iterator<Item = (Arc<Path>, V)> {
        self.0.into_iter().map(|(key, value)| (key.0, value))
    }

    /// The entries at and beneath `path`.
    pub fn within<'a>(
        &'a self,
        path: &Path,
    ) -> impl Iterator<Item = (&'a Arc<Path>, &'a V)> + use<'a, V> {
        let path = normal(path).into_owned();
        (self.starting_at(&path)).take_while(move |(found, _)| is_within(found, &path))
    }

    /// The sorted names in `directory` at or beneath which there is an entry.
    pub fn names_in<'a>(&'a self, directory: &Path) -> Vec<&'a OsStr> {
        let (directory, mut names) = (normal(directory), Vec::new());
        let mut entries = self.starting_at(&directory);
        while let Some(Ok(rest)) = entries
            .next()
            .map(|(path, _)| path.strip_prefix(&directory))
        {
            let Some(name) = rest.iter().next() else {
                continue;
            };
            names.push(name);
            if name != rest {
                // No name has this byte, and only the separator comes before it.
                let past_subtree = directory.join([name, "\0".as_ref()].join(OsStr::new("")));
                entries = self.starting_at(&past_subtree);
            }
        }
        names.dedup();
        names
    }

    fn starting_at<'a>(
        &'a self,
        path: &Path,
    ) -> impl Iterator<Item = (&'a Arc<Path>, &'a V)> + use<'a, V> {
        let from = (Bound::Included(&path as &dyn Lookup), Bound::Unbounded);
        (self.0.range::<dyn Lookup, _>(from)).map(|(key, value)| (&key.0, value))
    }
}

impl<P: Into<Arc<Path>>, V> FromIterator<(P, V)> for PathMap<V> {
    fn from_iter<I: IntoIterator<Item = (P, V)>>(entries: I) -> Self {
        let entries = entries.into_iter();
        Self(entries.map(|(path, it)| (Key::of(path), it)).collect())
    }
}

#[derive(Debug, PartialEq, Eq)]
struct Key(Arc<Path>);

impl Key {
    fn of(path: impl Into<Arc<Path>>) -> Self {
        let path = path.into();
        match normal(&path) {
            Cow::Owned(respelt) => Self(respelt.into()),
            Cow::Borrowed(_) => Self(path),
        }
    }
}

impl Ord for Key {
    fn cmp(&self, other: &Self) -> Ordering {
        compare(&self.0, &other.0)
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// A key or a borrowed path, so that a lookup makes no key.
trait Lookup {
    fn path(&self) -> &Path;
}

impl Lookup for Key {
    fn path(&self) -> &Path {
        &self.0
    }
}

impl Lookup for &Path {
    fn path(&self) -> &Path {
        self
    }
}

impl<'a> Borrow<dyn Lookup + 'a> for Key {
    fn borrow(&self) -> &(dyn Lookup + 'a) {
        self
    }
}

impl Ord for dyn Lookup + '_ {
    fn cmp(&self, other: &Self) -> Ordering {
        compare(self.path(), other.path())
    }
}

impl PartialOrd for dyn Lookup + '_ {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for dyn Lookup + '_ {
    fn eq(&self, other: &Self) -> bool {
        self.path() == other.path()
    }
}

impl Eq for dyn Lookup + '_ {}

#[cfg(test)]
mod tests {
    use super::*;

    fn map() -> PathMap<()> {
        let mut map = PathMap::default();
        for path in [
            "/p", "/p/a", "/p/a.txt", "/p/a/b/c", "/p/a/d", "/p/a0", "/p/e/f", "/p.x/g",
        ] {
            map.insert(Path::new(path), ());
        }
        map
    }

    #[test]
    fn a_neighbour_with_a_longer_name_is_not_within() {
        let map = map();
        let within: Vec<_> = map
            .within("/p/a".as_ref())
            .map(|(path, _)| &**path)
            .collect();
        assert_eq!(within, ["/p/a", "/p/a/b/c", "/p/a/d"]);
        assert_eq!(map.names_in("/p".as_ref()), ["a", "a.txt", "a0", "e"]);
        assert_eq!(map.names_in("/".as_ref()), ["p", "p.x"]);
    }

    #[test]
    fn equal_paths_are_one_key() {
        for path in ["/p/", "/p/.", "/p//a", "/p/./a/d"] {
            assert_eq!(map().get(path.as_ref()), Some(&()), "{path}");
        }
        assert_eq!(map().get("/p/.a".as_ref()), None);
    }
}
