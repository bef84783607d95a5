//! The user and groups that a process under `sudo` is told it has. The kernel knows only one user
//! there, so none of this grants or denies anything.

use rustix::io::{Errno, Result};

/// As an argument: leave this id as it is.
const UNCHANGED: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ids {
    pub real: u32,
    pub effective: u32,
    pub saved: u32,
}

/// The default is root.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    pub user: Ids,
    pub group: Ids,
    pub groups: Vec<u32>,
}

/// `setuid`, `setreuid` and `setresuid`, or their twins for groups.
#[derive(Clone, Copy)]
pub enum Change {
    One(u32),
    RealAndEffective(u32, u32),
    All(u32, u32, u32),
}

impl Identity {
    pub fn is_root(&self) -> bool {
        self.user.effective == 0
    }
}

impl Ids {
    /// Refuses what the kernel would, since programs check that they cannot become root again.
    pub fn after(self, change: Change, is_root: bool) -> Result<Self> {
        let [real, effective, saved] = match change {
            Change::One(UNCHANGED) => return Err(Errno::INVAL),
            Change::One(id) if is_root => [id; 3],
            Change::One(id) => [UNCHANGED, id, UNCHANGED],
            Change::RealAndEffective(UNCHANGED, id) if id == UNCHANGED || id == self.real => {
                [UNCHANGED, id, UNCHANGED]
            }
            Change::RealAndEffective(real, UNCHANGED) => [real, UNCHANGED, self.effective],
            Change::RealAndEffective(real, effective) => [real, effective, effective],
            Change::All(real, effective, saved) => [real, effective, saved],
        };
        let held = [UNCHANGED, self.real, self.effective, self.saved];
        if !is_root && ![real, effective, saved].iter().all(|id| held.contains(id)) {
            return Err(Errno::PERM);
        }
        Ok(Self {
            real: changed(self.real, real),
            effective: changed(self.effective, effective),
            saved: changed(self.saved, saved),
        })
    }
}

/// An id after a call that was given `asked` for it.
pub fn changed(old: u32, asked: u32) -> u32 {
    if asked == UNCHANGED { old } else { asked }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn root_comes_back_only_through_an_id_that_was_kept() {
        let root = Ids::default();
        let for_a_while = root.after(Change::All(UNCHANGED, 7, UNCHANGED), true);
        assert_eq!(for_a_while.unwrap().after(Change::One(0), false), Ok(root));
        for change in [
            Change::One(7),
            Change::RealAndEffective(7, 7),
            Change::All(7, 7, 7),
        ] {
            let for_good = root.after(change, true).unwrap();
            assert_eq!(for_good.after(Change::One(0), false), Err(Errno::PERM));
            assert_eq!(for_good.after(change, false), Ok(for_good));
        }
    }
}
