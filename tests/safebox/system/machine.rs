//! A machine with subordinate ids, in a small internet that has a package mirror and a registry.

use std::ops::Deref;
use std::process::{Child, Stdio};

use crate::harness::{OWN_FUSE_NODE, ids, wait_until};
use crate::net::internet::Internet;

/// Serves both.
pub const SERVER: [&str; 4] = ["--allow-host", "api.test", "--allow-host", "api.test:5000"];

/// Points the layer's apt at the mirror, and at nothing else.
pub const USE_MIRROR: &str = "sudo sh -ec 'rm -rf /etc/apt/sources.list.d/* /etc/apt/apt.conf.d/*
        echo deb [trusted=yes] http://api.test/git/debian ./ > /etc/apt/sources.list'
    sudo apt-get update -qq";

/// Runs the program of `CLIENT` until its server answers.
pub const ASK_SERVER: &str = "timeout 100 sh -c 'until ~/app/client; do sleep 0.2; done'";

/// Builds an image of the machine's shell and the mirror's Redis, as `api.test:5000/redis`.
pub const BUILD_IMAGE: &str = r#"(cd $(mktemp -d); mkdir -p bin etc tmp; chmod 755 . && chmod 1777 tmp
    for name in redis-tools libjemalloc2 liblzf1; do dpkg-deb -x ~/../internet/git/debian/${name}_*.deb .; done
    ln -s redis-check-rdb usr/bin/redis-server; cp /bin/busybox bin
    for name in sh cat chroot httpd id ls wget; do ln -s busybox bin/$name; done
    LD_LIBRARY_PATH=$(echo usr/lib/*-gnu) ldd usr/bin/redis-check-rdb | grep -o '[[:space:]]/lib[^ ]*' | xargs cp -L --parents -t .
    tar c --owner 0 --group 0 . | docker import - api.test:5000/redis >/dev/null)"#;

pub struct Machine {
    internet: Internet,
    registry: Option<Child>,
}

impl Machine {
    pub fn new() -> Self {
        let internet = Internet::new();
        let (uid, gid) = ids();
        let packages = crate::policy::test_tool("packages");
        internet.administer(&format!(
            "{OWN_FUSE_NODE}; mkdir -p git; cp -r {} git/debian; chown -R {uid} git
            echo tester:200000:65536 > subids; mount --bind subids /etc/subuid; mount --bind subids /etc/subgid
            {{ cat /etc/passwd; echo tester:x:{uid}:{gid}::/:/bin/sh; }} > passwd; mount --bind passwd /etc/passwd",
            packages.display()
        ));
        Self {
            internet,
            registry: None,
        }
    }

    pub fn with_registry() -> Self {
        let mut machine = Self::new();
        let directory = machine.directory.display().to_string();
        let settings = format!(
            "version: 0.1\nstorage: {{filesystem: {{rootdirectory: {directory}/images}}}}\n\
             http: {{addr: '203.0.113.10:5000', tls: {{certificate: {directory}/server.pem, key: {directory}/server.pem}}}}\n"
        );
        machine.write(machine.directory.join("registry.yml"), settings);
        let mut registry = machine.command("docker-registry");
        registry
            .arg("serve")
            .arg(machine.directory.join("registry.yml"));
        machine.registry = Some(
            registry
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );
        wait_until("the registry answers", || {
            machine.sh("curl -sf https://api.test:5000/v2/").status == 0
        });
        machine
    }

    /// The flags with which a run can call `BUILD_IMAGE`, and reach the server.
    pub fn with_containers(&self) -> Vec<&'static str> {
        [
            &["--containers", "--allow-read", "../../internet/git"],
            &SERVER[..],
        ]
        .concat()
    }
}

impl Deref for Machine {
    type Target = Internet;

    fn deref(&self) -> &Internet {
        &self.internet
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if let Some(registry) = &mut self.registry {
            let _ = registry.kill();
            let _ = registry.wait();
        }
    }
}
