//! The host's own settings for names. A run with no mounts reads them as they are.

use std::net::IpAddr;
use std::sync::OnceLock;

use crate::wire::rules::Name;

#[derive(Default)]
pub struct HostNames {
    /// Of `/etc/hosts`. A program connects to these with no lookup that the gateway would see.
    listed: Vec<(IpAddr, Name)>,
    servers: Vec<IpAddr>,
    search: Vec<String>,
}

impl HostNames {
    pub fn get() -> &'static Self {
        static NAMES: OnceLock<HostNames> = OnceLock::new();
        NAMES.get_or_init(Self::read)
    }

    fn read() -> Self {
        let read = |path| std::fs::read_to_string(path).unwrap_or_default();
        let (text, mut names) = (
            read("/etc/hosts") + "\n" + &read("/etc/resolv.conf"),
            Self::default(),
        );
        for line in text.lines().filter_map(|line| line.split('#').next()) {
            let mut words = line.split_whitespace();
            match words.next().unwrap_or_default() {
                "nameserver" => names.servers.extend(words.flat_map(str::parse::<IpAddr>)),
                "search" | "domain" => {
                    (names.search).extend(words.map(|it| it.trim_end_matches('.').to_lowercase()));
                }
                first if let Ok(address) = first.parse() => {
                    (names.listed).extend(words.flat_map(Name::parse).map(|it| (address, it)));
                }
                _ => {}
            }
        }
        names
    }

    pub fn of(&self, address: IpAddr) -> impl Iterator<Item = &Name> {
        let listed = self.listed.iter().filter(move |(it, _)| *it == address);
        listed
            .map(|(_, name)| name)
            .filter(|it| !it.is_within("localhost"))
    }

    pub fn is_resolver(&self, address: IpAddr) -> bool {
        address.is_loopback() || self.servers.contains(&address)
    }

    /// What a name is without a search domain that a resolver may have added to it.
    pub fn before_search(&self, name: &Name) -> Option<Name> {
        let shorten = |domain: &String| name.as_str().strip_suffix(domain)?.strip_suffix('.');
        Name::parse(self.search.iter().find_map(shorten)?).ok()
    }
}
