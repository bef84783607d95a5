//! Connects to an allowed host from the supervisor's side.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use hyper::header::HeaderValue;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::Gateway;
use super::lookups::{Resolved, Unresolved};
use super::questions::Permission;
use crate::common::error::cause;
use crate::net::lock;
use crate::net::proxy::{Proxy, Tunnel};
use crate::net::report::Refusal;
use crate::wire::access::Verdict;
use crate::wire::address::Scope;
use crate::wire::rules::{Host, Target};

/// How long an address has before the next is tried beside it (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);
/// Behind a proxy, the host often has no DNS server that answers.
const LOOKUP_BEHIND_PROXY: Duration = Duration::from_millis(300);
const GREETING_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Upstream {
    pub stream: TcpStream,
    /// Set when the stream leads to a proxy that takes plain requests and makes no tunnel.
    pub forwarding: Option<Forwarding>,
}

#[derive(Clone)]
pub struct Forwarding {
    pub authorization: Option<HeaderValue>,
}

impl From<TcpStream> for Upstream {
    fn from(stream: TcpStream) -> Self {
        let forwarding = None;
        Self { stream, forwarding }
    }
}

/// None for a failure that the run would have met without safebox, which is not reported.
type Dialed<T> = Result<T, Option<Refusal>>;

impl Gateway {
    /// Connects to a target that the run may reach, and records why if that fails.
    pub async fn dial(&self, target: &Target, client: SocketAddr) -> Option<Upstream> {
        let dialed = match self.proxies.route(target) {
            None => self.dial_directly(target, client).await,
            Some(Ok(proxy)) => self.dial_through(proxy, target, client).await,
            Some(Err(problem)) => Err(Some(Refusal::new(target, problem))),
        };
        match dialed {
            Ok(upstream) => return Some(upstream),
            Err(Some(refusal)) => self.event_log.refuse(refusal),
            Err(None) => {}
        }
        None
    }

    pub(super) async fn addresses_of(&self, host: &Host) -> Resolved {
        let is_essential = matches!(host, Host::Name(name) if lock(&self.access).spells_out(name));
        self.lookups.addresses_of(host, is_essential).await
    }

    async fn dial_directly(&self, target: &Target, client: SocketAddr) -> Dialed<Upstream> {
        let resolved = (self.addresses_of(&target.host).await)
            .map_err(|why| Refusal::new(target, format!("allowed, but not found: {why}")))?;
        let addresses = self.admit(target, resolved, client).await?;
        let stream = connect(&addresses, target.port).await;
        stream.map(Upstream::from).map_err(|_| None)
    }

    async fn dial_through(
        &self,
        proxy: &Proxy,
        target: &Target,
        client: SocketAddr,
    ) -> Dialed<Upstream> {
        let refusal =
            |why: String| Refusal::new(target, format!("the proxy {} {why}", proxy.address));
        let failed = |error| refusal(format!("cannot be reached: {}", cause(&error)));
        let addresses = (self.lookups.addresses_of(&proxy.address.host, true).await)
            .map_err(|why| refusal(format!("was not found: {why}")))?;
        // The proxy may pick any address of the name, and one on this machine would reach its
        // loopback just as a direct connection would.
        let is_here = addresses.iter().any(|it| Scope::of(*it) == Scope::Loopback);
        let patience = if is_here {
            Duration::MAX
        } else {
            LOOKUP_BEHIND_PROXY
        };
        match timeout(patience, self.addresses_of(&target.host)).await {
            Ok(Ok(resolved)) => {
                for address in resolved {
                    self.admit(target, vec![address], client).await?;
                }
            }
            Ok(Err(Unresolved::Busy)) => return Err(Some(Refusal::new(target, Unresolved::Busy))),
            Ok(Err(Unresolved::Failed(_))) | Err(_) => {}
        }
        let reach_proxy = || connect(&addresses, proxy.address.port);
        let mut stream = reach_proxy().await.map_err(failed)?;
        // Many proxies make tunnels to port 443 alone.
        let tunnel = in_time(proxy.tunnel(&mut stream, target));
        let declined = match tunnel.await.map_err(failed)? {
            Tunnel::Open => return Ok(stream.into()),
            Tunnel::Declined(403 | 405 | 501) if target.port == 80 => {
                let authorization = proxy.authorization.clone();
                return Ok(Upstream {
                    stream: reach_proxy().await.map_err(failed)?,
                    forwarding: Some(Forwarding { authorization }),
                });
            }
            Tunnel::Declined(407) => "wants a valid user name and password (407)".to_owned(),
            Tunnel::Declined(status) => {
                format!("answered {status}; to go around it, list the host in NO_PROXY")
            }
        };
        Err(Some(refusal(declined)))
    }

    /// Those of a target's addresses that the run may reach; there is at least one.
    async fn admit(
        &self,
        target: &Target,
        resolved: Vec<IpAddr>,
        client: SocketAddr,
    ) -> Dialed<Vec<IpAddr>> {
        let is_granted = |address: &IpAddr| match target.host {
            Host::Address(_) => true,
            Host::Name(_) => {
                lock(&self.access).judge_resolved(target, *address) == Verdict::Granted
            }
        };
        let granted: Vec<IpAddr> = resolved.iter().copied().filter(is_granted).collect();
        let Some(&address) = resolved.first().filter(|_| granted.is_empty()) else {
            return Ok(granted);
        };
        let refusal = |what: &str| Refusal::new(target, format!("resolves to {address}, {what}"));
        match self.permission(&target.at(address), client).await {
            Permission::Granted | Permission::Once => Ok(vec![address]),
            Permission::Denied => Err(Some(refusal("which a rule denies"))),
            _ => Err(Some(
                refusal(Scope::of(address).why_inner()).allowed_by(target.at(address).flag()),
            )),
        }
    }
}

/// Gives up on a peer that accepted a connection and then does not greet.
pub async fn in_time<T>(greeting: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(GREETING_TIMEOUT, greeting).await?
}

/// Connects to whichever address answers first.
pub async fn connect(addresses: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    if let [address] = addresses {
        return TcpStream::connect((*address, port)).await;
    }
    // Alternating families keeps a broken one from using up the client's patience.
    let is_like_first = |address: &&IpAddr| address.is_ipv4() == addresses[0].is_ipv4();
    let (like, unlike): (Vec<IpAddr>, Vec<_>) = addresses.iter().partition(is_like_first);
    let mut ordered: Vec<IpAddr> = Vec::new();
    for turn in 0..addresses.len() {
        ordered.extend(like.get(turn).into_iter().chain(unlike.get(turn)).copied());
    }
    let mut untried = ordered.into_iter();
    let (mut attempts, mut failure) = (JoinSet::new(), io::ErrorKind::NotFound.into());
    loop {
        if let Some(address) = untried.next() {
            attempts.spawn(TcpStream::connect((address, port)));
        }
        tokio::select! {
            ended = attempts.join_next() => match ended {
                Some(Ok(Ok(stream))) => return Ok(stream),
                Some(Ok(Err(error))) => failure = error,
                Some(Err(_)) | None => return Err(failure),
            },
            () = sleep(HEAD_START), if untried.len() > 0 => {}
        }
    }
}
