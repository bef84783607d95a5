//! The real claude, in a run that asks questions.

use serde_json::json;

use super::model::{self, DONE, Model, Step};
use super::real::{KEY, Task, environment};
use crate::ask::answer;
use crate::harness::{OWN_FUSE_NODE, is_root};
use crate::net::internet::Internet;

/// Gives the user a gate, and things beside the project for it to stand over.
fn allow_questions(internet: &Internet) {
    if is_root() {
        internet.administer(OWN_FUSE_NODE);
    }
    for path in [
        "notes/todo",
        "CLAUDE.md",
        "package.json",
        "src/other/README",
        "../CLAUDE.md",
    ] {
        internet.write_home(path, "milk\n");
    }
}

fn claude(arguments: &str) -> String {
    format!(
        "{}; ANTHROPIC_API_KEY={KEY} safebox run --ask -- claude --dangerously-skip-permissions {arguments}",
        environment("agents")
    )
}

fn questions_asked(internet: &Internet) -> Vec<String> {
    let log = internet.safebox(&["audit"]).ok().stdout;
    log.lines()
        .filter(|line| line.contains("  asked  "))
        .map(str::to_owned)
        .collect()
}

#[test]
fn claude_finishes_after_being_granted_a_file_and_a_host() {
    let internet = Internet::new();
    allow_questions(&internet);
    let script = [
        "cat ~/notes/todo > todo",
        "curl -fsS -o /dev/null -w '%{http_code}' http://other.test/ > fetched",
    ];
    let _model = Model::start(
        &internet,
        model::messages,
        script.map(|line| Step::Shell(line.into())).into(),
    );
    std::thread::scope(|scope| {
        let run = scope.spawn(|| internet.sh(&claude("-p task")));
        answer(&internet, "read", "/notes/todo", &["run"]);
        answer(&internet, "connect", "other.test:80", &["run"]);
        run.join().unwrap().ok().prints(&format!("{DONE}\n"));
    });
    internet
        .sh("safebox cat todo; safebox cat fetched")
        .ok()
        .prints("milk\n200");
    assert_eq!(questions_asked(&internet).len(), 2);
}

#[test]
fn a_routine_task_asks_nothing() {
    let task = Task::new(model::messages);
    allow_questions(&task.internet);
    task.complete(&claude("-p task"));
    assert_eq!(questions_asked(&task.internet), [""; 0]);
}

#[test]
fn on_a_terminal_neither_safebox_nor_claude_asks_anything() {
    let Task {
        internet,
        model: _model,
    } = Task::new(model::messages);
    allow_questions(&internet);
    let project = internet.project.to_str().unwrap();
    let used_before = json!({"hasCompletedOnboarding": true, "projects": {project: {"hasTrustDialogAccepted": true}}});
    internet.write_home(".claude.json", &used_before.to_string());
    internet.write_home(
        ".claude/settings.json",
        r#"{"skipDangerousModePermissionPrompt": true}"#,
    );
    let mut terminal = internet.terminal(&claude("task"));
    terminal.wait_for_screen("the task ends or stops", |screen| {
        screen.contains(DONE) || !questions_asked(&internet).is_empty()
    });
    assert_eq!(questions_asked(&internet), [""; 0]);
    internet.safebox(&["kill"]).ok();
    terminal.finish();
    internet
        .safebox(&["cat", "written.txt"])
        .ok()
        .prints("by the tool\n");
    assert_eq!(questions_asked(&internet), [""; 0]);
}
