//! The second seccomp filter of a run with no namespaces: it closes what Landlock leaves open.
//!
//! A call that could reach the host is refused, or paused for the broker. The broker performs it
//! if its arguments lie in memory, and lets it go on only if they are all in registers.

use std::ops::Range;

use libc::{BPF_ALU, BPF_AND, BPF_JGE, BPF_JSET, BPF_K, c_long};
use rustix::process::Pid;

use super::landlock::Abi;
use super::seccomp::{fail, give, instruction, jump, load, when_any};
use crate::sys::seccomp::Instruction;

/// The numbers under which a run gets its UDP sockets, which are stand-ins that reach only the
/// gateway's resolver. The filter can then pause their calls and no others. `select` takes these.
pub const RESOLVER_DESCRIPTORS: Range<u32> = 960..1024;
pub const OPEN_PTY_PEER: u32 = 0x5441;

/// The calls that only the older architecture has.
#[cfg(target_arch = "x86_64")]
pub mod legacy {
    pub use libc::{
        SYS_chmod as CHMOD, SYS_chown as CHOWN, SYS_futimesat as FUTIMESAT, SYS_lchown as LCHOWN,
        SYS_link as LINK, SYS_open as OPEN, SYS_unlink as UNLINK, SYS_utime as UTIME,
        SYS_utimes as UTIMES,
    };
    /// Those behind the C library's `link` and `unlink`.
    pub const LINKS: [libc::c_long; 2] = [LINK, UNLINK];
}

/// Numbers that the first filter has answered already.
#[cfg(target_arch = "aarch64")]
pub mod legacy {
    use libc::c_long;

    pub const CHMOD: c_long = 1001;
    pub const CHOWN: c_long = 1002;
    pub const FUTIMESAT: c_long = 1003;
    pub const LCHOWN: c_long = 1004;
    pub const LINK: c_long = 1005;
    pub const OPEN: c_long = 1006;
    pub const UNLINK: c_long = 1007;
    pub const UTIME: c_long = 1008;
    pub const UTIMES: c_long = 1009;
    pub const LINKS: [c_long; 2] = [libc::SYS_linkat, libc::SYS_unlinkat];
}

const METADATA: &[c_long] = &[
    legacy::CHMOD,
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    legacy::CHOWN,
    legacy::LCHOWN,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    legacy::UTIME,
    legacy::UTIMES,
    legacy::FUTIMESAT,
    libc::SYS_utimensat,
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
];

const SOCKETS: &[c_long] = &[
    libc::SYS_socket,
    libc::SYS_bind,
    libc::SYS_listen,
    libc::SYS_connect,
];

const FCHMODAT2: c_long = 452;
const SETXATTRAT: c_long = 463;
const REMOVEXATTRAT: c_long = 466;
const FILE_SETATTR: c_long = 469;

/// Newer forms of the calls that are judged here, from which programs fall back; and IPC that only a namespace
/// would keep apart from the host's.
const ABSENT: &[c_long] = &[
    libc::SYS_openat2,
    FCHMODAT2,
    SETXATTRAT,
    REMOVEXATTRAT,
    FILE_SETATTR,
    libc::SYS_fanotify_init,
    libc::SYS_shmget,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_msgget,
    libc::SYS_msgsnd,
    libc::SYS_msgrcv,
    libc::SYS_msgctl,
    libc::SYS_semget,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_semctl,
    libc::SYS_mq_open,
    libc::SYS_mq_unlink,
];

/// Their first argument is a process, or 0 for the caller.
pub const ON_A_PROCESS: &[c_long] = &[
    libc::SYS_prlimit64,
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setattr,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setscheduler,
];

/// The same, for a kernel whose Landlock does not confine signals.
pub const SIGNALS: &[c_long] = &[
    libc::SYS_tkill,
    libc::SYS_tgkill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
];

const ON_A_RESOLVER: &[c_long] = &[
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_getsockname,
    libc::SYS_getpeername,
];

/// The second byte of the ioctls of terminals and of sockets.
const HARMLESS_IOCTLS: [u32; 2] = [0x54, 0x89];
/// The same of file systems, many of which change a file through a descriptor that only reads:
/// the common ones, ext4, XFS, btrfs, F2FS, bcachefs, FAT, NILFS, OCFS2, ZFS, Ceph and SMB.
const FILE_SYSTEM_IOCTLS: [u32; 13] = [
    0x66, 0x76, 0x58, 0x94, 0xf5, 0xbc, 0x72, 0x6e, 0x6f, 0x5a, 0x83, 0x97, 0xcf,
];
/// Those among them that only read, or write to a file that is open for writing: FICLONE,
/// FICLONERANGE, FS_IOC_GETFLAGS, FS_IOC_FIEMAP and FS_IOC_FSGETXATTR.
const FILE_IOCTLS: [u32; 5] = [
    0x4004_9409,
    0x4020_940d,
    0x8008_6601,
    0xc020_660b,
    0x801c_581f,
];
/// FIOSETOWN and SIOCSPGRP, which name in memory a process to be signalled.
const OWNER_IOCTLS: [u32; 2] = [0x8901, 0x8902];
const F_SETOWN_EX: u32 = 15;

type Program = Vec<Instruction>;

/// `paused` are further calls to pause. The first filter has checked the architecture.
pub fn filter(abi: Abi, init: Pid, has_devices: bool, paused: &[c_long]) -> Program {
    let (allow, pause) = (
        vec![give(libc::SECCOMP_RET_ALLOW)],
        vec![give(libc::SECCOMP_RET_USER_NOTIF)],
    );
    let refuse = |errno| vec![fail(errno)];
    let on_resolver = |otherwise: &Program| {
        let Range { start, end } = RESOLVER_DESCRIPTORS;
        let test = [
            argument(0),
            jump(BPF_JGE, start, 0, 2),
            jump(BPF_JGE, end, 1, 0),
        ];
        [&test[..], &pause, otherwise].concat()
    };
    // TCP Fast Open connects without `connect`.
    let send = |flags, otherwise: &Program| {
        if_set(
            flags,
            libc::MSG_FASTOPEN,
            &refuse(libc::EOPNOTSUPP),
            otherwise,
        )
    };
    // A datagram can be sent to any socket of the host's, under an address in memory.
    let streams = [libc::SOCK_STREAM as u32, libc::SOCK_SEQPACKET as u32];
    let pair = if_masked(1, 0xf, &streams, &allow, &refuse(libc::EACCES));
    // With it, a port could be the run's and a host server's at once.
    let reuse = if_among(2, &[libc::SO_REUSEPORT as u32], &refuse(0), &allow);
    let option = on_resolver(&if_among(1, &[libc::SOL_SOCKET as u32], &reuse, &allow));
    // The broker must be able to read the arguments of its callers.
    let hiding = if_among(1, &[0], &refuse(0), &allow);
    let dumpable = if_among(0, &[libc::PR_SET_DUMPABLE as u32], &hiding, &allow);

    // With the broker dead, a run could otherwise answer its own paused calls.
    let new_listener = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as i32;
    let listener = if_set(1, new_listener, &refuse(libc::EBUSY), &allow);

    let mut rules: Vec<(&[c_long], Program)> = vec![
        (&[libc::SYS_openat], open(abi, 2)),
        (&[legacy::OPEN], open(abi, 1)),
        (&[libc::SYS_ioctl], ioctl(abi, has_devices)),
        (ON_A_RESOLVER, on_resolver(&allow)),
        (&[libc::SYS_sendto], send(3, &on_resolver(&allow))),
        (&[libc::SYS_sendmsg], send(2, &allow)),
        (&[libc::SYS_sendmmsg], send(3, &allow)),
        (&[libc::SYS_setsockopt], option),
        (&[libc::SYS_socketpair], pair),
        (&[libc::SYS_prctl], dumpable),
        (&[libc::SYS_seccomp], listener),
        (ON_A_PROCESS, if_among(0, &[0], &allow, &pause)),
        (
            &[libc::SYS_setpriority, libc::SYS_ioprio_set],
            pause.clone(),
        ),
        (METADATA, pause.clone()),
        (SOCKETS, pause.clone()),
        (&legacy::LINKS, pause.clone()),
        (paused, pause.clone()),
        (ABSENT, refuse(libc::ENOSYS)),
    ];
    // In init's process group, a call on the caller's own group would reach init.
    let init = [init.as_raw_pid() as u32];
    rules.push((
        &[libc::SYS_setpgid],
        if_among(1, &init, &refuse(libc::EPERM), &allow),
    ));
    if !abi.guards_truncation() {
        rules.push((&[libc::SYS_truncate], pause.clone()));
    }
    if !abi.guards_signals() {
        let owner = if_among(1, &[libc::F_SETOWN as u32], &pause, &allow);
        rules.push((
            &[libc::SYS_fcntl],
            if_among(1, &[F_SETOWN_EX], &refuse(libc::EPERM), &owner),
        ));
        rules.push((&[libc::SYS_kill], pause.clone()));
        rules.push((SIGNALS, pause.clone()));
        rules.push((&[libc::SYS_pidfd_send_signal], refuse(libc::ENOSYS)));
    }
    let mut program = vec![load(0)];
    for (calls, action) in rules.iter().filter(|(calls, _)| !calls.is_empty()) {
        let numbers: Vec<u32> = calls.iter().map(|&call| call as u32).collect();
        program.extend(when_any(&numbers, action));
    }
    [program, allow].concat()
}

/// `flags` is the number of that argument.
fn open(abi: Abi, flags: u32) -> Program {
    let (allow, pause) = (
        vec![give(libc::SECCOMP_RET_ALLOW)],
        vec![give(libc::SECCOMP_RET_USER_NOTIF)],
    );
    let refuse = vec![fail(libc::EACCES)];
    let access = |mode: i32, then: &Program, otherwise: &Program| {
        if_masked(flags, 3, &[mode as u32], then, otherwise)
    };
    // How the C library opens a pty and shared memory, for which the run has no rule. It is no
    // wall, and the broker lets any other such call go on.
    let special = libc::O_NOCTTY | libc::O_NOFOLLOW | libc::O_EXCL;
    let mut program = access(
        libc::O_RDWR,
        &if_set(flags, special, &pause, &allow),
        &allow,
    );
    // Landlock lets any file be opened for neither reading nor writing, to take leases or ioctls.
    program = access(3, &refuse, &program);
    if !abi.guards_truncation() {
        program = access(
            libc::O_RDONLY,
            &if_set(flags, libc::O_TRUNC, &refuse, &allow),
            &program,
        );
    }
    program
}

fn ioctl(abi: Abi, has_devices: bool) -> Program {
    let (allow, refuse) = (
        vec![give(libc::SECCOMP_RET_ALLOW)],
        vec![fail(libc::ENOTTY)],
    );
    let kinds = |kinds: &[u32], then: &Program, otherwise: &Program| {
        let kinds: Vec<_> = kinds.iter().map(|kind| kind << 8).collect();
        if_masked(1, 0xff00, &kinds, then, otherwise)
    };
    let mut program = match has_devices {
        true => kinds(&FILE_SYSTEM_IOCTLS, &refuse, &allow),
        false => kinds(&HARMLESS_IOCTLS, &allow, &refuse),
    };
    if !abi.guards_signals() {
        program = if_among(1, &OWNER_IOCTLS, &vec![fail(libc::EPERM)], &program);
    }
    let pause = vec![give(libc::SECCOMP_RET_USER_NOTIF)];
    if_among(
        1,
        &[OPEN_PTY_PEER],
        &pause,
        &if_among(1, &FILE_IOCTLS, &allow, &program),
    )
}

/// The low half, which is all that the kernel takes of each argument that is tested here.
fn argument(number: u32) -> Instruction {
    load(16 + 8 * number)
}

fn if_among(number: u32, values: &[u32], then: &Program, otherwise: &Program) -> Program {
    [&[argument(number)][..], &when_any(values, then), otherwise].concat()
}

fn if_masked(
    number: u32,
    mask: u32,
    values: &[u32],
    then: &Program,
    otherwise: &Program,
) -> Program {
    let test = [
        argument(number),
        instruction(BPF_ALU | BPF_AND | BPF_K, mask, 0, 0),
    ];
    [&test[..], &when_any(values, then), otherwise].concat()
}

fn if_set(number: u32, bits: i32, then: &Program, otherwise: &Program) -> Program {
    let test = [
        argument(number),
        jump(BPF_JSET, bits as u32, 0, then.len() as u8),
    ];
    [&test[..], then, otherwise].concat()
}
