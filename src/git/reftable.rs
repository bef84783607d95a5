//! Refs and reflogs in the reftable format, as git's reftable specification describes it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use flate2::bufread::ZlibDecoder;

use super::Cursor;
use super::id::to_hex;

/// Within a git directory.
pub const LIST: &str = "reftable/tables.list";
/// Git keeps the number of tables near the logarithm of the number of refs.
const MAX_TABLES: usize = 1000;
/// For the names and inflated logs of a stack, which can be far larger than its files.
const MAX_BYTES: usize = 256 << 20;
/// What follows the copy of the header in a table's footer: five positions and a checksum.
const FOOTER_TAIL: usize = 5 * 8 + 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ref {
    /// An object id, or `ref: NAME`.
    pub value: String,
    /// Counts the stack's transactions. Compaction keeps it.
    pub update_index: u64,
}

/// What a list of tables adds up to.
#[derive(Default)]
pub struct Stack {
    pub refs: BTreeMap<PathBuf, Ref>,
    /// The old and the new id of each reflog entry.
    logs: BTreeMap<Vec<u8>, [String; 2]>,
    bytes: usize,
}

/// The file names in `tables.list`, oldest first. `None` if one could lead out of its directory.
pub fn table_names(list: &[u8]) -> Option<Vec<&Path>> {
    let lines = list.split(|&c| c == b'\n').filter(|line| !line.is_empty());
    let is_name = |line: &[u8]| !line.starts_with(b".") && !line.contains(&b'/');
    let names = lines.map(|line| is_name(line).then(|| Path::new(OsStr::from_bytes(line))));
    (names.collect::<Option<Vec<_>>>()).filter(|names| names.len() <= MAX_TABLES)
}

/// The last transaction of a stack. A table is named `0xFIRST-0xLAST-RANDOM.ref`.
pub fn last_update_index(list: &[u8]) -> Option<u64> {
    let last = table_names(list)?.pop()?.to_str()?.split('-').nth(1)?;
    u64::from_str_radix(last.strip_prefix("0x")?, 16).ok()
}

impl Stack {
    /// `table` reads one by its name. `None` if any is missing or damaged.
    pub fn read(list: &[u8], table: impl Fn(&Path) -> Option<Vec<u8>>) -> Option<Self> {
        let mut stack = Self::default();
        for name in table_names(list)? {
            stack.add_table(&table(name)?)?;
        }
        Some(stack)
    }

    pub fn logged_ids(&self) -> impl Iterator<Item = &str> {
        self.logs.values().flatten().map(String::as_str)
    }

    fn add_table(&mut self, table: &[u8]) -> Option<()> {
        let mut header = Cursor(table.strip_prefix(b"REFT")?);
        let version = header.byte()?;
        header.take(3)?;
        let first_index = u64::from_be_bytes(header.take(8)?.try_into().ok()?);
        header.take(8)?;
        let id_bytes = match (version, header.0.get(..4)?) {
            (1, _) => 20,
            (2, b"sha1") => header.take(4).and(Some(20))?,
            (2, b"s256") => header.take(4).and(Some(32))?,
            _ => return None,
        };
        let header = &table[..table.len() - header.0.len()];
        let end = table.len().checked_sub(header.len() + FOOTER_TAIL)?;
        let mut footer = Cursor(table[end..].strip_prefix(header)?);
        footer.take(3 * 8)?;
        let logs = u64::from_be_bytes(footer.take(8)?.try_into().ok()?);
        let blocks = Blocks {
            bytes: &table[..end],
            header: header.len(),
        };
        blocks.each(0, b'r', self, |stack, key, kind, record| {
            stack.add_ref(key, kind, record, first_index, id_bytes)
        })?;
        blocks.each(
            logs.try_into().ok()?,
            b'g',
            self,
            |stack, key, kind, record| stack.add_log(key, kind, record, id_bytes),
        )
    }

    fn add_ref(
        &mut self,
        name: &[u8],
        kind: u64,
        record: &mut Cursor,
        first_index: u64,
        id_bytes: usize,
    ) -> Option<()> {
        let name = PathBuf::from(OsStr::from_bytes(name));
        let update_index = first_index.checked_add(record.offset()?)?;
        let value = match kind {
            0 => {
                self.refs.remove(&name);
                return Some(());
            }
            // The second id is what an annotated tag points to.
            1 | 2 => to_hex(&record.take(id_bytes * kind as usize)?[..id_bytes]),
            3 => format!("ref: {}", String::from_utf8_lossy(counted(record)?)),
            _ => return None,
        };
        let found = Ref {
            value,
            update_index,
        };
        self.refs.insert(name, found);
        Some(())
    }

    fn add_log(&mut self, key: &[u8], kind: u64, record: &mut Cursor, id: usize) -> Option<()> {
        if kind == 0 {
            self.logs.remove(key);
            return Some(());
        }
        let ids = [to_hex(record.take(id)?), to_hex(record.take(id)?)];
        let (_name, _email) = (counted(record)?, counted(record)?);
        let (_time, _zone, _message) = (record.offset()?, record.u16()?, counted(record)?);
        self.logs.insert(key.to_owned(), ids);
        Some(())
    }

    fn spend(&mut self, bytes: usize) -> Option<()> {
        self.bytes += bytes;
        (self.bytes <= MAX_BYTES).then_some(())
    }
}

fn counted<'a>(record: &mut Cursor<'a>) -> Option<&'a [u8]> {
    let length = record.offset()?.try_into().ok()?;
    record.take(length)
}

/// A table without its footer.
struct Blocks<'a> {
    bytes: &'a [u8],
    /// The length of the table's header, which counts as part of the first block.
    header: usize,
}

impl Blocks<'_> {
    /// Visits the key, the type and the rest of each record in the blocks of one kind at `start`.
    fn each(
        &self,
        mut start: usize,
        kind: u8,
        stack: &mut Stack,
        visit: impl Fn(&mut Stack, &[u8], u64, &mut Cursor) -> Option<()>,
    ) -> Option<()> {
        loop {
            let skipped = if start == 0 { self.header } else { 0 };
            let mut rest = Cursor(self.bytes.get(start.checked_add(skipped)?..)?);
            if rest.byte() != Some(kind) {
                return Some(());
            }
            let length = usize::from(rest.byte()?) << 16 | usize::from(rest.u16()?);
            let length = length.checked_sub(skipped + 4)?;
            stack.spend(length)?;
            let mut body = vec![0; length];
            if kind == b'g' {
                let mut stream = ZlibDecoder::new(rest.0);
                stream.read_exact(&mut body).ok()?;
                // Reading on takes the stream's checksum too.
                stream.read(&mut [0]).ok().filter(|&more| more == 0)?;
                rest.0 = stream.into_inner();
            } else {
                body.copy_from_slice(rest.take(length)?);
            }
            let (body, restarts) = body.split_last_chunk()?;
            let restarts = 3 * usize::from(u16::from_be_bytes(*restarts));
            let mut records = Cursor(&body[..body.len().checked_sub(restarts)?]);
            let mut key = Vec::new();
            while !records.0.is_empty() {
                let (shared, tagged) = (records.offset()?, records.offset()?);
                key.truncate(shared.try_into().ok()?);
                key.extend(records.take((tagged >> 3).try_into().ok()?)?);
                stack.spend(key.len() + size_of::<Ref>())?;
                visit(stack, &key, tagged & 7, &mut records)?;
            }
            let padding = rest.0.iter().take_while(|&&byte| byte == 0).count();
            start = self.bytes.len() - rest.0.len() + padding;
        }
    }
}
