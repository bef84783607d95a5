//! Giving up capabilities.

use std::io;

use rustix::io::Errno;
use rustix::thread::{
    CapabilitiesSecureBits, CapabilitySet, CapabilitySets, remove_capability_from_bounding_set,
    set_capabilities, set_capabilities_secure_bits,
};

/// Leaves this thread no capability, and no way to one by `exec`, even as uid 0.
pub fn drop_all() -> io::Result<()> {
    set_capabilities_secure_bits(
        CapabilitiesSecureBits::NO_ROOT | CapabilitiesSecureBits::NO_ROOT_LOCKED,
    )?;
    drop_all_but(CapabilitySet::empty())
}

/// Leaves this thread `kept`, which as uid 0 it keeps across `exec`, and no way to any other.
pub fn drop_all_but(kept: CapabilitySet) -> io::Result<()> {
    for bit in 0..u64::BITS {
        let capability = CapabilitySet::from_bits_retain(1 << bit);
        match (!kept.contains(capability)).then(|| remove_capability_from_bounding_set(capability))
        {
            // Past the last that this kernel knows.
            Some(Err(Errno::INVAL)) if bit > 0 => break,
            other => other.unwrap_or(Ok(()))?,
        }
    }
    keep(kept, CapabilitySet::empty())
}

/// Leaves this thread `in_use`, and `in_reserve` for a later call to bring into use.
pub fn keep(in_use: CapabilitySet, in_reserve: CapabilitySet) -> io::Result<()> {
    let sets = CapabilitySets {
        effective: in_use,
        permitted: in_use | in_reserve,
        inheritable: CapabilitySet::empty(),
    };
    Ok(set_capabilities(None, sets)?)
}
