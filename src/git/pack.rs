//! One pack and its index, as gitformat-pack(5) describes them. Only the bytes needed are read.

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use flate2::bufread::ZlibDecoder;

use super::Cursor;
use super::id::KINDS;
use crate::common::error::OrLog;
use crate::common::tree::read_up_to;

const INDEX_HEADER: &[u8; 8] = b"\xfftOc\0\0\0\x02";
const FANOUT: u64 = INDEX_HEADER.len() as u64;
const IDS: u64 = FANOUT + 256 * 4;
/// In an offset, says that the rest is a place in the table of 64-bit offsets.
const LARGE_OFFSET: u64 = 1 << 31;
const DELTA_BY_OFFSET: u8 = 6;
const DELTA_BY_ID: u8 = 7;

pub struct Pack {
    index: File,
    data: File,
    count: u64,
}

pub enum Entry {
    Whole(&'static str),
    Delta { base: u64 },
}

/// Where an entry's zlib stream starts, and how much it says it holds.
pub struct Compressed {
    start: u64,
    pub size: u64,
}

impl Pack {
    pub fn new(index: File, data: File) -> Option<Self> {
        let count = read_u32(&index, IDS - 4)?;
        // The index ends with the pack's checksum and its own. A pack that was cut short lacks it.
        let tail = |file: &File, back: u64| {
            read_array::<20>(file, file.metadata().ok()?.len().checked_sub(back)?)
        };
        let checksum = Some(tail(&data, 20)?);
        let is_whole = [20 + 20, 32 + 20]
            .iter()
            .any(|&back| tail(&index, back) == checksum);
        (is_whole && read_array(&index, 0)? == *INDEX_HEADER).then_some(Self { index, data, count })
    }

    /// The offset of an object in the pack.
    pub fn find(&self, id: &[u8]) -> Option<u64> {
        let count_up_to =
            |first_byte: u8| read_u32(&self.index, FANOUT + u64::from(first_byte) * 4);
        let mut low = id[0].checked_sub(1).map_or(Some(0), count_up_to)?;
        let mut high = count_up_to(id[0])?;
        let mut found = vec![0; id.len()];
        while low < high {
            let middle = low.midpoint(high);
            self.index
                .read_exact_at(&mut found, IDS + middle * id.len() as u64)
                .ok()?;
            match found.as_slice().cmp(id) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Greater => high = middle,
                std::cmp::Ordering::Equal => return self.offset_of(middle, id.len() as u64),
            }
        }
        None
    }

    fn offset_of(&self, position: u64, id_bytes: u64) -> Option<u64> {
        // A checksum for each object lies between the ids and the offsets.
        let offsets = IDS + self.count * (id_bytes + 4);
        match read_u32(&self.index, offsets + position * 4)? {
            small @ ..LARGE_OFFSET => Some(small),
            place => {
                let at = offsets + self.count * 4 + (place - LARGE_OFFSET) * 8;
                read_array(&self.index, at).map(u64::from_be_bytes)
            }
        }
    }

    pub fn entry(&self, offset: u64, id_bytes: usize) -> Option<(Entry, Compressed)> {
        let mut buffer = [0; 64];
        let length = self
            .data
            .read_at(&mut buffer, offset)
            .or_log("cannot read a pack of git's")?;
        let mut header = Cursor(&buffer[..length]);
        let first = header.byte()?;
        let upper_bits = if first & 0x80 == 0 { 0 } else { header.size()? };
        let size = upper_bits << 4 | u64::from(first & 0xf);
        let entry = match first >> 4 & 7 {
            DELTA_BY_OFFSET => Entry::Delta {
                base: offset.checked_sub(header.offset()?)?,
            },
            DELTA_BY_ID => Entry::Delta {
                base: self.find(header.take(id_bytes)?)?,
            },
            number => Entry::Whole(KINDS.get(usize::from(number.checked_sub(1)?))?),
        };
        let start = offset + (length - header.0.len()) as u64;
        Some((entry, Compressed { start, size }))
    }

    pub fn inflate(&self, &Compressed { start, size }: &Compressed) -> Option<Vec<u8>> {
        (&self.data).seek(SeekFrom::Start(start)).ok()?;
        let stream = BufReader::new((&self.data).take(compressed_bound(size)));
        read_up_to(ZlibDecoder::new(stream), size, size).ok()?
    }
}

/// Follows a delta's instructions: each copies from `base`, or inserts its own bytes.
pub fn apply_delta(base: &[u8], delta: &[u8], limit: u64) -> Option<Vec<u8>> {
    let mut delta = Cursor(delta);
    delta.size().filter(|&size| size == base.len() as u64)?;
    let size = delta.size().filter(|&size| size <= limit)? as usize;
    let mut result = Vec::with_capacity(size);
    while let Some(instruction) = delta.byte() {
        let piece = if instruction & 0x80 == 0 {
            delta.take(instruction.into())?
        } else {
            let start = sparse_number(&mut delta, instruction & 0xf)?;
            let length = match sparse_number(&mut delta, instruction >> 4 & 7)? {
                0 => 0x1_0000,
                length => length,
            };
            base.get(start..start.checked_add(length)?)?
        };
        if piece.len() > size - result.len() {
            return None;
        }
        result.extend_from_slice(piece);
    }
    (result.len() == size).then_some(result)
}

/// A little-endian number of which only the bytes with a bit in `present` are stored.
fn sparse_number(delta: &mut Cursor, present: u8) -> Option<usize> {
    let mut places = (0..4).filter(|place| present & 1 << place != 0);
    places.try_fold(0, |value, place| {
        Some(value | usize::from(delta.byte()?) << (place * 8))
    })
}

fn read_u32(file: &File, at: u64) -> Option<u64> {
    read_array(file, at).map(|bytes| u32::from_be_bytes(bytes).into())
}

fn read_array<const N: usize>(file: &File, at: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact_at(&mut bytes, at).ok().map(|()| bytes)
}

/// More than zlib ever needs for `size` bytes. A stream could otherwise go on saying nothing.
pub(super) fn compressed_bound(size: u64) -> u64 {
    size.saturating_mul(2).saturating_add(1024)
}
