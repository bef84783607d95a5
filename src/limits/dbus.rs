//! As much of D-Bus as one call to a local peer needs.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

/// D-Bus's customary time for a reply.
const REPLY_TIMEOUT: Duration = Duration::from_secs(25);
const LARGEST_MESSAGE: usize = 1 << 20;
/// A local peer writes in this machine's byte order, as this code does.
const BYTE_ORDER: u8 = if cfg!(target_endian = "little") {
    b'l'
} else {
    b'B'
};
const VERSION: u8 = 1;

const METHOD_CALL: u8 = 1;
const ERROR: u8 = 3;
const SIGNAL: u8 = 4;

const PATH: u8 = 1;
const INTERFACE: u8 = 2;
const MEMBER: u8 = 3;
const SIGNATURE: u8 = 8;

pub struct Method {
    pub path: &'static str,
    pub interface: &'static str,
    pub name: &'static str,
    pub signature: &'static str,
}

pub enum Message {
    Error(String),
    Signal { name: String, body: Reader },
    Other,
}

pub struct Connection(BufReader<UnixStream>);

impl Connection {
    pub fn open(socket: &Path) -> io::Result<Self> {
        let mut stream = UnixStream::connect(socket)?;
        stream.set_read_timeout(Some(REPLY_TIMEOUT))?;
        // With no identity given, the peer goes by the socket's credentials. systemd can overlook
        // a call that arrives along with BEGIN, so its answer to all three is awaited.
        stream.write_all(b"\0AUTH EXTERNAL\r\nDATA\r\nBEGIN\r\n")?;
        let mut stream = BufReader::new(stream);
        let answer = (&mut stream)
            .lines()
            .find(|it| !matches!(it, Ok(line) if line == "DATA"));
        match answer.transpose()? {
            Some(line) if line.starts_with("OK ") => Ok(Self(stream)),
            _ => Err(io::ErrorKind::PermissionDenied.into()),
        }
    }

    pub fn call(&mut self, method: &Method, body: &Writer) -> io::Result<()> {
        let (flags, serial) = (0, 1);
        let mut header = Writer(vec![BYTE_ORDER, METHOD_CALL, flags, VERSION]);
        header.number(body.0.len() as u32).number(serial);
        header.structs(|fields| {
            fields.field(PATH, "o").string(method.path);
            fields.field(INTERFACE, "s").string(method.interface);
            fields.field(MEMBER, "s").string(method.name);
            fields.field(SIGNATURE, "g").signature(method.signature);
        });
        header.align(8).0.extend(&body.0);
        self.0.get_mut().write_all(&header.0)
    }

    pub fn receive(&mut self) -> io::Result<Message> {
        let mut start = self.read(16)?;
        let [order, kind, _flags, _version] = start.number()?.to_ne_bytes();
        if order != BYTE_ORDER {
            return Err(malformed());
        }
        let (body_length, _serial) = (start.number()? as usize, start.number()?);
        let fields = self.read((start.number()? as usize).next_multiple_of(8))?;
        let mut body = self.read(body_length)?;
        Ok(match kind {
            ERROR => Message::Error(body.string()?),
            SIGNAL => Message::Signal {
                name: member_among(fields)?,
                body,
            },
            _ => Message::Other,
        })
    }

    fn read(&mut self, length: usize) -> io::Result<Reader> {
        if length > LARGEST_MESSAGE {
            return Err(malformed());
        }
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes)?;
        Ok(Reader { bytes, position: 0 })
    }
}

fn member_among(mut fields: Reader) -> io::Result<String> {
    loop {
        match *fields.take(8, 4)? {
            [MEMBER, ..] => return fields.string(),
            [_, 1, b's' | b'o', 0] => drop(fields.string()?),
            [_, 1, b'u', 0] => drop(fields.number()?),
            [_, 1, b'g', 0] => {
                let length = usize::from(fields.take(1, 1)?[0]);
                fields.take(1, length + 1)?;
            }
            _ => return Err(malformed()),
        }
    }
}

fn malformed() -> io::Error {
    io::Error::other("its answer is malformed")
}

pub struct Reader {
    bytes: Vec<u8>,
    position: usize,
}

impl Reader {
    pub fn number(&mut self) -> io::Result<u32> {
        let bytes = self.take(4, 4)?.try_into();
        bytes.map(u32::from_ne_bytes).map_err(|_| malformed())
    }

    pub fn string(&mut self) -> io::Result<String> {
        let length = self.number()? as usize;
        Ok(String::from_utf8_lossy(&self.take(1, length + 1)?[..length]).into_owned())
    }

    fn take(&mut self, alignment: usize, length: usize) -> io::Result<&[u8]> {
        let start = self.position.next_multiple_of(alignment);
        self.position = start + length;
        self.bytes.get(start..self.position).ok_or_else(malformed)
    }
}

#[derive(Default)]
pub struct Writer(Vec<u8>);

impl Writer {
    pub fn number(&mut self, number: u32) -> &mut Self {
        self.align(4).0.extend(number.to_ne_bytes());
        self
    }

    pub fn large_number(&mut self, number: u64) {
        self.align(8).0.extend(number.to_ne_bytes());
    }

    pub fn numbers(&mut self, numbers: &[u32]) {
        self.number(size_of_val(numbers) as u32);
        self.0
            .extend(numbers.iter().flat_map(|it| it.to_ne_bytes()));
    }

    pub fn string(&mut self, text: &str) -> &mut Self {
        self.number(text.len() as u32).terminated(text)
    }

    /// An array of the structures that `write` adds.
    pub fn structs(&mut self, write: impl FnOnce(&mut Self)) {
        let length_ends = self.number(0).0.len();
        let start = self.align(8).0.len();
        write(self);
        let length = (self.0.len() - start) as u32;
        self.0[length_ends - 4..length_ends].copy_from_slice(&length.to_ne_bytes());
    }

    /// Begins a structure of a name and a variant. Its value comes next.
    pub fn property(&mut self, name: &str, signature: &str) -> &mut Self {
        self.align(8).string(name).signature(signature)
    }

    fn field(&mut self, code: u8, signature: &str) -> &mut Self {
        self.align(8).0.push(code);
        self.signature(signature)
    }

    fn signature(&mut self, signature: &str) -> &mut Self {
        self.0.push(signature.len() as u8);
        self.terminated(signature)
    }

    fn terminated(&mut self, text: &str) -> &mut Self {
        self.0.extend(text.bytes().chain([0]));
        self
    }

    fn align(&mut self, alignment: usize) -> &mut Self {
        self.0.resize(self.0.len().next_multiple_of(alignment), 0);
        self
    }
}
