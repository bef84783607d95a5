//! Looks up allowed names with the host's own resolver.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex};

use tokio::sync::watch;

use crate::common::error::cause;
use crate::net::lock;
use crate::wire::rules::{Host, LOCALHOST, Name};

/// Each takes a thread. As many again are kept for the names that rules spell out.
pub const MAX_LOOKUPS: usize = 256;

pub type Resolved = Result<Vec<IpAddr>, Unresolved>;

#[derive(Clone, Debug)]
pub enum Unresolved {
    Busy,
    Failed(String),
}

impl Display for Unresolved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Busy => write!(f, "{MAX_LOOKUPS} lookups are under way, which is the limit"),
            Self::Failed(why) => f.write_str(why),
        }
    }
}

/// Lookups under way. Those of one name share a thread, and no result is kept.
#[derive(Default)]
pub struct Lookups(Arc<Mutex<HashMap<Name, watch::Receiver<Option<Resolved>>>>>);

impl Lookups {
    pub async fn addresses_of(&self, host: &Host, is_essential: bool) -> Resolved {
        match host {
            Host::Address(address) => Ok(vec![*address]),
            Host::Name(name) if name.is_within("localhost") => Ok(LOCALHOST.to_vec()),
            Host::Name(name) => {
                let mut lookup = self.join(name, is_essential).ok_or(Unresolved::Busy)?;
                let done = lookup.wait_for(Option::is_some).await.ok();
                (done.and_then(|it| it.clone())).unwrap_or(Err(Unresolved::Busy))
            }
        }
    }

    fn join(&self, name: &Name, is_essential: bool) -> Option<watch::Receiver<Option<Resolved>>> {
        let start = || {
            let (sender, receiver) = watch::channel(None);
            let (lookups, name) = (self.0.clone(), name.clone());
            tokio::task::spawn_blocking(move || {
                let resolved = ((name.as_str(), 0).to_socket_addrs())
                    .map(|all| all.map(|it| it.ip().to_canonical()).collect())
                    .map_err(|error| Unresolved::Failed(cause(&error)));
                lock(&lookups).remove(&name);
                let _ = sender.send(Some(resolved));
            });
            receiver
        };
        let mut lookups = lock(&self.0);
        let has_room = is_essential || lookups.len() < MAX_LOOKUPS || lookups.contains_key(name);
        has_room.then(|| lookups.entry(name.clone()).or_insert_with(start).clone())
    }
}
