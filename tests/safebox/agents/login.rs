//! The host's login works inside, and a refresh inside does not log the host out.

use serde_json::{Value, json};

use crate::harness::{World, wait_until};

const LOGIN: &str = ".claude/.credentials.json";

fn login(token: &str) -> Value {
    json!({"claudeAiOauth": {"accessToken": token, "refreshToken": token, "expiresAt": 1, "scopes": ["a"]}})
}

fn logged_in() -> World {
    let world = World::new();
    world.write_home(LOGIN, &login("first").to_string());
    world
}

fn hosts_login(world: &World) -> Value {
    serde_json::from_str(&world.read_home(LOGIN)).unwrap()
}

fn write_inside(contents: &Value) -> String {
    format!("echo '{contents}' > ~/.claude/draft; mv ~/.claude/draft ~/{LOGIN}")
}

#[test]
fn only_the_named_tokens_are_written_back() {
    let world = logged_in();
    let mut refreshed = login("second");
    refreshed["claudeAiOauth"]["scopes"] = json!(["planted"]);
    refreshed["apiKeyHelper"] = json!("planted");
    world
        .run_as_agent(
            "",
            "claude",
            &format!("grep first ~/{LOGIN}; {}", write_inside(&refreshed)),
        )
        .ok();
    assert_eq!(hosts_login(&world), login("second"));
    world
        .sh(&format!("stat -c %a ~/{LOGIN}; ls -A ~/.claude"))
        .ok()
        .prints("600\n.credentials.json\n");
    world
        .run_as_agent(
            "",
            "claude",
            &format!("grep second ~/{LOGIN}; test $(grep -c planted ~/{LOGIN}) = 0"),
        )
        .ok();
}

#[test]
fn nothing_but_a_token_replaces_a_token() {
    let world = logged_in();
    let before = world.read_home(LOGIN);
    let mut mistyped = login("second");
    mistyped["claudeAiOauth"]["expiresAt"] = json!({"command": "x"});
    for script in [
        "true".into(),
        format!("rm ~/{LOGIN}"),
        format!("echo '{{' > ~/{LOGIN}"),
        format!(
            "echo '{}' > ~/app/x; ln -sf ~/app/x ~/{LOGIN}",
            login("linked")
        ),
        write_inside(&login("")),
        write_inside(&login("$(touch x)")),
        write_inside(&mistyped),
    ] {
        world
            .run_as_agent("", "claude", &format!("grep first ~/{LOGIN}; {script}"))
            .ok();
        assert_eq!(world.read_home(LOGIN), before, "{script}");
    }
}

#[test]
fn a_refresh_crosses_either_way_while_the_run_lasts() {
    let world = logged_in();
    let script = format!(
        "{}; until grep -q third ~/{LOGIN}; do sleep 0.05; done",
        write_inside(&login("second"))
    );
    world.write_script("bin/claude", &script);
    let mut run = world
        .command("safebox")
        .args(["run", "-q", "--", "../bin/claude"])
        .spawn()
        .unwrap();
    wait_until("the host has the run's token", || {
        hosts_login(&world) == login("second")
    });
    world.write_home(LOGIN, &login("third").to_string());
    wait_until("the run has the host's token", || {
        run.try_wait().unwrap().is_some()
    });
    assert!(run.wait().unwrap().success());
}

/// What a run leaves when its supervisor is killed just after a refresh.
fn leave_unsynced(world: &World, token: &str) {
    world.run_as_agent("", "claude", "true").ok();
    let copy = "~/.local/state/safebox/agents/claude/projects/*/claude/.credentials.json";
    world
        .sh(&format!("echo '{}' | tee {copy}", login(token)))
        .ok();
}

#[test]
fn a_refresh_that_a_killed_run_left_is_written_back_by_the_next() {
    let world = logged_in();
    leave_unsynced(&world, "runs");
    world.run_as_agent("", "claude", "true").ok();
    assert_eq!(hosts_login(&world), login("runs"));
}

#[test]
fn the_host_wins_when_both_have_refreshed() {
    let world = logged_in();
    leave_unsynced(&world, "runs");
    world.write_home(LOGIN, &login("hosts").to_string());
    world
        .run_as_agent("", "claude", &format!("grep hosts ~/{LOGIN}"))
        .ok();
    assert_eq!(hosts_login(&world), login("hosts"));
}

#[test]
fn logging_out_on_the_host_logs_runs_out() {
    let world = logged_in();
    world
        .run_as_agent("", "claude", &format!("test -e ~/{LOGIN}"))
        .ok();
    world.sh(&format!("rm ~/{LOGIN}")).ok();
    world
        .run_as_agent("", "claude", &format!("test ! -e ~/{LOGIN}"))
        .ok();
}

#[test]
fn a_keyring_login_is_made_once_inside_for_all_projects() {
    let world = World::new();
    world.mkdir("../other");
    let token = "~/.gemini/antigravity-cli/antigravity-oauth-token";
    world
        .run_as_agent("", "agy", &format!("echo token > {token}"))
        .ok()
        .says("log in once");
    let later = world
        .run_as_agent("cd ../other;", "agy", &format!("cat {token}"))
        .ok()
        .prints("token\n");
    assert_eq!(later.stderr, "");
    assert!(!world.exists("../.gemini"));
}
