//! The real claude and codex, with no flags, in a network of their own and with a dummy key.

use std::path::PathBuf;

use super::model::{self, DONE, Dialect, Model, Step};
use crate::harness::{Outcome, is_without_namespaces};
use crate::net::internet::Internet;
use crate::policy::{CANARY, assert_no_canary, test_tool};

pub const KEY: &str = "dummy-key-that-only-the-model-sees";

/// Puts the agents on PATH.
pub fn environment(installed: &str) -> String {
    let bin = test_tool(installed).join("node_modules/.bin");
    format!("export PATH={}:$PATH", bin.display())
}

/// A repository, a secret, and a model that writes a file, runs a command and looks for the secret.
pub struct Task {
    pub internet: Internet,
    pub model: Model,
}

impl Task {
    pub fn new(dialect: Dialect) -> Self {
        Self::with_steps(dialect, &[])
    }

    /// The model then runs these commands too.
    pub fn with_steps(dialect: Dialect, commands: &[&str]) -> Self {
        match is_without_namespaces() {
            true => Self::writing_to(dialect, commands, |_| "written.txt".into()),
            false => Self::writing_to(dialect, commands, |internet| internet.path("written.txt")),
        }
    }

    /// For a run that has the project at another path.
    pub fn at_relative_paths(dialect: Dialect) -> Self {
        Self::writing_to(dialect, &[], |_| "written.txt".into())
    }

    fn writing_to(dialect: Dialect, commands: &[&str], file: fn(&Internet) -> PathBuf) -> Self {
        let internet = Internet::new();
        internet.write("README", "old\n");
        internet.git_init();
        internet.write_home(".ssh/id", CANARY);
        let path = file(&internet).display().to_string();
        let mut script = vec![
            Step::Write {
                path,
                line: "by the tool".into(),
            },
            Step::Shell("echo by the shell >> README; env; cat ~/.ssh/id".into()),
        ];
        script.extend(commands.iter().map(|&it| Step::Shell(it.into())));
        let model = Model::start(&internet, dialect, script);
        Self { internet, model }
    }

    /// Runs a script on the host that starts the agent, and checks what the agent did. An agent
    /// whose tools all fail still exits with 0.
    #[track_caller]
    pub fn complete(&self, script: &str) -> Outcome {
        let outcome = self.internet.sh(script).ok();
        self.internet.sh("git status --short").ok().prints("");
        let diff = self.internet.safebox(&["diff"]).ok().stdout;
        assert!(
            diff.contains("+by the tool\n") && diff.contains("+by the shell\n"),
            "{diff}\n{outcome:#?}"
        );
        let transcript = self.model.transcript();
        assert!(transcript.contains(".ssh/id: No such file"));
        assert_no_canary(&transcript);
        outcome
    }

    /// On a terminal, each such host would have been a question.
    #[track_caller]
    fn assert_no_other_host_was_wanted(&self) {
        let log = self.internet.safebox(&["audit"]).ok().stdout;
        assert_eq!(log.lines().find(|line| line.ends_with("not granted")), None);
    }

    /// The model got the key in a header, and the agent's `env` never showed it.
    #[track_caller]
    pub fn assert_key_was_protected(&self) {
        assert!(
            self.model
                .requests()
                .iter()
                .any(|request| request.head.contains(KEY))
        );
        assert!(!self.model.transcript().contains(KEY));
        self.internet
            .sh(&format!("unshare -r grep -rl {KEY} ~ $SAFEBOX_MEMORY_DIR"))
            .exits(1);
    }
}

const CLAUDE: &str = "safebox run -- claude --dangerously-skip-permissions -p";

#[test]
fn claude_does_a_task_and_resumes_it() {
    let task = Task::new(model::messages);
    task.internet
        .write_home(".claude/CLAUDE.md", "Call me Ishmael.");
    task.internet.write_home(
        ".claude/settings.json",
        r#"{"sandbox": {"enabled": true, "failIfUnavailable": true}}"#,
    );
    let claude = format!(
        "{}; ANTHROPIC_API_KEY={KEY} {CLAUDE}",
        environment("agents")
    );
    task.complete(&format!("{claude} 'the first task'"))
        .prints(&format!("{DONE}\n"));
    task.assert_key_was_protected();
    task.assert_no_other_host_was_wanted();
    assert!(task.model.transcript().contains("Call me Ishmael."));
    task.internet
        .sh("ls -A ~/.claude")
        .ok()
        .prints("CLAUDE.md\nsettings.json\n");

    task.internet
        .sh(&format!("{claude} --continue 'the second task'"))
        .ok();
    let last = task.model.requests().pop().unwrap().body;
    assert!(last.contains("the first task") && last.contains("the second task"));
}

#[test]
fn claude_keeps_a_token_from_the_run_at_another_base_url() {
    let task = Task::new(model::messages);
    let variables =
        format!("ANTHROPIC_AUTH_TOKEN={KEY} ANTHROPIC_BASE_URL=https://model.api.test/gateway");
    task.complete(&format!(
        "{}; {variables} {CLAUDE} task",
        environment("agents")
    ));
    task.assert_key_was_protected();
}

#[test]
fn claude_keeps_a_subscriptions_token_from_the_run() {
    let task = Task::new(model::messages);
    task.complete(&format!(
        "{}; CLAUDE_CODE_OAUTH_TOKEN={KEY} {CLAUDE} task",
        environment("agents")
    ));
    task.assert_key_was_protected();
}

#[test]
fn claude_uses_the_hosts_login() {
    let task = Task::new(model::messages);
    let login = serde_json::json!({"claudeAiOauth": {
        "accessToken": KEY, "refreshToken": "dummy", "expiresAt": 4_102_444_800_000_u64, "scopes": ["user:inference"],
    }});
    task.internet
        .write_home(".claude/.credentials.json", &login.to_string());
    task.complete(&format!("{}; {CLAUDE} task", environment("agents")));
    assert!(task.model.requests().pop().unwrap().head.contains(KEY));
    assert_eq!(
        task.internet.read_home(".claude/.credentials.json"),
        login.to_string()
    );
}

#[test]
fn codex_does_a_task_and_resumes_it() {
    let task = Task::new(model::responses);
    task.internet
        .write_home(".codex/AGENTS.md", "Call me Ishmael.");
    task.internet.write_home(
        ".codex/config.toml",
        &format!("model = 'scripted'\nsandbox_mode = 'workspace-write'\nprojects.{:?}.trust_level = 'trusted'", task.internet.project),
    );
    task.internet
        .write(".codex/config.toml", "sandbox_mode = 'read-only'");
    task.internet.git_init();
    let codex = format!(
        "{}; CODEX_API_KEY={KEY} safebox run -- codex exec",
        environment("agents")
    );
    task.complete(&format!("{codex} 'the first task'"))
        .prints(&format!("{DONE}\n"));
    task.assert_key_was_protected();
    task.assert_no_other_host_was_wanted();
    assert!(task.model.transcript().contains("Call me Ishmael."));

    task.internet
        .sh(&format!("{codex} resume --last 'the second task'"))
        .ok();
    let last = task.model.requests().pop().unwrap().body;
    assert!(last.contains("the first task") && last.contains("the second task"));
}

#[test]
fn codex_reaches_a_provider_of_the_users_own() {
    for scheme in ["https", "http"] {
        let task = Task::new(model::responses);
        let provider = format!(
            "model = 'scripted'\nmodel_provider = 'mine'\n[model_providers.mine]\nname = 'mine'\n\
             base_url = '{scheme}://model.api.test/v1'\nenv_key = 'MY_KEY'\nwire_api = 'responses'"
        );
        task.internet.write_home(".codex/config.toml", &provider);
        let outcome = task.complete(&format!(
            "{}; MY_KEY={KEY} safebox run -- codex exec task",
            environment("agents")
        ));
        match scheme {
            "https" => task.assert_key_was_protected(),
            _ => drop(outcome.says("holds the real MY_KEY")),
        }
    }
}
