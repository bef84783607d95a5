//! The fuzz target for requests to an inspected host, and for its replies.

use std::sync::LazyLock;

use hyper::Request;
use memchr::memmem;

use super::authority::Authority;
use super::credentials::Key;
use super::mask::Mask;
use super::vet::Destination;
use super::{Inspector, Scheme};
use crate::common::secret::SecretBytes;
use crate::wire::rules::{Host, Target};

const HOST: &str = "api.example.com";
const REAL: &[u8] = b"real-value-0123456789";

static INSPECTOR: LazyLock<Inspector> = LazyLock::new(|| Inspector {
    authority: Authority::generate().unwrap(),
    hosts: vec![HOST.parse().unwrap()],
    keys: vec![Key {
        variable: "KEY".into(),
        host: HOST.parse().unwrap(),
        stand_in: "stand-in".into(),
        real: SecretBytes::new(REAL),
    }],
    rules: vec![format!("GET {HOST}/open/**").parse().unwrap()],
});

/// What goes on obeys the rule, the real value travels only by TLS, and no reply repeats it.
pub fn inspected_http(bytes: &[u8]) {
    let reply = bytes
        .split(|&byte| byte == b'\n')
        .collect::<Vec<_>>()
        .join(REAL);
    let mut mask = Mask::new([SecretBytes::new(REAL)].into_iter());
    let pieces = reply.chunks(1 + bytes.len() % 29);
    let mut shown: Vec<u8> = pieces
        .flat_map(|piece| mask.apply(piece.to_vec().into()))
        .collect();
    shown.extend(mask.finish());
    assert!(memmem::find(&shown, REAL).is_none() && shown.len() == reply.len());

    let host = Host::parse(HOST).unwrap().0;
    let (inspector, target) = (Some(&*INSPECTOR), &Target { host, port: 443 });
    for scheme in [Scheme::Http, Scheme::Https] {
        let destination = Destination {
            inspector,
            target,
            scheme,
        };
        if let Some(mut request) = parse(bytes)
            && let Ok(swaps) = destination.vet(&mut request)
        {
            assert!(swaps.is_empty() || scheme == Scheme::Https);
            assert!(request.method() == "GET" && request.uri().authority().is_none());
            let path =
                percent_encoding::percent_decode_str(request.uri().path()).decode_utf8_lossy();
            let segments: Vec<_> = path.split(['/', '\\']).collect();
            assert!(segments[1] == "open" && !segments.contains(&".."), "{path}");
            let named = request.headers()["host"].to_str().unwrap();
            assert!(named.trim().to_lowercase().starts_with(HOST), "{named}");
        }
    }
}

fn parse(bytes: &[u8]) -> Option<Request<()>> {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut head = httparse::Request::new(&mut headers);
    head.parse(bytes)
        .ok()
        .filter(httparse::Status::is_complete)?;
    let start = Request::builder().method(head.method?).uri(head.path?);
    let request =
        (head.headers.iter()).fold(start, |request, it| request.header(it.name, it.value));
    request.body(()).ok()
}
