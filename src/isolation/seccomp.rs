//! The seccomp filter: it removes kernel interfaces that have no place in a run.
//!
//! Calls that it pauses for the supervisor are repairs and guardrails, never walls.

use libc::{
    BPF_ABS, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, c_int, c_long,
};

use crate::sys::seccomp::Instruction;

#[cfg(target_arch = "x86_64")]
mod native {
    use libc::c_long;

    pub const AUDIT_ARCH: u32 = 0xc000_003e;
    pub const KEXEC_FILE_LOAD: c_long = libc::SYS_kexec_file_load;
    pub const REFUSED: &[c_long] = &[libc::SYS_iopl, libc::SYS_ioperm, libc::SYS_uselib];
    pub const RENAMES: &[c_long] = &[libc::SYS_renameat2, libc::SYS_renameat, libc::SYS_rename];
    pub const RMDIRS: &[c_long] = &[libc::SYS_unlinkat, libc::SYS_rmdir];
    pub const LINK: super::Link = super::Link {
        number: libc::SYS_link,
        paths: [0, 1],
    };
}

#[cfg(target_arch = "aarch64")]
mod native {
    use libc::c_long;

    pub const AUDIT_ARCH: u32 = 0xc000_00b7;
    pub const KEXEC_FILE_LOAD: c_long = 294;
    pub const REFUSED: &[c_long] = &[];
    pub const RENAMES: &[c_long] = &[libc::SYS_renameat2, 38];
    pub const RMDIRS: &[c_long] = &[libc::SYS_unlinkat];
    pub const LINK: super::Link = super::Link {
        number: libc::SYS_linkat,
        paths: [1, 3],
    };
}

/// `renameat2`, `renameat` and, where there is one, `rename`.
pub const RENAMES: &[c_long] = native::RENAMES;

/// `unlinkat`, which is paused only for a directory, and `rmdir` where there is one.
pub const RMDIRS: &[c_long] = native::RMDIRS;

pub const LINK: Link = native::LINK;

/// The call behind the C library's `link`, and which of its arguments are paths.
pub struct Link {
    pub number: c_long,
    pub paths: [usize; 2],
}

const OPEN_TREE_ATTR: c_long = 467;
/// `file_setattr` of Linux 6.17, the last call that the lists below take account of. A newer one
/// could be a way past a wall, so it seems absent. So does the x32 interface, numbered far above.
const NEWEST_KNOWN: u32 = 469;

/// What another sandbox needs, besides a user namespace.
const MOUNTS: &[c_long] = &[
    libc::SYS_setns,
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_fsopen,
    libc::SYS_fsconfig,
    libc::SYS_fsmount,
    libc::SYS_fspick,
    libc::SYS_move_mount,
    libc::SYS_open_tree,
    OPEN_TREE_ATTR,
    libc::SYS_mount_setattr,
];

const KEYRINGS: &[c_long] = &[libc::SYS_add_key, libc::SYS_request_key, libc::SYS_keyctl];

const REFUSED: &[c_long] = &[
    libc::SYS_open_by_handle_at,
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_syslog,
    libc::SYS_quotactl,
    libc::SYS_quotactl_fd,
    libc::SYS_init_module,
    libc::SYS_finit_module,
    libc::SYS_delete_module,
    libc::SYS_kexec_load,
    native::KEXEC_FILE_LOAD,
];

/// Programs fall back from these when the kernel seems to lack them. `clone3` is here because
/// its flags lie in memory, where a filter cannot read them.
const ABSENT: &[c_long] = &[
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    libc::SYS_clone3,
];

/// The families that a network namespace confines. vsock, for one, reaches the hypervisor.
const SOCKET_FAMILIES: [c_int; 4] = [
    libc::AF_UNIX,
    libc::AF_INET,
    libc::AF_INET6,
    libc::AF_NETLINK,
];

/// These type into a terminal, or load another line discipline for it.
const TERMINAL_INJECTIONS: [libc::Ioctl; 3] = [libc::TIOCSTI, libc::TIOCLINUX, libc::TIOCSETD];

const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
/// The low halves: the kernel ignores the high half of each argument that is tested here.
const ARGUMENTS: [u32; 3] = [16, 24, 32];

/// Whether processes may make user namespaces, and mount in them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nesting {
    Refused,
    /// The attempt is paused, to be refused by name. Only for a user namespace whose own limit
    /// allows no other within it, since a paused call is no wall.
    Reported,
    /// Allowed, but for cgroup namespaces.
    WithoutCgroups,
    Allowed,
}

/// The filter, pausing the calls in `paused`.
pub fn filter(paused: &[c_long], nesting: Nesting) -> Vec<Instruction> {
    let allow = give(libc::SECCOMP_RET_ALLOW);
    let mut program = vec![
        load(ARCHITECTURE),
        jump(BPF_JEQ, native::AUDIT_ARCH, 1, 0),
        give(libc::SECCOMP_RET_KILL_PROCESS),
        load(NUMBER),
        jump(BPF_JGT, NEWEST_KNOWN, 0, 1),
        fail(libc::ENOSYS),
    ];

    let injection = when_any(
        &TERMINAL_INJECTIONS.map(|code| code as u32),
        &[fail(libc::EPERM)],
    );
    let ioctl = [&[load(ARGUMENTS[1])], &injection[..], &[allow]].concat();
    let family = when_any(&SOCKET_FAMILIES.map(|family| family as u32), &[allow]);
    let socket = [
        &[load(ARGUMENTS[0])],
        &family[..],
        &[fail(libc::EAFNOSUPPORT)],
    ]
    .concat();
    let (namespaces, verdict, mounts) = match nesting {
        Nesting::Refused => (libc::CLONE_NEWUSER, fail(libc::EPERM), MOUNTS),
        Nesting::Reported => (
            libc::CLONE_NEWUSER,
            give(libc::SECCOMP_RET_USER_NOTIF),
            MOUNTS,
        ),
        Nesting::WithoutCgroups => (libc::CLONE_NEWCGROUP, fail(libc::EPERM), &[][..]),
        Nesting::Allowed => (0, allow, &[][..]),
    };
    let new_namespace = [
        load(ARGUMENTS[0]),
        jump(BPF_JSET, namespaces as u32, 0, 1),
        verdict,
        allow,
    ];
    // A container runtime does without only if the kernel seems to lack them.
    let no_keyrings = if mounts.is_empty() {
        libc::ENOSYS
    } else {
        libc::EPERM
    };
    let unlinks = &RMDIRS[..usize::from(paused.contains(&libc::SYS_unlinkat))];
    let only_directories = [
        load(ARGUMENTS[2]),
        jump(BPF_JSET, libc::AT_REMOVEDIR as u32, 0, 1),
        give(libc::SECCOMP_RET_USER_NOTIF),
        allow,
    ];
    let rules: [(&[c_long], &[Instruction]); 10] = [
        (&[libc::SYS_ioctl], &ioctl),
        (&[libc::SYS_socket, libc::SYS_socketpair], &socket),
        (&[libc::SYS_clone, libc::SYS_unshare], &new_namespace),
        (mounts, &[fail(libc::EPERM)]),
        (KEYRINGS, &[fail(no_keyrings)]),
        (REFUSED, &[fail(libc::EPERM)]),
        (native::REFUSED, &[fail(libc::EPERM)]),
        (ABSENT, &[fail(libc::ENOSYS)]),
        (unlinks, &only_directories),
        (paused, &[give(libc::SECCOMP_RET_USER_NOTIF)]),
    ];
    for (calls, action) in rules.into_iter().filter(|(calls, _)| !calls.is_empty()) {
        let numbers: Vec<u32> = calls.iter().map(|&call| call as u32).collect();
        program.extend(when_any(&numbers, action));
    }
    program.push(allow);
    program
}

/// Runs `action`, which must end in a verdict, if the loaded word is among `values`.
pub(super) fn when_any(values: &[u32], action: &[Instruction]) -> Vec<Instruction> {
    let tests = values.iter().enumerate().map(|(index, &value)| {
        let later_tests = values.len() - 1 - index;
        let past_action = if later_tests == 0 { action.len() } else { 0 };
        jump(BPF_JEQ, value, later_tests as u8, past_action as u8)
    });
    tests.chain(action.iter().copied()).collect()
}

pub(super) fn load(offset: u32) -> Instruction {
    instruction(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0)
}

pub(super) fn jump(test: u32, value: u32, skip_if_true: u8, skip_if_false: u8) -> Instruction {
    instruction(BPF_JMP | test | BPF_K, value, skip_if_true, skip_if_false)
}

pub(super) fn give(verdict: u32) -> Instruction {
    instruction(BPF_RET | BPF_K, verdict, 0, 0)
}

pub(super) fn fail(errno: c_int) -> Instruction {
    give(libc::SECCOMP_RET_ERRNO | errno as u32)
}

pub(super) fn instruction(code: u32, k: u32, jt: u8, jf: u8) -> Instruction {
    let code = code as u16;
    Instruction { code, jt, jf, k }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the kernel would make of a native call whose arguments are all zero.
    fn verdict(number: u32) -> u32 {
        let (program, mut next, mut word) = (filter(&[], Nesting::Refused), 0, 0);
        loop {
            let Instruction { code, jt, jf, k } = program[next];
            let skip = |holds| usize::from(if holds { jt } else { jf });
            next += 1;
            match u32::from(code) {
                BPF_RET => return k,
                test if test == BPF_JMP | BPF_JEQ => next += skip(word == k),
                test if test == BPF_JMP | BPF_JGT => next += skip(word > k),
                test if test == BPF_JMP | BPF_JSET => next += skip(word & k != 0),
                _ if k == NUMBER => word = number,
                _ if k == ARCHITECTURE => word = native::AUDIT_ARCH,
                _ => word = 0,
            }
        }
    }

    /// A real kernel gives the same answer for a call that it lacks, so it cannot show this.
    #[test]
    fn calls_newer_than_the_lists_seem_absent() {
        assert_eq!(verdict(NEWEST_KNOWN), libc::SECCOMP_RET_ALLOW);
        for number in [NEWEST_KNOWN + 1, 1000, 0x4000_0001, u32::MAX] {
            assert_eq!(verdict(number), fail(libc::ENOSYS).k);
        }
    }
}
