//! Policy files, trust, and the commands that read them.

use super::{CANARY, assert_no_canary};
use crate::harness::World;

const CONFIG: &str = ".config/safebox/config.toml";

#[test]
fn a_project_restricts_at_once_and_grants_only_while_trusted() {
    let world = World::new();
    world.write_home("notes/a", "note\n");
    world.write(".env", CANARY);
    let policy = "[files]\nread = ['~/notes']\nhide = ['.env']\n";
    world.write(".safebox.toml", policy);
    let script = "test ! -e .env; cat ~/notes/a";
    world
        .run(script)
        .exits(1)
        .says("is not trusted")
        .says("notes/a");
    world.safebox(&["trust"]).ok().says("files.read ~/notes");
    world.run(script).ok().prints("note\n");
    world.write(".safebox.toml", format!("{policy}\n"));
    world
        .run(script)
        .exits(1)
        .says("has changed since you trusted it");
    world.safebox(&["trust"]).ok();
    world.safebox(&["trust", "--revoke"]).ok();
    world.run(script).exits(1).says("is not trusted");
}

#[test]
fn trust_does_not_follow_a_file_to_another_project() {
    let world = World::new();
    world.write(".safebox.toml", "env.keep = true");
    world.sh("safebox trust; cp -r . ../copy").ok();
    world
        .safebox(&["-C", "../copy", "run", "--", "true"])
        .ok()
        .says("is not trusted");
}

#[test]
fn an_untrusted_project_can_lower_a_limit_but_neither_raise_one_nor_stop_the_audit() {
    let world = World::new();
    world.write_home(CONFIG, "[limits]\ntimeout = '1h'\npids = 100");
    world.write(
        ".safebox.toml",
        "[limits]\ntimeout = '2h'\npids = 50\n[run]\naudit = false",
    );
    let shown = world.safebox(&["policy", "show"]).ok().stdout;
    let (in_force, withheld) = shown.split_once("not in force").unwrap();
    assert!(in_force.contains(".safebox.toml:3"), "{shown}");
    assert!(
        withheld.contains(".safebox.toml:2") && withheld.contains("run.audit"),
        "{shown}"
    );
}

#[test]
fn a_file_above_the_project_binds_it_even_past_a_planted_repository() {
    let world = World::new();
    world.write("web/index", "");
    world.git_init();
    world.write("db/password", CANARY);
    world.write("web/.env", CANARY);
    world.write(".safebox.toml", "files.hide = ['db/password', '.env']");
    world
        .sh("cd web; safebox run -q -- ls -A ../db")
        .ok()
        .prints("");
    world
        .sh("cd web; mkdir .git; safebox run -q -- test ! -e .env")
        .ok();
}

#[test]
fn a_project_file_that_is_no_plain_file_is_refused() {
    let world = World::new();
    world.write_home("private", CANARY);
    world.sh("ln -s ../private .safebox.toml").ok();
    assert_no_canary(&world.run("true").exits(125).says("is a symlink").stderr);
    world.sh("rm .safebox.toml; mkfifo .safebox.toml").ok();
    world.run("true").exits(125).says("not a regular file");
    world
        .sh("rm .safebox.toml; truncate -s 1G .safebox.toml")
        .ok();
    world.run("true").exits(125).says("larger than 1 MiB");
}

#[test]
fn later_sources_win() {
    let world = World::new();
    let set = |names: &str, value| {
        names
            .chars()
            .map(|name| format!("env.set.{name} = '{value}'\n"))
            .collect::<String>()
    };
    world.write_home(
        ".config/safebox/profiles/bash.toml",
        &set("ABCDEF", "profile"),
    );
    let config = format!(
        "{}[projects.'~/app']\n{}",
        set("BCDEF", "config"),
        set("CDEF", "section")
    );
    world.write_home(CONFIG, &config);
    world.write(".safebox.toml", set("DEF", "project"));
    world.write_home("named.toml", &set("EF", "named"));
    world.safebox(&["trust"]).ok();
    world
        .run_with(
            &["--policy", "~/named.toml", "--env", "F=flag"],
            "echo $A $B $C $D $E $F",
        )
        .ok()
        .prints("profile config section project named flag\n");
}

#[test]
fn a_mistake_stops_the_run_and_the_check() {
    let world = World::new();
    world.write(".safebox.toml", "[files]\n\nhdie = ['.env']\n");
    world
        .run("echo ran")
        .exits(125)
        .prints("")
        .says(".safebox.toml:3: unknown key")
        .says("files.hide");
    world
        .safebox(&["policy", "check"])
        .exits(1)
        .says(".safebox.toml:3");
    world.write(".safebox.toml", "\u{feff}[files]\r\nhide = ['.env']\r\n");
    world.safebox(&["policy", "check"]).ok();
    world.write_home(".config/safebox/profiles/mine.toml", "extends = 'cluade'");
    world
        .safebox(&["policy", "check"])
        .exits(1)
        .says("did you mean claude");
}

#[test]
fn explain_names_the_rule_and_its_line() {
    let world = World::new();
    world.write_home("notes/a", "");
    world.write(".env", "");
    world.write_home(
        CONFIG,
        "files.read = '~/notes'\nfiles.hide = '.env'\nnetwork.allow = '*.example.com'\nnetwork.deny = 'bad.example.com'",
    );
    world.write(".safebox.toml", "network.allow = 'example.org'");
    let script = "for it in ~/notes/a .env src/new ~/.ssh/id ~/other /usr/bin a.example.com \
                  https://bad.example.com/x a.example.com:22 example.org; do safebox policy explain $it; done";
    let explained = world
        .sh(script)
        .ok()
        .stdout
        .replace(world.home.to_str().unwrap(), "~");
    insta::assert_snapshot!(explained, @r"
    ~/notes/a: read-only
      files.read ~/notes (~/.config/safebox/config.toml:1)
    ~/app/.env: hidden
      files.hide **/.env (~/.config/safebox/config.toml:2)
    ~/app/src/new: writable, staged in the box
      staged ~/app (built in: project)
    ~/.ssh/id: hidden
      built in: ~/.ssh holds secrets, and only a grant of that exact path shows it
    ~/other: absent
      no rule grants it; `--allow-read ~/other` would
    /usr/bin: read-only
      read /usr (built in: system)
    a.example.com:443: allowed
      network.allow *.example.com (~/.config/safebox/config.toml:3)
    bad.example.com:443: denied
      network.deny bad.example.com (~/.config/safebox/config.toml:4)
    a.example.com:22: refused
      no rule grants it; `--allow-host a.example.com:22` would
    example.org:443: refused
      no rule grants it; `--allow-host example.org` would
      not in force until `safebox trust`: network.allow example.org (~/app/.safebox.toml:1)
    ");
}

#[test]
fn init_proposes_the_hosts_that_packages_come_from() {
    let world = World::new();
    world.write(".env", "");
    world.write(
        "package-lock.json",
        r#"{"packages": {"a": {"resolved": "https://npm.example.com/a.tgz",
            "funding": {"url": "https://donate.example.com"}, "deprecated": "see https://blog.example.com"}}}"#,
    );
    world.write("uv.lock", "source = { registry = \"https://py.example.org:8443/simple\" }\nurl = \"http://localhost:1/\"");
    world.write(
        "Cargo.lock",
        "source = \"registry+https://alias.example.net/index\"",
    );
    world.write_home(
        ".cargo/registry/index/index.example.net-1949/config.json",
        r#"{"dl": "https://dl.example.net/c"}"#,
    );
    world.write_home(
        ".npmrc",
        &format!("registry=https://me:{CANARY}@npm.example.com/"),
    );
    world.safebox(&["init"]).ok().says("proposing 4 hosts");
    let written = world.read(".safebox.toml");
    let rules: Vec<_> = written
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .collect();
    insta::assert_snapshot!(rules.join("\n"), @r#"
    [files]
    hide = ["./.env"]
    [network]
    allow = [
        "dl.example.net", # cargo's registries
        "index.example.net", # cargo's registries
        "npm.example.com", # package-lock.json, ~/.npmrc
        "py.example.org:8443", # uv.lock
    ]
    [exec]
    "#);
    let explain = || {
        world
            .safebox(&["policy", "explain", "npm.example.com"])
            .ok()
            .stdout
    };
    assert!(explain().contains("refused"));
    world.safebox(&["trust"]).ok();
    assert!(explain().contains("allowed"));
    world.safebox(&["init"]).exits(1).says("exists already");
}
