//! The gateway: answers a run's DNS queries and connections from the supervisor, on one thread.

mod brokered;
mod connection;
mod dial;
mod host_names;
mod inspected;
mod lookups;
mod names;
mod ports;
mod questions;
mod relay;
mod resolver;
mod servers;
mod splice;
mod trap;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

pub use brokered::Brokered;
pub use dial::{Forwarding, Upstream, in_time};
use ipnet::IpNet;
use rustix::event::epoll;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::sync::{Semaphore, mpsc};

use super::inspect::Inspector;
use super::lock;
use super::namespace::{self, Namespace, Sockets};
use super::nat::Firewall;
use super::proxy::Proxies;
use super::report::{EventLog, Refusal};
use crate::common::error::{Error, OrLog, Result, cause};
use crate::wire::access::Access;
use crate::wire::rules::{HostRule, Hosts};

const MAX_CONNECTIONS: u64 = 4096;
/// Descriptors that connections leave for lookups, refusals and the rest of the supervisor.
const SPARE_DESCRIPTORS: u64 = 512;

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

/// What a gateway is made of.
pub struct Parts {
    pub access: Access,
    /// `None` for a run that shares the host's network, and whose broker hands its sockets over.
    pub namespace: Option<Namespace>,
    pub event_log: EventLog,
    pub proxies: Proxies,
    pub inspector: Option<Inspector>,
    /// Present when a NAT helper carries the granted traffic.
    pub firewall: Option<Firewall>,
    pub may_ask: bool,
    pub needless: Vec<HostRule>,
}

pub struct Gateway {
    access: Mutex<Access>,
    namespace: Option<Namespace>,
    servers: servers::Servers,
    pub event_log: EventLog,
    proxies: Proxies,
    pub inspector: Option<Inspector>,
    firewall: Option<Firewall>,
    names: Mutex<names::Names>,
    lookups: lookups::Lookups,
    questions: questions::Questions,
    ports: ports::Ports,
    outbound: relay::Outbound,
    connections: Arc<Semaphore>,
    traps_ipv6: AtomicBool,
    tasks: mpsc::UnboundedSender<Task>,
    /// What the thread starts with. A run that sends nothing never pays for one.
    dormant: Mutex<Option<(Option<Sockets>, mpsc::UnboundedReceiver<Task>)>>,
}

impl Gateway {
    pub fn start(parts: Parts, sockets: Option<Sockets>) -> Result<Arc<Self>> {
        let (tasks, queue) = mpsc::unbounded_channel();
        let grants = parts.access.grants.clone();
        let gateway = Arc::new(Self {
            access: Mutex::new(parts.access),
            namespace: parts.namespace,
            servers: servers::Servers::default(),
            event_log: parts.event_log,
            proxies: parts.proxies,
            inspector: parts.inspector,
            firewall: parts.firewall,
            names: Mutex::default(),
            lookups: lookups::Lookups::default(),
            questions: questions::Questions::new(parts.may_ask, parts.needless),
            ports: ports::Ports::default(),
            outbound: relay::Outbound::default(),
            connections: Arc::new(Semaphore::new(connection_limit())),
            traps_ipv6: AtomicBool::new(false),
            tasks,
            dormant: Mutex::new(Some((sockets, queue))),
        });
        grants.iter().try_for_each(|rule| gateway.open(rule))?;
        if lock(&gateway.access).everything_public {
            gateway.trap_ipv6();
        }
        Ok(gateway)
    }

    /// Readable once the run has sent something, when `start_serving` must be called.
    pub fn activity_fd(&self) -> io::Result<OwnedFd> {
        let bell = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        if let Some((Some(sockets), _)) = &*lock(&self.dormant) {
            let Sockets {
                dns_udp,
                dns_tcp,
                trap,
            } = sockets;
            for socket in [dns_udp.as_fd(), dns_tcp.as_fd(), trap.as_fd()] {
                epoll::add(
                    &bell,
                    socket,
                    epoll::EventData::new_u64(0),
                    epoll::EventFlags::IN,
                )?;
            }
        }
        Ok(bell)
    }

    /// Starts the thread, unless it has been.
    pub fn start_serving(self: &Arc<Self>) {
        let Some((sockets, queue)) = lock(&self.dormant).take() else {
            return;
        };
        let gateway = self.clone();
        let serve = move || gateway.warn_if_failed(gateway.serve(sockets, queue));
        self.warn_if_failed(thread::Builder::new().spawn(serve).map(drop));
    }

    fn warn_if_failed(&self, outcome: io::Result<()>) {
        if let Err(error) = outcome {
            let message = format!("the run has no network: {}", cause(&error));
            self.event_log.supervisor.warn(Error::new(message));
        }
    }

    /// Whether a grant takes more than a change of the rules.
    pub fn needs_opening(rule: &HostRule) -> bool {
        rule.is_loopback() || matches!(rule.hosts, Hosts::Range(IpNet::V6(_)))
    }

    pub fn allow(self: &Arc<Self>, rule: HostRule) -> Result<()> {
        if let Some(denial) = lock(&self.access).denial_of(&rule) {
            let message = format!("cannot allow {rule}: this run denies {denial}");
            return Err(Error::new(message).hint("start a run without that denial"));
        }
        self.open(&rule)?;
        self.grant(rule);
        Ok(())
    }

    /// Lets what the run sent last reach its server, and lists what was refused.
    pub fn finish(self: &Arc<Self>) -> Vec<Refusal> {
        if self.ports.has_local() {
            // A connection to a local port is complete before the gateway has accepted it.
            let (done, accepted) = std::sync::mpsc::channel();
            self.spawn(async move {
                tokio::time::sleep(Duration::from_millis(1)).await;
                let _ = done.send(());
            });
            let _ = accepted.recv_timeout(Duration::from_secs(1));
        }
        self.outbound.drain();
        if let (Some(_), Some(inside)) = (&self.firewall, &self.namespace) {
            let _ = inside.visit(|| relay::drain_queues(namespace::unsent_bytes));
        }
        self.list_unused_names();
        self.event_log.refusals()
    }

    fn grant(&self, rule: HostRule) {
        lock(&self.access).grants.push(rule);
        self.questions.reconsider();
    }

    fn open(self: &Arc<Self>, rule: &HostRule) -> Result<()> {
        if rule.is_loopback() {
            self.open_local(rule)?;
        } else if Self::needs_opening(rule) {
            self.trap_ipv6();
        }
        Ok(())
    }

    /// Where IPv6 is switched off, such connections fail as they do on the host.
    fn trap_ipv6(self: &Arc<Self>) {
        if !self.traps_ipv6.swap(true, Ordering::Relaxed)
            && let Some(inside) = &self.namespace
            && let Ok(socket) = inside.visit(namespace::configure_ipv6)
        {
            let gateway = self.clone();
            self.spawn(async move {
                if let Ok(trap) = trap::Trap::ipv6(socket) {
                    gateway.answer_connections(trap).await;
                }
            });
        }
    }

    /// Runs a task on the gateway's thread; may be called from any.
    fn spawn(self: &Arc<Self>, task: impl Future<Output = ()> + Send + 'static) {
        let _ = self.tasks.send(Box::pin(task));
        self.start_serving();
    }

    fn serve(
        self: &Arc<Self>,
        sockets: Option<Sockets>,
        mut queue: mpsc::UnboundedReceiver<Task>,
    ) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(2 * lookups::MAX_LOOKUPS)
            .build()?;
        runtime.block_on(async {
            if let Some(sockets) = sockets {
                self.answer_queries(sockets.dns_udp, sockets.dns_tcp)?;
                let trap = trap::Trap::ipv4(sockets.trap)?;
                tokio::spawn(self.clone().answer_connections(trap));
            }
            while let Some(task) = queue.recv().await {
                tokio::spawn(task);
            }
            Ok(())
        })
    }
}

/// Raises the supervisor's limit on descriptors, of which a connection takes two.
fn connection_limit() -> usize {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit).or_log("the gateway takes fewer connections");
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let usable = descriptors - SPARE_DESCRIPTORS.min(descriptors / 2);
    MAX_CONNECTIONS.min(usable / 2) as usize
}

/// Accepts the next connection, waiting out a shortage of descriptors.
async fn accept(listener: &tokio::net::TcpListener) -> tokio::net::TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}
