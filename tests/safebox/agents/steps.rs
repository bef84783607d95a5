//! The real agents give each tool call a step, through their hooks.

use super::model::{self, Dialect};
use super::real::{KEY, Task, environment};

/// Steps 1 and 2 are the task's own.
const COMMANDS: [&str; 4] = [
    "mkdir src; for n in $(seq 12); do echo $n > src/$n; done",
    "rm -r src README",
    "safebox rewind 3",
    "echo found-$(cat src/12)",
];

fn rewinds_past_its_own_deletion(dialect: Dialect, command: &str) {
    let task = Task::with_steps(dialect, &COMMANDS);
    (task.internet).write_home(".codex/config.toml", "model = 'scripted'");
    let hook = r#"[{"hooks": [{"type": "command", "command": "! grep -q found- || echo fired > own-hook"}]}]"#;
    for file in [".claude/settings.json", ".codex/hooks.json"] {
        (task.internet).write_home(file, &format!(r#"{{"hooks": {{"PreToolUse": {hook}}}}}"#));
    }
    task.complete(&format!("{}; {command} 'the task'", environment("agents")));
    let log = task.internet.safebox(&["log"]).ok().stdout;
    let transcript = task.model.transcript();
    for line in [": rm -r src README", "rewind to step 3", "prompt  the task"] {
        assert!(log.contains(line), "{log}");
    }
    // The user's own hooks fire beside those of the profile.
    (task.internet.safebox(&["cat", "own-hook"])).prints("fired\n");
    for told in ["That deleted 13 files", "found-12"] {
        assert!(transcript.contains(told), "{told}\n{log}");
    }
}

#[test]
fn claude_rewinds_past_its_own_deletion() {
    let claude = "safebox run -- claude --dangerously-skip-permissions -p";
    rewinds_past_its_own_deletion(
        model::messages,
        &format!("ANTHROPIC_API_KEY={KEY} {claude}"),
    );
}

#[test]
fn codex_rewinds_past_its_own_deletion() {
    let codex =
        format!("CODEX_API_KEY={KEY} safebox run -- codex exec --dangerously-bypass-hook-trust");
    rewinds_past_its_own_deletion(model::responses, &codex);
}
