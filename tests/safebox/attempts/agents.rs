//! Real agents side by side, against the scripted model.

use serde_json::Value;

use super::{boxes, hinted};
use crate::agents::model::{self, Model, Step};
use crate::agents::real::{KEY, environment};
use crate::harness::wait_until;
use crate::net::internet::Internet;

fn either_dialect(request: &Value, script: &[Step]) -> String {
    match request.get("messages") {
        Some(_) => model::messages(request, script),
        None => model::responses(request, script),
    }
}

#[test]
fn three_agents_attempt_a_task_while_the_user_commits_and_the_winner_lands_as_a_branch() {
    let internet = Internet::new();
    internet.write("answer", "0\n");
    internet.write("notes", "old\n");
    internet.git_init();
    internet.write_home(".codex/config.toml", "model = 'scripted'");
    internet.mkdir("../meeting");
    let meeting = internet.home.join("meeting");
    let script = [
        format!("touch {0}/$SAFEBOX_ATTEMPT; until [ -e {0}/go ]; do sleep 0.1; done", meeting.display()),
        "echo $((SAFEBOX_ATTEMPT * 21)) > answer; git commit -qam \"Attempt $SAFEBOX_ATTEMPT\"; echo why > loose".into(),
    ];
    let _model = Model::start(&internet, either_dialect, script.map(Step::Shell).into());
    let claude = "claude --dangerously-skip-permissions -p task";
    let mut command = internet.command("bash");
    command.args([
        "-ec",
        &format!(
            "{}; ANTHROPIC_API_KEY={KEY} CODEX_API_KEY={KEY} safebox try --allow-write ~/meeting \
         --check 'grep -x 42 answer' -- {claude} ::: codex exec task ::: {claude}",
            environment("agents")
        ),
    ]);
    let attempts = std::thread::spawn(move || crate::harness::Finish::finish(&mut command));
    wait_until("all three are at work", || {
        meeting.read_dir().unwrap().count() == 3 || attempts.is_finished()
    });
    internet
        .sh("echo new > notes; git commit -qam Mine; touch ../meeting/go")
        .ok();
    let outcome = attempts.join().unwrap().ok();

    let keep = hinted(&outcome, "commit");
    assert_eq!(
        keep, "safebox commit --box try-2 --branch try-2 --discard-others",
        "{outcome:#?}"
    );
    internet.sh(keep).ok();
    (internet.sh("git status --short; git log --format=%s main..try-2 | tail -n1; git diff --name-only main...try-2"))
        .prints("Attempt 2\nanswer\nloose\n");
    internet
        .sh("git merge -q --no-edit try-2; git fsck --strict; cat answer notes")
        .prints("42\nnew\n");
    assert_eq!(boxes(&internet), [""; 0]);
    let leftovers = "git cat-file --batch-all-objects --batch | grep -a 'Attempt [13]' || true
        find ~/.local/state/safebox/{attempts,agents/*/projects} -mindepth 1";
    internet.sh(leftovers).prints("");
}
