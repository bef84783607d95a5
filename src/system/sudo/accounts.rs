//! Users and groups, as the system layer's own files list them.

use crate::common::error::{Error, Result};
use crate::common::text::show;

pub struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub home: String,
    pub shell: String,
}

impl Account {
    /// `user` and `group` are names, or `#` and a number.
    pub fn find(user: &str, group: Option<&str>) -> Result<Self> {
        let (users, groups) = (read("/etc/passwd"), read("/etc/group"));
        let unknown = |kind, name| Error::new(format!("unknown {kind} {}", show(name)));
        let found = entry(&users, user).and_then(|fields| {
            let [name, _, uid, gid, _, home, shell] = fields[..] else {
                return None;
            };
            let has_member = |fields: &Vec<&str>| {
                (fields.get(3)).is_some_and(|members| members.split(',').any(|it| it == name))
            };
            let memberships = entries(&groups).filter(has_member);
            let gid = gid.parse().ok()?;
            Some(Self {
                name: name.into(),
                uid: uid.parse().ok()?,
                gid,
                groups: [gid]
                    .into_iter()
                    .chain(memberships.filter_map(id_of))
                    .collect(),
                home: home.into(),
                shell: shell.into(),
            })
        });
        let mut account = found.ok_or_else(|| unknown("user", user))?;
        if let Some(group) = group {
            account.gid =
                (entry(&groups, group).and_then(id_of)).ok_or_else(|| unknown("group", group))?;
        }
        Ok(account)
    }
}

fn entry<'a>(table: &'a str, name: &str) -> Option<Vec<&'a str>> {
    let (column, wanted) = name.strip_prefix('#').map_or((0, name), |id| (2, id));
    entries(table).find(|fields| fields.get(column) == Some(&wanted))
}

fn entries(table: &str) -> impl Iterator<Item = Vec<&str>> {
    table.lines().map(|line| line.split(':').collect())
}

fn id_of(fields: Vec<&str>) -> Option<u32> {
    fields.get(2)?.parse().ok()
}

fn read(table: &str) -> String {
    String::from_utf8_lossy(&std::fs::read(table).unwrap_or_default()).into_owned()
}
