//! Real package managers, offline from caches that a registry on loopback has warmed.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{CANARY, assert_no_canary, test_tool};
use crate::harness::{Finish, World};

/// Runs a script on the host while `~/registry` is served at `$REGISTRY`.
pub fn with_registry(world: &World, script: &str) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let is_done = AtomicBool::new(false);
    let outcome = std::thread::scope(|scope| {
        scope.spawn(|| {
            let clients = listener
                .incoming()
                .take_while(|_| !is_done.load(Ordering::SeqCst));
            clients.for_each(|client| serve_file(&client.unwrap(), &world.home.join("registry")));
        });
        let outcome = world.sh(&format!("REGISTRY=http://{address}\n{script}"));
        is_done.store(true, Ordering::SeqCst);
        TcpStream::connect(address).unwrap();
        outcome
    });
    outcome.ok();
}

pub fn serve_file(mut client: &TcpStream, root: &Path) {
    let lines = BufReader::new(client).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let path = head
        .first()
        .and_then(|line| line.split(' ').nth(1))
        .unwrap_or_default();
    let (status, body) = match std::fs::read(root.join(path.trim_matches('/'))) {
        Ok(body) => ("200 OK", body),
        Err(_) => ("404 Not Found", Vec::new()),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/html\r\nCache-Control: max-age=86400\r\n\
         Date: Fri, 01 Jan 2100 00:00:00 GMT\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    let _ = client.write_all(&[head.as_bytes(), &body].concat());
}

/// Runs `command` with no flags, and checks that the host's `cache` is as it was.
pub fn run_offline(world: &World, setup: &str, command: &str, cache: &str) -> String {
    let fingerprint = || {
        world
            .sh(&format!("find {cache} -printf '%p %s %T@\\n' | sort"))
            .ok()
            .stdout
    };
    let before = fingerprint();
    world.write_home(
        "app/job",
        &format!(
            "{command}\ngrep -rIhs {CANARY} ~ --exclude=job --exclude-dir=.rustup >&2 || true"
        ),
    );
    let outcome = world
        .sh(&format!("{setup}\nsafebox run -q -- bash -e job"))
        .ok();
    assert_no_canary(&outcome.stderr);
    assert_eq!(fingerprint(), before);
    outcome.stdout
}

#[test]
fn cargo_builds() {
    let world = World::new();
    let toolchain = world.home.join(".rustup/toolchains/test");
    world.mkdir(toolchain.parent().unwrap());
    let mut link = world.command_as_caller("sh");
    link.args(["-c", "cp -al $0 $1 || cp -aT $0 $1"])
        .arg(test_tool("rust"))
        .arg(toolchain)
        .finish()
        .ok();
    world.write_home(
        "dep-1.0.0/Cargo.toml",
        "[package]\nname = 'dep'\nversion = '1.0.0'\nedition = '2021'",
    );
    world.write_home("dep-1.0.0/src/lib.rs", "pub const ANSWER: u8 = 42;");
    world.write(
        "Cargo.toml",
        "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\ndep = '1'",
    );
    world.write("src/main.rs", "fn main() { println!(\"{}\", dep::ANSWER) }");
    world.write_home(
        ".cargo/credentials.toml",
        &format!("[registry]\ntoken = '{CANARY}'"),
    );
    let path = "PATH=~/.cargo/bin:$PATH";
    with_registry(
        &world,
        &format!(
            r#"mkdir -p ~/.cargo/bin ~/registry/3/d; cd ~/.cargo/bin; {path}
            if cp ~/.rustup/toolchains/test/rustup .; then
                ln -s rustup cargo; ln -s rustup rustc
                printf 'version = "12"\ndefault_toolchain = "test"\n' > ~/.rustup/settings.toml
            else
                ln -s ~/.rustup/toolchains/test/bin/* .
            fi
            cd ~/registry; tar -C ~ -czf dep.crate dep-1.0.0
            echo '{{"dl": "'$REGISTRY'/{{crate}}.crate"}}' > config.json
            echo '{{"name":"dep","vers":"1.0.0","deps":[],"features":{{}},"cksum":"'$(sha256sum dep.crate | cut -c-64)'"}}' > 3/d/dep
            printf '[source.crates-io]\nreplace-with = "mirror"\n[registries.mirror]\nindex = "sparse+%s/"\ntoken = "{CANARY}"\n' \
                $REGISTRY > ~/.cargo/config.toml
            cd ~/app; cargo fetch; rm -r ~/.cargo/registry/src"#
        ),
    );
    assert_eq!(
        run_offline(&world, path, "cargo build; target/debug/app", "~/.cargo"),
        "42\n"
    );
    assert!(!world.exists("target"));
    run_offline(
        &world,
        path,
        "cargo install -q --debug --offline --path .",
        "~/.cargo",
    );
    world
        .sh("safebox commit; safebox run -q app")
        .prints("42\n");
}

/// Puts the package `dep`, with the program `jsdep`, in the registry, and points npm's kin at it.
pub fn publish_package() -> String {
    format!(
        r#"mkdir -p ~/registry ~/package; echo '{{"name": "app"}}' > package.json
        about='"name": "dep", "version": "1.0.0", "bin": {{"jsdep": "index.js"}}'
        echo "{{$about}}" > ~/package/package.json
        printf '#!/usr/bin/env node\nconsole.log(42)\n' > ~/package/index.js
        tar -C ~ -czf ~/registry/dep.tgz package; sum=$(sha1sum ~/registry/dep.tgz | cut -c-40)
        echo '{{"name": "dep", "dist-tags": {{"latest": "1.0.0"}}, "time": {{"1.0.0": "2020-01-01T00:00:00Z"}},
            "versions": {{"1.0.0": {{'$about', "dist": {{"shasum": "'$sum'", "tarball": "'$REGISTRY'/dep.tgz"}}}}}}}}' > ~/registry/dep
        printf 'registry=%s/\naudit=false\nupdate-notifier=false\n%s/:_authToken={CANARY}\n' $REGISTRY ${{REGISTRY#http:}} > ~/.npmrc"#
    )
}

#[test]
fn npm_does_not_look_for_a_newer_npm() {
    let world = World::new();
    let setting = "npm config get update-notifier";
    world.sh(setting).prints("true\n");
    world.run(setting).prints("false\n");
}

#[test]
fn npm_installs() {
    let world = World::new();
    let warm = format!("{}; npm install dep; rm -r node_modules", publish_package());
    with_registry(&world, &warm);
    assert_eq!(
        run_offline(
            &world,
            "",
            "npm ci >&2; node -e 'require(\"dep\")'",
            "~/.npm"
        ),
        "42\n"
    );
    run_offline(
        &world,
        "",
        "npm ls -g; npm install -g --offline dep",
        "~/.npm",
    );
    world
        .sh("safebox commit; safebox run -q jsdep")
        .prints("42\n");
    world.sh("jsdep").exits(127);
}

/// Puts a wheel of the module `dep` in the registry.
pub const PUBLISH_WHEEL: &str = r#"mkdir -p ~/registry/simple ~/wheel/dep-1.0.dist-info; cd ~/wheel
    printf 'print(42)\ndef main(): pass\n' > dep.py
    printf '[console_scripts]\npydep = dep:main\n' > dep-1.0.dist-info/entry_points.txt
    printf 'Metadata-Version: 2.1\nName: dep\nVersion: 1.0\n' > dep-1.0.dist-info/METADATA
    printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > dep-1.0.dist-info/WHEEL
    printf '%s,,\n' dep.py dep-1.0.dist-info/{METADATA,WHEEL,RECORD,entry_points.txt} > dep-1.0.dist-info/RECORD
    python3 -m zipfile -c ~/registry/dep-1.0-py3-none-any.whl *
    echo '<a href="/dep-1.0-py3-none-any.whl">dep-1.0-py3-none-any.whl</a>' > ~/registry/simple/dep
    cd ~/app"#;

#[test]
fn uv_runs() {
    let world = World::new();
    world.write(
        "pyproject.toml",
        "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.8'\ndependencies = ['dep']",
    );
    let path = "PATH=~/.local/bin:$PATH";
    with_registry(
        &world,
        &format!(
            r#"{PUBLISH_WHEEL}; mkdir -p ~/.local/bin ~/.config/uv; ln -s {}/bin/uv ~/.local/bin; {path}
            printf '# {CANARY}\npython-downloads = "never"\n[[index]]\nurl = "%s/simple"\ndefault = true\n' $REGISTRY > ~/.config/uv/uv.toml
            uv sync; rm -r .venv"#,
            test_tool("uv").display()
        ),
    );
    assert_eq!(
        run_offline(&world, path, "uv run python -c 'import dep'", "~/.cache/uv"),
        "42\n"
    );
    run_offline(
        &world,
        path,
        "uv tool install -q --offline dep",
        "~/.local/bin",
    );
    world.sh("safebox run -q pydep").prints("42\n");
}

#[test]
fn pip_installs() {
    let world = World::new();
    let pip = format!("{}/bin/pip", test_tool("uv").display());
    with_registry(
        &world,
        &format!(
            r#"{PUBLISH_WHEEL}; mkdir -p ~/.config/pip
            printf '[global]\ntrusted-host = 127.0.0.1\ndisable-pip-version-check = true\n' > ~/.config/pip/pip.conf
            echo $REGISTRY/dep-1.0-py3-none-any.whl > requirements.txt
            {pip} install --target ~/warm -r requirements.txt"#
        ),
    );
    let path = format!("PATH=$PATH:$(dirname {pip})");
    let command = format!("{pip} install -q --target lib -r requirements.txt; python3 lib/dep.py");
    assert_eq!(run_offline(&world, &path, &command, "~/.cache/pip"), "42\n");
}

#[test]
fn what_a_run_does_to_a_cache_never_reaches_the_host() {
    let world = World::new();
    world.write_home(".cache/pip/old", "");
    world
        .run("cd ~/.cache/pip; rm old; touch new ~/app/work")
        .ok();
    world.run("ls ~/.cache/pip").ok().prints("new\n");
    assert_eq!(world.all_changes(&[]), ["added work"]);
    world.safebox(&["revert", "--yes"]).ok();
    world
        .run("ls ~/.cache/pip; touch ~/.cache/pip/new work")
        .ok()
        .prints("old\n");
    world
        .sh("safebox commit >&2; ls ~/.cache/pip")
        .ok()
        .prints("old\n");
}
