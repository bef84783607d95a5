//! Work done inside a run.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use crate::place::{Place, command, find, sh};
use crate::start::peers;
use crate::timing::{Sampler, compare, medians, report, time};

const OPENS: usize = 50_000;
const NPM_FLAGS: &str = "--offline --no-audit --no-fund --no-update-notifier";

pub fn c_project(place: &Place, name: &str) -> std::path::PathBuf {
    let project = place.empty(name);
    for number in 0..40 {
        let functions = (0..30).map(|n| format!("int f{number}_{n}(char *s) {{ int t = 0; while (*s) t += printf(\"%d\", *s++ * {n}); return t; }}\n"));
        fs::write(
            project.join(format!("{number}.c")),
            format!("#include <stdio.h>\n{}", functions.collect::<String>()),
        )
        .unwrap();
    }
    fs::write(
        project.join("Makefile"),
        "CFLAGS = -O2\nall.a: $(patsubst %.c,%.o,$(wildcard *.c))\n\tar rc $@ $^\n",
    )
    .unwrap();
    project
}

pub fn compare_all(place: &Place) {
    let project = place.empty("unpack");
    sh(
        &place.tree("source-20000", 20_000),
        "tar cf ~/unpack/files.tar src",
    );
    against_bare(
        &project,
        "unpacking 20,000 files",
        "tar xf files.tar",
        "mv src $(mktemp -d ~/.unpacked.XXXXXX); sync",
    );

    npm_ci(place);
    cargo_build(place);
}

/// A hundred packages of fifty files each, from local archives.
fn npm_ci(place: &Place) {
    if find("npm").is_none() {
        return println!("no npm ci: npm is not installed");
    }
    let (project, source) = (place.empty("node"), place.tree("source-20000", 20_000));
    let make = format!(
        r#"mkdir archives; git init -q; echo node_modules > .gitignore; echo '{{}}' > package.json
        for n in $(seq 0 99); do
            mkdir package; cp {}/src/0/$n/*[02468].txt package
            echo "{{\"name\": \"part$n\", \"version\": \"1.0.0\"}}" > package/package.json
            tar czf archives/$n.tgz package; rm -r package
        done
        npm install {NPM_FLAGS} ./archives/*.tgz; rm -r node_modules"#,
        source.display()
    );
    sh(&project, &make);
    against_bare(
        &project,
        "npm ci, 100 packages",
        &format!("npm ci {NPM_FLAGS}"),
        "mv node_modules $(mktemp -d ~/.unpacked.XXXXXX); sync",
    );
}

fn cargo_build(place: &Place) {
    let tools = std::env::var("SAFEBOX_TEST_TOOLS").unwrap_or("/var/tmp/safebox-test-tools".into());
    if !Path::new(&tools).join("rust").exists() {
        return println!("no cargo build: run scripts/install-test-tools first");
    }
    let project = place.empty("rust");
    sh(&project, "git init -q; echo target > .gitignore");
    fs::write(
        project.join("Cargo.toml"),
        "[workspace]\nmembers = [\"crates/*\"]\nresolver = \"3\"\n",
    )
    .unwrap();
    for number in 0..12 {
        let root = place.empty(&format!("rust/crates/{number}/src"));
        let items = (0..60).map(|n| format!("#[derive(Debug, Clone, PartialEq)] pub struct S{n}(Vec<String>); pub fn f{n}(s: &S{n}) -> String {{ format!(\"{{:?}}\", s.clone()) }}\n"));
        fs::write(root.join("lib.rs"), items.collect::<String>()).unwrap();
        fs::write(
            root.with_file_name("Cargo.toml"),
            format!("[package]\nname = \"part{number}\"\nedition = \"2024\"\n"),
        )
        .unwrap();
    }
    against_bare(
        &project,
        "a cargo build, 12 crates",
        &format!("PATH={tools}/rust/bin:$PATH; cargo build -q --offline"),
        "rm -r target Cargo.lock",
    );
}

/// `script` may begin by setting PATH, up to a semicolon.
pub fn against_bare(project: &Path, work: &str, script: &str, clean: &str) {
    let (set_up, script) = script.split_once(';').unwrap_or((":", script));
    let sample = |prefix: &'static str, clean: String| -> Sampler<'_> {
        Box::new(move || {
            let took = time(&mut command(
                project,
                "sh -ec",
                &[&format!("{set_up}; {prefix} {script}")],
            ));
            sh(project, &format!("{clean}; sleep 1"));
            took
        })
    };
    compare(
        5,
        (
            work,
            sample("safebox run --", "safebox revert --yes".into()),
        ),
        ("bare", sample("", clean.into())),
    );
}

pub fn opens(place: &Place) {
    let project = place.tree("opens", 1);
    // Bubblewrap mounts overlays only from version 0.10, so it is handed one.
    let overlay = "layers=$(mktemp -d $SAFEBOX_MEMORY_DIR.XXXXXX); mkdir $layers/upper $layers/work
        mount -t overlay -o userxattr,lowerdir=$PWD,upperdir=$layers/upper,workdir=$layers/work none $PWD
        bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc --bind $PWD $PWD --chdir $PWD speed --open-loop";
    let sample = |words: &str, more: &[&str]| -> Sampler<'_> {
        let mut command = command(&project, words, more);
        Box::new(move || {
            let output = command.stdout(Stdio::piped()).output().unwrap();
            String::from_utf8_lossy(&output.stdout)
                .trim()
                .parse()
                .unwrap_or_else(|_| panic!("{output:?}"))
        })
    };
    let mut samplers = vec![
        sample("speed --open-loop", &[]),
        sample("unshare -Urm sh -ec", &[overlay]),
        sample("safebox run --silent -- speed --open-loop", &[]),
        sample("safebox run --ask -- speed --open-loop", &[]),
    ];
    let peers = peers(&project);
    samplers.extend(
        peers
            .iter()
            .map(|(_, prefix)| sample(prefix, &["speed", "--open-loop"])),
    );
    let times = medians(7, &mut samplers);
    for (name, took) in [
        ("open, read, close x 50,000", times[2]),
        ("  with --ask", times[3]),
    ] {
        report(name, took, "bubblewrap with an overlay", times[1]);
        report("", took, "bare", times[0]);
    }
    report("", times[3], "--silent", times[2]);
    for ((name, _), took) in peers.iter().zip(&times[4..]) {
        report(&format!("  {name}"), *took, "bare", times[0]);
    }
}

pub fn open_loop() {
    let (path, start) = (crate::place::file_name(0), Instant::now());
    for _ in 0..OPENS {
        File::open(&path).unwrap().read_exact(&mut [0]).unwrap();
    }
    println!("{}", start.elapsed().as_secs_f64() * 1e3);
}

/// An outer `script` is the terminal for both.
pub fn terminal(place: &Place) {
    let project = place.empty("terminal");
    fs::write(
        project.join("text"),
        format!("{}\n", "x".repeat(99)).repeat(100_000),
    )
    .unwrap();
    let print = format!("cat{}", " text".repeat(100));
    let on_a_terminal = |line: String| -> Sampler<'_> {
        let mut script = command(&project, "script -qec", &[&line, "/dev/null"]);
        Box::new(move || {
            // At the end of its input, `script` would type Ctrl-D.
            let (reader, _writer) = std::io::pipe().unwrap();
            time(script.stdin(reader))
        })
    };
    let (ours, scripts) = (
        format!("safebox run -- {print}"),
        format!("script -qec '{print}' /dev/null"),
    );
    compare(
        3,
        ("1 GB through the pty", on_a_terminal(ours)),
        ("script", on_a_terminal(scripts)),
    );
}
