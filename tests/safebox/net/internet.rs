//! A user whose machine sits in a small internet of its own, with no way out.
//!
//! Every address has the same servers: HTTP on 80 and 8080, HTTPS on 443 and 8443, an untrusted
//! certificate on 4443, a proxy on 3128, an echo that speaks first on 7000, a sink on 7001, and a
//! reset on 7002. `internet.py` has them, and a DNS server that knows `NAMES`.

use std::ffi::OsStr;
use std::fs;
use std::io::{IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::{TcpListener, TcpStream};
use std::ops::Deref;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use crate::harness::{Finish, Live, Outcome, Terminal, World, binary, ids, is_root};

const NAMES: &str = "\
api.test 203.0.113.10
*.api.test 203.0.113.10
xn--bcher-kva.test 203.0.113.10
other.test 203.0.113.20
intranet.test 10.9.0.5
link.test 169.254.7.7
sneaky.test 127.0.0.1
six.test 2001:db8::10
";
/// Names that the servers' certificate has beside those.
const MORE_NAMES: [&str; 5] = [
    "behind.test",
    "localhost",
    "203.0.113.10",
    "api.anthropic.com",
    "api.openai.com",
];
/// Both ends of the link lie in the namespace, and nothing answers at the router's address.
const SET_UP: &str = "
    ip -batch - <<END
        link set lo up
        address add 203.0.113.10 dev lo
        address add 203.0.113.20 dev lo
        address add 203.0.113.30 dev lo
        address add 10.9.0.5 dev lo
        address add 169.254.7.7 dev lo
        address add 2001:db8::10 dev lo nodad
        link add eth0 up type veth peer name eth1
        link set eth1 up
        address add 192.0.2.1/24 dev eth0
        route add default via 192.0.2.2
END
    echo nameserver 127.0.0.53 > resolv.conf; mount --bind resolv.conf /etc/resolv.conf
    echo 127.0.0.1 localhost > hosts; mount --bind hosts /etc/hosts
    echo hosts: files dns > nsswitch.conf; mount --bind nsswitch.conf /etc/nsswitch.conf
    if [ $UID = 0 ]; then mount -t tmpfs none /dev/net; mknod -m 666 /dev/net/tun c 10 200; fi
    ulimit -n hard
    exec /usr/bin/python3 internet.py";

pub struct Internet {
    world: World,
    servers: Child,
    control: UnixStream,
    /// The servers' directory. It holds `ca.pem`, and `git/` is served over HTTP.
    pub directory: PathBuf,
}

impl Internet {
    pub fn new() -> Self {
        let world = World::new();
        let directory = world.root.join("internet");
        let file = |name: &str, contents: &str| world.write(directory.join(name), contents);
        file("internet.py", include_str!("internet.py"));
        file("names", NAMES);
        let (trusted, untrusted) = (authority("Test CA"), authority("Another CA"));
        file("ca.pem", &trusted.pem());
        file("server.pem", &server_identity(&trusted));
        file("impostor.pem", &server_identity(&untrusted));

        let (mut control, theirs) = UnixStream::pair().unwrap();
        let mut unshare = world.command_as_caller("unshare");
        if !is_root() {
            unshare.args(["--map-current-user", "--keep-caps"]);
        }
        unshare.args(["--net", "--mount", "bash", "-ec", SET_UP]);
        let servers = (unshare.current_dir(&directory).stdin(OwnedFd::from(theirs))).spawn();
        drop(unshare);
        control.read_exact(&mut [0]).expect("the servers start");
        Self {
            world,
            servers: servers.unwrap(),
            control,
            directory,
        }
    }

    /// A program on the user's machine, which trusts the servers' authority.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.enter(program, true)
    }

    /// The same, as whoever started the tests.
    pub fn command_as_caller(&self, program: impl AsRef<OsStr>) -> Command {
        self.enter(program, false)
    }

    fn enter(&self, program: impl AsRef<OsStr>, is_as_user: bool) -> Command {
        let mut command = self.world.command_as_caller("nsenter");
        command.args([
            "--net",
            "--mount",
            "--target",
            &self.servers.id().to_string(),
        ]);
        match is_root() {
            true if !is_as_user => &mut command,
            true => command.args([format!("-S{}", ids().0), format!("-G{}", ids().1)]),
            false => command.args(["--user", "--preserve-credentials"]),
        };
        for variable in ["SSL_CERT_FILE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"] {
            command.env(variable, self.directory.join("ca.pem"));
        }
        command.args(["env", "-C"]).arg(&self.project).arg(program);
        command
    }

    pub fn sh(&self, script: &str) -> Outcome {
        self.command("bash").args(["-ec", script]).finish()
    }

    pub fn start(&self, flags: &[&str]) -> Live {
        super::start(self.command(binary()), flags)
    }

    /// A bash script in the sandbox, yet to be started.
    pub fn sandboxed(&self, flags: &[&str], script: &str) -> Command {
        let mut command = self.command(binary());
        command.args([&["run"], flags, &["--", "bash", "-ec", script]].concat());
        command
    }

    pub fn run_with(&self, flags: &[&str], script: &str) -> Outcome {
        self.sandboxed(flags, script).finish()
    }

    pub fn terminal(&self, script: &str) -> Terminal {
        let mut command = self.command("setsid");
        command.args(["--ctty", "bash", "-c", script]);
        Terminal::start(command)
    }

    /// A script that may change the machine's addresses, routes and mounts.
    pub fn administer(&self, script: &str) {
        writeln!(&self.control, "{}", json!({ "script": script })).unwrap();
        (&self.control).read_exact(&mut [0]).expect(script);
    }

    /// Gives the user an account, without which sshd and PostgreSQL do not start.
    pub fn name_the_user(&self) {
        let ((uid, gid), home) = (ids(), self.home.display());
        self.administer(&format!(
            "echo me:*:{uid}:{gid}::{home}:/bin/sh > passwd; mount --bind passwd /etc/passwd"
        ));
    }

    /// Adds a name, or replaces its addresses.
    pub fn point(&self, name: &str, addresses: &str) {
        let names = self.directory.join("names");
        let mut names = fs::File::options().append(true).open(names).unwrap();
        writeln!(names, "{name} {addresses}").unwrap();
    }

    /// A server of the test's own, which takes the place of the usual one at that IPv4 address.
    pub fn listen(&self, address: &str, port: u16) -> TcpListener {
        writeln!(&self.control, "{}", json!({ "address": [address, port] })).unwrap();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut received = RecvAncillaryBuffer::new(&mut space);
        let (byte, flags) = (&mut [0], RecvFlags::CMSG_CLOEXEC);
        let data = &mut [IoSliceMut::new(byte)];
        rustix::net::recvmsg(&self.control, data, &mut received, flags).unwrap();
        match received.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(mut sockets)) => sockets.next().unwrap().into(),
            _ => panic!("cannot listen on {address}:{port}"),
        }
    }

    /// Puts a stream from `listen` behind the trusted certificate.
    pub fn tls(&self) -> impl Fn(TcpStream) -> StreamOwned<ServerConnection, TcpStream> + use<> {
        let identity = fs::read(self.directory.join("server.pem")).unwrap();
        let certificate = CertificateDer::from_pem_slice(&identity).unwrap();
        let key = PrivateKeyDer::from_pem_slice(&identity).unwrap();
        #[expect(deprecated, reason = "the only provider that safebox is built with")]
        let provider = rustls::crypto::ring::default_provider();
        let config = ServerConfig::builder_with_provider(provider.into());
        let config = (config.with_safe_default_protocol_versions().unwrap()).with_no_client_auth();
        let config = Arc::new(config.with_single_cert(vec![certificate], key).unwrap());
        move |stream| StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream)
    }

    /// What the servers have seen of one kind: tcp, udp, dns, tls, http, proxy or sink.
    pub fn events(&self, kind: &str) -> Vec<Value> {
        let log = fs::read_to_string(self.directory.join("events")).unwrap();
        let events = log.lines().flat_map(serde_json::from_str::<Value>);
        events.filter(|event| event["kind"] == kind).collect()
    }

    /// One text field of those events.
    pub fn seen(&self, kind: &str, field: &str) -> Vec<String> {
        let text = |event: &Value| event[field].as_str().unwrap_or_default().to_owned();
        self.events(kind).iter().map(text).collect()
    }
}

/// For its files. `World`'s own commands would run outside this internet.
impl Deref for Internet {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Drop for Internet {
    fn drop(&mut self) {
        let _ = self.servers.kill();
        let _ = self.servers.wait();
    }
}

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

fn server_identity(authority: &CertifiedIssuer<KeyPair>) -> String {
    let names = NAMES.lines().flat_map(|line| line.split(' ').next());
    let names: Vec<String> = names.chain(MORE_NAMES).map(str::to_owned).collect();
    let key = KeyPair::generate().unwrap();
    let params = CertificateParams::new(names).unwrap();
    params.signed_by(&key, authority).unwrap().pem() + &key.serialize_pem()
}
