//! `--ssh-agent`, against a real sshd and a real agent, and signing with and without it.

use std::os::fd::OwnedFd;
use std::process::{Child, Stdio};

use super::internet::Internet;
use crate::harness::{Outcome, wait_until};
use crate::policy::{READ_EVERYTHING, test_tool};

/// A user with a key in an agent, and a repository at `work:origin.git`.
pub struct Ssh {
    pub net: Internet,
    agent: Child,
}

impl Ssh {
    pub fn new() -> Self {
        let net = Internet::new();
        net.name_the_user();
        net.git_init();
        net.write_home(
            ".ssh/config",
            "ControlMaster auto\nControlPath ~/.ssh/sockets/%C\nInclude hosts/*\n",
        );
        net.write_home(
            ".ssh/hosts/work",
            "Host work\n  HostName git.api.test\n  IdentityFile ~/.ssh/id\n  IdentitiesOnly yes\n",
        );
        net.point("git.api.test", "203.0.113.30");
        net.sh("cd; git init -q --bare origin.git; git -C app remote add origin work:origin.git
            chmod -R go-w .ssh; for key in .ssh/id ../host_key; do ssh-keygen -q -t ed25519 -N '' -f $key; done
            echo git.api.test $(cat ../host_key.pub) > .ssh/known_hosts")
            .ok();
        let listener = net.listen("203.0.113.30", 22);
        let mut sshd = net.command(test_tool("sshd").join("usr/sbin/sshd"));
        sshd.args(["-i", "-f", "/dev/null", "-o", "StrictModes no", "-h"])
            .arg(net.root.join("host_key"))
            .args(["-o", "AuthorizedKeysFile .ssh/id.pub"]);
        std::thread::spawn(move || {
            for client in listener.incoming().map_while(Result::ok).map(OwnedFd::from) {
                let served = sshd.stdin(client.try_clone().unwrap()).stdout(client);
                let mut child = served.spawn().unwrap();
                sshd.stdin(Stdio::null()).stdout(Stdio::null());
                child.wait().unwrap();
            }
        });
        let socket = net.root.join("agent");
        let mut agent = net.command("ssh-agent");
        let agent = agent.arg("-Da").arg(&socket).stdout(Stdio::null()).spawn();
        let ssh = Self {
            net,
            agent: agent.unwrap(),
        };
        wait_until("the agent has the key", || {
            ssh.sh("ssh-add -q ~/.ssh/id").status == 0
        });
        ssh
    }

    pub fn sh(&self, script: &str) -> Outcome {
        (self.net).sh(&format!(
            "export SSH_AUTH_SOCK=$(realpath ~/../agent)\n{script}"
        ))
    }
}

impl Drop for Ssh {
    fn drop(&mut self) {
        let _ = self.agent.kill();
        let _ = self.agent.wait();
    }
}

#[test]
fn a_push_needs_the_flag_and_the_host_and_gets_no_private_key() {
    let ssh = Ssh::new();
    let push = |flags: &str| {
        ssh.sh(&format!(
            "safebox run -q {flags} -- git push -q origin main"
        ))
    };
    push("--allow-host git.api.test:22").exits(128);
    push("--ssh-agent")
        .exits(128)
        .says("--allow-host git.api.test:22");
    ssh.sh("git -C ~/origin.git branch").prints("");
    push("--ssh-agent --allow-host git.api.test").ok();
    ssh.sh("git -C ~/origin.git branch").prints("  main\n");

    let everything = format!("bash -c \"{READ_EVERYTHING}\"");
    assert!(ssh.sh(&everything).stdout.contains("PRIVATE KEY"));
    let seen = ssh.sh(&format!("safebox run --ssh-agent -- {everything}"));
    assert!(!seen.ok().stdout.contains("PRIVATE KEY"));
}

#[test]
fn with_no_agent_the_run_does_not_start_and_a_clone_cannot_ask_for_one() {
    let ssh = Ssh::new();
    (ssh.net.sh("safebox run --ssh-agent true").exits(125)).says("SSH_AUTH_SOCK is not set");
    ssh.sh("SSH_AUTH_SOCK=/gone safebox run --ssh-agent true")
        .exits(125)
        .says("ssh-add");
    ssh.net.write(".safebox.toml", "network.ssh_agent = true");
    ssh.sh("safebox run -- ssh-add -l")
        .exits(2)
        .says("not trusted");
    ssh.sh("safebox trust; safebox run -- ssh-add -l").ok();
}

#[test]
fn a_commit_is_signed_if_the_agent_can_and_otherwise_the_user_is_told() {
    const UNSIGNED: &str = "are not signed";
    for scope in ["--global", "--local"] {
        let ssh = Ssh::new();
        ssh.sh(&format!(
            "git config {scope} commit.gpgSign true; git config {scope} tag.gpgSign true
             git config {scope} gpg.format ssh; git config {scope} user.signingKey ~/.ssh/id"
        ))
        .ok();
        let commit = |flags: &str| {
            ssh.sh(&format!(
                "safebox run -q {flags} -- sh -ec 'git commit -q --allow-empty -m a; git tag -m a a
                 git cat-file commit HEAD | grep -c ^gpgsig || true'; safebox revert --yes"
            ))
        };
        ssh.sh("safebox run true").ok().never_says(UNSIGNED);
        commit("").prints("0\n").says(UNSIGNED);
        commit("--ssh-agent").prints("1\n").never_says(UNSIGNED);
        ssh.sh("ssh-add -qD").ok();
        commit("--ssh-agent").prints("0\n").says(UNSIGNED);
    }
}
