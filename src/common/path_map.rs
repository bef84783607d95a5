//! A sorted map by absolute path, for one that may hold every file of a project.
//!
//! `Path` compares component by component, which takes several times as long as comparing bytes.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Its order is not that of `Path`, but a directory comes before what is beneath it.
pub struct PathMap<V>(BTreeMap<OsString, V>);

impl<V> Default for PathMap<V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<V> PathMap<V> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, path: &Path) -> Option<&V> {
        self.0.get(&*key(path))
    }

    pub fn get_mut(&mut self, path: &Path) -> Option<&mut V> {
        self.0.get_mut(&*key(path))
    }

    pub fn get_or_insert(&mut self, path: &Path, value: V) -> &mut V {
        self.0.entry(key(path).into_owned()).or_insert(value)
    }

    pub fn insert(&mut self, path: &Path, value: V) -> Option<V> {
        self.0.insert(key(path).into_owned(), value)
    }

    pub fn remove(&mut self, path: &Path) -> Option<V> {
        self.0.remove(&*key(path))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Path, &V)> {
        self.0.iter().map(|(path, value)| (Path::new(path), value))
    }

    pub fn into_entries(self) -> impl Iterator<Item = (PathBuf, V)> {
        self.0.into_iter().map(|(path, value)| (path.into(), value))
    }

    /// The entries at and beneath `path`.
    pub fn within<'a>(
        &'a self,
        path: &Path,
    ) -> impl Iterator<Item = (&'a Path, &'a V)> + use<'a, V> {
        let own = self.0.get_key_value(&*key(path));
        let beneath = self.starting_at(prefix_of(path), b"");
        (own.into_iter().chain(beneath)).map(|(path, value)| (Path::new(path), value))
    }

    /// The names in `directory` at or beneath which there is an entry. One may come twice.
    pub fn names_in<'a>(&'a self, directory: &Path) -> Vec<&'a OsStr> {
        let (prefix, mut names) = (prefix_of(directory), Vec::new());
        let mut entries = self.starting_at(prefix.clone(), b"");
        while let Some((path, _)) = entries.next() {
            let rest = &path.as_bytes()[prefix.len()..];
            let name = rest.split(|&byte| byte == b'/').next().unwrap_or(rest);
            names.push(OsStr::from_bytes(name));
            if name.len() < rest.len() {
                // `0` is the byte after `/`, so this skips what lies deeper.
                entries = self.starting_at(prefix.clone(), &[name, b"0"].concat());
            }
        }
        names
    }

    /// The keys that have `prefix`, from the one in which `rest` follows it.
    fn starting_at<'a>(
        &'a self,
        prefix: Vec<u8>,
        rest: &[u8],
    ) -> impl Iterator<Item = (&'a OsString, &'a V)> + use<'a, V> {
        let first = [&prefix, rest].concat();
        let from = (Bound::Included(OsStr::from_bytes(&first)), Bound::Unbounded);
        (self.0.range::<OsStr, _>(from))
            .take_while(move |(it, _)| it.as_bytes().starts_with(&prefix))
    }
}

/// One spelling for all paths that are equal.
fn key(path: &Path) -> Cow<'_, OsStr> {
    let bytes = path.as_os_str().as_bytes();
    let is_spare = |name: &[u8]| name.is_empty() || name == b".";
    match bytes.split(|&byte| byte == b'/').skip(1).any(is_spare) {
        true => Cow::Owned(path.components().collect::<PathBuf>().into()),
        false => Cow::Borrowed(path.as_os_str()),
    }
}

fn prefix_of(directory: &Path) -> Vec<u8> {
    let key = key(directory);
    [
        key.as_bytes().strip_suffix(b"/").unwrap_or(key.as_bytes()),
        b"/",
    ]
    .concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map() -> PathMap<()> {
        let mut map = PathMap::default();
        for path in [
            "/p", "/p/a", "/p/a.txt", "/p/a/b/c", "/p/a/d", "/p/a0", "/p/e/f", "/p.x/g",
        ] {
            map.insert(path.as_ref(), ());
        }
        map
    }

    #[test]
    fn a_neighbour_with_a_longer_name_is_not_within() {
        let map = map();
        let within: Vec<_> = map.within("/p/a".as_ref()).map(|(path, _)| path).collect();
        assert_eq!(within, ["/p/a", "/p/a/b/c", "/p/a/d"]);
        assert_eq!(map.names_in("/p".as_ref()), ["a", "a.txt", "a", "a0", "e"]);
        assert_eq!(map.names_in("/".as_ref()), ["p", "p.x", "p"]);
    }

    #[test]
    fn equal_paths_are_one_key() {
        for path in ["/p/", "/p/.", "/p//a", "/p/./a/d"] {
            assert_eq!(map().get(path.as_ref()), Some(&()), "{path}");
        }
        assert_eq!(map().get("/p/.a".as_ref()), None);
    }
}
