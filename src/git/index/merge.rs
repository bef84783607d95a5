//! Merging and resetting indexes, entry by entry, and writing the result.

use std::collections::BTreeMap;
use std::path::Path;

use super::{EXTENDED, Entry, Index, NAME_LENGTH, STAGE};
use crate::git::id::{ObjectFormat, from_hex};
use crate::git::tree::TreeEntry;

/// What is staged at each path.
#[derive(Clone, PartialEq, Eq)]
pub struct Staged {
    entries: BTreeMap<Box<[u8]>, Value>,
    format: ObjectFormat,
}

#[derive(Clone, PartialEq, Eq)]
struct Value {
    mode: u32,
    id: Box<[u8]>,
    flags: u32,
}

impl Index {
    /// `None` in the middle of a merge, or if a sparse directory was not expanded.
    pub fn staged(self) -> Option<Staged> {
        let plain = |Entry {
                         path,
                         id,
                         mode,
                         flags,
                     }| {
            (flags & u32::from(STAGE) == 0 && mode != TreeEntry::DIRECTORY)
                .then_some((path, Value { mode, id, flags }))
        };
        Some(Staged {
            format: (ObjectFormat::ALL.into_iter()).find(|it| it.id_bytes() == self.id_bytes)?,
            entries: self.entries.into_iter().map(plain).collect::<Option<_>>()?,
        })
    }
}

impl Staged {
    /// This, with what `theirs` has staged since `base`. `None` if both changed one path.
    pub fn merged(&self, base: &Self, theirs: &Self) -> Option<Self> {
        let mut merged = self.clone();
        for path in base.entries.keys().chain(theirs.entries.keys()) {
            let [was, new, own] = [base, theirs, self].map(|it| it.entries.get(path));
            match new {
                _ if new == was || new == own => {}
                _ if own != was => return None,
                Some(value) => drop(merged.entries.insert(path.clone(), value.clone())),
                None => drop(merged.entries.remove(path)),
            }
        }
        let is_directory_too = |path: &[u8]| {
            let prefix: Box<[u8]> = [path, b"/"].concat().into();
            let next = merged.entries.range(prefix.clone()..).next();
            next.is_some_and(|(next, _)| next.starts_with(&prefix))
        };
        (!merged.entries.keys().any(|path| is_directory_too(path))).then_some(merged)
    }

    /// This, with these paths as a tree has them. With `drops_others`, it has no other path.
    pub fn reset<'a>(
        &self,
        wanted: impl Iterator<Item = (&'a Path, Option<&'a TreeEntry>)>,
        drops_others: bool,
    ) -> Self {
        let mut reset = self.clone();
        reset.entries.retain(|_, _| !drops_others);
        for (path, wanted) in wanted {
            let path = path.as_os_str().as_encoded_bytes();
            let flags = self.entries.get(path).map_or(0, |value| value.flags);
            match wanted.and_then(|it| Some((it.mode, from_hex(&it.id)?.into()))) {
                Some((mode, id)) => reset.entries.insert(path.into(), Value { mode, id, flags }),
                None => reset.entries.remove(path),
            };
        }
        reset
    }

    /// A plain index, which git splits or makes sparse again if it is set to. It has no `stat`
    /// data, as after `git read-tree`, so git reads each file once more.
    pub fn to_bytes(&self) -> Option<Vec<u8>> {
        let has_extended = self.entries.values().any(|it| it.flags >> 16 != 0);
        let version: u32 = if has_extended { 3 } else { 2 };
        let count = u32::try_from(self.entries.len()).ok()?;
        let mut bytes = [*b"DIRC", version.to_be_bytes(), count.to_be_bytes()].concat();
        for (path, value) in &self.entries {
            let start = bytes.len();
            let stat = [0, 0, 0, 0, 0, 0, value.mode, 0, 0, 0];
            bytes.extend(stat.into_iter().flat_map(u32::to_be_bytes));
            bytes.extend(&value.id);
            let extended = Some((value.flags >> 16) as u16).filter(|&flags| flags != 0);
            let length = path.len().min(NAME_LENGTH.into()) as u16;
            let flags = value.flags as u16 | length | extended.map_or(0, |_| EXTENDED);
            bytes.extend(
                [flags]
                    .into_iter()
                    .chain(extended)
                    .flat_map(u16::to_be_bytes),
            );
            bytes.extend(path);
            bytes.resize(start + (bytes.len() - start + 1).next_multiple_of(8), 0);
        }
        let checksum = from_hex(&self.format.checksum(&bytes))?;
        Some([bytes, checksum].concat())
    }
}
