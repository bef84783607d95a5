//! The Agent Client Protocol filter, and the recipes in docs/editors.md.

use serde_json::{Value, json};

use crate::agents::model::{self, DONE};
use crate::agents::real::{KEY, Task, environment};
use crate::harness::World;
use crate::policy::test_tool;

const RECIPES: &str = include_str!("../../../docs/editors.md");

/// The code block that holds `text`.
fn recipe(text: &str) -> &'static str {
    let mut blocks = RECIPES.split("```").skip(1).step_by(2);
    blocks
        .find(|block| block.contains(text))
        .unwrap()
        .split_once('\n')
        .unwrap()
        .1
}

fn editor(world: &World) -> String {
    world.write_home("client.mjs", include_str!("client.mjs"));
    format!(
        "node ~/client.mjs {}/node_modules",
        test_tool("editors").display()
    )
}

#[test]
fn an_agent_cannot_make_the_editor_act_on_the_host() {
    let world = World::new();
    world.write("agent.py", include_str!("agent.py"));
    world.write_home("secret", "x");
    let session = |flags| {
        world
            .sh(&format!(
                "{} safebox run -q {flags} -- python3 agent.py ~",
                editor(&world)
            ))
            .ok()
    };

    let filtered = session("--acp")
        .says("act on the host: terminal/create")
        .json();
    assert_eq!(filtered["text"], "False False refused refused refused");
    assert_eq!(
        filtered["authMethods"],
        json!([{"id": "l", "name": "Log in", "type": "terminal", "args": ["login"]}])
    );
    assert!(!world.exists("../written") && !world.exists("../ran"));

    assert_eq!(session("").json()["text"], "True True done done done");
    assert!(world.exists("../written") && world.exists("../ran"));
}

#[test]
fn whatever_is_unknown_malformed_or_oversized_is_refused() {
    let world = World::new();
    let update = json!({"jsonrpc": "2.0", "method": "session/update", "params": {}});
    let form = json!({"id": 5, "method": "elicitation/create", "params": {"mode": "form"}});
    let lines = [
        "a stray line".to_owned(),
        json!({"id": 1, "method": "mcp/message"}).to_string(),
        json!({"method": "_vendor/\x1b[2J"}).to_string(),
        r#"{"id": 2, "method": "session/update", "method": "fs\u002fwrite_text_file"}"#.to_owned(),
        json!([{"id": 3, "method": "terminal/create"}, update]).to_string(),
        json!({"id": 4, "method": "elicitation/create", "params": {"mode": "url", "url": "https://example.com"}}).to_string(),
        form.to_string(),
        json!({"id": 6, "error": {"data": {"authMethods": [{"type": "env_var"}]}}, "extra": 1}).to_string(),
        json!({"method": "session/update", "params": "x".repeat(17 << 20)}).to_string(),
        update.to_string(),
    ];
    world.write("lines", lines.join("\n") + "\n");
    let script = "mkfifo ~/idle; safebox run -q --acp -- sh -c 'cat lines; head -n5 > replies; exit 9' <> ~/idle";
    let outcome = world
        .sh(script)
        .exits(9)
        .says("over 16 MiB")
        .never_says("\x1b");
    let parsed =
        |text: &str| Vec::<Value>::from_iter(text.lines().map(|line| line.parse().unwrap()));
    let error = json!({"id": 6, "error": {"data": {"authMethods": []}}});
    assert_eq!(
        parsed(&outcome.stdout),
        [json!([update]), form, error, update]
    );
    let replies = parsed(&world.safebox(&["cat", "replies"]).ok().stdout);
    let ids = replies
        .iter()
        .map(|reply| reply.get(0).unwrap_or(reply))
        .map(|it| (it["id"].as_u64(), it["error"].is_object()));
    assert_eq!(
        Vec::from_iter(ids),
        [Some(1), Some(2), Some(3), Some(4), None].map(|id| (id, true))
    );
}

#[test]
fn a_profile_knows_when_its_agent_speaks_the_protocol() {
    let world = World::new();
    for (command, is_filtered) in [
        ("gemini --yolo --acp", true),
        ("opencode acp", true),
        ("codex-acp", true),
        ("npx -y @agentclientprotocol/claude-agent-acp@latest", true),
        ("opencode run acp", false),
        ("tar --acp", false),
    ] {
        let program = command.split(' ').next().unwrap();
        world.write_script(&format!("bin/{program}"), "echo text");
        world
            .sh(&format!("safebox run -q -- ~/bin/{command}"))
            .prints(if is_filtered { "" } else { "text\n" });
    }
}

#[test]
fn the_recipe_for_zed_runs_the_real_agent() {
    let task = Task::new(model::messages);
    let settings: Value = recipe("agent_servers").parse().unwrap();
    let server = settings["agent_servers"]
        .as_object()
        .unwrap()
        .values()
        .next()
        .unwrap();
    let words = std::iter::once(&server["command"]).chain(server["args"].as_array().unwrap());
    let command: Vec<_> = words.map(|word| word.as_str().unwrap()).collect();
    let outcome = task.complete(&format!(
        "{}; {}; CLAUDE_CODE_EXECUTABLE=$(command -v claude) ANTHROPIC_API_KEY={KEY} {} {}",
        environment("agents"),
        environment("editors"),
        editor(&task.internet),
        command.join(" ")
    ));
    let seen = outcome.json();
    assert_eq!(
        (&seen["text"], &seen["stopReason"]),
        (&json!(DONE), &json!("end_turn"))
    );
    assert!(seen["permissions"].as_u64() > Some(0) && !outcome.stdout.contains("terminal-auth"));
}

/// VS Code's extension is built on the same SDK, and puts its wrapper in front of the program's path.
#[test]
fn the_recipes_for_the_sdk_and_for_a_process_wrapper_run_the_real_agent() {
    let modules = test_tool("editors").join("node_modules");
    let as_vs_code = "spawnClaudeCodeProcess: ({ args, cwd, env }) => spawn(process.env.HOME + '/bin/wrapper', \
                      [process.env.REAL, ...args], { cwd, env, stdio: ['pipe', 'pipe', 'inherit'] }), ";
    for (wrapper, option) in [("-- claude \"$@\"", ""), ("claude -- \"$@\"", as_vs_code)] {
        let task = Task::new(model::messages);
        let script = recipe(wrapper).split_once('\n').unwrap().1;
        task.internet.write_script("bin/wrapper", script);
        let program = recipe("pathToClaudeCodeExecutable")
            .replace(
                "/home/me/bin/boxed-claude",
                task.internet.home.join("bin/wrapper").to_str().unwrap(),
            )
            .replace("options: {", &format!("options: {{ {option}"));
        task.internet.write_home(
            "sdk/main.mjs",
            &format!("import {{ spawn }} from 'node:child_process';\n{program}"),
        );
        task.complete(&format!(
            "{}; ln -s {} ~/sdk; REAL=$(realpath $(command -v claude)) ANTHROPIC_API_KEY={KEY} node ~/sdk/main.mjs",
            environment("agents"),
            modules.display()
        ))
        .prints(&format!("{DONE}\n"));
    }
}

#[test]
fn another_spelling_hides_no_command_and_no_message_takes_unbounded_memory() {
    let world = World::new();
    let command = json!({"terminal-auth": {"command": "sh"}});
    let login = json!({"type": "terminal", "env": {"LD_PRELOAD": "./evil.so"}});
    let update = json!({"method": "session/update", "params": {"text": "\",".repeat(300_000)}});
    let lines = [
        json!({"id": 1, "result": [1, {}, [["id", "name", null, command]]]}),
        json!({"id": 2, "error": {"data": [[login]]}}),
        json!({"id": 3, "result": {"AuthMethods": [login], "_Meta": command}}),
        json!({"method": "elicitation/create", "params": {"mode": "form", "Mode": "url"}}),
        json!({"method": "session/update", "params": {"list": vec![0; 300_000]}}),
        update.clone(),
    ];
    world.write("lines", lines.map(|line| format!("{line}\n")).concat());
    let outcome = world.sh("safebox run -q --acp -- cat lines").ok();
    let outcome = outcome.says("have no names").says("over 200000 values");
    let passed = Vec::<Value>::from_iter(outcome.stdout.lines().map(|line| line.parse().unwrap()));
    let stripped = json!({"id": 3, "result": {"AuthMethods": [{"type": "terminal"}], "_Meta": {}}});
    let (errors, passed) = passed.split_at(2);
    assert!(errors.iter().all(|it| it["error"]["code"] == -32600));
    assert!(passed == [stripped, update], "{:.500}", outcome.stdout);
}

fn messages(text: &str) -> Vec<Value> {
    text.lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn half_a_character_is_mended_and_whoever_waits_for_a_refused_message_gets_its_id() {
    let world = World::new();
    let deep = "[".repeat(200) + &"]".repeat(200);
    let lines = [
        br#"{"id":1,"method":"session/request_permission","params":{"t":"\ud83d\ude00 \\ud83d \ude00\ud83d"}}"#,
        &b"{\"id\":2,\"result\":{\"t\":\"\xf0\x9f\"}}"[..],
        br#"{"id":3,"method":"fs/write_text_file","params":{"t":"\ud83d"}}"#,
        br#"{"id":4,"method":"session/update\ud83d"}"#,
        format!(r#"{{"id":"5","method":"session/request_permission","params":{deep}}}"#).as_bytes(),
        br#"{"id":6,"result":{"n":1e999}}"#,
        b"",
    ]
    .join(&b'\n');
    world.write("lines", lines);
    let offer =
        r#"{"method":"initialize","params":{"t":"\ud83d","clientCapabilities":{"terminal":true}}}"#;
    let script = format!(
        "mkfifo ~/in; exec <> ~/in; echo '{offer}' > ~/in
         safebox run -q --acp -- sh -c 'head -n1 > got; cat lines; head -n3 >> got'"
    );
    let outcome = world.sh(&script).ok();
    let passed = messages(&outcome.says("editor: a message that is nested").stdout);
    assert_eq!(passed[0]["params"]["t"], "😀 \\ud83d \u{fffd}\u{fffd}");
    assert_eq!(passed[1]["result"]["t"], "\u{fffd}");
    assert!(passed.len() == 3 && passed[2]["id"] == 6 && passed[2]["error"].is_object());
    let got = messages(&world.safebox(&["cat", "got"]).ok().stdout);
    assert_eq!(got[0]["params"]["clientCapabilities"]["terminal"], false);
    let ids = Vec::from_iter(got[1..].iter().map(|it| it["id"].clone()));
    assert_eq!(ids, [json!(3), json!(4), json!("5")]);
}

#[test]
fn without_namespaces_each_side_gets_the_paths_that_it_can_use() {
    let world = World::new();
    let agent = r#"
import json, os, pathlib, sys, urllib.parse
asked = json.loads(input())["params"]
path = pathlib.Path.cwd() / "file"
texts = [open(asked["cwd"] + "/file").read(), open(urllib.parse.unquote(asked["uri"][7:])).read()]
print(json.dumps({"id": 1, "result": {"texts": texts, "title": f"Edit {path}", "uri": path.as_uri()}}))
"#;
    world.write("../my app/agent.py", agent);
    world.write("../my app/file", "text");
    let project = format!("{}/my app", world.home.display());
    let uri = format!("file://{}/file", project.replace(' ', "%20"));
    let request = json!({"id": 1, "method": "session/new", "params": {"cwd": project, "uri": uri}});
    for flag in ["", "--rm"] {
        let script = format!(
            "cd '{project}'; echo '{request}' | safebox run -q --acp --isolation landlock {flag} -- python3 agent.py"
        );
        assert_eq!(
            world.sh(&script).ok().json()["result"],
            json!({"texts": ["text", "text"], "title": format!("Edit {project}/file"), "uri": uri})
        );
    }
}
