//! The pin set: which name each address stands for.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};

use crate::wire::address::STAND_INS;
use crate::wire::rules::Name;

/// The most names, and the most real addresses, that are remembered.
pub const MAX_PINS: usize = 16_384;

struct StandIn {
    name: Name,
    is_used: bool,
}

/// A stand-in is never reused, so a client may cache it for as long as it likes.
#[derive(Default)]
pub struct Names {
    stand_ins: Vec<StandIn>,
    positions: HashMap<Name, usize>,
    /// Real addresses that were given out for a NAT helper to carry.
    real: HashMap<Ipv4Addr, Name>,
}

impl Names {
    /// None once the set is full, unless the name `is_essential`.
    pub fn stand_in(&mut self, name: &Name, is_essential: bool) -> Option<Ipv4Addr> {
        let position = match self.positions.get(name) {
            Some(&position) => position,
            None if self.stand_ins.len() >= MAX_PINS && !is_essential => return None,
            None => {
                self.positions.insert(name.clone(), self.stand_ins.len());
                let (name, is_used) = (name.clone(), false);
                self.stand_ins.push(StandIn { name, is_used });
                self.stand_ins.len() - 1
            }
        };
        Some(Ipv4Addr::from(first_stand_in() + position as u32))
    }

    pub fn remember_real(&mut self, address: Ipv4Addr, name: &Name) {
        if self.real.len() < MAX_PINS {
            self.real.insert(address, name.clone());
        }
    }

    /// The name that a connection to this address is meant for.
    pub fn use_address(&mut self, address: IpAddr) -> Option<Name> {
        let IpAddr::V4(address) = address else {
            return None;
        };
        let position = address.to_bits().wrapping_sub(first_stand_in());
        match self.stand_ins.get_mut(position as usize) {
            Some(stand_in) => {
                stand_in.is_used = true;
                Some(stand_in.name.clone())
            }
            None => self.real.get(&address).cloned(),
        }
    }

    /// Names that were looked up, but never connected to.
    pub fn unused(&self) -> impl Iterator<Item = &Name> {
        let unused = self.stand_ins.iter().filter(|stand_in| !stand_in.is_used);
        unused.map(|stand_in| &stand_in.name)
    }
}

fn first_stand_in() -> u32 {
    STAND_INS.network().to_bits() + 1
}
