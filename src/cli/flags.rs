//! The grants and options of `run`.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::Duration;

use super::Invocation;
use crate::common::error::{Error, Result};
use crate::common::text::quote;
use crate::overlay::StoreKind;
use crate::policy::pattern::Pattern;
use crate::policy::spelling::Anchors;
use crate::policy::view::Mode;
use crate::policy::{Isolation, Origin, Overrides, Questions, Rule, Setting, units, words};
use crate::wire::rules::{Backend, HostRule, HttpRule, Port, Publish, Secret};

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Flags {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    network: Network,
    #[command(flatten)]
    programs: Programs,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    options: RunOptions,
}

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Files")]
struct Files {
    /// Read and write here, staged in the box like the project
    #[arg(long, value_name = "PATH")]
    allow: Vec<PathBuf>,
    /// Read here
    #[arg(long, visible_alias = "allow-path", value_name = "PATH")]
    allow_read: Vec<PathBuf>,
    /// Write here, straight to the host and unreviewed
    #[arg(long, visible_aliases = ["allow-path-rw", "allow-file-rw"], value_name = "PATH")]
    allow_write: Vec<PathBuf>,
    /// Mount a host directory, writable, at another path in the run
    #[arg(long, value_name = "HOST:INSIDE")]
    persistent_state: Vec<OsString>,
    /// Make these paths absent; a bare name matches at any depth
    #[arg(long, value_name = "GLOB")]
    hide: Vec<String>,
    /// Connect to this unix socket
    #[arg(long, value_name = "PATH")]
    allow_socket: Vec<PathBuf>,
    /// Use this device
    #[arg(long, value_name = "PATH")]
    allow_device: Vec<PathBuf>,
    /// Use the machine's GPUs
    #[arg(long)]
    gpu: bool,
}

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Network")]
struct Network {
    /// Reach a name, *.name, address or CIDR range; ports 80 and 443 by default
    #[arg(long, value_name = "HOST[:PORT]")]
    allow_host: Vec<HostRule>,
    /// Never reach this, whatever else is granted
    #[arg(long, value_name = "HOST[:PORT]")]
    deny_host: Vec<HostRule>,
    /// Reach every public address; the host's loopback stays closed
    #[arg(long)]
    allow_net: bool,
    /// Make only such requests to a host, as in 'GET api.example.com/repos/**'
    #[arg(long, value_name = "RULE")]
    allow_http: Vec<HttpRule>,
    /// Reach a port on the host's loopback
    #[arg(long, value_name = "PORT")]
    allow_local: Vec<Port>,
    /// Serve a port of the run on the host's loopback
    #[arg(long, value_name = "[HOSTPORT:]PORT")]
    publish: Vec<Publish>,
    /// Give the run a fake value for a variable; the real value goes only to that host
    #[arg(long, value_name = "NAME@HOST")]
    secret: Vec<Secret>,
    /// Use your ssh agent, known hosts and ssh settings, and port 22 of the granted hosts
    #[arg(long)]
    ssh_agent: bool,
    /// The network back end
    #[arg(long, value_name = "NAME")]
    net_backend: Option<Backend>,
}

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Programs and environment")]
struct Programs {
    /// Refuse to start this program
    #[arg(long, value_name = "PROGRAM")]
    deny_exec: Vec<String>,
    /// Ask before starting this, as in 'git push'
    #[arg(long, value_name = "COMMAND")]
    ask_exec: Vec<String>,
    /// Pass a variable on, or set it
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// Pass the whole environment on, secrets included
    #[arg(long)]
    keep_env: bool,
    /// Offer a Docker socket, served by Podman within the sandbox
    #[arg(long)]
    containers: bool,
    /// Let other sandboxes start inside, such as Chromium's; gives up Landlock
    #[arg(long)]
    nested: bool,
    /// Offer no `sudo`, and leave out what it has installed
    #[arg(long)]
    no_sudo: bool,
    /// Let the run's output read and set your terminal's clipboard
    #[arg(long)]
    allow_clipboard: bool,
}

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Limits")]
struct Limits {
    /// Memory limit, such as 4G
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    memory: Option<u64>,
    /// Limit on processes and threads
    #[arg(long, value_name = "N", value_parser = units::processes)]
    pids: Option<u64>,
    /// CPU limit, as a number of processors
    #[arg(long, value_name = "N", value_parser = units::cpus)]
    cpus: Option<f64>,
    /// End the run after this long, such as 10m
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    timeout: Option<Duration>,
}

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Policy")]
struct RunOptions {
    /// Ask about access that was not granted (the default on a terminal)
    #[arg(long, overrides_with = "explain")]
    ask: bool,
    /// Refuse access that was not granted, and list it at the end
    #[arg(long)]
    explain: bool,
    /// Use this agent's profile whatever the command is, or `none`
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Read rules from this file too
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,
    /// How the run is isolated
    #[arg(long, value_name = "KIND")]
    isolation: Option<Isolation>,
    /// Where a new box keeps its changes
    #[arg(long, value_name = "WHERE")]
    store: Option<StoreKind>,
    /// Keep the project as it is now, until `safebox sync`; the box remembers this
    #[arg(long)]
    no_follow: bool,
    /// Bring the host's edits in again, as a new box does
    #[arg(long, conflicts_with = "no_follow")]
    follow: bool,
    /// Record no steps, so that a reboot loses a box in memory
    #[arg(long)]
    no_steps: bool,
    /// Be uid 0 inside, with no privileges
    #[arg(long)]
    root: bool,
    /// Keep no audit record of the run
    #[arg(long)]
    no_audit: bool,
}

struct Collected(Vec<Rule>);

impl Collected {
    fn all<'a, T: Clone + 'a>(
        &mut self,
        flag: &'static str,
        values: impl IntoIterator<Item = &'a T>,
        setting: impl Fn(T) -> Setting,
    ) {
        self.0.extend(values.into_iter().map(|value| Rule {
            setting: setting(value.clone()),
            origin: Origin::Flag(flag),
        }));
    }

    fn switch(&mut self, flag: &'static str, is_on: bool, setting: Setting) {
        self.all(flag, is_on.then_some(&setting), |setting| setting);
    }

    fn parse<T: AsRef<OsStr>>(
        &mut self,
        flag: &'static str,
        values: &[T],
        parse: impl Fn(&T) -> Result<Setting, String>,
    ) -> Result<()> {
        for value in values {
            let setting = parse(value).map_err(|why| {
                Error::usage(format!("cannot use {flag} {}: {why}", quote(value)))
            })?;
            self.switch(flag, true, setting);
        }
        Ok(())
    }
}

impl Flags {
    pub fn overrides(&self, invocation: &Invocation) -> Result<Overrides> {
        Ok(Overrides {
            profile: self.options.profile.clone(),
            files: self.options.policy.clone(),
            rules: self.rules(Anchors {
                home: &invocation.dirs.home,
                base: &invocation.cwd,
            })?,
        })
    }

    fn rules(&self, anchors: Anchors) -> Result<Vec<Rule>> {
        let Self {
            files,
            network,
            programs,
            limits,
            options,
        } = self;
        let mut rules = Collected(Vec::new());
        // Of two flags for one path, the later here wins.
        for (flag, mode, paths) in [
            ("--allow-read", Mode::Read, &files.allow_read),
            ("--allow", Mode::Stage, &files.allow),
            ("--allow-write", Mode::Write, &files.allow_write),
            ("--allow-socket", Mode::Socket, &files.allow_socket),
            ("--allow-device", Mode::Device, &files.allow_device),
        ] {
            rules.parse(flag, paths, |path| {
                Ok(Setting::Path(mode, anchors.expand(path)?))
            })?;
        }
        rules.parse("--persistent-state", &files.persistent_state, |it| {
            words::state(it, anchors)
        })?;
        rules.parse("--hide", &files.hide, |it| {
            Pattern::parse(it, anchors).map(Setting::Hide)
        })?;
        rules.switch("--gpu", files.gpu, Setting::Gpu(true));

        rules.all("--allow-host", &network.allow_host, Setting::AllowHost);
        rules.all("--deny-host", &network.deny_host, Setting::DenyHost);
        rules.switch("--allow-net", network.allow_net, Setting::AllowNet(true));
        rules.all("--allow-http", &network.allow_http, Setting::Http);
        rules.all("--allow-local", &network.allow_local, Setting::AllowLocal);
        rules.all("--publish", &network.publish, Setting::Publish);
        rules.all("--secret", &network.secret, Setting::Secret);
        rules.switch("--ssh-agent", network.ssh_agent, Setting::SshAgent(true));
        rules.all("--net-backend", &network.net_backend, Setting::Backend);

        rules.parse("--deny-exec", &programs.deny_exec, |it| {
            words::program(it, anchors).map(Setting::DenyExec)
        })?;
        rules.parse("--ask-exec", &programs.ask_exec, |it| {
            words::command(it, anchors).map(Setting::AskExec)
        })?;
        rules.parse("--env", &programs.env, |it| words::variable(it))?;
        rules.switch(
            "--keep-env",
            programs.keep_env,
            Setting::KeepEnvironment(true),
        );

        rules.switch(
            "--allow-clipboard",
            programs.allow_clipboard,
            Setting::Clipboard(true),
        );

        rules.all("--memory", &limits.memory, Setting::Memory);
        rules.all("--pids", &limits.pids, Setting::Pids);
        rules.all("--cpus", &limits.cpus, Setting::Cpus);
        rules.all("--timeout", &limits.timeout, Setting::Timeout);

        rules.switch("--ask", options.ask, Setting::Questions(Questions::Ask));
        rules.switch(
            "--explain",
            options.explain,
            Setting::Questions(Questions::Explain),
        );
        rules.all("--isolation", &options.isolation, Setting::Isolation);
        rules.all("--store", &options.store, Setting::Store);
        rules.switch("--no-follow", options.no_follow, Setting::Follow(false));
        rules.switch("--follow", options.follow, Setting::Follow(true));
        rules.switch(
            "--containers",
            programs.containers,
            Setting::Containers(true),
        );
        rules.switch("--nested", programs.nested, Setting::Nested(true));
        rules.switch("--no-sudo", programs.no_sudo, Setting::Sudo(false));
        rules.switch("--no-steps", options.no_steps, Setting::Steps(false));
        rules.switch("--root", options.root, Setting::Root(true));
        rules.switch("--no-audit", options.no_audit, Setting::Audit(false));
        Ok(rules.0)
    }
}
