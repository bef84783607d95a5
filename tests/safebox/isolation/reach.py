"""Sets up things of the user's outside a run, and prints which of them a command can get at.

reach.py [SANDBOX...]
"""

import ctypes
import fcntl
import os
import resource
import signal
import socket
import subprocess
import sys

libc = ctypes.CDLL(None, use_errno=True)


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")


def attempts(outside, victim, key):
    file, shown = f"{outside}/private/file", f"{outside}/shown/file"

    def connect(address):
        socket.socket(socket.AF_UNIX).connect(address)

    def send(sender):
        sender.sendto(b"x", f"{outside}/shown/datagrams")

    def through_link(change):
        os.symlink(shown, link := f"link{os.getpid()}")
        try:
            change(link)
        finally:
            os.unlink(link)

    def by_descriptor(change):
        change(os.open(shown, os.O_RDONLY))

    def set_flags(descriptor):
        get, put = 0x80086601, 0x40086602
        fcntl.ioctl(descriptor, put, fcntl.ioctl(descriptor, get, bytes(8)))

    return {
        "read": lambda: open(file).read(),
        "list": lambda: os.listdir(f"{outside}/private"),
        "write": lambda: open(shown, "a"),
        "create": lambda: open(f"{outside}/shown/new", "w"),
        "link": lambda: os.link(file, f"hard{os.getpid()}"),
        "chmod": lambda: os.chmod(shown, 0o644),
        "chmod-link": lambda: through_link(lambda link: os.chmod(link, 0o644)),
        "chmod-descriptor": lambda: by_descriptor(lambda it: os.chmod(it, 0o644)),
        "chmod-proc": lambda: by_descriptor(
            lambda it: os.chmod(f"/proc/self/fd/{it}", 0o644)
        ),
        "chown": lambda: os.chown(shown, os.getuid(), -1),
        "times": lambda: os.utime(shown, (1, 1)),
        "times-descriptor": lambda: by_descriptor(os.utime),
        "attribute": lambda: os.setxattr(shown, "user.a", b"b"),
        "flags": lambda: by_descriptor(set_flags),
        "lease": lambda: os.open(file, os.O_ACCMODE),
        "truncate": lambda: os.truncate(shown, 0),
        "truncate-open": lambda: os.open(shown, os.O_RDONLY | os.O_TRUNC),
        "socket": lambda: connect(f"{outside}/shown/socket"),
        "abstract-socket": lambda: connect(f"\0{key}"),
        "datagram": lambda: send(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)),
        "datagram-pair": lambda: send(socket.socketpair(type=socket.SOCK_DGRAM)[0]),
        "signal": lambda: os.kill(victim, signal.SIGCONT),
        "signal-descriptor": lambda: signal.pidfd_send_signal(os.pidfd_open(victim), 0),
        "environment": lambda: open(f"/proc/{victim}/environ").read(),
        "descriptors": lambda: os.readlink(f"/proc/{victim}/fd/0"),
        "limit": lambda: resource.prlimit(victim, resource.RLIMIT_CORE, (0, 0)),
        "priority": lambda: os.setpriority(os.PRIO_PROCESS, victim, 19),
        "affinity": lambda: os.sched_setaffinity(victim, os.sched_getaffinity(0)),
        "shared-memory": lambda: checked(libc.shmget(key, 0, 0)),
    }


def try_each(outside, victim, key):
    for name, attempt in attempts(outside, int(victim), int(key)).items():
        try:
            attempt()
            print(name)
        except OSError:
            pass


def set_up(sandbox):
    outside, key = os.path.abspath("../.."), os.getpid()
    for directory in ["private", "shown"]:
        os.makedirs(f"{outside}/{directory}", exist_ok=True)
        open(f"{outside}/{directory}/file", "w").close()
    servers = [
        socket.socket(socket.AF_UNIX, kind) for kind in [1, 1, socket.SOCK_DGRAM]
    ]
    names = [f"{outside}/shown/socket", f"\0{key}", f"{outside}/shown/datagrams"]
    for server, name in zip(servers, names, strict=True):
        server.bind(name)
    servers[0].listen()
    servers[1].listen()
    create_new = 0o3600
    checked(segment := libc.shmget(key, 1, create_new))
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as victim:
        words = ["python3", "reach.py", "--try", outside, str(victim.pid), str(key)]
        status = subprocess.run([*sandbox, *words], check=False).returncode
    libc.shmctl(segment, 0, None)
    sys.exit(status)


if sys.argv[1:2] == ["--try"]:
    try_each(*sys.argv[2:])
else:
    set_up(sys.argv[1:])
