//! A run's network: a namespace with no way out but the supervisor. See docs/networking.md.

#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gateway;
mod inspect;
mod namespace;
mod nat;
mod proxy;
mod report;
mod trust;

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use crate::common::error::{Context, Error, OrAbsent, Result};
use crate::wire::access::Access;
use crate::wire::address;
use crate::wire::rules::{Backend, HostRule, Publish, Rules};
pub use gateway::Brokered;
use gateway::Gateway;
use inspect::Inspector;
use namespace::Namespace;
pub use namespace::RESOLVER;
pub use namespace::Sockets;
pub use nat::Programs;
use proxy::Proxies;
use report::EventLog;
pub use report::{Answer, Event, Question, Refusal, Supervisor};
use trust::Trust;

use crate::common::sync::lock;

/// Sets up the calling thread's network namespace, which is new.
pub fn configure() -> Result<Sockets> {
    namespace::configure().context("cannot set up the run's network")
}

/// What the supervisor holds of a run whose namespaces exist.
pub struct Attachment {
    pub sockets: Sockets,
    pub net_namespace: OwnedFd,
    pub user_namespace: OwnedFd,
    /// Host directories whose contents a run can choose. No helper is taken from them.
    pub writable: Vec<PathBuf>,
}

/// A network that has been planned. Its methods are called in the order in which they stand.
pub struct Setup {
    rules: Rules,
    may_ask: bool,
    inspector: Option<Inspector>,
    trust: Trust,
}

impl Setup {
    /// Starts no thread.
    pub fn prepare(rules: &Rules, may_ask: bool) -> Result<Self> {
        if let Some(backend @ (Backend::Pasta | Backend::Slirp4netns)) = rules.backend
            && let Some(host) = rules.inspected_hosts().next()
        {
            let message = format!(
                "{backend} cannot read the requests to {host}, as --secret and --allow-http need"
            );
            return Err(Error::new(message).hint("use --net-backend builtin"));
        }
        let inspector = Inspector::prepare(rules)?;
        let trust = match &inspector {
            Some(inspector) => Trust::in_bundle(inspector.authority.bundle(), &rules.authorities),
            None => Trust::as_on_host(),
        };
        Ok(Self {
            rules: rules.clone(),
            may_ask,
            inspector,
            trust,
        })
    }

    /// Files that the run sees in place of the host's.
    pub fn files(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let system = rustix::system::uname();
        let hostname = system.nodename().to_string_lossy();
        // The host's own entries would lead programs past the resolver, to unpinned addresses.
        let hosts = format!("127.0.0.1 localhost\n::1 localhost\n127.0.0.1 {hostname}\n");
        let resolver = format!("nameserver {RESOLVER}\nsearch .\n");
        let mut files = vec![
            ("/etc/hosts".into(), hosts.into()),
            ("/etc/resolv.conf".into(), resolver.into()),
        ];
        files.extend(name_service_switch().map(|text| (NSSWITCH.into(), text.into())));
        files.extend(self.trust.files.iter().cloned());
        files
    }

    /// Variables to set in the run, or to remove.
    pub fn env(&self) -> Vec<(OsString, Option<OsString>)> {
        let stand_ins = self.inspector.iter().flat_map(Inspector::variables);
        let set = self.trust.variables.iter().cloned().chain(stand_ins);
        (proxy::variables().map(|name| (name, None)))
            .chain(set.map(|(name, value)| (name, Some(value))))
            .collect()
    }

    /// Whether the command must wait for `start`. If not, what it sends waits in the sockets.
    pub fn must_wait(&self) -> bool {
        let rules = &self.rules;
        rules.allow_net
            || rules.backend.is_some_and(|it| it != Backend::Builtin)
            || !rules.publish.is_empty()
            || Access::new(rules).grants.iter().any(Gateway::needs_opening)
    }

    /// In the supervisor, on a thread that lasts as long as the run.
    pub fn start(self, run: Attachment, supervisor: Arc<dyn Supervisor>) -> Result<Network> {
        let rules = &self.rules;
        let (access, proxies) = (self.access(), Proxies::from_environment());
        let namespace = Namespace::new(run.net_namespace);

        let programs = std::cell::LazyCell::new(|| Programs::outside(&run.writable));
        let warn_of_failure = |error: Error| {
            supervisor
                .warn(error.hint("the next back end is used; the built-in one has no UDP or ping"))
        };
        let start_nat = |backend| {
            let supervisor = supervisor.clone();
            nat::start(
                backend,
                &programs,
                &access,
                &namespace,
                &run.user_namespace,
                supervisor,
            )
            .map(|nat| (backend, nat))
        };
        let needs_gateway = self.inspector.is_some() || proxies.is_in_use();
        let nat = match rules.backend {
            Some(Backend::Builtin) => None,
            Some(backend) => Some(
                start_nat(backend).map_err(|error| error.hint("or use --net-backend builtin"))?,
            ),
            None if rules.allow_net && !needs_gateway => [Backend::Pasta, Backend::Slirp4netns]
                .into_iter()
                .filter(|&backend| nat::is_available(backend, &programs))
                .find_map(|backend| start_nat(backend).map_err(warn_of_failure).ok()),
            None => None,
        };
        let backend = nat
            .as_ref()
            .map_or(Backend::Builtin, |(backend, _)| *backend);
        let (helper, firewall) = nat.map(|(_, nat)| (nat.helper, nat.firewall)).unzip();
        let inside = Some((namespace, run.sockets));
        Ok(Network {
            gateway: self.start_gateway(access, proxies, inside, firewall, supervisor)?,
            helper,
            backend,
        })
    }

    /// The same for a run that shares the host's network.
    pub fn start_brokered(self, supervisor: Arc<dyn Supervisor>) -> Result<Network> {
        let (access, proxies) = (self.access(), Proxies::from_environment());
        Ok(Network {
            gateway: self.start_gateway(access, proxies, None, None, supervisor)?,
            helper: None,
            backend: Backend::Builtin,
        })
    }

    fn access(&self) -> Access {
        let mut access = Access::new(&self.rules);
        if self.rules.allow_net {
            access.own_addresses = address::own_public();
        }
        access
    }

    fn start_gateway(
        self,
        access: Access,
        proxies: Proxies,
        inside: Option<(Namespace, Sockets)>,
        firewall: Option<nat::Firewall>,
        supervisor: Arc<dyn Supervisor>,
    ) -> Result<Arc<Gateway>> {
        let (namespace, sockets) = inside.unzip();
        let parts = gateway::Parts {
            access,
            namespace,
            event_log: EventLog::new(supervisor),
            proxies,
            inspector: self.inspector,
            firewall,
            may_ask: self.may_ask,
            needless: self.rules.needless,
        };
        let gateway = Gateway::start(parts, sockets)?;
        (self.rules.publish.iter()).try_for_each(|&publish| gateway.publish(publish))?;
        Ok(gateway)
    }
}

/// The network of a live run.
pub struct Network {
    gateway: Arc<Gateway>,
    helper: Option<nat::Helper>,
    backend: Backend,
}

impl Network {
    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// Readable once the run has sent something. Nothing is answered until `start_serving`.
    pub fn activity_fd(&self) -> Result<OwnedFd> {
        self.gateway
            .activity_fd()
            .context("cannot start the gateway")
    }

    pub fn brokered(&self) -> Brokered {
        Brokered(self.gateway.clone())
    }

    pub fn start_serving(&self) {
        self.gateway.start_serving();
    }

    pub fn allow(&self, rule: HostRule) -> Result<()> {
        self.gateway.allow(rule)
    }

    pub fn publish(&self, publish: Publish) -> Result<()> {
        self.gateway.publish(publish)
    }

    /// Once every process of the run is dead: stops any helper, and lists what was refused.
    pub fn finish(self) -> Vec<Refusal> {
        let refusals = self.gateway.finish();
        drop(self.helper);
        refusals
    }
}

const NSSWITCH: &str = "/etc/nsswitch.conf";

/// The host's file, changed to look for hosts in files and DNS alone. None if it does so already.
fn name_service_switch() -> Option<String> {
    const HOSTS: &str = "hosts: files dns";
    let text = std::fs::read_to_string(NSSWITCH).or_absent(NSSWITCH.as_ref())?;
    let is_for_hosts = |line: &&str| line.trim_start().starts_with("hosts");
    let (hosts, others): (Vec<&str>, Vec<&str>) = text.lines().partition(is_for_hosts);
    let is_plain = |line: &&str| line.split_whitespace().eq(HOSTS.split(' '));
    (!hosts.iter().all(is_plain)).then(|| format!("{}\n{HOSTS}\n", others.join("\n")))
}
