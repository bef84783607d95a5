//! A run cannot move the host, or other projects, to another account.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use crate::harness::World;

const CLAUDE: &str = ".claude/.credentials.json";
const CODEX: &str = ".codex/auth.json";
const STATE: &str = "~/.local/state/safebox/agents";
const KEY: &str = "ANTHROPIC_API_KEY=dummy";

fn log_in(token: &str) -> String {
    let login =
        json!({"claudeAiOauth": {"accessToken": token, "scopes": ["a"]}, "helper": "planted"});
    format!("echo '{login}' > ~/{CLAUDE}")
}

fn codex_login(account: &str, subject: &str, token: &str) -> Value {
    let claims = URL_SAFE_NO_PAD.encode(json!({"sub": subject, "jti": token}).to_string());
    json!({"tokens": {"account_id": account, "id_token": format!("e30.{claims}.x"), "refresh_token": token}})
}

#[test]
fn a_run_with_a_key_leaves_no_login() {
    let world = World::new();
    world.mkdir("../other");
    world
        .run_as_agent(KEY, "claude", &log_in("planted"))
        .ok()
        .says("was not written");
    for before in ["cd ../other;", "", KEY] {
        world
            .run_as_agent(before, "claude", &format!("test ! -e ~/{CLAUDE}"))
            .ok();
    }
    let file = "~/.aider/oauth-keys.env";
    world
        .run_as_agent(KEY, "aider", &format!("echo A=b > {file}"))
        .ok();
    world
        .run_as_agent("", "aider", &format!("test ! -e {file}"))
        .ok();
}

#[test]
fn a_login_made_inside_keeps_named_fields_and_displaces_no_key() {
    let world = World::new();
    world.mkdir("../other");
    world
        .run_as_agent("", "claude", &log_in("first"))
        .ok()
        .says("serves all projects");
    let keyed = format!("test ! -e ~/{CLAUDE} -a -n \"$ANTHROPIC_API_KEY\"");
    world.run_as_agent(KEY, "claude", &keyed).ok();
    let read = format!("cat ~/{CLAUDE}");
    assert_eq!(
        world
            .run_as_agent("cd ../other;", "claude", &read)
            .ok()
            .json(),
        json!({"claudeAiOauth": {"accessToken": "first", "scopes": ["a"]}})
    );
    world
        .run_as_agent("cd ../other;", "claude", &log_in("second"))
        .ok();
    world
        .run_as_agent("", "claude", &format!("grep second ~/{CLAUDE}"))
        .ok();
}

#[test]
fn a_host_file_without_a_login_does_not_erase_one_made_inside() {
    for host in ["", "{}", r#"{"mcpOAuth": {"a": {"accessToken": "mcp"}}}"#] {
        let world = World::new();
        world.write_home(CLAUDE, host);
        world.run_as_agent("", "claude", &log_in("mine")).ok();
        let seen = world
            .run_as_agent(
                "",
                "claude",
                &format!("grep mine ~/{CLAUDE} && cat ~/{CLAUDE}"),
            )
            .ok();
        assert_eq!(seen.stdout.contains("mcp"), host.contains("mcp"));
        assert_eq!(world.read_home(CLAUDE), host);
    }
}

#[test]
fn another_accounts_tokens_are_not_written_back() {
    let world = World::new();
    let mine = codex_login("mine", "me", "first").to_string();
    world.write_home(CODEX, &mine);
    let mut opaque = codex_login("mine", "me", "second");
    opaque["tokens"]["id_token"] = json!("opaque");
    for login in [
        codex_login("theirs", "me", "second"),
        codex_login("mine", "them", "second"),
        opaque,
    ] {
        world
            .run_as_agent("", "codex", &format!("echo '{login}' > ~/{CODEX}"))
            .ok()
            .says("another account's");
        assert_eq!(world.read_home(CODEX), mine);
    }
}

#[test]
fn a_write_back_is_told_audited_and_can_be_undone() {
    let world = World::new();
    let first = codex_login("mine", "me", "first").to_string();
    world.write_home(CODEX, &first);
    let refreshed = codex_login("mine", "me", "second");
    world
        .run_as_agent("", "codex", &format!("echo '{refreshed}' > ~/{CODEX}"))
        .ok()
        .says("the old file is");
    assert_eq!(world.sh(&format!("cat ~/{CODEX}")).json(), refreshed);
    world
        .sh(&format!("cat {STATE}/codex/replaced/codex/*"))
        .ok()
        .prints(&first);
    world
        .sh("safebox audit | grep 'auth.json: written back'")
        .ok();
}

#[test]
fn a_refresh_need_not_repeat_every_field() {
    let world = World::new();
    let host = json!({"claudeAiOauth": {"accessToken": "a", "refreshToken": "r", "expiresAt": 1}});
    world.write_home(CLAUDE, &host.to_string());
    let partial = json!({"claudeAiOauth": {"accessToken": "b", "expiresAt": null}});
    world
        .run_as_agent("", "claude", &format!("echo '{partial}' > ~/{CLAUDE}"))
        .ok();
    assert_eq!(
        world.sh(&format!("cat ~/{CLAUDE}")).json(),
        json!({"claudeAiOauth": {"accessToken": "b", "refreshToken": "r", "expiresAt": 1}})
    );
}

fn allows(world: &World, before: &str, agent: &str, host: &str) -> bool {
    let explain = format!("{before} safebox policy explain {host} -- {agent}");
    world.sh(&explain).ok().stdout.contains("allowed")
}

#[test]
fn a_protected_key_leaves_no_host_that_takes_other_credentials() {
    let world = World::new();
    for (agent, key, api, login) in [
        ("claude", "ANTHROPIC", "api.anthropic.com", "claude.ai"),
        ("codex", "OPENAI", "api.openai.com", "chatgpt.com"),
    ] {
        let hosts = |before: &str| [api, login].map(|host| allows(&world, before, agent, host));
        assert_eq!(hosts(""), [true, true]);
        assert_eq!(hosts(&format!("{key}_API_KEY=k")), [true, false]);
        assert_eq!(
            hosts(&format!(
                "{key}_API_KEY=k {key}_BASE_URL=https://llm.example"
            )),
            [false, false]
        );
    }
}

#[test]
fn a_denied_key_grants_no_host() {
    let world = World::new();
    let custom = format!("{KEY} ANTHROPIC_BASE_URL=https://llm.example");
    let cases = [
        (KEY, "claude", "api.anthropic.com"),
        (KEY, "aider", "api.anthropic.com"),
        (&custom, "claude", "llm.example"),
    ];
    let allowed = || cases.map(|(before, agent, host)| allows(&world, before, agent, host));
    assert_eq!(allowed(), [true; 3]);
    world.write(".safebox.toml", "env.deny = ['ANTHROPIC_API_KEY']");
    assert_eq!(allowed(), [false; 3]);
    assert!(!allows(&world, KEY, "claude", "claude.ai"));
}
