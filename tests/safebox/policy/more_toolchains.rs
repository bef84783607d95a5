//! Real toolchains that are too large or too slow for every change.

use super::package_managers::RoundTrip;
use super::toolchains::{PUBLISH_WHEEL, publish_package};
use super::{CANARY, test_tool};
use crate::harness::World;

fn on_path(installed: &str) -> String {
    format!("PATH=$PATH:{}/bin", test_tool(installed).display())
}

#[test]
#[ignore = "scripts/test-more-toolchains runs it"]
fn go_builds_from_its_caches_and_installs() {
    let world = World::new();
    let module = "module example.test/dep\ngo 1.21\n";
    world.write_home("example.test/dep@v1.0.0/go.mod", module);
    world.write_home(
        "example.test/dep@v1.0.0/a.go",
        "package dep\nconst Answer = \"42\\n\"\n",
    );
    world.write_home("registry/example.test/dep/@v/v1.0.0.mod", module);
    world.write_home(
        "registry/example.test/dep/@v/v1.0.0.info",
        r#"{"Version": "v1.0.0"}"#,
    );
    world.write(
        "go.mod",
        "module app\ngo 1.21\nrequire example.test/dep v1.0.0\n",
    );
    world.write(
        "main.go",
        "package main\nimport (\"syscall\"; \"example.test/dep\")\n\
         func main() { syscall.Write(1, []byte(dep.Answer)) }\n",
    );
    RoundTrip {
        setup: &format!("export CGO_ENABLED=0; {}", on_path("conda")),
        warm: "go telemetry off; go env -w GOPROXY=$REGISTRY GOSUMDB=off
            (cd; python3 -c 'import glob, zipfile
with zipfile.ZipFile(\"registry/example.test/dep/@v/v1.0.0.zip\", \"w\") as z:
    for name in glob.glob(\"example.test/*/*\"): z.write(name)')
            go mod download example.test/dep; rm -rf ~/.cache/go-build",
        inside: "go build -o built .; go install .; $(go env GOPATH)/bin/app",
        after: "go mod verify >&2; ./built; test ! -e ~/go/bin",
        cache: "~/go",
    }
    .check(&world);
    world.sh("safebox run -q app").prints("42\n");
    // With -v it names each package that it has to compile.
    let again = "CGO_ENABLED=0 safebox run -q -- sh -c 'go build -v -o /dev/null syscall 2>&1'";
    world
        .sh(&format!("{}; {again}", on_path("conda")))
        .prints("");
}

#[test]
#[ignore = "scripts/test-more-toolchains runs it"]
fn maven_takes_a_cache_that_came_from_a_mirror() {
    let world = World::new();
    let (model, parent) = (
        "<modelVersion>4.0.0</modelVersion><packaging>pom</packaging>",
        "<groupId>g</groupId><artifactId>dep</artifactId><version>1</version>",
    );
    world.write_home(
        "registry/g/dep/1/dep-1.pom",
        &format!("<project>{model}{parent}</project>"),
    );
    world.write(
        "pom.xml",
        format!("<project>{model}<parent>{parent}</parent><artifactId>app</artifactId></project>"),
    );
    world.write(
        ".mvn/jvm.config",
        format!("-Duser.home={}", world.home.display()),
    );
    let validate = "mvn -o -q validate >&2; echo 42";
    RoundTrip {
        setup: "",
        warm: &format!(
            "mkdir ~/.m2; echo \"<settings><servers><server><id>ours</id><password>{CANARY}</password></server></servers>
             <mirrors><mirror><id>ours</id><mirrorOf>*</mirrorOf><url>$REGISTRY</url></mirror></mirrors></settings>\" > ~/.m2/settings.xml
             mvn -q validate"
        ),
        inside: validate,
        after: validate,
        cache: "~/.m2",
    }
    .check(&world);
}

#[test]
#[ignore = "scripts/test-more-toolchains runs it"]
fn poetry_installs() {
    let install = "poetry install >&2; poetry run python -c 'import dep'";
    RoundTrip {
        setup: &on_path("python"),
        warm: &format!(
            "{PUBLISH_WHEEL}; poetry config keyring.enabled false; poetry config virtualenvs.in-project true
             printf '[tool.poetry]\\npackage-mode = false\\n' > pyproject.toml
             poetry add $REGISTRY/dep-1.0-py3-none-any.whl; rm -r .venv"
        ),
        inside: install,
        after: install,
        cache: "~/.cache/pypoetry",
    }
    .check(&World::new());
}

#[test]
#[ignore = "scripts/test-more-toolchains runs it"]
fn pre_commit_runs_a_hook_from_its_cache() {
    let world = World::new();
    let hook = "- {id: a, name: a, entry: hook, language: script, always_run: true, verbose: true}";
    world.write_home("hooks/.pre-commit-hooks.yaml", hook);
    world.write_script("hooks/hook", "echo $((6 * 7))");
    world.write_home(".gitconfig", "[user]\nname = Me\nemail = me@example.com\n");
    let commit = "date +%N > f; git add f; git commit -qm f 2>&1 | grep -x 42";
    RoundTrip {
        setup: &on_path("python"),
        warm: "(cd ~/hooks; git init -q; git add -A; git commit -qm a; git tag v1.0)
            echo \"repos: [{repo: $HOME/hooks, rev: v1.0, hooks: [{id: a}]}]\" > .pre-commit-config.yaml
            git init -q; git add -A; pre-commit install --install-hooks; git commit -qm a; rm -rf ~/hooks",
        inside: commit,
        after: commit,
        cache: "~/.cache/pre-commit",
    }
    .check(&world);
}

#[test]
#[ignore = "scripts/test-more-toolchains runs it"]
fn conda_keeps_its_active_environment_and_makes_another() {
    let world = World::new();
    let about = r#""name": "dep", "version": "1", "build": "0", "build_number": 0, "size": SIZE, "depends": [], "subdir": "noarch""#;
    world.write_home(
        "package/info/index.json",
        &format!("{{{about}}}").replace("SIZE", "0"),
    );
    world.write_home("package/info/files", "bin/dep\n");
    world.write_script("package/bin/dep", "echo 42");
    let index = format!(r#"{{"packages": {{"dep-1-0.tar.bz2": {{{about}}}}}}}"#);
    world.write_home("registry/ours/noarch/repodata.json", &index);
    let hook = format!(". {}/etc/profile.d/conda.sh", test_tool("conda").display());
    let active = format!("{hook}; [ ! -d ~/.conda/envs/mine ] || conda activate mine");
    RoundTrip {
        setup: &active,
        warm: "tar -C ~/package -cjf ~/registry/ours/noarch/dep-1-0.tar.bz2 info bin
            (cd ~/registry/ours/noarch; sed -i s/SIZE/$(wc -c < dep-1-0.tar.bz2)/ repodata.json)
            printf 'channels: [%s/ours]\\nsolver: classic\\nnumber_channel_notices: 0\\nnotify_outdated_conda: false\\n' $REGISTRY > ~/.condarc
            conda create -qy -n mine dep",
        inside: "dep >&2; conda list | grep dep >&2; conda create -qy --offline -p ./env dep >&2; env/bin/dep",
        after: "conda run -p ./env dep | grep .",
        cache: "~/.conda/pkgs ~/.conda/envs",
    }
    .check(&world);
}

#[test]
#[ignore = "scripts/test-more-toolchains runs it"]
fn mise_picks_the_projects_version() {
    let world = World::new();
    world.write_script(".local/share/mise/installs/node/1.0.0/bin/node", "echo 42");
    world.write("mise.toml", "tools.node = '1.0.0'\nenv.A = 'a'\n");
    let path = format!("{}; PATH=~/.local/share/mise/shims:$PATH", on_path("conda"));
    RoundTrip {
        setup: &path,
        warm: "mise settings set offline true; mise trust -q; mise reshim",
        inside: "mise exec -- node >&2; bash -lc node",
        after: "node",
        cache: "~/.local/share/mise ~/.config/mise",
    }
    .check(&world);
}

/// No registry has nvm, so NVM_SH names a copy.
#[test]
#[ignore = "scripts/test-more-toolchains runs it"]
fn nvm_switches_versions_and_installs_globally() {
    let world = World::new();
    let script = std::fs::read_to_string(std::env::var("NVM_SH").unwrap()).unwrap();
    world.write_home(".nvm/nvm.sh", &script);
    world.write_script(".nvm/versions/node/v1.0.0/bin/node", "echo 42");
    let load = "set +e; . ~/.nvm/nvm.sh; set -e";
    RoundTrip {
        setup: load,
        warm: &format!(
            "{}; bin=~/.nvm/versions/node/v20.0.0/bin; mkdir -p $bin; ln -s $(command -v node npm) $bin
             nvm alias default 20; npm install dep",
            publish_package()
        ),
        inside: &format!("{load}; npm install -g --offline dep >&2; nvm use 1 >&2; node"),
        after: "test ! -e ~/.nvm/safebox; safebox run -q jsdep",
        cache: "~/.nvm",
    }
    .check(&world);
}
