//! What the targets under `fuzz/` call. Each panics if its input breaks a property.

use std::path::Path;

pub use crate::changes::fuzz::{git_files, journal, upper};
use crate::control::{Reply, Request};
pub use crate::gate::fuzz::gate;
use crate::init::{Order, Report};
use crate::net::fuzz::rule;
pub use crate::net::fuzz::{dns, http_head, inspected_http, tls_hello};
use crate::policy::file::{Role, Source, parse};
use crate::policy::spelling::Anchors;
pub use crate::supervisor::terminal::fuzz::terminal;

/// Messages between the supervisor and init, and from other commands to the supervisor.
pub fn control(bytes: &[u8]) {
    let _ = (
        postcard::from_bytes::<Report>(bytes),
        postcard::from_bytes::<Order>(bytes),
    );
    survives_resending::<Reply>(bytes);
    if let Some(Request::AllowHost(text) | Request::Publish(text)) = survives_resending(bytes) {
        rule(&text);
    }
}

fn survives_resending<T: serde::Serialize + serde::de::DeserializeOwned>(
    bytes: &[u8],
) -> Option<T> {
    let sent = serde_json::to_vec(&serde_json::from_slice::<T>(bytes).ok()?).unwrap();
    let received = serde_json::from_slice(&sent).unwrap();
    assert_eq!(serde_json::to_vec(&received).unwrap(), sent);
    Some(received)
}

/// Every refusal names the file.
pub fn policy(bytes: &[u8]) {
    let source = Source::decode(Path::new("/nonexistent/app/rules.toml"), bytes);
    let anchors = Anchors {
        home: Path::new("/nonexistent"),
        base: Path::new("/nonexistent/app"),
    };
    for role in [Role::Rules, Role::Config, Role::Profile] {
        if let Err(error) = parse(&source, role, anchors) {
            assert!(error.message.contains("rules.toml"), "{error}");
        }
    }
}

#[test]
fn every_target_passes_its_seeds() {
    let seeds = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds");
    let replay = |name: &str, target: fn(&[u8])| {
        for seed in seeds.join(name).read_dir().unwrap() {
            target(&std::fs::read(seed.unwrap().path()).unwrap());
        }
    };
    replay("control", control);
    replay("dns", dns);
    replay("git_files", git_files);
    replay("http_head", http_head);
    replay("gate", gate);
    replay("inspected_http", inspected_http);
    replay("terminal", terminal);
    replay("journal", journal);
    replay("policy", policy);
    replay("tls_hello", tls_hello);
    replay("upper", upper);
}
