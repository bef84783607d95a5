//! Which deleted files reappear under another name. An overlay keeps no record of that.
//!
//! The limits count bytes and files, never time, so that every command finds the same pairs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::convert::Infallible;
use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hasher};
use std::path::Path;

use crate::changes::parallel;
use crate::changes::side::Side;
use crate::common::error::OrLog;
use crate::common::tree::FileKind;

/// The most that is read, on each side, to find files that only moved.
const EXACT: Budget = Budget {
    file: 64 << 20,
    total: 512 << 20,
    files: 200_000,
};
/// The same, to find files that were edited too.
const EDITED: Budget = Budget {
    file: 1 << 20,
    total: 32 << 20,
    files: 10_000,
};
const MIN_SIMILARITY: u8 = 50;
const MAX_CHUNK: usize = 64;
/// A line that more files share says little about which of them is the source.
const MAX_SHARERS: usize = 16;
const CANDIDATES: usize = 4;

type Named<'a> = (&'a Path, &'a Side);
/// An index of a deleted file, one of an added file, and the percentage that they share.
type Pair = (usize, usize, u8);

pub fn pair(gone: &[Named], added: &[Named]) -> Vec<Pair> {
    if gone.is_empty() || added.is_empty() {
        return Vec::new();
    }
    let mut pairs = Pairs::default();
    pair_moved(gone, added, &mut pairs);
    pair_edited(gone, added, &mut pairs);
    pairs.found
}

/// Whether a pair counts as a move. An edited file that resembles a deleted one is rarely that one.
pub fn is_move(similarity: u8, is_target_new: bool) -> bool {
    similarity == 100 || is_target_new
}

#[derive(Default)]
struct Pairs {
    found: Vec<Pair>,
    gone: HashSet<usize>,
    added: HashSet<usize>,
}

impl Pairs {
    fn offer(&mut self, (from, to, similarity): Pair) {
        if !self.gone.contains(&from) && self.added.insert(to) {
            self.gone.insert(from);
            self.found.push((from, to, similarity));
        }
    }
}

struct Budget {
    file: u64,
    total: u64,
    files: usize,
}

impl Budget {
    /// The wanted files that fit, the smallest by preference, in their first order.
    fn select(&self, files: &[Named], is_wanted: impl Fn(usize, &Side) -> bool) -> Vec<usize> {
        let size = |index: usize| files[index].1.size;
        let mut chosen: Vec<_> = (0..files.len())
            .filter(|&index| size(index) <= self.file && is_wanted(index, files[index].1))
            .collect();
        chosen.sort_by_key(|&index| size(index));
        chosen.truncate(self.files);
        let mut total = 0;
        chosen.retain(|&index| {
            total += size(index);
            total <= self.total
        });
        chosen.sort_unstable();
        chosen
    }
}

fn pair_moved(gone: &[Named], added: &[Named], pairs: &mut Pairs) {
    let digests = |files: &[Named], others: &[Named]| -> Vec<(usize, blake3::Hash)> {
        let sizes: HashSet<_> = others.iter().map(|(_, side)| side.size).collect();
        let chosen = EXACT.select(files, |_, side| sizes.contains(&side.size));
        let read = |&index: &usize| Ok::<_, Infallible>(digest(files[index].1));
        let Ok(digests) = parallel::map(&chosen, &(), read);
        (chosen.into_iter().zip(digests))
            .filter_map(|(index, digest)| Some((index, digest?)))
            .collect()
    };
    let (sources, targets) = (digests(gone, added), digests(added, gone));
    // Among copies, the one that kept its name is the likeliest. Empty files have only that.
    for by_name in [true, false] {
        let mut waiting: HashMap<_, VecDeque<usize>> = HashMap::new();
        for &(from, digest) in sources
            .iter()
            .filter(|(from, _)| !pairs.gone.contains(from))
        {
            let (path, side) = gone[from];
            if by_name || side.size > 0 {
                let name = path.file_name().filter(|_| by_name);
                waiting.entry((digest, name)).or_default().push_back(from);
            }
        }
        for &(to, digest) in &targets {
            let name = added[to].0.file_name().filter(|_| by_name);
            if !pairs.added.contains(&to)
                && let Some(from) = waiting
                    .get_mut(&(digest, name))
                    .and_then(VecDeque::pop_front)
            {
                pairs.offer((from, to, 100));
            }
        }
    }
}

fn digest(side: &Side) -> Option<blake3::Hash> {
    let mut hasher = blake3::Hasher::new();
    hasher.update(&[side.kind as u8]);
    std::io::copy(
        &mut side.open().or_log("a file is not paired with a rename")?,
        &mut hasher,
    )
    .ok()?;
    Some(hasher.finalize())
}

fn pair_edited(gone: &[Named], added: &[Named], pairs: &mut Pairs) {
    let sketches = |files: &[Named], taken: &HashSet<usize>, others: &[u64]| {
        // A file cannot be half of one that is over twice its size.
        let has_peer = |size: u64| {
            let nearest = others.get(others.partition_point(|&other| other * 2 < size));
            nearest.is_some_and(|&other| other <= size * 2)
        };
        let chosen = EDITED.select(files, |index, side| {
            side.kind == FileKind::File
                && side.size > 0
                && !taken.contains(&index)
                && has_peer(side.size)
        });
        (chosen.into_iter())
            .filter_map(|index| Some((index, Fingerprint::of(files[index].1)?)))
            .collect::<BTreeMap<_, _>>()
    };
    let sources = sketches(gone, &pairs.gone, &unpaired_sizes(added, &pairs.added));
    let targets = sketches(added, &pairs.added, &unpaired_sizes(gone, &pairs.gone));
    let mut by_chunk = Vec::new();
    let mut by_name: HashMap<Option<&OsStr>, Vec<usize>> = HashMap::new();
    for (&from, sketch) in &sources {
        by_chunk.extend(sketch.chunks.iter().map(|&(hash, _)| (hash, from as u32)));
        by_name
            .entry(gone[from].0.file_name())
            .or_default()
            .push(from);
    }
    by_chunk.sort_unstable();

    let mut offers = Vec::new();
    for (&to, sketch) in &targets {
        let name = added[to].0.file_name();
        let namesakes = by_name
            .get(&name)
            .into_iter()
            .flatten()
            .take(CANDIDATES)
            .copied();
        for from in sketch.likely_sources(&by_chunk).chain(namesakes) {
            let similarity = sketch.similarity(&sources[&from]);
            if similarity >= MIN_SIMILARITY {
                offers.push((
                    Reverse(similarity),
                    gone[from].0.file_name() != name,
                    from,
                    to,
                ));
            }
        }
    }
    offers.sort_unstable();
    for (Reverse(similarity), _, from, to) in offers {
        pairs.offer((from, to, similarity));
    }
}

fn unpaired_sizes(files: &[Named], taken: &HashSet<usize>) -> Vec<u64> {
    let unpaired = (0..files.len()).filter(|index| !taken.contains(index));
    let mut sizes: Vec<_> = unpaired
        .map(|index| files[index].1.size)
        .filter(|&size| size <= EDITED.file)
        .collect();
    sizes.sort_unstable();
    sizes
}

/// A file as a bag of lines, the long ones cut up.
struct Fingerprint {
    /// A hash and the bytes that have it, sorted.
    chunks: Vec<(u32, u32)>,
    size: u64,
}

impl Fingerprint {
    fn of(side: &Side) -> Option<Self> {
        let bytes = side
            .read(EDITED.file)
            .or_log("a file is not paired with a rename")??;
        let lines = bytes.split_inclusive(|&byte| byte == b'\n');
        let mut chunks: Vec<_> = (lines.flat_map(|line| line.chunks(MAX_CHUNK)))
            .map(|chunk| {
                let mut hasher = DefaultHasher::new();
                hasher.write(chunk);
                (hasher.finish() as u32, chunk.len() as u32)
            })
            .collect();
        chunks.sort_unstable();
        let total = |same: &[(u32, u32)]| (same[0].0, same.iter().map(|chunk| chunk.1).sum());
        let chunks = chunks.chunk_by(|a, b| a.0 == b.0).map(total).collect();
        Some(Self {
            chunks,
            size: side.size,
        })
    }

    /// The few files that share the most uncommon lines with this one.
    fn likely_sources(&self, by_chunk: &[(u32, u32)]) -> impl Iterator<Item = usize> + use<> {
        let mut shared: BTreeMap<u32, u32> = BTreeMap::new();
        for &(hash, bytes) in &self.chunks {
            let rest = &by_chunk[by_chunk.partition_point(|entry| entry.0 < hash)..];
            if rest.get(MAX_SHARERS).is_none_or(|entry| entry.0 != hash) {
                for &(_, from) in rest.iter().take_while(|entry| entry.0 == hash) {
                    *shared.entry(from).or_default() += bytes;
                }
            }
        }
        let mut ranked: Vec<_> = shared.into_iter().collect();
        ranked.sort_by_key(|&(_, bytes)| Reverse(bytes));
        ranked
            .into_iter()
            .take(CANDIDATES)
            .map(|(from, _)| from as usize)
    }

    /// Below 100, which is kept for equal contents.
    fn similarity(&self, other: &Self) -> u8 {
        let in_both = |&(hash, bytes): &(u32, u32)| {
            let found = other
                .chunks
                .binary_search_by_key(&hash, |chunk| chunk.0)
                .ok()?;
            Some(u64::from(bytes.min(other.chunks[found].1)))
        };
        let shared: u64 = self.chunks.iter().filter_map(in_both).sum();
        (shared * 100 / self.size.max(other.size)).min(99) as u8
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(gone: &[(&str, String)], added: &[(&str, String)]) -> Vec<Pair> {
        let sides = [gone, added].map(|files| {
            let side = |(name, text): &(&str, String)| {
                (
                    Path::new(name).to_owned(),
                    Side::file(0o644, text.as_bytes()),
                )
            };
            files.iter().map(side).collect::<Vec<_>>()
        });
        let [gone, added] = sides.each_ref().map(|files| {
            files
                .iter()
                .map(|(path, side)| (path.as_path(), side))
                .collect::<Vec<_>>()
        });
        let mut found = pair(&gone, &added);
        found.sort_unstable();
        found
    }

    fn lines(numbers: std::ops::Range<u32>) -> String {
        numbers
            .map(|number| format!("line {number:03}\n"))
            .collect()
    }

    #[test]
    fn copies_pair_by_name_and_empty_files_only_so() {
        let files = |names: [&'static str; 4]| {
            [
                (names[0], lines(0..5)),
                (names[1], lines(0..5)),
                (names[2], String::new()),
                (names[3], String::new()),
            ]
        };
        let found = pairs(
            &files(["a/x", "a/y", "a/init", "a/p"]),
            &files(["b/y", "b/z", "b/init", "b/q"]),
        );
        assert_eq!(found, [(0, 1, 100), (1, 0, 100), (2, 2, 100)]);
    }

    #[test]
    fn an_edited_file_pairs_with_its_likeliest_source_if_half_is_left() {
        let gone = [
            ("a", lines(0..10)),
            ("b", lines(3..13)),
            ("c", lines(100..110)),
        ];
        let added = [("d", lines(4..14)), ("e", lines(106..116))];
        assert_eq!(pairs(&gone, &added), [(1, 0, 90)]);
    }
}
