"""The servers of a small internet. Started in a network namespace that has no way out.

Standard input is a socket: each JSON line on it has a script run or gets a listening socket, and
its end stops the servers. What they receive is appended to `events`, as JSON lines.
"""

import base64
import hashlib
import json
import os
import socket
import ssl
import struct
import subprocess
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import urlsplit

EVENTS = os.open("events", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
PROXY_LOGIN = "Basic " + base64.b64encode(b"ada:p@ss-word").decode()
WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
BLOCK = bytes(1 << 20)
released = threading.Event()


def log(kind, **fields):
    os.write(EVENTS, json.dumps({"kind": kind, **fields}).encode() + b"\n")


def background(work, *arguments):
    def quietly():
        try:
            work(*arguments)
        except OSError:
            pass

    threading.Thread(target=quietly, daemon=True).start()


def local_address(stream):
    return stream.getsockname()[0].removeprefix("::ffff:")


class Web(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self.serve
        raise AttributeError(name)

    def log_message(self, *_):
        pass

    def serve(self):
        size = self.read_body()
        headers = {name.lower(): value for name, value in self.headers.items()}
        log("http", method=self.command, path=self.path, headers=headers, size=size)
        page, _, rest = self.path.split("?")[0][1:].partition("/")
        if page == "echo":
            self.reply(str(self.headers), {"X-Echo": headers.get("x-api-key", "")})
        elif page == "size":
            self.reply(f"{size}\n")
        elif page == "zeros":
            self.start({"Content-Length": int(rest) << 20})
            for _ in range(int(rest)):
                self.wfile.write(BLOCK)
        elif page == "events":
            self.start({"Transfer-Encoding": "chunked"})
            self.wfile.write(b"9\r\ndata: 1\n\n\r\n")
            released.wait()
            self.wfile.write(b"9\r\ndata: 2\n\n\r\n0\r\n\r\n")
        elif page == "unframed":
            self.start({})
            self.wfile.write(b"until the end\n")
            self.close_connection = True
        elif page == "websocket":
            self.websocket()
        elif page == "git":
            self.file(Path("git", rest), "authorization" in headers)
        else:
            if page == "release":
                released.set()
            self.reply(
                f"hello from {local_address(self.connection)}\n", {"Set-Cookie": "a=b"}
            )
            self.close_connection |= page == "last"

    def read_body(self):
        if self.headers["Transfer-Encoding"] is None:
            return self.discard(int(self.headers["Content-Length"] or 0))
        size = 0
        while chunk := self.discard(int(self.rfile.readline() or b"0", 16)):
            size += chunk
            self.rfile.readline()
        self.rfile.readline()
        return size

    def discard(self, length):
        left = length
        while left and (piece := self.rfile.read(min(left, len(BLOCK)))):
            left -= len(piece)
        return length - left

    def start(self, headers, status=200):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def reply(self, body, headers=None, status=200):
        body = body.encode() if isinstance(body, str) else body
        self.start({"Content-Length": len(body), **(headers or {})}, status)
        if self.command != "HEAD":
            self.wfile.write(body)

    def file(self, path, has_login):
        if "private" in path.parts and not has_login:
            self.reply("", {"WWW-Authenticate": "Basic"}, 401)
        elif path.is_file():
            self.reply(path.read_bytes())
        else:
            self.reply("", status=404)

    def websocket(self):
        """Answers each short text message with the same in upper case."""
        digest = hashlib.sha1(
            (self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode()
        )
        accept = base64.b64encode(digest.digest()).decode()
        switch = {"Connection": "Upgrade", "Upgrade": "websocket"}
        self.start({**switch, "Sec-WebSocket-Accept": accept}, 101)
        while (head := self.rfile.read(6))[:1] == b"\x81":
            masked = self.rfile.read(head[1] & 0x7F)
            text = bytes(byte ^ head[2 + i % 4] for i, byte in enumerate(masked))
            self.wfile.write(bytes([0x81, len(text)]) + text.upper())
        self.close_connection = True


class Proxy(Web):
    """Wants a password, tunnels to any port but 80, and takes every name for 203.0.113.30."""

    def serve(self):
        log("proxy", method=self.command, path=self.path)
        if self.headers["Proxy-Authorization"] != PROXY_LOGIN:
            self.reply("", status=407)
        elif self.path.endswith("/error"):
            self.reply(str(self.headers).encode().hex(), status=502)
        elif self.command != "CONNECT":
            server = HTTPConnection("203.0.113.30")
            server.request(self.command, urlsplit(self.path).path, headers=self.headers)
            self.reply(server.getresponse().read())
        elif self.path.endswith(":80"):
            self.reply("", status=403)
        else:
            server = socket.create_connection(
                ("203.0.113.30", self.path.rpartition(":")[2])
            )
            self.start({})
            background(copy, self.connection, server)
            copy(server, self.connection)
            self.close_connection = True


def copy(source, destination):
    while piece := source.recv(1 << 16):
        destination.sendall(piece)
    destination.shutdown(socket.SHUT_WR)


def http(handler, certificate=None):
    if certificate is None:
        return lambda stream: handler(stream, None, None)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    context.sni_callback = lambda _stream, name, _context: log("tls", name=name)

    def serve(stream):
        with context.wrap_socket(stream, server_side=True) as secured:
            handler(secured, None, None)

    return serve


def greet(stream):
    """Speaks first, echoes, and has a last word after the client's half-close."""
    stream.sendall(b"ready\n")
    while piece := stream.recv(1 << 16):
        stream.sendall(piece)
    stream.sendall(b"bye\n")


def sink(stream):
    size, buffer = 0, bytearray(len(BLOCK))
    while length := stream.recv_into(buffer):
        size += length
    log("sink", size=size)


def reset(stream):
    stream.recv(1)
    stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def serve_tcp(listener, serve):
    def serve_and_close(stream):
        with stream:
            serve(stream)

    while True:
        stream, _ = listener.accept()
        log("tcp", address=local_address(stream), port=stream.getsockname()[1])
        background(serve_and_close, stream)


def serve_udp(server, answer):
    while True:
        packet, client = server.recvfrom(4096)
        if b"silent" not in packet:
            server.sendto(answer(packet), client)


def echo(packet):
    log("udp", text=packet.decode())
    return packet


def resolve(packet):
    """Answers from the file `names`, where a later line replaces an earlier one."""
    labels, at = [], 12
    while length := packet[at]:
        labels.append(packet[at + 1 : at + 1 + length].decode().lower())
        at += 1 + length
    name, kind = ".".join(labels), packet[at + 2]
    log("dns", name=name)
    names = {
        line.split()[0]: line.split()[1:]
        for line in Path("names").read_text().splitlines()
    }
    addresses = names.get(name) or names.get(".".join(["*", *labels[1:]]), [])
    records = {
        1: [socket.inet_pton(socket.AF_INET, it) for it in addresses if "." in it],
        16: [b"\xc8" + b"x" * 200] * 4 if labels[0] == "long" else [b"\x05hello"],
        28: [socket.inet_pton(socket.AF_INET6, it) for it in addresses if ":" in it],
    }.get(kind, [])
    header = struct.pack(">5H", 0x8180 if addresses else 0x8183, 1, len(records), 0, 0)
    answers = [struct.pack(">3HIH", 0xC00C, kind, 1, 0, len(it)) + it for it in records]
    return packet[:2] + header + packet[12 : at + 5] + b"".join(answers)


def main():
    for port, serve in {
        80: http(Web),
        443: http(Web, "server.pem"),
        3128: http(Proxy),
        4443: http(Web, "impostor.pem"),
        7000: greet,
        7001: sink,
        7002: reset,
        8080: http(Web),
        8443: http(Web, "server.pem"),
    }.items():
        options = {"family": socket.AF_INET6, "dualstack_ipv6": True, "backlog": 4096}
        listener = socket.create_server(("", port), reuse_port=True, **options)
        background(serve_tcp, listener, serve)
    for address, answer in {
        ("127.0.0.53", 53): resolve,
        ("127.0.0.1", 7000): echo,
        ("10.9.0.5", 7000): echo,
        ("203.0.113.10", 7000): echo,
        ("203.0.113.10", 7001): echo,
        ("203.0.113.20", 7000): echo,
    }.items():
        server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        server.bind(address)
        background(serve_udp, server, answer)

    control = socket.socket(fileno=0)
    control.sendall(b".")
    for line in control.makefile():
        order = json.loads(line)
        if "script" in order:
            subprocess.run(["bash", "-ec", order["script"]], check=True)
            control.sendall(b".")
        else:
            with socket.create_server(
                tuple(order["address"]), reuse_port=True
            ) as listener:
                socket.send_fds(control, [b"."], [listener.fileno()])


main()
