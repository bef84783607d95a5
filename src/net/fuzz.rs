//! Fuzz targets for what a run sends to the network.

use std::fmt::Display;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

pub use super::inspect::fuzz::inspected_http;
use crate::wire::Screen;
use crate::wire::dns::Query;
use crate::wire::rules::{HostRule, HttpRule, Publish, Secret};
use crate::wire::tcp::Syn;

/// A query goes upstream as the same question, and its answer fits every client.
pub fn dns(packet: &[u8]) {
    Syn::from_ipv4_packet(packet).as_ref().map(Syn::reset);
    let Some(query) = Query::parse(packet) else {
        return;
    };
    let forwarded = Query::parse(&query.for_upstream()).unwrap();
    assert_eq!((&forwarded.name, forwarded.kind), (&query.name, query.kind));
    let addresses = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()].repeat(20);
    let reply = query.reply(Ok(addresses));
    assert!(reply.len() <= 512 && reply[..2] == packet[..2]);
}

/// A name that rustls would serve is seen, unless the hello is refused.
pub fn tls_hello(stream: &[u8]) {
    let mut server = rustls::server::Acceptor::default();
    let _ = server.read_tls(&mut &*stream);
    if let (Some(named), Ok(Some(accepted))) = (hosts_named(stream), server.accept())
        && let Some(served) = accepted.client_hello().server_name()
    {
        assert_seen(served, &named);
    }
}

/// The same for the Host header of the first request, as hyper's parser reads it.
pub fn http_head(stream: &[u8]) {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut request = httparse::Request::new(&mut headers);
    if let (Some(named), Ok(httparse::Status::Complete(_))) =
        (hosts_named(stream), request.parse(stream))
    {
        for header in request.headers {
            if header.name.eq_ignore_ascii_case("host") {
                assert_seen(&String::from_utf8_lossy(header.value), &named);
            }
        }
    }
}

fn assert_seen(served: &str, named: &[String]) {
    let plain = |name: &str| name.trim().trim_end_matches('.').to_ascii_lowercase();
    let is_seen = named.iter().any(|name| plain(name) == plain(served));
    assert!(is_seen, "{served:?} is not among {named:?}");
}

/// `None` if the stream is refused. How it is cut into packets must make no difference.
fn hosts_named(stream: &[u8]) -> Option<Vec<String>> {
    let in_pieces_of = |length: usize| {
        let mut screen = Screen::default();
        let named = stream.chunks(length).map(|piece| screen.feed(piece).ok());
        Some(named.collect::<Option<Vec<_>>>()?.concat())
    };
    let whole = in_pieces_of(usize::MAX);
    for length in [1, 7] {
        assert_eq!(in_pieces_of(length), whole, "in pieces of {length}");
    }
    whole
}

/// A rule means the same once it has been printed, as in a hint or a config file.
pub fn rule(text: &str) {
    fn survives_printing<T: FromStr + Display>(text: &str) {
        if let Ok(printed) = text.parse().map(|rule: T| rule.to_string()) {
            let again = printed.parse().map(|rule: T| rule.to_string());
            assert_eq!(again.ok(), Some(printed));
        }
    }
    survives_printing::<HostRule>(text);
    survives_printing::<HttpRule>(text);
    survives_printing::<Publish>(text);
    survives_printing::<Secret>(text);
}
