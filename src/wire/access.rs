//! Decides what a run may reach. Nothing here touches the network.

use std::net::IpAddr;

use ipnet::IpNet;

use super::address;
use super::address::Scope;
use super::rules::{Host, HostRule, Hosts, Name, Rules, Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Granted,
    Ungranted,
    Denied,
}

#[derive(Debug)]
pub struct Access {
    /// Those of hosts whose requests are read come first.
    pub grants: Vec<HostRule>,
    pub denials: Vec<HostRule>,
    pub everything_public: bool,
    /// Public addresses that `everything_public` leaves closed: the machine's own.
    pub own_addresses: Vec<IpAddr>,
}

impl Access {
    pub fn new(rules: &Rules) -> Self {
        let local = rules.local.iter().map(|port| HostRule::localhost(port.0));
        Self {
            grants: (rules.inspected_hosts().chain(&rules.allow).cloned())
                .chain(local)
                .collect(),
            denials: rules.deny.clone(),
            everything_public: rules.allow_net,
            own_addresses: Vec::new(),
        }
    }

    pub fn judge(&self, target: &Target) -> Verdict {
        let is_open_anyway = match target.host {
            Host::Name(_) => self.everything_public,
            Host::Address(address) => self.is_open_anyway(address),
        };
        if self.denies(target) {
            Verdict::Denied
        } else if is_open_anyway || self.is_listed(target) {
            Verdict::Granted
        } else {
            Verdict::Ungranted
        }
    }

    /// Judges an address that the name in `target`, itself allowed, resolves to.
    pub fn judge_resolved(&self, target: &Target, address: IpAddr) -> Verdict {
        let resolved = target.at(address);
        // Where a rule has chosen the port, a grant of the bare address need not repeat it.
        let completes = |rule: &HostRule| {
            rule.covers(&resolved) && reaches(rule, &resolved.host) && self.is_listed(target)
        };
        let is_public = Scope::of(address) == Scope::Public
            && (!self.own_addresses.contains(&address) || self.is_listed(target));
        if self.denies(&resolved) {
            Verdict::Denied
        } else if is_public || self.is_listed(&resolved) || self.grants.iter().any(completes) {
            Verdict::Granted
        } else {
            Verdict::Ungranted
        }
    }

    /// Whether an address is open on every port, before denials.
    pub fn is_open_anyway(&self, address: IpAddr) -> bool {
        self.everything_public
            && Scope::of(address) == Scope::Public
            && !self.own_addresses.contains(&address)
    }

    /// The ports that rules grant for a name, before denials.
    pub fn listed_ports(&self, name: &Name) -> Vec<u16> {
        let host = Host::Name(name.clone());
        let rules = self.grants.iter().filter(|rule| rule.names(&host));
        rules.flat_map(HostRule::granted_ports).copied().collect()
    }

    /// Whether a name is granted on some port.
    pub fn knows(&self, name: &Name) -> bool {
        self.everything_public || !self.listed_ports(name).is_empty()
    }

    pub fn spells_out(&self, name: &Name) -> bool {
        (self.grants.iter()).any(|rule| matches!(&rule.hosts, Hosts::Name(ours) if ours == name))
    }

    /// Whether a name is denied on some port.
    pub fn restricts(&self, name: &Name) -> bool {
        let host = Host::Name(name.clone());
        self.denials.iter().any(|rule| rule.names(&host))
    }

    pub fn denies(&self, target: &Target) -> bool {
        self.denials.iter().any(|rule| rule.covers(target))
    }

    /// A denial that leaves nothing of this grant.
    pub fn denial_of(&self, grant: &HostRule) -> Option<&HostRule> {
        let has_hosts = |denial: &HostRule| match (&denial.hosts, &grant.hosts) {
            (Hosts::Range(denied), Hosts::Range(range)) => denied.contains(range),
            (_, Hosts::Name(name)) => denial.names(&Host::Name(name.clone())),
            (denied, hosts) => denied == hosts,
        };
        (self.denials.iter())
            .find(|it| has_hosts(it) && (it.port.is_none() || it.port == grant.port))
    }

    fn is_listed(&self, target: &Target) -> bool {
        (self.grants.iter()).any(|rule| rule.grants(target) && reaches(rule, &target.host))
    }
}

/// A range that merely includes the loopback or link-local addresses does not grant them.
fn reaches(rule: &HostRule, host: &Host) -> bool {
    match (&rule.hosts, host) {
        (Hosts::Range(range), &Host::Address(address)) => match Scope::of(address) {
            Scope::Public | Scope::Private => true,
            scope => lies_within(range, scope),
        },
        _ => true,
    }
}

pub fn lies_within(range: &IpNet, scope: Scope) -> bool {
    [range.network(), range.broadcast()].map(Scope::of) == [scope; 2]
}

/// Why the rules leave a literal address closed, if they do.
pub fn why_closed(rules: &Rules, target: &Target) -> Option<&'static str> {
    let Host::Address(address) = target.host else {
        return None;
    };
    let mut access = Access::new(rules);
    access.own_addresses = address::own_public();
    (access.judge(target) != Verdict::Granted).then(|| Scope::of(address).why_inner())
}
