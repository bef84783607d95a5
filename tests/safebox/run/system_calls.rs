//! The seccomp filter.

use crate::harness::World;

/// Prints the error of each call. The arguments are such that outside, nothing comes of it.
const PROBE: &str = r#"
#define _GNU_SOURCE
#include <errno.h>
#include <linux/sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>
#define TRY(name, ...) errno = 0; syscall(__VA_ARGS__); printf("%s %s\n", name, errno ? strerrorname_np(errno) : "ok")
int main(void) {
    TRY("mount", SYS_mount, 0, 0, 0, 0, 0);
    TRY("umount", SYS_umount2, 0, -1);
    TRY("open_tree", SYS_open_tree, -1, 0, 0);
    TRY("mount_setattr", SYS_mount_setattr, -1, 0, -1, 0, 0);
    TRY("setns", SYS_setns, -1, 0);
    TRY("add_key", SYS_add_key, 0, 0, 0, 0, 0);
    TRY("keyctl", SYS_keyctl, -1);
    TRY("bpf", SYS_bpf, -1, 0, 1 << 20);
    TRY("perf", SYS_perf_event_open, 0, 0, 0, 0, -1L);
    TRY("userfaultfd", SYS_userfaultfd, -1);
    TRY("clone_user", SYS_clone, CLONE_NEWUSER | CLONE_FS, 0, 0, 0, 0);
    TRY("unshare_user", SYS_unshare, CLONE_NEWUSER | 1);
    TRY("tiocsti", SYS_ioctl, -1, TIOCSTI, 0);
    TRY("tiocsti_high_bits", SYS_ioctl, -1, TIOCSTI | 1UL << 32, 0);
    TRY("tioclinux", SYS_ioctl, -1, TIOCLINUX, 0);
    TRY("io_uring", SYS_io_uring_enter, -1, 0, 0, 0, 0, 0);
    TRY("clone3", SYS_clone3, 0, 0);
    TRY("vsock", SYS_socket, AF_VSOCK, -1, 0);
}
"#;

fn compiled(source: &str) -> World {
    let world = World::new();
    world.write("probe.c", source);
    world.sh("gcc -o probe probe.c").ok();
    world
}

#[test]
fn calls_that_have_no_place_in_a_run_are_refused() {
    let world = compiled(PROBE);
    let (outside, inside) = (
        world.sh("./probe").ok().stdout,
        world.run("./probe").ok().stdout,
    );
    assert_eq!(inside.lines().count(), 18);
    for (outside, inside) in outside.lines().zip(inside.lines()) {
        let (call, error) = inside.split_once(' ').unwrap();
        let expected = match call {
            "io_uring" | "clone3" => "ENOSYS",
            "vsock" => "EAFNOSUPPORT",
            _ => "EPERM",
        };
        assert_eq!(error, expected, "{call}");
        // A machine may refuse these two to every user.
        assert!(
            outside != inside || matches!(call, "bpf" | "io_uring"),
            "{outside}"
        );
    }
}

#[test]
fn a_nested_user_namespace_is_refused() {
    let world = World::new();
    world.sh("unshare -Ur true").ok();
    world
        .run("unshare -Ur true")
        .exits(1)
        .says("Operation not permitted");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn another_architectures_calls_do_not_pass_the_filter() {
    let world = compiled(
        r#"int main(void) { long pid; asm volatile("int $0x80" : "=a"(pid) : "a"(20)); return pid <= 0; }"#,
    );
    let has_32_bit_calls = world.sh("./probe").status == 0;
    let signal = if has_32_bit_calls {
        libc::SIGSYS
    } else {
        libc::SIGSEGV
    };
    world.run("exec ./probe").exits(128 + signal);
}

#[test]
fn an_outer_seccomp_listener_costs_only_what_is_named() {
    let world = compiled(
        r#"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int count, char **words) {
    struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    struct sock_fprog filter = {1, &allow};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    fcntl(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter), F_SETFD, 0);
    return execvp(words[1], words + 1);
}"#,
    );
    let outcome = world.sh("./probe safebox run -q -- sh -c 'unshare -U true || echo filtered'");
    outcome
        .ok()
        .prints("filtered\n")
        .says("renaming existing directories");
    world
        .sh("./probe safebox run -q --deny-exec ls -- ls")
        .exits(125)
        .says("rules on programs");
}
