//! The files in an agent's directories, and those that they name.

use serde_json::json;

use crate::harness::World;
use crate::policy::{CANARY, READ_EVERYTHING, assert_no_canary};

fn set_hooks(world: &World, commands: &[&str]) {
    let hooks: Vec<_> = commands.iter().map(|it| json!({"command": it})).collect();
    let settings = json!({"hooks": {"Stop": [{"hooks": hooks}]}});
    world.write_home(".claude/settings.json", &settings.to_string());
}

#[test]
fn secrets_among_an_agents_files_are_named_and_come_only_with_a_grant() {
    let world = World::new();
    let token = format!("curl -u ghp_{CANARY}aaaaaaaaaaaaaaaa");
    let password = format!("export DB_PASSWORD={CANARY}");
    let secrets = [
        (".claude/secrets.sh", CANARY),
        (".claude/deploy.sh", &token),
        (".claude/hooks/.env", CANARY),
        (".claude/hooks/backup.sh", &password),
        ("dot/skills/s/credentials.json", CANARY),
        (".agents/skills/s/.env", CANARY),
        ("t/backup.sh", &password),
        ("helper/get.sh", CANARY),
    ];
    for (path, text) in secrets {
        world.write_home(path, text);
    }
    world.sh("ln -s ../dot/skills ~/.claude").ok();
    world.write_home("dot/skills/s/SKILL.md", "export API_KEY=yours\n");
    world.write_home(".claude/hooks/block-secrets.sh", "GH_TOKEN=$(gh token)\n");
    world.write_home("t/h.sh", "MAX_TOKENS=4000\n");
    let settings = r#"{"apiKeyHelper": "~/helper/get.sh", "statusLine": {"command": "~/t/h.sh"}}"#;
    world.write_home(".claude/settings.json", settings);
    let harmless = "cd; cat .claude/skills/s/SKILL.md .claude/hooks/block-secrets.sh t/h.sh";
    world.run_as_agent("", "claude", harmless).ok();
    for (path, text) in secrets {
        let inside = path.replace("dot/", ".claude/");
        let granted =
            format!("safebox run -q --allow-read ~/{path} -- ~/bin/claude 'cat ~/{inside}'");
        (world.sh(&granted).prints(text)).never_says(&format!("~/{path},"));
        let seen = world.run_as_agent("", "claude", READ_EVERYTHING).ok();
        assert_no_canary(&seen.says(&format!("~/{path},")).stdout);
    }
}

#[test]
fn an_agents_own_settings_keep_their_tokens() {
    let world = World::new();
    let settings = r#"{"mcp": {"m": {"environment": {"T": "ghp_aaaaaaaaaaaaaaaaaaaaaaaaaa"}}}}"#;
    world.write_home(".config/opencode/opencode.json", settings);
    (world.run_as_agent("", "opencode", "cat ~/.config/opencode/*.json")).prints(settings);
}

#[test]
fn a_hook_gets_its_script_however_the_shell_is_led_to_it() {
    let world = World::new();
    let commands = [
        "bash -c 'sh ~/a/h.sh --x'",
        "sh \"${CLAUDE_CONFIG_DIR:-${HOME}/.claude}/bin/h.sh\"",
        "(cd ~/b && sh ./h.sh)",
        "sh ~/c/h.sh;true",
        "echo|sh ~/d/h.sh|cat",
        "python3 -B ~/.claude/hooks/h.py",
        "python3 -B ~/e/h.py",
    ];
    for directory in ["a", ".claude/bin", "b", "c", "d"] {
        world.write_home(&format!("{directory}/h.sh"), "echo ok");
    }
    for directory in ["dot", "other"] {
        world.write_home(&format!("{directory}/h.py"), "import helper");
        world.write_home(&format!("{directory}/helper.py"), "print('ok')");
    }
    let link = "cd; mkdir .claude/hooks e; ln -s ~/dot/h.py .claude/hooks; ln -s ~/other/h.py e";
    world.sh(link).ok();
    set_hooks(&world, &commands);
    for _ in 0..2 {
        (world.run_as_agent("", "claude", &commands.join("\n"))).prints(&"ok\n".repeat(7));
    }
}

#[test]
fn instructions_come_from_wherever_the_agent_takes_them() {
    let world = World::new();
    let authority = json!({"env": {"NODE_EXTRA_CA_CERTS": world.home.join("ca.pem")}});
    let opencode =
        r#"{"instructions": ["~/rules/*.md"], "agent": {"b": {"prompt": "{file:./p.txt}"}}}"#;
    for (agent, file, text, named) in [
        ("claude", ".claude/rules/sub/r.md", "@~/r.md", "r.md"),
        ("claude", ".claude/commands/c.md", "(@~/c.md#top)", "c.md"),
        (
            "claude",
            ".claude/settings.json",
            &authority.to_string(),
            "ca.pem",
        ),
        (
            "codex",
            ".codex/config.toml",
            "agents.r.config_file = './roles/r.toml'",
            ".codex/roles/r.toml",
        ),
        (
            "codex",
            ".codex/config.toml",
            "mcp_servers.m = { args = ['s.js'], cwd = '~/m' }",
            "m/s.js",
        ),
        (
            "gemini",
            ".gemini/settings.json",
            r#"{"context": {"fileName": ["A.md"]}}"#,
            ".gemini/A.md",
        ),
        (
            "opencode",
            ".config/opencode/opencode.json",
            opencode,
            "rules/a.md",
        ),
        (
            "opencode",
            ".config/opencode/opencode.json",
            opencode,
            ".config/opencode/p.txt",
        ),
    ] {
        world.write_home(file, text);
        world.write_home(named, named);
        (world.run_as_agent("", agent, &format!("cat ~/{named}"))).prints(named);
    }
}
