#!/usr/bin/python3
"""Usage: as-in-docker.py COMMAND...

Runs a command where namespaces are refused, as in a container that Docker starts with its
defaults: the system calls that its seccomp profile leaves out fail. For root, /proc is also
masked and /dev/fuse is unusable, in a mount namespace of the command's own.
"""

import ctypes
import errno
import os
import subprocess
import sys

REFUSED = """
    _sysctl acct add_key bpf chroot clock_settime delete_module fanotify_init finit_module fsconfig
    fsmount fsopen fspick get_mempolicy init_module io_uring_enter io_uring_register io_uring_setup
    ioperm iopl kcmp kexec_file_load kexec_load keyctl lookup_dcookie mbind migrate_pages mount
    mount_setattr move_mount move_pages open_by_handle_at open_tree perf_event_open pidfd_getfd
    pivot_root process_madvise quotactl quotactl_fd reboot request_key set_mempolicy setdomainname
    sethostname setns settimeofday swapoff swapon sysfs syslog umount2 unshare uselib userfaultfd
    ustat vhangup
"""
CLONE_NEWNS = 0x20000
NAMESPACE_FLAGS = [CLONE_NEWNS] + [1 << bit for bit in range(25, 31)]
MASK = """
    for file in /proc/kcore /proc/keys /proc/timer_list /dev/fuse; do
        [ ! -e $file ] || mount --bind /dev/null $file
    done
    mount --bind -o ro /proc/sys /proc/sys
"""
ALLOW, FAIL, MASKED_EQUAL = 0x7FFF0000, 0x50000, 7


class Comparison(ctypes.Structure):
    _fields_ = [
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("mask", ctypes.c_uint64),
        ("value", ctypes.c_uint64),
    ]


def check(status: int, what: str) -> None:
    if status != 0:
        sys.exit(f"as-in-docker: cannot {what}")


def mask_files() -> None:
    check(ctypes.CDLL(None).unshare(CLONE_NEWNS), "make a mount namespace")
    subprocess.run(["sh", "-ec", f"mount --make-rprivate /; {MASK}"], check=True)


def install_filter() -> None:
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(library.seccomp_init(ALLOW))

    def refuse(name: str, error: int, *when: Comparison) -> None:
        number = library.seccomp_syscall_resolve_name(name.encode())
        conditions = (Comparison * len(when))(*when)
        added = library.seccomp_rule_add_array(
            rules, FAIL | error, number, len(when), conditions
        )
        check(added, f"refuse {name}")

    for name in REFUSED.split():
        refuse(name, errno.EPERM)
    for flag in NAMESPACE_FLAGS:
        refuse("clone", errno.EPERM, Comparison(0, MASKED_EQUAL, flag, flag))
    refuse("clone3", errno.ENOSYS)
    check(library.seccomp_load(rules), "install the filter")


if len(sys.argv) < 2:
    sys.exit(__doc__)
if os.geteuid() == 0:
    mask_files()
install_filter()
# Python ignores these two, and a program would inherit that.
os.execvp("env", ["env", "--default-signal=PIPE,XFSZ", *sys.argv[1:]])
