//! Choosing, listing and extending profiles, and the keys that they pass.

use crate::harness::World;
use crate::policy::{CANARY, assert_no_canary};

#[test]
fn every_listed_command_chooses_its_profile_and_starts() {
    let world = World::new();
    let list = world.safebox(&["profile", "list"]).ok().stdout;
    assert_eq!(list.matches("run with version").count(), 9, "{list}");
    let mut started = 0;
    let [commands, basis] = ["COMMANDS", "BASIS"].map(|heading| list.find(heading).unwrap());
    for line in list.lines().skip(1) {
        for command in line[commands..basis]
            .split([',', ' '])
            .filter(|word| !word.is_empty())
        {
            let shown = world
                .safebox(&["policy", "show", "--", command])
                .ok()
                .stdout;
            assert!(
                shown.contains(&format!("profile: {}\n", line[..commands].trim())),
                "{shown}"
            );
            // The output of an editor's agent is filtered.
            world
                .run_as_agent("", command, "echo started-$((1 + 1)) >&2")
                .ok()
                .says("started-2");
            started += 1;
        }
    }
    assert_eq!(started, 24);
}

#[test]
fn a_profile_is_chosen_or_switched_off_by_name() {
    let world = World::new();
    let hosts = |arguments: &[&str]| {
        world
            .safebox(&[&["policy", "show"], arguments].concat())
            .ok()
            .stdout
            .contains("api.anthropic.com")
    };
    assert!(hosts(&["--profile", "claude", "--", "npx"]));
    assert!(!hosts(&["--profile", "none", "--", "claude"]));
    assert!(!hosts(&["--", "bash"]));
    world
        .run_with(&["--profile", "../claude"], "true")
        .exits(125)
        .says("no profile named");
}

#[test]
fn users_extend_profiles_and_add_their_own() {
    let world = World::new();
    world.write_home(".claude/extra", "extra\n");
    world.write_home(
        ".config/safebox/profiles/claude.toml",
        "env.set.A = 'a'\n[[agent.state]]\npath = '~/.claude'\nsettings = ['extra']",
    );
    world.write_home(
        ".config/safebox/profiles/work.toml",
        "extends = 'claude'\nenv.set.B = 'b'\nagent.commands = ['wc2']",
    );
    let script = "echo $A$B; cat $CLAUDE_CONFIG_DIR/extra";
    world
        .run_as_agent("", "claude", script)
        .ok()
        .prints("a\nextra\n");
    world
        .run_as_agent("", "wc2", script)
        .ok()
        .prints("ab\nextra\n");
    let list = world.safebox(&["profile", "list"]).ok().stdout;
    assert!(
        list.contains("extended by you") && list.contains("your own"),
        "{list}"
    );
    assert!(
        world
            .safebox(&["profile", "show", "work"])
            .ok()
            .stdout
            .contains("api.anthropic.com")
    );
}

#[test]
fn a_provider_is_granted_only_with_its_key() {
    let world = World::new();
    let explain = |before: &str| {
        world
            .sh(&format!(
                "{before} safebox policy explain api.groq.com -- aider"
            ))
            .ok()
            .stdout
    };
    assert!(explain("").contains("refused"));
    assert!(explain("GROQ_API_KEY=k").contains("allowed"));
    world
        .run_as_agent(
            "GROQ_API_KEY=k AWS_SECRET=s",
            "aider",
            "echo $GROQ_API_KEY,$AWS_SECRET",
        )
        .ok()
        .prints("k,\n");
}

#[test]
fn a_protected_key_is_handed_over_only_in_the_open() {
    let world = World::new();
    let key = format!("ANTHROPIC_API_KEY={CANARY}");
    let seen = world
        .run_as_agent(&key, "claude", "env; test -n \"$ANTHROPIC_API_KEY\"")
        .ok()
        .stdout;
    assert_no_canary(&seen);
    world
        .run_as_agent(
            &format!("{key} ANTHROPIC_BASE_URL=http://llm.example"),
            "claude",
            "printf $ANTHROPIC_API_KEY",
        )
        .ok()
        .prints(CANARY)
        .says("holds the real ANTHROPIC_API_KEY");
    world
        .sh(&format!("{key} safebox run --net-backend pasta -- claude"))
        .exits(125)
        .says("--env ANTHROPIC_API_KEY");
    world.write_home(
        ".claude/.credentials.json",
        r#"{"claudeAiOauth": {"accessToken": "a"}}"#,
    );
    world
        .run_as_agent(&key, "claude", "echo $ANTHROPIC_API_KEY")
        .ok()
        .prints("\n")
        .says("uses your login");
}

#[test]
fn an_option_that_starts_the_agents_own_sandbox_is_warned_of() {
    let arguments = [
        "policy",
        "show",
        "--",
        "codex",
        "exec",
        "--sandbox=read-only",
    ];
    World::new()
        .safebox(&arguments)
        .ok()
        .says("its tools will fail");
}

#[test]
fn a_login_callback_is_published_for_a_login_alone() {
    let world = World::new();
    world.write_home(
        ".config/safebox/profiles/tool.toml",
        "agent.callback = [23817]",
    );
    let publishes = |word| {
        world
            .safebox(&["policy", "show", "--", "tool", word])
            .ok()
            .stdout
            .contains("network.publish")
    };
    assert!(publishes("login"));
    assert!(!publishes("exec"));
}
