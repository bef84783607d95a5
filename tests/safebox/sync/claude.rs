//! The real claude stays open while the user commits its work, tweaks it and commits again.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::agents::model::{self, Model, Step};
use crate::agents::real::{KEY, environment};
use crate::harness::Finish;
use crate::net::internet::Internet;

const PROMPT: &str = "go on with the next round";
const ROUNDS: usize = 5;

/// One tool call for each prompt.
fn one_step_a_prompt(request: &Value, script: &[Step]) -> String {
    let prompts = request["messages"].to_string().matches(PROMPT).count();
    model::messages(request, &script[..prompts.min(script.len())])
}

#[test]
fn five_rounds_of_prompt_commit_and_tweak_make_no_conflict() {
    let internet = Internet::new();
    internet.write("notes", "tweak 0\n");
    internet.git_init();
    let round = |round| {
        Step::Shell(format!(
            "test -z \"$(git status -s)\" && sed -i 's/^tweak {}$/agent {round}/' notes && git commit -qam agent{round}",
            round - 1
        ))
    };
    let _model = Model::start(
        &internet,
        one_step_a_prompt,
        (1..=ROUNDS).map(round).collect(),
    );
    let session = format!(
        "{}; ANTHROPIC_API_KEY={KEY} exec safebox run -q -- claude --dangerously-skip-permissions -p \
         --verbose --input-format stream-json --output-format stream-json",
        environment("agents")
    );
    let mut claude = (internet.command("bash").args(["-c", &session]))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut answers = BufReader::new(claude.stdout.take().unwrap()).lines();
    let (mut notes, mut log) = (String::new(), "start\n".to_owned());
    for round in 1..=ROUNDS {
        let prompt = json!({"type": "user", "message": {"role": "user", "content": PROMPT}});
        writeln!(claude.stdin.as_ref().unwrap(), "{prompt}").unwrap();
        let is_result =
            |line: &String| serde_json::from_str::<Value>(line).unwrap()["type"] == "result";
        answers
            .by_ref()
            .map(Result::unwrap)
            .find(is_result)
            .unwrap();
        let user = format!(
            "safebox commit; echo tweak {round} >> notes; git commit -qam user{round}; safebox status"
        );
        (internet.command("bash").args(["-ec", &user]).finish()).prints("no changes\n");
        notes += &format!("agent {round}\n");
        log = format!("user{round}\nagent{round}\n{log}");
    }
    assert!(claude.wait().unwrap().success());
    let expected = format!("{notes}tweak {ROUNDS}\n{log}");
    internet
        .sh("git fsck --no-dangling; git status -s; cat notes; git log --format=%s")
        .prints(&expected);
}
