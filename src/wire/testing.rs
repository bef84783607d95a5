//! Input for the seeded property tests.

use fastrand::Rng;

pub fn cases() -> impl Iterator<Item = Rng> {
    (0..1000).map(Rng::with_seed)
}

pub fn label(rng: &mut Rng) -> String {
    (0..rng.usize(1..20)).map(|_| rng.lowercase()).collect()
}

/// Changes, adds or drops a few bytes, favouring those that parsers look for.
pub fn damage(rng: &mut Rng, mut bytes: Vec<u8>) -> Vec<u8> {
    const TELLING: &[u8] = b"\0\x01\x3f\xc0\xff\r\n :./*[]@%0";
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..=bytes.len());
        let byte = [rng.u8(..), TELLING[rng.usize(..TELLING.len())]][rng.usize(..2)];
        match rng.u8(..8) {
            0 => bytes.truncate(at),
            1..4 if at < bytes.len() => bytes[at] = byte,
            4 if at < bytes.len() => drop(bytes.remove(at)),
            _ => bytes.insert(at, byte),
        }
    }
    bytes
}
