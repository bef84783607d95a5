//! Providers and variables that an agent's files choose.

use super::setup::hosts;
use crate::harness::World;

#[test]
fn geminis_files_choose_its_provider() {
    let world = World::new();
    let has = |variables, host: &str| hosts(&world, variables, "gemini").contains(&host.into());
    let base_url = "export GOOGLE_GEMINI_BASE_URL=\"https://a.test\" # mine";
    world.write_home(".gemini/.env", base_url);
    assert!(has("", "a.test") && !has("", "generativelanguage.googleapis.com"));
    assert!(!has("GOOGLE_GEMINI_BASE_URL=https://b.test", "a.test"));

    let vertex = [
        "eu-aiplatform.googleapis.com",
        "aiplatform.googleapis.com",
        "oauth2.googleapis.com",
    ];
    let switch = "GOOGLE_GENAI_USE_VERTEXAI=true\nGOOGLE_CLOUD_LOCATION=eu";
    world.write_home(".gemini/.env", switch);
    assert_eq!(hosts(&world, "", "gemini"), vertex);
    world.write_home(".gemini/.env", "");
    let selected = r#"{"security": {"auth": {"selectedType": "vertex-ai"}}}"#;
    world.write_home(".gemini/settings.json", selected);
    assert_eq!(hosts(&world, "GOOGLE_CLOUD_LOCATION=eu", "gemini"), vertex);
}

#[test]
fn only_the_users_own_base_url_takes_the_providers_place() {
    let world = World::new();
    let has = |variables, host: &str| hosts(&world, variables, "claude").contains(&host.into());
    let settings = r#"{"env": {"ANTHROPIC_BASE_URL": "https://a.test"}, "apiKeyHelper": "get"}"#;
    world.write(".claude/settings.local.json", settings);
    assert!(!has("", "a.test"));
    (world.run_as_agent("", "claude", "true").ok()).says("settings.local.json grants no host");
    let set = "ANTHROPIC_BASE_URL=https://a.test";
    assert!(has(set, "a.test"));
    (world.run_as_agent(set, "claude", "true").ok()).never_says("grants no host");

    world.write_home(".claude/settings.json", settings);
    assert!(has("", "a.test") && !has("", "api.anthropic.com"));
}

#[test]
fn variables_that_settings_name_are_passed_or_named() {
    let world = World::new();
    world.write_home(
        ".config/opencode/opencode.json",
        r#"{"provider": {"c": {"options": {"baseURL": "{env:LLM_URL}", "apiKey": "{env:CORP}"}}}}"#,
    );
    let set = "LLM_URL=https://a.test/v1 CORP=k TEAM=t FOR_MCP=m";
    assert!(hosts(&world, set, "opencode").contains(&"a.test".into()));
    (world.run_as_agent(set, "opencode", "echo $LLM_URL $CORP"))
        .prints("https://a.test/v1\n")
        .says("opencode does not get CORP;");
    (world.run_as_agent("", "opencode", "true").ok()).never_says("not granted");

    world.write_home(
        ".codex/config.toml",
        "model_providers.a.env_http_headers.X-Team = 'TEAM'\nmcp_servers.m.env_vars = ['FOR_MCP']",
    );
    (world.run_as_agent(set, "codex", "true").ok()).says("codex does not get FOR_MCP, TEAM;");
}
