//! Resolving rules into a policy. This is on the start-up path of every run.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::setting::{hidden_as_in_gitignore, hide_patterns};
use super::sources::{self, Gathered, Overrides};
use super::tools::{SshAgent, search_path};
use super::view::{Mode, View, system};
use super::{
    Access, Carried, ExecRules, Features, FileGrant, Limits, Origin, Policy, Questions, Rule,
    Setting, environment, profiles, tools,
};
use crate::common::dirs::Dirs;
use crate::common::error::{Error, Result};
use crate::common::report::Reporter;
use crate::common::text::{quote, show};
use crate::wire::rules::Rules;

/// `project` and `cwd` have no symlink in them.
pub fn load(
    overrides: &Overrides,
    mut command: Vec<OsString>,
    carried: &Carried,
    project: &Path,
    cwd: &Path,
    dirs: &Dirs,
    reporter: &dyn Reporter,
) -> Result<Policy> {
    let mut view = View::new(dirs, project);
    view.stage_project()?;
    let repository = tools::find_repository(&mut view);
    let (mut rules, spec) = profile(overrides, &command, &view)?;
    let profile_length = rules.len();
    let Gathered {
        rules: theirs,
        withheld,
    } = sources::gather(overrides, cwd, &mut view, reporter)?;
    rules.extend(carried.rules(&theirs, &mut view, reporter));
    rules.extend(theirs);
    rules.extend(hidden_as_in_gitignore(&rules, project));
    view.hide = (hide_patterns(&rules).into_iter())
        .map(|(pattern, _)| pattern.clone())
        .collect();

    // What the user asked for goes first, so that no default takes its place.
    grant_paths(&mut view, &rules, reporter)?;
    system::offer(&mut view);
    let ssh_agent = SshAgent::grant(&mut view, &rules)?;
    if ssh_agent.is_some() {
        rules.extend(SshAgent::hosts(&rules));
    }
    let of_repository = (repository.as_ref())
        .and_then(|top| tools::offer_repository(&mut view, top, reporter))
        .unwrap_or_default();
    let attempt = carried.attempt.as_ref().map(|attempt| &*attempt.name);
    let mut agent =
        spec.map(|(name, spec)| profiles::AgentPlan::new(name, spec, attempt, &rules, &mut view));
    if let Some(agent) = &mut agent {
        let derived = agent.rules(&command, &rules, &mut view, reporter)?;
        rules.splice(profile_length..profile_length, derived);
    }
    let git = tools::offer_git_settings(&mut view, &of_repository, ssh_agent.as_ref());
    let mut tools = tools::offer_toolchains(
        &mut view,
        &carried.layered,
        agent.as_ref().map(|it| it.name()),
    )?;
    tools.variables.extend(git.variables);
    (tools.variables).extend(ssh_agent.iter().flat_map(SshAgent::variables));
    let features = Features::of(&rules);
    tools.variables.extend(features.variables());
    if repository.as_ref().is_some_and(|top| top != project) {
        // The project is a mount, and git stops looking for its directory at one.
        (tools.variables).push(("GIT_DISCOVERY_ACROSS_FILESYSTEM", "1".into()));
    }
    let pwd = system::offer_spelling_of(&mut view, cwd);
    let (pwd, defaults) = (pwd.as_deref(), std::mem::take(&mut tools.variables));
    let mut env = environment::compose(
        &rules,
        &dirs.home,
        pwd.unwrap_or(cwd),
        &tools.passed,
        defaults,
    );
    if let Some(agent) = &agent {
        agent.tell_of_dropped(&env, &rules, reporter);
    }
    let mut unset = OsString::new();
    let search_path = env.iter_mut().find(|(name, _)| name == "PATH");
    let search_path = search_path.map_or(&mut unset, |(_, value)| value);
    let program = command.first().map(OsString::as_os_str);
    tools::offer_programs(&mut view, search_path, program, cwd);
    for (path, stored) in &carried.saved {
        match view.hides_part_of_saved(path, stored) {
            true => reporter.note(format!(
                "{} is not put back, since it has a file that this run hides; it is saved in {}",
                show(path),
                show(stored)
            )),
            false => view.offer_saved(path, stored),
        }
    }
    let of_runs = places_of_runs(carried, &mut view);
    *search_path = search_path::arrange(search_path, &tools.last_on_path, &of_runs);
    *search_path = features.search_path(search_path);
    search_path::keep_in_login_shells(&mut view, search_path);
    if let Some(program) = command.first_mut() {
        search_path::pin_command(&mut view, program, search_path, agent.is_some(), &of_runs)?;
    }

    rules.extend(tools::offer_libraries(&mut view, &tools.searched, &env));
    view.tell_of_left_out(reporter);

    let patterns = hide_patterns(&rules);
    let hidden = view.find_hidden(&patterns)?;
    if let Some(top) = &repository {
        tools::warn_of_tracked(top, &hidden, reporter);
    }
    let untrusted = view.resolver.untrusted().to_vec();
    let authorities = std::mem::take(&mut view.authorities);
    let (files, secrets) = view.finish(&hidden, &patterns)?;
    warn_of_covers(&files, reporter);
    let mut policy = Policy {
        project: project.to_owned(),
        cwd: cwd.to_owned(),
        home: dirs.home.clone(),
        command,
        env,
        files,
        network: Rules {
            authorities,
            needless: (agent.iter().flat_map(|it| &it.spec.needless_hosts))
                .flat_map(|host| host.parse())
                .collect(),
            ..Rules::default()
        },
        exec: ExecRules::default(),
        limits: Limits::default(),
        as_root: false,
        features,
        isolation: super::Isolation::Namespaces,
        questions: if reporter.can_take_screen() {
            Questions::Ask
        } else {
            Questions::Off
        },
        store: None,
        follow: None,
        clipboard: false,
        on_hangup: super::OnHangup::End,
        steps: true,
        audit: true,
        rules: Vec::new(),
        dirs: dirs.clone(),
        secrets,
        hidden,
        untrusted,
        withheld,
        agent,
        scratch: tools.scratch,
        drops_signatures: git.drops_signatures,
    };
    rules.iter().for_each(|rule| policy.apply(&rule.setting));
    policy.rules = rules;
    if reporter.is_silent() && policy.questions == Questions::Ask {
        policy.questions = Questions::Off;
    }
    Ok(policy)
}

/// The places of the view that hold nothing but what runs put there.
fn places_of_runs<'c>(carried: &'c Carried, view: &mut View) -> Vec<&'c Path> {
    let saved = carried.saved.iter().map(|(path, _)| path);
    (carried.layered.iter().chain(saved))
        .filter(|place| view.resolver.find(place).is_none())
        .map(PathBuf::as_path)
        .collect()
}

/// The rules of the command's profile, and its name and `[agent]` section.
type Chosen = (Vec<Rule>, Option<(String, super::agent_spec::Spec)>);

fn profile(overrides: &Overrides, command: &[OsString], view: &View) -> Result<Chosen> {
    let profile = match (overrides.profile.as_deref(), command.first()) {
        (Some("none"), _) | (None, None) => None,
        (Some(name), _) => Some(profiles::Profile::named(name, view.dirs, view.project)?),
        (None, Some(program)) => profiles::Profile::for_command(program, view.dirs, view.project)?,
    };
    Ok(profile.map_or_else(Chosen::default, |it| (it.rules, Some((it.name, it.spec)))))
}

fn grant_paths(view: &mut View, rules: &[Rule], reporter: &dyn Reporter) -> Result<()> {
    for rule in rules {
        if let Setting::Path(Mode::Stage | Mode::Write, path) | Setting::State { host: path, .. } =
            &rule.setting
        {
            view.expect_writes(path);
        }
    }
    let mut read_only = Vec::new();
    for Rule { setting, origin } in rules {
        let outcome = match setting {
            Setting::State { host, inside } => view.grant_state(host, inside, origin),
            Setting::Path(mode, path) => match view.grant(*mode, path, origin) {
                Ok(None) => report_missing(path, origin, reporter),
                Ok(Some(path)) => {
                    settle_tie(
                        &mut read_only,
                        (path, origin),
                        *mode,
                        view.project,
                        reporter,
                    );
                    Ok(())
                }
                Err(error) => Err(error),
            },
            _ => Ok(()),
        };
        outcome.map_err(|error| match origin {
            Origin::Flag(_) => error,
            _ => error.hint(format!("the rule is from {origin}")),
        })?;
    }
    match rules
        .iter()
        .rfind(|rule| matches!(rule.setting, Setting::Gpu(_)))
    {
        Some(Rule {
            setting: Setting::Gpu(true),
            origin,
        }) => tools::grant_gpus(view, origin, reporter),
        _ => Ok(()),
    }
}

/// Warns where a path that was to be read-only is writable after all. A stronger source may
/// override a weaker in silence, and so may the project a rule that serves many projects.
fn settle_tie<'a>(
    read_only: &mut Vec<(PathBuf, &'a Origin)>,
    (path, origin): (PathBuf, &'a Origin),
    mode: Mode,
    project: &Path,
    reporter: &dyn Reporter,
) {
    let warn = |loser: &Origin, why: String| {
        reporter.warn(format!(
            "{loser} does not make {} read-only: {why}",
            show(&path)
        ));
    };
    let is_same_source = |other: &Origin| match (origin, other) {
        (Origin::Line { file, .. }, Origin::Line { file: other, .. }) => file == other,
        (origin, other) => matches!((origin, other), (Origin::Flag(_), Origin::Flag(_))),
    };
    match (mode, origin) {
        (Mode::Read, _) if path != project => read_only.push((path, origin)),
        (Mode::Read, Origin::Line { file, .. }) if !file.starts_with(project) => {}
        (Mode::Read, Origin::Line { .. } | Origin::Flag(_)) => {
            warn(origin, "it is the project, which is always staged".into())
        }
        (Mode::Stage | Mode::Write | Mode::Cache, _) => {
            let ties = read_only.extract_if(.., |(read, _)| *read == path);
            for (_, loser) in ties.filter(|(_, loser)| is_same_source(loser)) {
                warn(loser, format!("{origin} grants it too, and wins"));
            }
        }
        _ => {}
    }
}

/// Where writes go to the host, a hidden path is only covered by a mount, and the kernel drops a
/// mount whose file the host replaces.
fn warn_of_covers(files: &[FileGrant], reporter: &dyn Reporter) {
    for grant in files {
        if let (Access::Write { host }, [first, ..]) = (&grant.access, &*grant.hidden) {
            reporter.warn(format!(
                "{} stays hidden only until the host replaces it, as editors do on saving",
                show(host.join(first))
            ));
            reporter.hint(format!(
                "`--allow {}` stages that directory instead, where the file stays hidden",
                quote(host)
            ));
        }
    }
}

/// A file's rules serve many machines and outlive directories, so only a flag must be met.
fn report_missing(path: &Path, origin: &Origin, reporter: &dyn Reporter) -> Result<()> {
    match origin {
        Origin::Flag(flag) => {
            return Err(
                Error::new(format!("cannot grant {}: it does not exist", show(path))).hint(
                    format!("check the path given to {flag}, or create it first"),
                ),
            );
        }
        Origin::Line { .. } => reporter.warn(format!(
            "{origin}: {} does not exist, so it is not granted",
            show(path)
        )),
        _ => {}
    }
    Ok(())
}

impl Policy {
    fn apply(&mut self, setting: &Setting) {
        let network = &mut self.network;
        match setting {
            Setting::AllowHost(rule) => network.allow.push(rule.clone()),
            Setting::DenyHost(rule) => network.deny.push(rule.clone()),
            Setting::AllowNet(on) => network.allow_net = *on,
            Setting::Backend(backend) => network.backend = Some(*backend),
            Setting::AllowLocal(port) if !network.local.contains(port) => network.local.push(*port),
            Setting::Publish(ports) if !network.publish.contains(ports) => {
                network.publish.push(*ports)
            }
            Setting::Secret(secret) if !network.secrets.contains(secret) => {
                network.secrets.push(secret.clone())
            }
            Setting::Http(rule) => network.http.push(rule.clone()),
            Setting::DenyExec(program) => self.exec.deny.push(program.clone()),
            Setting::AskExec(words) => self.exec.ask.push(words.clone()),
            Setting::AllowExec(words) => self.exec.allow.push(words.clone()),
            Setting::Memory(bytes) => self.limits.memory = Some(*bytes),
            Setting::Pids(count) => self.limits.pids = Some(*count),
            Setting::Cpus(count) => self.limits.cpus = Some(*count),
            Setting::Timeout(time) => self.limits.timeout = Some(*time),
            Setting::Store(kind) => self.store = Some(*kind),
            Setting::Isolation(kind) => self.isolation = *kind,
            Setting::Questions(questions) => self.questions = *questions,
            Setting::Clipboard(on) => self.clipboard = *on,
            Setting::OnHangup(action) => self.on_hangup = *action,
            Setting::Follow(on) => self.follow = Some(*on),
            Setting::Steps(on) => self.steps = *on,
            Setting::Root(on) => self.as_root = *on,
            Setting::Audit(on) => self.audit = *on,
            _ => {}
        }
    }
}
