//! Asking systemd for a scope. Its private socket works without a bus daemon, as over ssh.

use std::io;
use std::path::PathBuf;

use super::cgroup::Cgroup;
use super::dbus::{Connection, Message, Method, Writer};
use crate::common::error::{Context, OrLog, Result};

const START_TRANSIENT_UNIT: Method = Method {
    path: "/org/freedesktop/systemd1",
    interface: "org.freedesktop.systemd1.Manager",
    name: "StartTransientUnit",
    signature: "ssa(sv)a(sa(sv))",
};

pub struct Manager(Connection);

impl Manager {
    /// The user's own manager, or the system's for root. `None` if there is none to ask.
    pub fn connect() -> Option<Self> {
        let uid = rustix::process::geteuid();
        let runtime_dirs = [
            std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from),
            Some(format!("/run/user/{}", uid.as_raw()).into()),
            uid.is_root().then(|| "/run".into()),
        ];
        let mut runtime_dirs = runtime_dirs.into_iter().flatten();
        runtime_dirs.find_map(|dir| {
            Connection::open(&dir.join("systemd/private"))
                .or_log("systemd is not asked")
                .map(Self)
        })
    }

    /// Moves this process to a new scope, whose subtree is its own to manage.
    pub fn enter_scope(mut self, run_id: &str) -> Result<Cgroup> {
        let unit = format!("safebox-{run_id}.scope");
        let mut enter = || {
            self.0
                .call(&START_TRANSIENT_UNIT, &scope_of_caller(&unit))?;
            let result = self.wait_for_job(&unit)?;
            let scope = Cgroup::own().filter(|own| own.name() == unit);
            scope.ok_or_else(|| io::Error::other(format!("its job ended as `{result}`")))
        };
        enter()
            .context("systemd did not create a scope")
            .map_err(|error| error.hint("`journalctl --user -e` shows systemd's own messages"))
    }

    /// On the private socket, signals come without a subscription.
    fn wait_for_job(&mut self, unit: &str) -> io::Result<String> {
        loop {
            match self.0.receive()? {
                Message::Error(text) => return Err(io::Error::other(text)),
                Message::Signal { name, mut body } if name == "JobRemoved" => {
                    let (_id, _job) = (body.number()?, body.string()?);
                    if body.string()? == unit {
                        return body.string();
                    }
                }
                Message::Signal { .. } | Message::Other => {}
            }
        }
    }
}

fn scope_of_caller(unit: &str) -> Writer {
    let mut body = Writer::default();
    body.string(unit).string("fail");
    body.structs(|properties| {
        properties
            .property("Description", "s")
            .string("safebox run");
        properties.property("Delegate", "b").number(1);
        properties
            .property("CollectMode", "s")
            .string("inactive-or-failed");
        // The default would override a larger `--pids`.
        properties.property("TasksMax", "t").large_number(u64::MAX);
        // PID 0 means the caller, in any PID namespace.
        properties.property("PIDs", "au").numbers(&[0]);
    });
    body.structs(|_auxiliary_units| {});
    body
}
