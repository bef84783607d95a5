//! Seeded property tests: valid input is read right however it is cut, and no input panics.

use std::net::IpAddr;

use fastrand::Rng;

use super::dns::{self, Query};
use super::tcp::Syn;
use super::testing::{cases, damage, label};
use super::{Malformed, Screen};

fn sized(width: usize, body: &[u8]) -> Vec<u8> {
    [
        &body.len().to_be_bytes()[size_of::<usize>() - width..],
        body,
    ]
    .concat()
}

fn host(rng: &mut Rng) -> String {
    format!("{}.{}", label(rng), label(rng))
}

fn noise(rng: &mut Rng, most: usize) -> Vec<u8> {
    (0..rng.usize(..=most)).map(|_| rng.u8(..)).collect()
}

fn pieces<'a>(rng: &mut Rng, mut bytes: &'a [u8]) -> Vec<&'a [u8]> {
    let (mut pieces, longest) = (Vec::new(), 1 << rng.usize(..10));
    while !bytes.is_empty() {
        pieces.extend(bytes.split_off(..rng.usize(1..=longest).min(bytes.len())));
    }
    pieces
}

fn named_in(pieces: &[&[u8]]) -> Result<Vec<String>, Malformed> {
    let mut screen = Screen::default();
    let named: Result<Vec<_>, _> = pieces.iter().map(|piece| screen.feed(piece)).collect();
    named.map(|named| named.concat())
}

fn query(name: &str) -> Vec<u8> {
    let labels: Vec<_> = name.split('.').map(|it| sized(1, it.as_bytes())).collect();
    let header = b"id\x01\0\0\x01\0\0\0\0\0\0";
    [header, &labels.concat()[..], b"\0\0\x01\0\x01"].concat()
}

fn hello(rng: &mut Rng, names: &[&str]) -> Vec<u8> {
    let mut extensions: Vec<Vec<u8>> = (0..rng.usize(..5))
        .map(|_| [&rng.u16(1..).to_be_bytes(), &sized(2, &noise(rng, 300))[..]].concat())
        .collect();
    for name in names {
        let entry = [&[0], &sized(2, name.as_bytes())[..]].concat();
        extensions.push([&[0, 0], &sized(2, &sized(2, &entry))[..]].concat());
    }
    rng.shuffle(&mut extensions);
    let body = [
        vec![3; 34],
        sized(1, &noise(rng, 32)),
        sized(2, &noise(rng, 60)),
        sized(1, &[0]),
        sized(2, &extensions.concat()),
    ];
    let message = [&[1], &sized(3, &body.concat())[..]].concat();
    let record = |fragment| [&[0x16, 3, 1], &sized(2, fragment)[..]].concat();
    pieces(rng, &message).into_iter().flat_map(record).collect()
}

/// Its body looks like another request, which must not be taken for one.
fn request(rng: &mut Rng, host: &str) -> Vec<u8> {
    let decoy = b"GET / HTTP/1.1\r\nHost: decoy\r\n\r\n";
    let body = [decoy, &noise(rng, 200)[..]].concat();
    let head = format!("POST /{} HTTP/1.1\r\nhOsT: {host}\r\n", label(rng));
    let chunk = |it: &[u8]| [format!("{:x};a=b\r\n", it.len()).as_bytes(), it, b"\r\n"].concat();
    let rest = match rng.u8(..3) {
        0 => b"\r\n".to_vec(),
        1 => [
            format!("Content-Length: {}\r\n\r\n", body.len()).into(),
            body,
        ]
        .concat(),
        _ => {
            let chunks: Vec<u8> = pieces(rng, &body).into_iter().flat_map(chunk).collect();
            let end: &[u8] = [&b"0\r\n\r\n"[..], b"0\r\nTrailer: x\r\n\r\n"][rng.usize(..2)];
            [b"Transfer-Encoding: chunked\r\n\r\n", &chunks[..], end].concat()
        }
    };
    [head.into(), rest].concat()
}

#[test]
fn a_query_is_answered_with_its_own_question_and_nothing_more_goes_upstream() {
    for mut rng in cases() {
        let name = host(&mut rng);
        let packet = query(&name.to_uppercase());
        let parsed = Query::parse(&[packet.clone(), noise(&mut rng, 50)].concat()).unwrap();
        assert_eq!(parsed.name.as_ref().unwrap().as_str(), name);
        assert_eq!(parsed.for_upstream(), packet);
        let addresses = vec![IpAddr::from([192, 0, 2, 7]); rng.usize(1..40)];
        let reply = parsed.reply(Ok(addresses.clone()));
        assert_eq!(reply[12..packet.len()], packet[12..]);
        assert_eq!(
            usize::from(reply[7]),
            addresses.len().min(dns::MAX_ADDRESSES)
        );
        assert!(reply.ends_with(&[192, 0, 2, 7]));
    }
}

#[test]
fn a_damaged_query_yields_a_printable_name_and_a_small_reply_or_nothing() {
    for mut rng in cases() {
        let packet = query(&host(&mut rng));
        if let Some(parsed) = Query::parse(&damage(&mut rng, packet)) {
            let name = parsed.name.as_ref().map_or("", |name| name.as_str());
            assert_eq!(crate::common::text::escape(name.as_bytes()), name);
            assert!(parsed.reply(Ok(vec![[0u16; 8].into(); 99])).len() <= 512);
        }
    }
}

#[test]
fn a_hello_has_one_name_however_it_is_cut() {
    for mut rng in cases() {
        let name = host(&mut rng);
        for names in [&[][..], &[name.as_str()]] {
            let stream = hello(&mut rng, names);
            assert_eq!(named_in(&pieces(&mut rng, &stream)).unwrap(), names);
        }
        assert!(named_in(&[&hello(&mut rng, &[&name, "other"])]).is_err());
    }
}

#[test]
fn every_request_of_a_connection_is_found_however_it_is_cut() {
    for mut rng in cases() {
        let hosts: Vec<String> = (0..rng.usize(1..5)).map(|_| host(&mut rng)).collect();
        let stream: Vec<u8> = hosts.iter().flat_map(|it| request(&mut rng, it)).collect();
        assert_eq!(named_in(&pieces(&mut rng, &stream)), Ok(hosts));
    }
}

#[test]
fn cutting_a_damaged_stream_differently_hides_no_name() {
    for mut rng in cases() {
        let stream = match rng.bool() {
            true => hello(&mut rng, &["a.test"]),
            false => [request(&mut rng, "a.test"), request(&mut rng, "b.test")].concat(),
        };
        let stream = damage(&mut rng, stream);
        let (whole, cut) = (named_in(&[&stream]), named_in(&pieces(&mut rng, &stream)));
        assert_eq!(whole.ok(), cut.ok(), "{}", stream.escape_ascii());
    }
}

#[test]
fn other_protocols_never_wait() {
    let openings: [&[u8]; 5] = [
        b"SSH-2.0-OpenSSH_9.2\r\n",
        b"\0\0\0\x08\x04\xd2\x16\x2f",
        b"ping",
        b"GET key\r\n",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    ];
    for opening in openings {
        let mut screen = Screen::default();
        for byte in opening.chunks(1) {
            assert_eq!((screen.feed(byte), screen.undecided()), (Ok(Vec::new()), 0));
        }
    }
}

#[test]
fn an_endless_head_is_refused() {
    for start in ["GET /", "GET / HTTP/1.1\r\nA: "] {
        assert!(named_in(&[start.as_bytes(), &[b'a'; 70_000]]).is_err());
    }
    assert!(named_in(&[&[b'a'; 70_000]]).is_ok());
}

#[test]
fn only_a_bare_syn_opens_a_connection() {
    for mut rng in cases() {
        let packet = noise(&mut rng, 80);
        if Syn::from_ipv4_packet(&packet).is_some() {
            assert_eq!(packet[usize::from(packet[0] & 0xf) * 4 + 13] & 0x16, 0x02);
        }
    }
}
