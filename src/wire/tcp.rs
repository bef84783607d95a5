//! The first packet of a TCP connection, and the packet that refuses it (RFC 9293).

use std::net::{IpAddr, SocketAddr};

use super::Fields;

pub const FLAGS_OFFSET: u32 = 13;
pub const SYN: u8 = 0x02;
const RST: u8 = 0x04;
const ACK: u8 = 0x10;
/// Of these flags, the first packet of a connection has `SYN` alone.
pub const HANDSHAKE_FLAGS: u8 = SYN | RST | ACK;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Syn {
    pub client: SocketAddr,
    pub server: SocketAddr,
    sequence: u32,
}

impl Syn {
    pub fn from_ipv4_packet(packet: &[u8]) -> Option<Self> {
        let address = |at: usize| Some(IpAddr::from(*packet.get(at..)?.first_chunk::<4>()?));
        let header_length = usize::from(packet.first()? & 0xf) * 4;
        Self::from_segment([address(12)?, address(16)?], packet.get(header_length..)?)
    }

    pub fn from_segment([source, destination]: [IpAddr; 2], segment: &[u8]) -> Option<Self> {
        let mut fields = Fields(segment);
        let syn = Self {
            client: SocketAddr::new(source, fields.number(2)? as u16),
            server: SocketAddr::new(destination, fields.number(2)? as u16),
            sequence: fields.number(4)? as u32,
        };
        (segment.get(FLAGS_OFFSET as usize)? & HANDSHAKE_FLAGS == SYN).then_some(syn)
    }

    /// The segment with which a closed port answers.
    pub fn reset(&self) -> [u8; 20] {
        let mut segment = [0; 20];
        segment[0..2].copy_from_slice(&self.server.port().to_be_bytes());
        segment[2..4].copy_from_slice(&self.client.port().to_be_bytes());
        segment[8..12].copy_from_slice(&self.sequence.wrapping_add(1).to_be_bytes());
        segment[12..14].copy_from_slice(&[5 << 4, RST | ACK]);

        let mut summed = vec![0, libc::IPPROTO_TCP as u8, 0, segment.len() as u8];
        for end in [self.server, self.client] {
            match end.ip() {
                IpAddr::V4(address) => summed.extend(address.octets()),
                IpAddr::V6(address) => summed.extend(address.octets()),
            }
        }
        summed.extend(segment);
        let words = summed.as_chunks().0.iter();
        let sum = words.fold(0u16, |sum, &word| {
            let (sum, carry) = sum.overflowing_add(u16::from_be_bytes(word));
            sum + u16::from(carry)
        });
        segment[16..18].copy_from_slice(&(!sum).to_be_bytes());
        segment
    }
}
