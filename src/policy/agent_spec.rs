//! The `[agent]` section of a profile.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;

use super::document::Field;
use super::spelling::first_known;
use super::view::entries;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Spec {
    pub commands: Vec<String>,
    /// The version that the profile was run with. Without it, it comes from documentation.
    pub tested: Option<String>,
    /// Directories that the program needs besides what PATH leads to.
    pub install: Vec<Place>,
    /// Settings outside its state directories. The run gets a copy.
    pub files: Vec<Place>,
    /// Granted unless the run's key is protected: nothing checks whose account is used there.
    pub login_hosts: Vec<String>,
    /// Tried at each start with no way to switch that off. The first attempt is refused unasked.
    pub needless_hosts: Vec<String>,
    /// The ports that a browser is sent to at the end of a login.
    pub callback: Vec<u16>,
    /// Whether the host's login is in a keyring, which no run can reach.
    pub keyring: bool,
    /// Arguments that switch its own sandbox back on.
    pub sandbox_arguments: Vec<String>,
    pub keys: Vec<KeySpec>,
    pub providers: Option<ProvidersSpec>,
    pub backends: Vec<BackendSpec>,
    /// The agent's own variables, which may end in `*`. One that the run does not get is named.
    pub variables: Vec<String>,
    /// A table of variables that the agent sets itself, in a file of the first state directory.
    pub variables_in: Option<(Name, Field)>,
    /// A `.env` file there, from which it takes the variables that are not set.
    pub env_file: Option<Name>,
    /// Other files that it takes variables from, which grant nothing. A `./file` is the project's.
    pub ignored_files: Vec<String>,
    pub state: Vec<StateSpec>,
    /// For each file of system-wide settings, the fields that are set in the run's copy.
    pub system: BTreeMap<Place, BTreeMap<Field, serde_json::Value>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeySpec {
    pub variable: String,
    pub host: Option<String>,
    /// The variable that points the agent at another host.
    pub base_url: Option<String>,
    /// The same, in a file of the first state directory.
    pub base_url_in: Option<(Name, Field)>,
    /// Whether the run gets a stand-in for it.
    #[serde(default)]
    pub protect: bool,
}

/// A provider that a variable switches the agent to.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BackendSpec {
    pub variable: String,
    /// A file of the first state directory, a field, and the value that switches to it too.
    pub selected_in: Option<(Name, Field, String)>,
    /// The variable whose URL takes the place of `hosts`.
    pub base_url: Option<String>,
    /// Each may hold one `{$VARIABLE or default}`.
    #[serde(default)]
    pub hosts: Vec<String>,
    #[serde(default)]
    pub pass: Vec<String>,
    /// Open more than the model, so they are only named.
    #[serde(default)]
    pub credentials: Vec<String>,
}

/// Model providers that the user has defined in a file of the first state directory.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProvidersSpec {
    pub file: Name,
    /// Further files of the same form.
    #[serde(default)]
    pub also: Vec<Name>,
    pub tables: Field,
    pub url: String,
    /// The key that names the variable with the provider's API key, which is then protected.
    pub variable: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StateSpec {
    pub path: Place,
    /// Set to the directory in the run.
    pub variable: Option<String>,
    /// Replaced by a copy of the host's at each start.
    #[serde(default)]
    pub settings: Vec<Name>,
    /// The host's own, read-only.
    #[serde(default)]
    pub shared: Vec<Name>,
    /// Removed at each start.
    #[serde(default)]
    pub discard: Vec<Name>,
    pub login: Option<LoginSpec>,
    #[serde(default)]
    pub edit: Vec<EditSpec>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LoginSpec {
    pub file: Name,
    /// All that is ever written back to the host.
    #[serde(default)]
    pub fields: Vec<Field>,
    /// Name the account, so a refresh leaves them as they are.
    #[serde(default)]
    pub identity: Vec<Field>,
    /// The rest of what a login that was made inside needs.
    #[serde(default)]
    pub details: Vec<Field>,
    /// The file holds a login if one of these is set. Without them, any of `fields` will do.
    #[serde(default)]
    pub proof: Vec<Field>,
}

/// A JSON or TOML file that is made anew from the host's at each start.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EditSpec {
    pub file: Name,
    /// Where the host has it, if not in the same directory.
    pub from: Option<Place>,
    /// A table with an entry for each project, of which only this project's is copied.
    pub per_project: Option<String>,
    /// Not copied from the host.
    #[serde(default)]
    pub drop: Vec<Field>,
    /// May hold a real key.
    #[serde(default)]
    pub keys: Vec<Field>,
    /// Carried over from the last run.
    #[serde(default)]
    pub keep: Vec<Field>,
    #[serde(default)]
    pub set: BTreeMap<Field, serde_json::Value>,
    /// Set too in a run that cannot have its own system-wide settings.
    #[serde(default)]
    pub set_without_namespaces: BTreeMap<Field, serde_json::Value>,
}

/// A path that begins with `/`, `~` or a variable; or several, separated by ` or `.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Place(pub String);

impl TryFrom<String> for Place {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_anchored = |path: &str| path.starts_with(['/', '$']) || path.starts_with("~/");
        (text.split(" or ").all(is_anchored).then_some(Self(text)))
            .ok_or("expected a path that begins with /, ~/ or a variable")
    }
}

/// A path within a state directory. In a list, its last part may hold one `*`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_plain = |part| matches!(part, Component::Normal(_));
        let is_valid = !text.is_empty() && Path::new(&text).components().all(is_plain);
        (is_valid.then(|| Self(text.trim_end_matches('/').to_owned())))
            .ok_or("expected a path within the state directory")
    }
}

impl AsRef<Path> for Name {
    fn as_ref(&self) -> &Path {
        self.0.as_ref()
    }
}

impl Name {
    /// What stands before and after the `*`, if there is one.
    fn wildcard(&self) -> Option<(&str, &str)> {
        self.as_ref().file_name()?.to_str()?.split_once('*')
    }

    pub fn is_pattern(&self) -> bool {
        self.wildcard().is_some()
    }

    /// The paths that it stands for, given a way to list a directory.
    pub fn expand<E>(
        &self,
        list: impl Fn(&Path) -> Result<Vec<OsString>, E>,
    ) -> Result<Vec<PathBuf>, E> {
        let path: &Path = self.as_ref();
        let (Some((before, after)), Some(parent)) = (self.wildcard(), path.parent()) else {
            return Ok(vec![path.to_owned()]);
        };
        let is_match = |name: &OsString| {
            (name.as_encoded_bytes().strip_prefix(before.as_bytes()))
                .is_some_and(|rest| rest.ends_with(after.as_bytes()))
        };
        let names = list(parent)?.into_iter().filter(is_match);
        Ok(names.map(|name| parent.join(name)).collect())
    }

    /// The same in a directory of the host's, and relative to it.
    pub fn expand_in(&self, host: &Path) -> Vec<PathBuf> {
        let Ok(paths) = self.expand::<Infallible>(|directory| {
            let entries = entries(&host.join(directory)).into_iter();
            Ok(entries
                .filter_map(|(path, _)| Some(path.file_name()?.to_owned()))
                .collect())
        });
        paths
    }
}

impl Spec {
    /// Adds what an extending profile says.
    pub fn extend(&mut self, more: Self) {
        self.commands.extend(more.commands);
        self.tested = more.tested.or(self.tested.take());
        self.install.extend(more.install);
        self.files.extend(more.files);
        self.login_hosts.extend(more.login_hosts);
        self.needless_hosts.extend(more.needless_hosts);
        self.callback.extend(more.callback);
        self.sandbox_arguments.extend(more.sandbox_arguments);
        self.keyring |= more.keyring;
        self.keys
            .retain(|old| more.keys.iter().all(|new| new.variable != old.variable));
        self.keys.extend(more.keys);
        self.providers = more.providers.or(self.providers.take());
        self.backends.extend(more.backends);
        self.variables.extend(more.variables);
        self.variables_in = more.variables_in.or(self.variables_in.take());
        self.env_file = more.env_file.or(self.env_file.take());
        self.ignored_files.extend(more.ignored_files);
        self.system.extend(more.system);
        for state in more.state {
            match self
                .state
                .iter_mut()
                .find(|old| old.usual_path() == state.usual_path())
            {
                Some(old) => old.extend(state),
                None => self.state.push(state),
            }
        }
    }
}

impl EditSpec {
    /// Where the host has the file, given its state directory.
    pub fn source(&self, home: &Path, state: &Path) -> PathBuf {
        let from = self.from.as_ref().and_then(|it| first_known(home, &it.0));
        from.unwrap_or_else(|| state.join(&self.file))
    }
}

impl StateSpec {
    /// Where it is when no variable moves it.
    pub fn usual_path(&self) -> &str {
        self.path.0.rsplit(" or ").next().unwrap_or_default()
    }

    fn extend(&mut self, more: Self) {
        self.variable = more.variable.or(self.variable.take());
        self.settings.extend(more.settings);
        self.shared.extend(more.shared);
        self.discard.extend(more.discard);
        self.login = more.login.or(self.login.take());
        self.edit
            .retain(|old| more.edit.iter().all(|new| new.file.0 != old.file.0));
        self.edit.extend(more.edit);
    }
}
