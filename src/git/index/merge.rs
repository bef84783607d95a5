//! Merging two indexes that were made from one, entry by entry.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::{EXTENDED, NAME_LENGTH, SPLIT, STAGE, fold};
use crate::git::id::{ObjectFormat, from_hex};
use crate::git::tree::{TreeChange, TreeEntry};

#[derive(Clone)]
struct Entry {
    stat: [u32; 10],
    id: Vec<u8>,
    flags: u32,
}

type Entries = BTreeMap<Vec<u8>, Entry>;

/// An index with what `ours` and `theirs` have each staged since `base`. `None` if both changed
/// one path, or if any of the three is split, sparse or in the middle of a merge.
pub fn merge_indexes(base: &[u8], theirs: &[u8], ours: &[u8]) -> Option<Vec<u8>> {
    let [(base, _), (theirs, format), (mut merged, _)] = [read(base)?, read(theirs)?, read(ours)?];
    let staged = |entry: Option<&Entry>| entry.map(|it| (it.stat[6], it.id.clone(), it.flags));
    for path in base.keys().chain(theirs.keys()) {
        let [was, new, own] = [&base, &theirs, &merged].map(|it| staged(it.get(path)));
        match theirs.get(path) {
            _ if new == was || new == own => {}
            _ if own != was => return None,
            Some(entry) => drop(merged.insert(path.clone(), entry.clone())),
            None => drop(merged.remove(path)),
        }
    }
    let is_directory_too = |path: &Vec<u8>| {
        let prefix = [path, &b"/"[..]].concat();
        (merged.range(prefix.clone()..).next()).is_some_and(|(next, _)| next.starts_with(&prefix))
    };
    (!merged.keys().any(is_directory_too)).then(|| write(&merged, format))?
}

/// The index with these paths as a tree has them. `None` if it has them so already.
pub fn reset_entries<'a>(
    index: &[u8],
    wanted: impl Iterator<Item = (&'a Path, Option<&'a TreeEntry>)>,
) -> Option<Vec<u8>> {
    let ((mut entries, format), mut has_changed) = (read(index)?, false);
    for (path, wanted) in wanted {
        let path = path.as_os_str().as_encoded_bytes();
        let wanted = wanted.and_then(|it| Some((it.mode, from_hex(&it.id)?)));
        if entries.get(path).map(|it| (it.stat[6], it.id.clone())) == wanted {
            continue;
        }
        has_changed = true;
        let flags = entries.remove(path).map_or(0, |entry| entry.flags);
        if let Some((mode, id)) = wanted {
            let stat = std::array::from_fn(|field| if field == 6 { mode } else { 0 });
            entries.insert(path.to_vec(), Entry { stat, id, flags });
        }
    }
    has_changed.then(|| write(&entries, format))?
}

/// The same for every entry, where `tree` adds all the files of a commit.
pub fn reset_index(index: &[u8], tree: &[TreeChange]) -> Option<Vec<u8>> {
    let (entries, _) = read(index)?;
    let paths = entries.keys().map(|it| Path::new(OsStr::from_bytes(it)));
    let mut wanted: BTreeMap<_, _> = paths.map(|path| (path, None)).collect();
    wanted.extend(tree.iter().map(|it| (&*it.path, it.new.as_ref())));
    reset_entries(index, wanted.into_iter())
}

fn read(bytes: &[u8]) -> Option<(Entries, ObjectFormat)> {
    let (entries, id_bytes, extensions) = fold(bytes, |entries: &mut Entries, entry| {
        let (stat, id, flags) = (entry.stat, entry.id.to_vec(), entry.flags);
        entries.insert(entry.path.to_vec(), Entry { stat, id, flags });
    })?;
    let is_plain =
        |it: &Entry| it.flags & u32::from(STAGE) == 0 && it.stat[6] != TreeEntry::DIRECTORY;
    let format = (ObjectFormat::ALL.into_iter()).find(|format| format.id_bytes() == id_bytes)?;
    (entries.values().all(is_plain) && extensions.iter().all(|(name, _)| *name != SPLIT))
        .then_some((entries, format))
}

/// With no extensions, which git makes again as it needs them.
fn write(entries: &Entries, format: ObjectFormat) -> Option<Vec<u8>> {
    let version: u32 = if entries.values().any(|it| it.flags >> 16 != 0) {
        3
    } else {
        2
    };
    let count = u32::try_from(entries.len()).ok()?;
    let mut bytes = [*b"DIRC", version.to_be_bytes(), count.to_be_bytes()].concat();
    for (path, entry) in entries {
        let start = bytes.len();
        let mut stat = entry.stat;
        // With no mtime git reads the file again. It could not tell from this index's own date
        // that an entry was too young to trust.
        stat[2] = 0;
        bytes.extend(stat.iter().flat_map(|field| field.to_be_bytes()));
        bytes.extend(&entry.id);
        let extended = Some((entry.flags >> 16) as u16).filter(|&flags| flags != 0);
        let length = path.len().min(NAME_LENGTH.into()) as u16;
        let flags = entry.flags as u16 | length | extended.map_or(0, |_| EXTENDED);
        bytes.extend(
            [flags]
                .into_iter()
                .chain(extended)
                .flat_map(u16::to_be_bytes),
        );
        bytes.extend(path);
        bytes.resize(start + (bytes.len() - start + 1).next_multiple_of(8), 0);
    }
    let checksum = from_hex(&format.checksum(&bytes))?;
    Some([bytes, checksum].concat())
}
