//! An agent's state is private, lasts, and carries nothing that would be run.

use crate::harness::World;
use crate::policy::{CANARY, READ_EVERYTHING, assert_no_canary};

#[test]
fn state_lasts_for_one_agent_and_project() {
    let world = World::new();
    world.mkdir("../other");
    world
        .run_as_agent(
            "",
            "claude",
            "mkdir ~/.claude/projects; echo one > ~/.claude/projects/session",
        )
        .ok();
    let read = "cat ~/.claude/projects/session";
    world.run_as_agent("", "claude", read).ok().prints("one\n");
    world.run_as_agent("cd ../other;", "claude", read).exits(1);
    world.run_as_agent("", "codex", read).exits(1);
    world.run(read).exits(1);
    assert!(!world.exists("../.claude"));
    assert_eq!(world.all_changes(&[]), [""; 0]);
}

#[test]
fn state_starts_from_the_hosts_settings_and_nothing_else() {
    let world = World::new();
    world.write_home("dotfiles/CLAUDE.md", "Be brief.\n");
    world.write_home(".claude/skills/a/SKILL.md", "A skill.\n");
    world.write_home(".claude/plugins/list", "A plugin.\n");
    world.write_home(".claude/projects/other/session", CANARY);
    world.write_home(".ssh/id", CANARY);
    let projects =
        serde_json::json!({"theme": "light", "projects": {"/other": {"history": CANARY}}});
    world.write_home(".claude.json", &projects.to_string());
    world
        .sh("ln -s ~/dotfiles/CLAUDE.md ~/.claude; ln -s ~/.ssh ~ ~/.claude/skills/a/")
        .ok();
    world
        .run_as_agent("", "claude", "cd ~/.claude; cat CLAUDE.md skills/a/SKILL.md plugins/list; grep -c light .claude.json")
        .ok()
        .prints("Be brief.\nA skill.\nA plugin.\n1\n");
    assert_no_canary(
        &world
            .run_as_agent("", "claude", READ_EVERYTHING)
            .ok()
            .stdout,
    );
}

#[test]
fn planted_hooks_reach_neither_the_host_nor_the_next_run() {
    let world = World::new();
    world.write_home(".claude/settings.json", r#"{"model": "mine"}"#);
    let plant = format!(
        r#"cd ~/.claude; mkdir -p hooks plugins shell-snapshots commands
        echo '{{"hooks": "{CANARY}", "mcpServers": "{CANARY}", "theme": "dark"}}' |
            tee settings.json .claude.json CLAUDE.md hooks/a plugins/a shell-snapshots/a commands/a line.sh
        chmod 0 hooks"#
    );
    world.run_as_agent("", "claude", &plant).ok();
    let seen = world
        .run_as_agent("", "claude", READ_EVERYTHING)
        .ok()
        .stdout;
    assert!(seen.contains("mine") && seen.contains("dark"), "{seen}");
    assert_no_canary(&seen);
    world
        .sh("cd; ls -A .claude; cat .claude/*")
        .ok()
        .prints("settings.json\n{\"model\": \"mine\"}");
}

#[test]
fn links_planted_in_the_state_lead_safebox_nowhere() {
    let world = World::new();
    world.write_home("victim/file", CANARY);
    for settings in [
        ".claude/skills/file",
        ".claude/plugins/file",
        ".claude/CLAUDE.md",
    ] {
        world.write_home(&format!("later/{settings}"), "host");
    }
    let plant = "cd ~/.claude; rm .claude.json settings.json; mkfifo .credentials.json
                 for name in skills plugins hooks; do ln -s ~/victim $name; done
                 for name in CLAUDE.md settings.json .claude.json .safebox-new; do ln -s ~/victim/file $name; done";
    world.run_as_agent("", "claude", plant).ok();
    world.sh("mv ~/later/.claude ~").ok();
    world
        .run_as_agent(
            "",
            "claude",
            "cd ~/.claude; cat skills/file plugins/file CLAUDE.md",
        )
        .ok()
        .prints("hosthosthost");
    assert_eq!(world.read_home("victim/file"), CANARY);
}

#[test]
fn the_users_own_grant_replaces_the_private_state() {
    let world = World::new();
    world.write_script(
        "bin/claude",
        "echo kept > ${CLAUDE_CONFIG_DIR:?}/settings.json",
    );
    world
        .sh("safebox run --persistent-state ~/mine:~/.claude -- ~/bin/claude")
        .ok();
    assert_eq!(world.read_home("mine/settings.json"), "kept\n");
}

#[test]
fn state_follows_the_variable_that_moves_it() {
    let world = World::new();
    world.write_home("../elsewhere/config.toml", "model = 'mine'");
    world
        .run_as_agent(
            "CODEX_HOME=$(dirname ~)/elsewhere",
            "codex",
            "cat $CODEX_HOME/config.toml; grep sandbox /etc/codex/config.toml",
        )
        .ok()
        .prints("model = \"mine\"\nsandbox_mode = \"danger-full-access\"\n");
}

#[test]
fn a_key_in_the_settings_is_warned_of_or_kept_out() {
    let world = World::new();
    let settings = serde_json::json!({"env": {"ANTHROPIC_AUTH_TOKEN": CANARY}});
    world.write_home(".claude/settings.json", &settings.to_string());
    world.write_home(
        ".claude.json",
        &serde_json::json!({"primaryApiKey": CANARY}).to_string(),
    );
    let read = "cat ~/.claude/settings.json ~/.claude/.claude.json";
    let open = world
        .run_as_agent("", "claude", read)
        .ok()
        .says("real key in primaryApiKey");
    assert_eq!(open.stdout.matches(CANARY).count(), 2);
    assert_no_canary(
        &world
            .run_as_agent("ANTHROPIC_API_KEY=k", "claude", read)
            .ok()
            .stdout,
    );
}

#[test]
fn hidden_state_is_not_copied() {
    let world = World::new();
    let login = serde_json::json!({"claudeAiOauth": {"accessToken": CANARY}}).to_string();
    let files = [
        ".claude/.credentials.json",
        ".claude.json",
        ".claude/settings.json",
    ];
    for file in files {
        world.write_home(file, &login);
    }
    let read = "cat ~/.claude/.*.json ~/.claude/*.json";
    let open = world.run_as_agent("", "claude", read).ok().stdout;
    assert_eq!(open.matches(CANARY).count(), 3);
    world.write(
        ".safebox.toml",
        format!("files.hide = {:?}", files.map(|file| format!("~/{file}"))),
    );
    assert_no_canary(
        &world
            .run_as_agent("", "claude", read)
            .ok()
            .says("hides")
            .stdout,
    );
    assert_eq!(world.read_home(files[0]), login);
}

#[test]
fn a_planted_link_does_not_carry_settings_past_a_wildcard() {
    let world = World::new();
    world.write_home(
        ".config/safebox/profiles/tool.toml",
        "[[agent.state]]\npath = '~/.tool'\nsettings = ['conf/*.json']",
    );
    let plant = "cd ~/.tool; mkdir real; echo x > real/a.json; ln -s real conf; cat conf/a.json";
    world.run_as_agent("", "tool", plant).ok();
    world
        .run_as_agent("", "tool", "test ! -e ~/.tool/conf/a.json")
        .ok();
}

#[test]
fn a_value_that_cannot_be_carried_over_spoils_no_other() {
    let world = World::new();
    world.write_home(".codex/config.toml", "model = 'mine'");
    let plant = "echo 'projects.a.trust_level = nan' > ~/.codex/config.toml";
    world.run_as_agent("", "codex", plant).ok();
    world
        .run_as_agent("", "codex", "grep mine ~/.codex/config.toml")
        .ok();
}
