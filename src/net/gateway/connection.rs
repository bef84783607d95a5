//! One outgoing connection, from its first packet to its end.

use std::collections::HashSet;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;

use super::questions::Permission;
use super::relay::{Sending, read_more, relay, write_all};
use super::trap::{self, Trap};
use super::{Gateway, Upstream};
use crate::net::inspect::Scheme;
use crate::net::lock;
use crate::net::report::{Event, Refusal};
use crate::wire::access::Verdict;
use crate::wire::rules::{Host, Target};
use crate::wire::tcp::Syn;
use crate::wire::{Protocol, Screen, address};

const SCREENED_BATCH: usize = 32 * 1024;
const TLS_ACCESS_DENIED: [u8; 7] = [0x15, 3, 3, 0, 2, 2, 49];

impl Gateway {
    pub(super) async fn answer_connections(self: Arc<Self>, trap: Trap) {
        // A client repeats its first packet until it is answered.
        let answering = Arc::new(Mutex::new(HashSet::new()));
        loop {
            let syn = trap.next().await;
            if lock(&answering).contains(&syn) {
                continue;
            }
            let Some(slot) = self.take_slot() else {
                self.refuse(syn).await;
                continue;
            };
            lock(&answering).insert(syn);
            let (gateway, answering) = (self.clone(), answering.clone());
            tokio::spawn(async move {
                if gateway.connect(syn).await.is_none() {
                    gateway.refuse(syn).await;
                }
                lock(&answering).remove(&syn);
                drop(slot);
            });
        }
    }

    async fn refuse(&self, syn: Syn) {
        if let Some(namespace) = &self.namespace {
            let _ = trap::refuse(namespace, syn).await;
        }
    }

    pub(super) fn take_slot(&self) -> Option<OwnedSemaphorePermit> {
        let slot = self.connections.clone().try_acquire_owned().ok();
        if slot.is_none() {
            let reason = "the run has as many open as the gateway takes";
            self.event_log
                .refuse(Refusal::new("new connections", reason));
        }
        slot
    }

    /// None if the client is still waiting, and is to be refused.
    async fn connect(self: &Arc<Self>, syn: Syn) -> Option<()> {
        let target = self.target_of(syn.server)?;
        let (upstream, permission) = self.dial_if_permitted(&target, syn.client).await?;
        let sending = self.outbound.begin();
        let Ok(inner) = trap::accept(self.namespace.as_ref()?, syn).await else {
            if permission == Permission::Once {
                self.questions.keep_unspent(&target);
            }
            return None;
        };
        self.carry(inner, upstream, target, sending).await;
        Some(())
    }

    pub(super) async fn dial_if_permitted(
        &self,
        target: &Target,
        client: SocketAddr,
    ) -> Option<(Upstream, Permission)> {
        let permission = self.permission(target, client).await;
        let refusal = |reason| Refusal::new(target, reason);
        if let Some(refusal) = match permission {
            Permission::Granted | Permission::Once => None,
            Permission::Denied => Some(refusal("denied by a rule")),
            Permission::Declined => Some(refusal("declined").allowed_by(target.flag())),
            Permission::Unanswered => Some(refusal("no answer in time").allowed_by(target.flag())),
            Permission::Needless => Some(refusal("the agent does without it")),
            Permission::Ungranted => Some(refusal("not granted").allowed_by(target.flag())),
        } {
            match permission {
                Permission::Needless => self.event_log.record(Event::Refused(refusal)),
                _ => self.event_log.refuse(refusal),
            }
            return None;
        }
        Some((self.dial(target, client).await?, permission))
    }

    pub(super) fn target_of(&self, server: SocketAddr) -> Option<Target> {
        let literal = Target::from(server);
        let name = lock(&self.names).use_address(server.ip());
        let is_internal =
            matches!(server.ip(), std::net::IpAddr::V4(it) if address::is_internal(&it));
        let has_rule = || lock(&self.access).judge(&literal) != Verdict::Ungranted;
        match name {
            Some(name) if is_internal || !has_rule() => Some(Target {
                host: Host::Name(name),
                port: literal.port,
            }),
            None if is_internal => {
                let reason = "stands for no name that this run has looked up";
                self.event_log.refuse(Refusal::new(literal, reason));
                None
            }
            _ => Some(literal),
        }
    }

    /// Relays an established connection, reading as much of it as its host's rules need.
    pub(super) async fn carry(
        self: &Arc<Self>,
        inner: TcpStream,
        upstream: Upstream,
        target: Target,
        sending: Sending<'_>,
    ) {
        self.event_log.record(Event::Connected(target.clone()));
        let scheme = match &self.inspector {
            Some(inspector) => inspector.scheme_of(&target, &inner, &upstream.stream).await,
            None => None,
        };
        if let Some(scheme) = scheme.or(upstream.forwarding.as_ref().map(|_| Scheme::Http)) {
            drop(sending);
            // Boxed, so that plain connections do not carry the size of this future.
            return Box::pin(super::inspected::serve(
                self.clone(),
                inner,
                upstream,
                target,
                scheme,
            ))
            .await;
        }
        let outer = &upstream.stream;
        if target.rule().is_loopback() {
            relay(&inner, outer, sending.pass_all(&inner, outer)).await;
        } else {
            let send = self.send_screened(&inner, outer, &target, sending);
            relay(&inner, outer, send).await;
        }
    }

    /// Passes on what the client sends for as long as it names only hosts that it may reach: one
    /// address can serve many sites.
    async fn send_screened(
        &self,
        inner: &TcpStream,
        outer: &TcpStream,
        target: &Target,
        sending: Sending<'_>,
    ) -> io::Result<()> {
        let (mut screen, mut unsent) = (Screen::default(), Vec::new());
        while !screen.is_opaque() {
            let length = read_more(inner, &mut unsent, SCREENED_BATCH).await?;
            if length == 0 {
                break;
            }
            let checked = match screen.feed(&unsent[unsent.len() - length..]) {
                Ok(named) => (named.iter()).try_for_each(|it| self.check_named(it, target)),
                Err(reason) => Err(Refusal::new(target, reason)),
            };
            if let Err(refusal) = checked {
                let _ = inner.try_write(&explanation(screen.protocol(), &refusal));
                self.event_log.refuse(refusal);
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            let held = unsent.split_off(unsent.len().saturating_sub(screen.undecided()));
            if write_all(outer, &std::mem::replace(&mut unsent, held))
                .await
                .is_err()
            {
                return Ok(());
            }
            sending.advance();
        }
        if screen.undecided() > 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        sending.pass_all(inner, outer).await
    }

    /// Checks a TLS server name or an HTTP Host on a connection to `target`.
    fn check_named(&self, authority: &str, target: &Target) -> Result<(), Refusal> {
        let Ok((host, _)) = Host::parse(authority) else {
            return Err(Refusal::new(target, "its request names no valid host"));
        };
        let port = target.port;
        let named = Target { host, port };
        let refusal = |why| Refusal::new(&named, format!("named in a request to {target}, {why}"));
        if self.inspector.as_ref().is_some_and(|it| it.covers(&named)) {
            return Err(refusal("which would get around its own rules"));
        }
        match lock(&self.access).judge(&named) {
            _ if named == *target => Ok(()),
            Verdict::Granted => Ok(()),
            Verdict::Denied => Err(refusal("and denied by a rule")),
            Verdict::Ungranted => Err(refusal("and not granted").allowed_by(named.flag())),
        }
    }
}

fn explanation(protocol: Option<Protocol>, refusal: &Refusal) -> Vec<u8> {
    match protocol {
        None => Vec::new(),
        Some(Protocol::Tls) => TLS_ACCESS_DENIED.to_vec(),
        Some(Protocol::Http) => {
            let body = refusal.for_the_run();
            let head = "HTTP/1.1 403 Forbidden\r\nConnection: close\r\nContent-Type: text/plain";
            format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).into()
        }
    }
}
