//! The server name in a TLS ClientHello (RFC 8446, RFC 6066).

use super::{Fields, Malformed};

const HANDSHAKE: u8 = 0x16;
const CLIENT_HELLO: usize = 1;
const SERVER_NAME: usize = 0;
const MALFORMED: Malformed = "its TLS hello is malformed";

pub enum Hello {
    Incomplete,
    Complete { server_name: Option<String> },
}

/// Whether these are the first bytes of a TLS record; None if it is too early to tell.
pub fn starts_record(bytes: &[u8]) -> Option<bool> {
    match bytes {
        [] | [0x14..=0x17] => None,
        [0x14..=0x17, 3, ..] => Some(true),
        _ => Some(false),
    }
}

/// Gathers a hello, which may be spread over any number of records.
#[derive(Debug, Default)]
pub struct HelloReader {
    handshake: Vec<u8>,
    /// Where the next record starts in the stream.
    position: usize,
}

impl HelloReader {
    /// Takes the whole stream so far, and goes on where it left off.
    pub fn read(&mut self, stream: &[u8]) -> Result<Hello, Malformed> {
        let mut records = Fields(stream.get(self.position..).unwrap_or_default());
        while let Some(header) = records.take(3) {
            if header[0] != HANDSHAKE {
                return Err(MALFORMED);
            }
            let Some(fragment) = records.sized(2) else {
                break;
            };
            self.position = stream.len() - records.0.len();
            self.handshake.extend(fragment.0);
            let mut message = Fields(&self.handshake);
            if message.number(1) != Some(CLIENT_HELLO) {
                return Err(MALFORMED);
            }
            if let Some(hello) = message.sized(3) {
                let server_name = server_name(hello).ok_or(MALFORMED)?;
                return Ok(Hello::Complete { server_name });
            }
        }
        Ok(Hello::Incomplete)
    }
}

/// None if the hello is malformed, or has two names of which a server might pick either.
fn server_name(mut hello: Fields) -> Option<Option<String>> {
    let version_and_random = 34;
    hello.take(version_and_random)?;
    let (_session, _ciphers, _compression) = (hello.sized(1)?, hello.sized(2)?, hello.sized(1)?);
    if hello.0.is_empty() {
        return Some(None);
    }
    let (mut extensions, mut found) = (hello.sized(2)?, None);
    while !extensions.0.is_empty() {
        let (kind, mut body) = (extensions.number(2)?, extensions.sized(2)?);
        if kind == SERVER_NAME {
            let mut names = body.sized(2)?;
            let (_name_kind, name) = (names.number(1)?, names.sized(2)?);
            if found.is_some() || !names.0.is_empty() || !body.0.is_empty() {
                return None;
            }
            found = Some(String::from_utf8(name.0.to_vec()).ok()?);
        }
    }
    hello.0.is_empty().then_some(found)
}
