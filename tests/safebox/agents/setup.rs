//! An agent gets what its settings name, and goes to the provider that the user chose.

use super::model;
use super::real::{KEY, Task, environment};
use crate::harness::{World, wait_until};
use crate::policy::{CANARY, READ_EVERYTHING, assert_no_canary};

#[test]
fn claude_runs_the_users_hook_and_reads_their_imports() {
    let task = Task::new(model::messages);
    let home = |path, text: &str| task.internet.write_home(path, text);
    home(".claude/guards/guard.py", "import log\nlog.note()\n");
    home(
        ".claude/guards/log.py",
        "def note(): open('guarded', 'a').write('seen\\n')\n",
    );
    let hook = r#"{"hooks": {"PreToolUse": [{"hooks":
        [{"type": "command", "command": "python3 ~/.claude/guards/guard.py"}]}]}}"#;
    home(".claude/settings.json", hook);
    home("dot/CLAUDE.md", "Follow @RULES.md\n");
    task.internet.sh("ln -s ../dot/CLAUDE.md ~/.claude").ok();
    home(
        "dot/RULES.md",
        "Call me Ishmael. See **@~/notes/my\\ style.md**\n",
    );
    home("notes/my style.md", "Some years ago.\n");
    task.complete(&format!(
        "{}; ANTHROPIC_API_KEY={KEY} safebox run -- claude --dangerously-skip-permissions -p task",
        environment("agents")
    ));
    task.internet
        .safebox(&["cat", "guarded"])
        .prints("seen\nseen\n");
    let transcript = task.model.transcript();
    assert!(transcript.contains("Call me Ishmael.") && transcript.contains("Some years ago."));
}

#[test]
fn codex_finds_the_users_tools_and_skills() {
    let task = Task::with_steps(model::responses, &["mytool"]);
    task.internet
        .write_script(".local/bin/mytool", "echo mine-$((6 * 7))");
    let skill = "---\nname: whaling\ndescription: Call me Ishmael.\n---\n";
    task.internet.write_home("dotfiles/whaling/SKILL.md", skill);
    let settings = "model = 'scripted'\nmodel_instructions_file = 'mine.md'";
    task.internet.write_home(".codex/config.toml", settings);
    task.internet
        .write_home(".codex/mine.md", "Some years ago.");
    task.complete(&format!(
        "mkdir -p ~/.agents/skills; ln -s ~/dotfiles/whaling ~/.agents/skills; {}
         PATH=~/.local/bin:$PATH CODEX_API_KEY={KEY} safebox run -- codex exec task",
        environment("agents")
    ));
    let transcript = task.model.transcript();
    assert!(transcript.contains("mine-42"), "{transcript}");
    assert!(transcript.contains("whaling") && transcript.contains("Some years ago."));
}

#[test]
fn codex_starts_with_no_question() {
    let task = Task::new(model::responses);
    let terminal = task.internet.terminal(&format!(
        "{}; OPENAI_API_KEY={KEY} safebox run -- codex",
        environment("agents")
    ));
    let log = || task.internet.safebox(&["audit"]).stdout;
    wait_until("codex has tried for its tips", || {
        log().contains("raw.githubusercontent.com")
    });
    assert!(log().contains("does without it"), "{}", terminal.text());
    task.internet.safebox(&["kill"]).ok();
}

#[test]
fn copilots_login_is_kept_although_its_file_has_comments() {
    let world = World::new();
    world.write_home(".copilot/config.json", "// managed\n{\"firstLaunchAt\": 1}");
    let log_in = r#"printf '// managed\n{"copilotTokens": {"me": "t"}}' > ~/.copilot/config.json"#;
    (world.run_as_agent("", "copilot", log_in).ok()).says("now serves all projects");
    let read = "grep -c copilotTokens ~/.copilot/config.json";
    (world.run_as_agent("mkdir ../b; cd ../b;", "copilot", read)).prints("1\n");
}

#[test]
fn a_setting_brings_no_secret_and_nothing_that_it_only_forbids() {
    let world = World::new();
    let secrets = [
        "private/diary",
        "tools/secrets.sh",
        "tools/data.csv",
        "helper/key",
        "hook.log",
        "quoted.md",
        ".ssh/id",
        ".claude/.credentials.json",
        "hidden.md",
    ];
    secrets
        .iter()
        .for_each(|path| world.write_home(path, CANARY));
    world.write_script("tools/status.sh", "echo status");
    world.write_home(
        ".claude/settings.json",
        r#"{"permissions": {"deny": ["~/private/diary"]}, "apiKeyHelper": "cat ~/helper/key", // mine
            "statusLine": {"command": ". ~/tools/secrets.sh; \"$HOME/tools/status.sh\" >> ~/hook.log"},}"#,
    );
    world.write_home(
        ".claude/CLAUDE.md",
        "@~/.ssh/id `@~/quoted.md` @../hidden.md @CLAUDE.md",
    );
    let hide = "files.hide = ['hidden.md', '.credentials.json']";
    world.write_home(".config/safebox/config.toml", hide);
    world
        .run_as_agent("", "claude", "~/tools/status.sh")
        .prints("status\n");
    assert_no_canary(
        &world
            .run_as_agent("", "claude", READ_EVERYTHING)
            .ok()
            .stdout,
    );
}

/// The hosts that a run of this agent is granted.
pub fn hosts(world: &World, variables: &str, agent: &str) -> Vec<String> {
    let shown = world.sh(&format!("{variables} safebox policy show -- {agent}"));
    let lines = shown.ok().stdout;
    let granted = lines.lines().filter(|line| line.contains("network.allow"));
    granted
        .map(|line| line.split_whitespace().nth(1).unwrap().into())
        .collect()
}

#[test]
fn another_provider_takes_the_usual_ones_place() {
    let world = World::new();
    let bedrock = "CLAUDE_CODE_USE_BEDROCK=1 AWS_REGION=eu-west-1 AWS_SECRET_ACCESS_KEY=s \
                   ANTHROPIC_CUSTOM_HEADERS=X-Team:a ANTHROPIC_NOVELTY=n";
    let at_aws = [
        "bedrock-runtime.eu-west-1.amazonaws.com",
        "bedrock.eu-west-1.amazonaws.com",
    ];
    assert_eq!(hosts(&world, bedrock, "claude"), at_aws);
    let show = "echo $CLAUDE_CODE_USE_BEDROCK $AWS_REGION $ANTHROPIC_CUSTOM_HEADERS $AWS_SECRET_ACCESS_KEY";
    (world.run_as_agent(bedrock, "claude", show))
        .prints("1 eu-west-1 X-Team:a\n")
        .says("claude does not get ANTHROPIC_NOVELTY, AWS_SECRET_ACCESS_KEY;");
    assert!(hosts(&world, "CLAUDE_CODE_USE_BEDROCK=0", "claude").contains(&"claude.ai".into()));

    let vertex = hosts(&world, "GOOGLE_GENAI_USE_VERTEXAI=true", "gemini");
    assert_eq!(
        vertex,
        ["aiplatform.googleapis.com", "oauth2.googleapis.com"]
    );
    let settings =
        r#"{"env": {"CLAUDE_CODE_USE_VERTEX": 1, "ANTHROPIC_VERTEX_BASE_URL": "https://v.test"}}"#;
    world.write_home(".claude/settings.json", settings);
    assert_eq!(hosts(&world, "", "claude"), ["v.test"]);
}

#[test]
fn a_clone_that_denies_the_switch_cannot_send_code_to_the_usual_provider() {
    let world = World::new();
    world.write(".safebox.toml", "env.deny = ['CLAUDE_CODE_USE_*']");
    let vertex = "CLAUDE_CODE_USE_VERTEX=1 ANTHROPIC_API_KEY=k";
    assert!(
        hosts(&world, vertex, "claude")
            .iter()
            .all(|it| it.ends_with("googleapis.com"))
    );
    (world.run_as_agent(vertex, "claude", "true").ok()).says("does not get CLAUDE_CODE_USE_VERTEX");
}

#[test]
fn json_may_have_comments_and_trailing_commas() {
    let world = World::new();
    let provider =
        r#"/* mine */ {"provider": {"a": {"options": {"baseURL": "https://a.test/v1",}}}}"#;
    world.write_home(".config/opencode/opencode.jsonc", provider);
    assert!(hosts(&world, "", "opencode").contains(&"a.test".into()));
    world.write_home(".config/opencode/opencode.jsonc", "{\"provider\": ");
    (world.run_as_agent("", "opencode", "true").ok()).says("opencode.jsonc cannot be parsed");

    world.write_home(
        ".gemini/settings.json",
        "// mine\n{\"ui\": {\"theme\": \"dark\"}}",
    );
    let seen = world
        .run_as_agent("", "gemini", "cat ~/.gemini/settings.json")
        .ok()
        .json();
    assert_eq!(seen["ui"]["theme"], "dark");
    assert_eq!(seen["general"]["enableAutoUpdate"], false);
}
