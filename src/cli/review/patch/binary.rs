//! Git's binary patches: zlib, then base 85 in lines that start with their length.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::ZlibEncoder;

const DIGITS: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
const BYTES_PER_LINE: usize = 52;

/// Takes the whole contents of one side of a patch, in pieces.
pub struct Literal<W: Write>(ZlibEncoder<Base85<W>>);

impl<W: Write> Literal<W> {
    pub fn start(mut out: W, size: u64) -> io::Result<Self> {
        writeln!(out, "literal {size}")?;
        let pending = Vec::with_capacity(BYTES_PER_LINE);
        Ok(Self(ZlibEncoder::new(
            Base85 { out, pending },
            Compression::fast(),
        )))
    }

    pub fn add(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes)
    }

    pub fn finish(self) -> io::Result<()> {
        let mut lines = self.0.finish()?;
        lines.end_line()?;
        lines.out.write_all(b"\n")
    }
}

struct Base85<W> {
    out: W,
    pending: Vec<u8>,
}

impl<W: Write> Base85<W> {
    fn end_line(&mut self) -> io::Result<()> {
        let mut line = Vec::with_capacity(BYTES_PER_LINE / 4 * 5 + 2);
        line.push(match self.pending.len() as u8 {
            0 => return Ok(()),
            length @ 1..=26 => b'A' + length - 1,
            length => b'a' + length - 27,
        });
        for group in self.pending.chunks(4) {
            let mut padded = [0; 4];
            padded[..group.len()].copy_from_slice(group);
            let value = u32::from_be_bytes(padded);
            line.extend(
                [4, 3, 2, 1, 0].map(|place| DIGITS[(value / 85u32.pow(place) % 85) as usize]),
            );
        }
        line.push(b'\n');
        self.pending.clear();
        self.out.write_all(&line)
    }
}

impl<W: Write> Write for Base85<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.pending.len() == BYTES_PER_LINE {
            self.end_line()?;
        }
        let taken = bytes.len().min(BYTES_PER_LINE - self.pending.len());
        self.pending.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
