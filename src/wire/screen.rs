//! Follows what a client sends, and picks out the hosts that it names to the server.

use super::tls::{self, Hello, HelloReader};
use super::{Malformed, http};

/// The most that a TLS hello, an HTTP head or a line of chunk framing may take.
const MAX_HEAD: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Tls,
    Http,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    /// Not yet known to be anything.
    #[default]
    Opening,
    Hello,
    Head,
    Body(u64),
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailers,
    /// Nothing more can be read in this stream.
    Opaque,
}

#[derive(Debug, Default)]
pub struct Screen {
    state: State,
    /// The part of a hello, head or line that has arrived.
    partial: Vec<u8>,
    hello: HelloReader,
    protocol: Option<Protocol>,
    /// Once HTTP, always HTTP, unless the last request asked to switch.
    must_be_http: bool,
}

impl Screen {
    /// Takes the next bytes; returns each `HOST[:PORT]` in a hello or head that they complete.
    pub fn feed(&mut self, mut bytes: &[u8]) -> Result<Vec<String>, Malformed> {
        let mut named = Vec::new();
        while !bytes.is_empty() && !self.is_opaque() {
            let (piece, rest) = bytes.split_at(self.piece_length(bytes));
            bytes = rest;
            let state = self.advance(piece, &mut named)?;
            if state != self.state && !matches!(state, State::Hello | State::Head) {
                self.partial = Vec::new();
            }
            self.state = state;
            if self.partial.len() > MAX_HEAD {
                return Err("its TLS hello or HTTP head is over 64 KiB");
            }
        }
        Ok(named)
    }

    /// How many of the latest bytes must wait for the rest of their hello or head. Bytes of an
    /// unknown protocol never wait, because its client may be waiting for an answer to them.
    pub fn undecided(&self) -> usize {
        match self.state {
            State::Hello | State::Head => self.partial.len(),
            _ => 0,
        }
    }

    pub fn is_opaque(&self) -> bool {
        self.state == State::Opaque
    }

    pub fn protocol(&self) -> Option<Protocol> {
        self.protocol
    }

    fn piece_length(&self, bytes: &[u8]) -> usize {
        match self.state {
            State::Hello | State::Opaque => bytes.len(),
            State::Body(left) | State::Chunk(left) => left.min(bytes.len() as u64) as usize,
            _ => memchr::memchr(b'\n', bytes).map_or(bytes.len(), |end| end + 1),
        }
    }

    fn advance(&mut self, piece: &[u8], named: &mut Vec<String>) -> Result<State, Malformed> {
        let length = piece.len() as u64;
        match self.state {
            State::Body(left) if left == length => return Ok(State::Opening),
            State::Body(left) => return Ok(State::Body(left - length)),
            State::Chunk(left) if left == length => return Ok(State::ChunkEnd),
            State::Chunk(left) => return Ok(State::Chunk(left - length)),
            _ => self.partial.extend(piece),
        }
        let text = &self.partial[..];
        let ends_in_blank_line = text.ends_with(b"\n\r\n") || text.ends_with(b"\n\n");
        Ok(match self.state {
            State::Opening => self.recognize(named)?,
            State::Hello => self.read_hello(named)?,
            State::Head if ends_in_blank_line => {
                let head = http::parse_head(text)?;
                named.extend(head.authorities);
                self.must_be_http = !head.may_switch;
                match head.body_length {
                    None => State::ChunkSize,
                    Some(0) => State::Opening,
                    Some(length) => State::Body(length),
                }
            }
            state if !text.ends_with(b"\n") => state,
            State::ChunkSize => match http::parse_chunk_size(text)? {
                0 => State::Trailers,
                size => State::Chunk(size),
            },
            State::ChunkEnd if text == b"\r\n" => State::ChunkSize,
            State::ChunkEnd => return Err("a chunk of its HTTP request is longer than it says"),
            State::Trailers if text.trim_ascii().is_empty() || ends_in_blank_line => State::Opening,
            state => state,
        })
    }

    fn recognize(&mut self, named: &mut Vec<String>) -> Result<State, Malformed> {
        let text = &self.partial[..];
        let is_line = text.ends_with(b"\n");
        match tls::starts_record(text) {
            None => return Ok(State::Opening),
            Some(true) if !self.must_be_http => {
                self.protocol = Some(Protocol::Tls);
                return self.read_hello(named);
            }
            Some(_) => {}
        }
        if is_line && text.trim_ascii().is_empty() {
            // Servers skip blank lines before a request.
            self.partial.clear();
            return Ok(State::Opening);
        }
        if http::may_start_request(text) {
            if is_line && http::is_request_line(text) {
                self.protocol = Some(Protocol::Http);
                return Ok(State::Head);
            }
            let has_path = || {
                text.splitn(3, |&byte| byte == b' ')
                    .nth(1)
                    .is_some_and(is_path)
            };
            if !is_line && text.len() <= MAX_HEAD {
                return Ok(State::Opening);
            } else if text.len() > MAX_HEAD && has_path() {
                return Err("its HTTP request line is over 64 KiB");
            }
        }
        match self.must_be_http {
            true => Err("it went on with something other than HTTP"),
            false => Ok(State::Opaque),
        }
    }

    fn read_hello(&mut self, named: &mut Vec<String>) -> Result<State, Malformed> {
        Ok(match self.hello.read(&self.partial)? {
            Hello::Incomplete => State::Hello,
            Hello::Complete { server_name } => {
                named.extend(server_name);
                self.hello = HelloReader::default();
                State::Opaque
            }
        })
    }
}

fn is_path(word: &[u8]) -> bool {
    word.starts_with(b"/") || word.starts_with(b"http://")
}
