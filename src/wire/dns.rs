//! DNS queries and their answers (RFC 1035).

use std::net::IpAddr;

use super::Fields;
use super::rules::Name;

pub const A: u16 = 1;
pub const PTR: u16 = 12;
pub const AAAA: u16 = 28;
const INTERNET: usize = 1;
const HEADER_LENGTH: usize = 12;
/// What every client takes over UDP.
const MAX_DATAGRAM: usize = 512;
const TRUNCATED: u16 = 0x0200;
/// Keeps an answer within a datagram.
pub const MAX_ADDRESSES: usize = 8;
const SECONDS_TO_LIVE: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Server = 2,
    NoSuchName = 3,
}

#[derive(Debug)]
pub struct Query {
    id: [u8; 2],
    /// As it was sent: clients compare the letter case of the echo.
    question: Vec<u8>,
    /// None unless the question is about a host name.
    pub name: Option<Name>,
    pub kind: u16,
}

impl Query {
    pub fn parse(packet: &[u8]) -> Option<Self> {
        let mut fields = Fields(packet);
        let id = fields.take(2)?.try_into().ok()?;
        let is_standard_query = fields.number(2)? & 0xf800 == 0;
        if !is_standard_query || fields.number(2)? != 1 {
            return None;
        }
        fields.take(6)?;
        let (mut text, mut is_plain) = (String::new(), true);
        loop {
            let label = fields.sized(1)?.0;
            if label.is_empty() {
                break;
            }
            // A compression pointer, which nothing in a question could point to, looks too long.
            if label.len() > 63 || text.len() + label.len() > 253 {
                return None;
            }
            is_plain &= label.is_ascii() && !label.contains(&b'.');
            text.extend(label.iter().map(|&byte| char::from(byte & 0x7f)));
            text.push('.');
        }
        let kind = fields.number(2)? as u16;
        is_plain &= fields.number(2)? == INTERNET;
        Some(Self {
            id,
            question: packet[HEADER_LENGTH..packet.len() - fields.0.len()].to_vec(),
            name: Name::parse(&text).ok().filter(|_| is_plain),
            kind,
        })
    }

    /// The reply, with those of the addresses that are of the kind asked for.
    pub fn reply(&self, answer: Result<Vec<IpAddr>, Failure>) -> Vec<u8> {
        let code = answer.as_ref().err().map_or(0, |&failure| failure as u16);
        let records: Vec<Vec<u8>> = (answer.iter().flatten())
            .filter_map(|address| match (address, self.kind) {
                (IpAddr::V4(address), A) => Some(address.octets().to_vec()),
                (IpAddr::V6(address), AAAA) => Some(address.octets().to_vec()),
                _ => None,
            })
            .take(MAX_ADDRESSES)
            .collect();
        let mut packet = self.message(0x8180 | code, records.len() as u16);
        for address in records {
            let name_in_question = 0xc000 | HEADER_LENGTH as u16;
            let start = [name_in_question, self.kind, INTERNET as u16];
            packet.extend(start.map(u16::to_be_bytes).as_flattened());
            packet.extend(SECONDS_TO_LIVE.to_be_bytes());
            packet.extend((address.len() as u16).to_be_bytes());
            packet.extend(address);
        }
        packet
    }

    /// The reply, or if it is too long for UDP, one that sends the client to TCP.
    pub fn fit_datagram(&self, reply: Vec<u8>) -> Vec<u8> {
        match reply.len() > MAX_DATAGRAM {
            true => self.message(0x8180 | TRUNCATED, 0),
            false => reply,
        }
    }

    /// The same question for another server, without whatever else the run put in the packet.
    pub fn for_upstream(&self) -> Vec<u8> {
        self.message(0x0100, 0)
    }

    fn message(&self, flags: u16, answers: u16) -> Vec<u8> {
        let header = [flags, 1, answers, 0, 0].map(u16::to_be_bytes);
        [&self.id, header.as_flattened(), &self.question].concat()
    }
}

pub fn is_truncated(reply: &[u8]) -> bool {
    reply.get(2).is_some_and(|flags| flags & 0x02 != 0)
}
