//! The commands of the tutorial and of the recipes, run as the pages have them, and the links
//! between the pages.

use std::fs;
use std::path::Path;

use crate::harness::World;
use crate::net::internet::Internet;
use crate::net::ssh::Ssh;
use crate::policy::test_tool;
use crate::policy::toolchains::{PUBLISH_WHEEL, publish_package, serve_file};

const RECIPES: &str = include_str!("../../docs/recipes.md");
/// The pages' names, and the test network's.
const NAMES: [(&str, &str); 8] = [
    ("mirror.example.com", "api.test"),
    ("registry.example.com", "api.test:5000"),
    ("https://git.example.com/shop.git", "~/origin/shop"),
    ("https://git.example.com/report.git", "~/origin/report"),
    ("git.example.com", "git.api.test"),
    ("api.example.com", "api.test"),
    ("me:password", "ada:p%40ss-word"),
    ("proxy.example.com", "203.0.113.20"),
];

fn commands(text: &str) -> String {
    let blocks = text.split("```sh\n").skip(1);
    let script: String = blocks.map(|it| it.split("```").next().unwrap()).collect();
    assert_ne!(script, "");
    (NAMES.iter()).fold(script, |script, (old, new)| script.replace(old, new))
}

pub fn recipe(title: &str) -> String {
    let mut sections = RECIPES.split("\n## ");
    commands(sections.find(|it| it.starts_with(title)).unwrap())
}

#[test]
fn the_tutorial_leads_from_clone_to_commit() {
    let net = Internet::new();
    net.point("registry.test", "203.0.113.30");
    let (listener, root) = (net.listen("203.0.113.30", 80), net.home.join("registry"));
    std::thread::spawn(move || {
        let clients = listener.incoming().map_while(Result::ok);
        clients.for_each(|client| serve_file(&client, &root));
    });
    let path = format!("PATH=$PATH:{}/bin", test_tool("uv").display());
    let ruff =
        (PUBLISH_WHEEL.replace("pydep", "dep").replace("dep", "ruff")).replace("wheel", "other");
    net.sh(&format!(
        r#"{path}; REGISTRY=http://registry.test; {ruff}; {PUBLISH_WHEEL}
        git config --global user.name Me; git config --global user.email me@example.com
        mkdir -p ~/origin/{{shop,report}} ~/.config/uv; cd ~/origin/shop; {}
        npm install dep; npm pkg set scripts.test=jsdep; echo node_modules > .gitignore
        cd ../report; printf '[[index]]\nurl = "%s/simple"\ndefault = true\n' $REGISTRY > ~/.config/uv/uv.toml
        printf '[project]\nname = "report"\nversion = "1"\nrequires-python = ">=3.8"\ndependencies = ["dep"]' > pyproject.toml
        printf 'import dep, unittest\nclass T(unittest.TestCase):\n def test(self): pass' > test_it.py; uv lock
        for project in ../*; do cd $project; git init -q; git add -A; git commit -qm start; done
        rm -r ~/.npm ~/.cache/uv"#,
        publish_package()
    ))
    .ok();
    let tutorial = commands(include_str!("../../docs/tutorial.md"));
    let said = net
        .sh(&format!("{path}; mkdir ~/src; cd ~/src\n{tutorial}"))
        .ok()
        .stdout;
    assert!(
        said.starts_with("Keep me\n") && said.contains("\nHello, world\n"),
        "{said}"
    );
    assert_eq!(
        said.lines().filter(|line| *line == "42").count(),
        6,
        "{said}"
    );
    assert_eq!(net.read_home("src/playground/greeting.txt"), "Hello\n");
}

/// The fragment that links to a heading, as GitHub makes it.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase();
    (words.replace(' ', "-").chars())
        .filter(|&c| c.is_alphanumeric() || matches!(c, '-' | '_'))
        .collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let top = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages = fs::read_dir(top.join("docs")).unwrap();
    let pages = (pages.map(|entry| entry.unwrap().path()))
        .filter(|path| path.extension().is_some_and(|it| it == "md"));
    let (mut checked, mut broken) = (0, Vec::new());
    for page in pages.chain([top.join("README.md")]) {
        let text = fs::read_to_string(&page).unwrap();
        let links = (text.split("](").skip(1)).filter_map(|it| Some(it.split_once(')')?.0));
        for link in links.filter(|it| !it.contains("://")) {
            let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => page.clone(),
                _ => page.with_file_name(file),
            };
            let has_heading = || {
                (fs::read_to_string(&target).unwrap().lines())
                    .any(|line| line.starts_with('#') && anchor(line) == fragment)
            };
            checked += 1;
            if !(target.exists() && (fragment.is_empty() || has_heading())) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(checked > 0 && broken.is_empty(), "{broken:#?}");
}

#[test]
fn rewinding() {
    let world = World::new();
    world.sh(&recipe("Rewind after")).ok();
    world.sh("ls; cat *").prints("plan.txt\nA good idea\n");
}

#[test]
fn three_attempts() {
    let world = World::new();
    world.write_script("app/agent", "echo $SAFEBOX_ATTEMPT > result");
    world.write_script("app/test.sh", "grep -q 2 result");
    (world.sh(&recipe("Try three attempts")).ok())
        .says("`safebox commit --box try-2 --discard-others`")
        .says("discarded try-1, try-3");
    assert_eq!(world.read("result"), "2\n");
}

#[test]
fn a_detached_agent() {
    let world = World::new();
    world.write_script("app/agent", "echo done > result");
    world.sh(&recipe("Leave an agent running")).ok();
    assert_eq!(world.read("result"), "done\n");
}

#[test]
fn work_as_a_branch() {
    let world = World::new();
    world.write_script("app/agent", "echo done > result");
    world.git_init();
    world.sh(&recipe("Take an agent's work")).ok();
    (world.sh("git log -1 --format=%s; cat result")).prints("Apply the agent's fix\ndone\n");
}

#[test]
fn a_dev_server() {
    let net = Internet::new();
    net.write("index.html", "hello\n");
    let served = net.sh(&recipe("Open a dev server")).ok();
    assert!(served.stdout.contains("hello\n"), "{served:?}");
}

#[test]
#[ignore = "scripts/test-more-toolchains runs it"]
fn a_database() {
    let net = Internet::new();
    net.name_the_user();
    let script = format!(
        r#"bin=$(pg_config --bindir); $bin/initdb -A trust -U app ~/db >&2
        $bin/pg_ctl -D ~/db -l ~/db.log -o "-k $HOME" start >&2; trap '$bin/pg_ctl -D ~/db stop >&2' EXIT
        {}"#,
        recipe("Use a database")
    );
    let said = net.sh(&script).ok().stdout;
    assert!(said.contains(" 42\n") && said.contains(" 49\n"), "{said}");
}

#[test]
fn pushing_over_ssh() {
    let ssh = Ssh::new();
    ssh.sh(&recipe("Push over ssh")).ok();
    ssh.sh("git -C ~/origin.git branch").prints("  main\n");
}

#[test]
fn pushing_over_https() {
    let net = Internet::new();
    net.git_init();
    let shop = net.directory.join("git/shop").display().to_string();
    net.sh(&format!(
        "git clone -q --bare . {shop}; git -C {shop} update-server-info"
    ))
    .ok();
    let listed = net.sh(&format!(
        "export GIT_TOKEN=real-value\n{}",
        recipe("Push over HTTPS")
    ));
    assert!(listed.ok().stdout.contains("refs/heads/main"));
}

#[test]
#[ignore = "scripts/test-more-toolchains runs it"]
fn a_browser_test() {
    let net = Internet::new();
    net.write("index.html", "<body><script>document.write(6 * 7)</script>");
    let shown = net.sh(&recipe("Run a browser test")).ok();
    assert!(shown.stdout.contains("</script>42"), "{shown:?}");
}

#[test]
fn a_monorepo() {
    let net = Internet::new();
    let test = r#"{"scripts": {"test": "test ! -e ../../services/billing && test ! -e .env"}}"#;
    net.write("packages/web/package.json", test);
    net.write("packages/shared/index.js", "");
    net.git_init();
    net.write("services/billing/rates", "");
    net.write("packages/web/.env", "");
    net.sh(&recipe("Work in one package")).ok();
    assert_eq!(net.read("packages/shared/index.js"), "fixed\n");
}

#[test]
fn an_agent_in_ci() {
    let net = Internet::new();
    net.write_script("app/ci/agent-task", "echo done > result");
    net.write("package.json", r#"{"scripts": {"test": "test -e result"}}"#);
    net.git_init();
    net.sh(&recipe("Run an agent in CI")).ok();
    net.sh("test ! -e result; git apply ../agent.patch; cat result")
        .prints("done\n");
}

#[test]
fn a_company_proxy() {
    let net = Internet::new();
    net.write_home("company-ca.pem", &net.read(net.directory.join("ca.pem")));
    net.sh(&recipe("Work behind"))
        .prints("hello from 203.0.113.30\n");
    assert_eq!(net.events("proxy").len(), 1);
}
