"""The servers, clients and report of `net.sh`. With an argument, runs that client."""

import os
import socket
import ssl
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from statistics import median

PLAIN, SECURE = 7000, 8443
BLOCK = bytes(1 << 20)
GIB = 1 << 30
ROUNDS = 5
GRANT = ["--allow-host", f"api.test:{SECURE}", "--allow-host", f"api.test:{PLAIN}"]
SECRET = ["--secret", f"KEY@api.test:{SECURE}"]
BACKENDS = ["builtin", "pasta", "slirp4netns"]


def send_zeros(stream: socket.socket, size: int) -> None:
    for _ in range(size // len(BLOCK)):
        stream.sendall(BLOCK)


def discard(stream: socket.socket, size: int) -> None:
    buffer = bytearray(min(size, len(BLOCK)))
    while size:
        length = stream.recv_into(buffer, min(size, len(buffer)))
        if not length:
            raise ConnectionError("the stream ended early")
        size -= length


def read_head(stream: socket.socket) -> list[bytes]:
    head = b""
    while (byte := stream.recv(1)) and not (head := head + byte).endswith(b"\r\n\r\n"):
        pass
    return head.split()


def serve(stream: socket.socket, context: ssl.SSLContext | None) -> None:
    """Answers `POST /N` with N bytes."""
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with (
        suppress(OSError),
        context.wrap_socket(stream, True) if context else stream as client,
    ):
        while words := read_head(client):
            discard(client, int(words[words.index(b"Content-Length:") + 1]))
            size = int(words[1][1:])
            client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % size)
            send_zeros(client, size)


def listen(port: int, context: ssl.SSLContext | None) -> None:
    listener = socket.create_server(("203.0.113.10", port), backlog=4096)

    def accept() -> None:
        while True:
            stream, _ = listener.accept()
            threading.Thread(target=serve, args=(stream, context), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()


def request(stream: socket.socket, up: int = 0, down: int = 0) -> None:
    head = f"POST /{down} HTTP/1.1\r\nHost: api.test\r\nX-Api-Key: {os.environ.get('KEY')}\r\n"
    stream.sendall(f"{head}Content-Length: {up}\r\n\r\n".encode())
    send_zeros(stream, up)
    if read_head(stream)[1] != b"200":
        raise ConnectionError("the request was refused")
    discard(stream, down)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def client(name: str) -> float:
    address = socket.gethostbyname("api.test")

    def plain() -> socket.socket:
        return socket.create_connection((address, PLAIN))

    def secure() -> socket.socket:
        stream = socket.create_connection((address, SECURE))
        return ssl.create_default_context().wrap_socket(
            stream, server_hostname="api.test"
        )

    def connect_and_ask() -> None:
        with plain() as stream:
            request(stream)

    def wait_to_be_measured() -> float:
        print(flush=True)
        return len(sys.stdin.read())

    match name.split():
        case ["download"]:
            return 1 / seconds(lambda: request(plain(), down=GIB))
        case ["upload"]:
            return 1 / seconds(lambda: request(plain(), up=GIB))
        case ["connection"]:
            return 1000 * median(seconds(connect_and_ask) for _ in range(300))
        case ["request"]:
            stream = secure()
            return 1000 * median(seconds(lambda: request(stream)) for _ in range(1000))
        case ["hold"]:
            held = [plain() for _ in range(1000)]
            for stream in held:
                request(stream)
            return wait_to_be_measured()
        case ["body", size]:
            request(secure(), up=int(size), down=int(size))
            return wait_to_be_measured()
    raise ValueError(name)


def sandboxed(flags: list[str] | None, *command: str) -> list[str]:
    return [
        *([] if flags is None else ["safebox", "run", "-q", *flags, "--"]),
        *command,
    ]


def compare(title: str, name: str, ways: dict[str, list[str] | None]) -> None:
    """Takes turns, so that a change in the machine's load falls on all alike."""
    results: dict[str, list[float]] = {way: [] for way in ways}
    for _ in range(ROUNDS):
        for way, flags in ways.items():
            command = sandboxed(flags, "python3", "net.py", name)
            try:
                results[way].append(float(subprocess.check_output(command)))
            except subprocess.CalledProcessError:
                print(f"{title}: a sample of {way} failed, and is left out")
    medians = (f"{way} {median(it):.3f}" for way, it in results.items() if it)
    print(f"{title}:", ", ".join(medians))


def peak_mib(flags: list[str], name: str) -> float:
    command = sandboxed(flags, "python3", "net.py", name)
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as run:
        if not run.stdout or not run.stdout.readline():
            raise ChildProcessError(name)
        status = Path(f"/proc/{run.pid}/status").read_text()
        run.communicate()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def compare_starts(ways: dict[str, list[str]]) -> None:
    results: dict[str, list[float]] = {way: [] for way in ways}
    for _ in range(100):
        for way, flags in ways.items():
            start = time.perf_counter()
            subprocess.check_call(sandboxed(flags, "true"))
            results[way].append(1000 * (time.perf_counter() - start))
    print(
        "start, ms:",
        ", ".join(f"{way} {median(it):.2f}" for way, it in results.items()),
    )


def report() -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("../../certificate.pem", "../../key.pem")
    listen(PLAIN, None)
    listen(SECURE, context)
    backends = {name: [*GRANT, "--net-backend", name] for name in BACKENDS}
    with_bare = {"bare": None, **backends}
    compare("download, GiB/s", "download", with_bare)
    compare("upload, GiB/s", "upload", with_bare)
    compare("connection and first reply, ms", "connection", with_bare)
    compare(
        "request over kept TLS, ms", "request", {"spliced": GRANT, "secret": SECRET}
    )
    print(f"supervisor with 1,000 connections, MiB: {peak_mib(GRANT, 'hold'):.1f}")
    small, large = (peak_mib(SECRET, f"body {size}") for size in (GIB // 64, GIB))
    print(
        f"supervisor with a secret, MiB: 16 MiB body {small:.1f}, 1 GiB body {large:.1f}"
    )
    compare_starts({"no hosts": [], **backends, "secret": SECRET})


if len(sys.argv) > 1:
    print(client(sys.argv[1]))
else:
    report()
