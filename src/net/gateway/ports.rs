//! Ports that are carried between the host's loopback and the run's.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};

use rustix::net::SocketType;
use tokio::net::{TcpSocket, TcpStream};

use super::relay::{relay, reset_on_close};
use super::{Gateway, Upstream, accept};
use crate::common::error::{Context, Error, Result, cause};
use crate::net::lock;
use crate::net::namespace::family_of;
use crate::net::report::Refusal;
use crate::wire::rules::{Host, HostRule, Hosts, LOCALHOST, Publish, Target};

#[derive(Default)]
pub struct Ports {
    /// The addresses of the run's loopback that lead to the host's.
    local: Mutex<HashMap<SocketAddr, Target>>,
    published: Mutex<HashSet<Publish>>,
}

impl Ports {
    pub fn has_local(&self) -> bool {
        !lock(&self.local).is_empty()
    }

    pub fn leading_to_host(&self, mut address: SocketAddr) -> Option<Target> {
        if address.ip().is_unspecified() {
            address.set_ip(LOCALHOST[0]);
        }
        lock(&self.local).get(&address).cloned()
    }
}

impl Gateway {
    /// Serves the ports of a loopback rule at the same addresses inside the run.
    pub(super) fn open_local(self: &Arc<Self>, rule: &HostRule) -> Result<()> {
        let (host, addresses) = match &rule.hosts {
            Hosts::Range(range) => {
                let usual = LOCALHOST.into_iter().find(|it| range.contains(it));
                let address = usual.unwrap_or(range.addr());
                (Host::Address(address), vec![address])
            }
            Hosts::Name(name) | Hosts::Beneath(name) => {
                (Host::Name(name.clone()), LOCALHOST.to_vec())
            }
        };
        for &port in rule.granted_ports() {
            let mut open = lock(&self.ports.local);
            let mut wanted = addresses.clone();
            wanted.retain(|&address| !open.contains_key(&(address, port).into()));
            let inside = self.namespace.as_ref();
            let listeners = (inside
                .map_or(Ok(Vec::new()), |it| it.visit(|| listen(&wanted, port))))
            .with_context(|| format!("cannot open the host's port {port} inside the run"))?;
            let host = host.clone();
            let target = Target { host, port };
            open.extend(wanted.iter().map(|&it| ((it, port).into(), target.clone())));
            for listener in listeners {
                let target = target.clone();
                self.serve_each(listener, move |gateway, inner| {
                    gateway.reach_host(inner, target.clone())
                });
            }
        }
        Ok(())
    }

    async fn reach_host(self: Arc<Self>, inner: TcpStream, target: Target) {
        let sending = self.outbound.begin();
        if let Ok(client) = inner.peer_addr()
            && let Some(upstream) = self.dial_local(&target, client).await
        {
            return self.carry(inner, upstream, target, sending).await;
        }
        reset_on_close(&inner);
    }

    pub(super) async fn dial_local(&self, target: &Target, client: SocketAddr) -> Option<Upstream> {
        if lock(&self.access).denies(target) {
            (self.event_log).refuse(Refusal::new(target, "denied by a rule"));
            return None;
        }
        self.dial(target, client).await
    }

    pub fn publish(self: &Arc<Self>, publish: Publish) -> Result<()> {
        let Publish { host_port, port } = publish;
        let mut published = lock(&self.ports.published);
        if published.contains(&publish) {
            return Ok(());
        }
        let failure = |why: &str| Error::new(format!("cannot publish port {port}: {why}"));
        if lock(&self.ports.local).keys().any(|it| it.port() == port) {
            return Err(failure("inside the run, it already leads to the host")
                .hint("give a port to either --allow-local or --publish"));
        }
        let listeners = listen(&LOCALHOST, host_port).map_err(|error| {
            let advice = match error.kind() {
                io::ErrorKind::PermissionDenied => {
                    "only root may use ports below 1024; choose one from 1024 up"
                }
                _ => "choose a free one",
            };
            failure(&format!("the host's port {host_port}: {}", cause(&error)))
                .hint(format!("{advice}: --publish HOSTPORT:{port}"))
        })?;
        published.insert(publish);
        for listener in listeners {
            self.serve_each(listener, move |gateway, outer| {
                gateway.reach_run(outer, port)
            });
        }
        Ok(())
    }

    async fn reach_run(self: Arc<Self>, outer: TcpStream, port: u16) {
        let sending = self.outbound.begin();
        match self.connect_inside(port).await {
            Some(inner) => relay(&inner, &outer, sending.pass_all(&inner, &outer)).await,
            None => reset_on_close(&outer),
        }
    }

    async fn connect_inside(&self, port: u16) -> Option<TcpStream> {
        let Some(namespace) = &self.namespace else {
            return TcpStream::connect(self.servers.listening_on(port)?)
                .await
                .ok();
        };
        for address in LOCALHOST.map(|address| SocketAddr::new(address, port)) {
            if let Ok(socket) = namespace
                .socket(family_of(address), SocketType::STREAM)
                .await
                && let socket = TcpSocket::from_std_stream(socket.into())
                && let Ok(inner) = socket.connect(address).await
            {
                return Some(inner);
            }
        }
        None
    }

    fn serve_each<Served: Future<Output = ()> + Send + 'static>(
        self: &Arc<Self>,
        listener: TcpListener,
        serve: impl Fn(Arc<Self>, TcpStream) -> Served + Send + 'static,
    ) {
        let gateway = self.clone();
        self.spawn(async move {
            let Ok(listener) = tokio::net::TcpListener::from_std(listener) else {
                return;
            };
            loop {
                let stream = accept(&listener).await;
                let Some(slot) = gateway.take_slot() else {
                    reset_on_close(&stream);
                    continue;
                };
                let served = serve(gateway.clone(), stream);
                tokio::spawn(async move {
                    served.await;
                    drop(slot);
                });
            }
        });
    }
}

/// Listens on each address, but for IPv6 ones where that is switched off.
fn listen(addresses: &[IpAddr], port: u16) -> io::Result<Vec<TcpListener>> {
    let mut listeners = Vec::new();
    for &address in addresses {
        match TcpListener::bind((address, port)) {
            Ok(listener) => {
                listener.set_nonblocking(true)?;
                // The standard library's backlog of 128 would delay a burst of clients.
                rustix::net::listen(&listener, libc::SOMAXCONN)?;
                listeners.push(listener);
            }
            Err(error) if address.is_ipv6() && error.kind() != io::ErrorKind::AddrInUse => {}
            Err(error) => return Err(error),
        }
    }
    Ok(listeners)
}
