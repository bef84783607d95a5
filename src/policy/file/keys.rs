//! Every key of a policy file.

use std::str::FromStr;

use strum::VariantArray;

use crate::common::error::Error;
use crate::policy::pattern::Pattern;
use crate::policy::spelling::Anchors;
use crate::policy::view::Mode;
use crate::policy::{Setting, units, words};

pub(super) type Parse = fn(&str, Anchors) -> Result<Setting, String>;

pub(super) enum Shape {
    /// Also takes a single value.
    List(Parse),
    One(Parse),
    Switch(fn(bool) -> Setting),
    /// A table of variables.
    Assignments,
}

use Shape::{Assignments, List, One, Switch};

pub struct Entry {
    pub section: &'static str,
    pub name: &'static str,
    pub help: &'static str,
    /// A value, in TOML.
    pub example: &'static str,
    pub(super) shape: Shape,
}

#[rustfmt::skip]
pub const KEYS: &[Entry] = &[
    Entry {
        section: "files", name: "allow", example: r#"["../shared-lib"]"#,
        help: "Paths to read and write, staged in the box like the project",
        shape: List(|text, at| Ok(Setting::Path(Mode::Stage, at.expand(text)?))),
    },
    Entry {
        section: "files", name: "read", example: r#"["~/notes"]"#,
        help: "Paths to read",
        shape: List(|text, at| Ok(Setting::Path(Mode::Read, at.expand(text)?))),
    },
    Entry {
        section: "files", name: "write", example: r#"["~/build-output"]"#,
        help: "Paths to write, straight to the host and unreviewed",
        shape: List(|text, at| Ok(Setting::Path(Mode::Write, at.expand(text)?))),
    },
    Entry {
        section: "files", name: "cache", example: r#"["~/.cache/tool"]"#,
        help: "Directories to write, with changes that stay with the project and never reach the host",
        shape: List(|text, at| Ok(Setting::Path(Mode::Cache, at.expand(text)?))),
    },
    Entry {
        section: "files", name: "sockets", example: r#"["/run/postgresql/.s.PGSQL.5432"]"#,
        help: "Unix sockets to connect to",
        shape: List(|text, at| Ok(Setting::Path(Mode::Socket, at.expand(text)?))),
    },
    Entry {
        section: "files", name: "devices", example: r#"["/dev/kvm"]"#,
        help: "Devices to use",
        shape: List(|text, at| Ok(Setting::Path(Mode::Device, at.expand(text)?))),
    },
    Entry {
        section: "files", name: "state", example: r#"["~/tool-state:~/.tool"]"#,
        help: "Host directories, writable, at other paths, as HOST:INSIDE",
        shape: List(|text, at| words::state(text.as_ref(), at)),
    },
    Entry {
        section: "files", name: "hide", example: r#"[".env", "secrets/**"]"#,
        help: "Globs of paths that are absent inside; a bare name matches at any depth",
        shape: List(|text, at| Pattern::parse(text, at).map(Setting::Hide)),
    },
    Entry {
        section: "files", name: "gpu", example: "true",
        help: "Use the machine's GPUs",
        shape: Switch(Setting::Gpu),
    },
    Entry {
        section: "network", name: "allow", example: r#"["api.example.com", "*.example.org:8443"]"#,
        help: "Names, *.names, addresses and ranges to reach; ports 80 and 443 unless one is given",
        shape: List(|text, _| parsed(text).map(Setting::AllowHost)),
    },
    Entry {
        section: "network", name: "deny", example: r#"["paste.example.org"]"#,
        help: "Hosts never to reach, whatever else is granted",
        shape: List(|text, _| parsed(text).map(Setting::DenyHost)),
    },
    Entry {
        section: "network", name: "all", example: "false",
        help: "Reach every public address",
        shape: Switch(Setting::AllowNet),
    },
    Entry {
        section: "network", name: "http", example: r#"["GET api.example.net/repos/**"]"#,
        help: "The only requests that a host gets",
        shape: List(|text, _| parsed(text).map(Setting::Http)),
    },
    Entry {
        section: "network", name: "local", example: "[5432]",
        help: "Ports to reach on the host's loopback",
        shape: List(|text, _| parsed(text).map(Setting::AllowLocal)),
    },
    Entry {
        section: "network", name: "publish", example: r#"[3000, "8080:80"]"#,
        help: "Ports to serve on the host's loopback, as [HOSTPORT:]PORT",
        shape: List(|text, _| parsed(text).map(Setting::Publish)),
    },
    Entry {
        section: "network", name: "secrets", example: r#"["TOKEN@api.example.com"]"#,
        help: "Variables whose real value goes only to one host, as NAME@HOST",
        shape: List(|text, _| parsed(text).map(Setting::Secret)),
    },
    Entry {
        section: "network", name: "ssh_agent", example: "false",
        help: "Use your ssh agent, known hosts and ssh settings, and port 22 of the granted hosts",
        shape: Switch(Setting::SshAgent),
    },
    Entry {
        section: "network", name: "backend", example: r#""builtin""#,
        help: "The network back end: builtin, pasta or slirp4netns",
        shape: One(|text, _| choice(text).map(Setting::Backend)),
    },
    Entry {
        section: "exec", name: "deny", example: r#"["terraform"]"#,
        help: "Programs that may not start",
        shape: List(|text, at| words::program(text, at).map(Setting::DenyExec)),
    },
    Entry {
        section: "exec", name: "ask", example: r#"["git push"]"#,
        help: "Programs, with leading arguments, to ask about",
        shape: List(|text, at| words::command(text, at).map(Setting::AskExec)),
    },
    Entry {
        section: "exec", name: "allow", example: r#"["git push 'my fork'"]"#,
        help: "Programs, with leading arguments, not to ask about after all",
        shape: List(|text, at| words::command(text, at).map(Setting::AllowExec)),
    },
    Entry {
        section: "env", name: "pass", example: r#"["DATABASE_URL", "APP_*"]"#,
        help: "Variables to pass on; a name may end in *",
        shape: List(|text, _| words::variable(text.as_ref())),
    },
    Entry {
        section: "env", name: "set", example: r#"{ APP_MODE = "test" }"#,
        help: "Variables to set",
        shape: Assignments,
    },
    Entry {
        section: "env", name: "deny", example: r#"["AWS_*"]"#,
        help: "Variables never to pass on; a name may end in *",
        shape: List(|text, _| words::variable_pattern(text).map(Setting::DenyVariable)),
    },
    Entry {
        section: "env", name: "keep", example: "false",
        help: "Pass the whole environment on",
        shape: Switch(Setting::KeepEnvironment),
    },
    Entry {
        section: "limits", name: "memory", example: r#""4G""#,
        help: "Most memory",
        shape: One(|text, _| Ok(Setting::Memory(units::size(text)?))),
    },
    Entry {
        section: "limits", name: "pids", example: "512",
        help: "Limit on processes and threads",
        shape: One(|text, _| Ok(Setting::Pids(units::processes(text)?))),
    },
    Entry {
        section: "limits", name: "cpus", example: "1.5",
        help: "CPU limit, as a number of processors",
        shape: One(|text, _| Ok(Setting::Cpus(units::cpus(text)?))),
    },
    Entry {
        section: "limits", name: "timeout", example: r#""10m""#,
        help: "How long a run may last",
        shape: One(|text, _| Ok(Setting::Timeout(units::duration(text)?))),
    },
    Entry {
        section: "run", name: "store", example: r#""disk""#,
        help: "Where a new box keeps its changes: memory or disk",
        shape: One(|text, _| choice(text).map(Setting::Store)),
    },
    Entry {
        section: "run", name: "isolation", example: r#""namespaces""#,
        help: "How runs are isolated: namespaces, or landlock where those are refused",
        shape: One(|text, _| choice(text).map(Setting::Isolation)),
    },
    Entry {
        section: "run", name: "follow", example: "true",
        help: "Bring the host's edits into the box as they are made",
        shape: Switch(Setting::Follow),
    },
    Entry {
        section: "run", name: "clipboard", example: "false",
        help: "Let the run's output read and set the terminal's clipboard",
        shape: Switch(Setting::Clipboard),
    },
    Entry {
        section: "run", name: "on_hangup", example: "\"end\"",
        help: "What happens to a run whose terminal closes: end or detach",
        shape: One(|text, _| choice(text).map(Setting::OnHangup)),
    },
    Entry {
        section: "run", name: "steps", example: "true",
        help: "Record the box's steps on disk, for rewinding and to survive a reboot",
        shape: Switch(Setting::Steps),
    },
    Entry {
        section: "run", name: "questions", example: r#""explain""#,
        help: "What happens on access that was not granted: ask, explain or off",
        shape: One(|text, _| choice(text).map(Setting::Questions)),
    },
    Entry {
        section: "run", name: "root", example: "false",
        help: "Be uid 0 inside, with no privileges",
        shape: Switch(Setting::Root),
    },
    Entry {
        section: "run", name: "sudo", example: "true",
        help: "Offer `sudo`, and show what it has installed",
        shape: Switch(Setting::Sudo),
    },
    Entry {
        section: "run", name: "nested", example: "false",
        help: "Let other sandboxes start inside, which gives up Landlock",
        shape: Switch(Setting::Nested),
    },
    Entry {
        section: "run", name: "containers", example: "false",
        help: "Offer a Docker socket, served by Podman within the sandbox",
        shape: Switch(Setting::Containers),
    },
    Entry {
        section: "run", name: "audit", example: "true",
        help: "Keep an audit record of each run",
        shape: Switch(Setting::Audit),
    },
];

fn parsed<T: FromStr<Err = Error>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error: Error| error.message)
}

fn choice<T: VariantArray + Copy + Into<&'static str>>(text: &str) -> Result<T, String> {
    let names: Vec<&str> = T::VARIANTS.iter().map(|&it| it.into()).collect();
    let found = names.iter().position(|it| it.eq_ignore_ascii_case(text));
    (found.map(|at| T::VARIANTS[at])).ok_or_else(|| format!("expected one of {}", names.join(", ")))
}

pub(super) fn dotted_keys() -> impl Iterator<Item = String> {
    KEYS.iter()
        .map(|Entry { section, name, .. }| format!("{section}.{name}"))
}
