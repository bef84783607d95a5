//! Making steps, and rewinding them.

use crate::place::{Place, command, sh};
use crate::timing::{compare, median, report, time};

const BOX_SIZE: usize = 50_000;
/// Prints the microseconds that `$2` takes after `$1`, 21 times.
const SAMPLE: &str = r#"sample() {
    for n in {1..21}; do
        eval "$1"; start=${EPOCHREALTIME/./}; eval "$2" 2>/dev/null; echo -n "$((${EPOCHREALTIME/./} - start)) "
    done; echo
}
step() { safebox hook <<< {}; }
"#;

pub fn compare_all(place: &Place) {
    let project = place.empty("steps");
    sh(
        &project,
        &format!("safebox run -q -- sh -c 'mkdir d; cd d; seq {BOX_SIZE} | xargs touch'"),
    );
    let script = format!(
        "{SAMPLE}step; safebox checkpoint start 2>/dev/null
        sample : step
        sample 'echo $n >> d/1' step
        sample 'echo $n | tee d/{{1..10}} >/dev/null; step' 'safebox rewind start'"
    );
    std::fs::write(project.join("measure"), script).unwrap();
    let lines = sh(&project, "safebox run -q -- bash measure");
    let medians = lines.lines().map(|line| {
        let samples = line
            .split_whitespace()
            .map(|it| it.parse::<f64>().unwrap() / 1e3);
        median(&mut samples.collect::<Vec<_>>())
    });
    let [idle, step, rewind] = medians.collect::<Vec<_>>()[..] else {
        panic!("{lines}");
    };
    report(
        "a step of one file, in a box of 50,000",
        step,
        "an idle hook",
        idle,
    );
    report(
        "a live rewind of ten files there",
        rewind,
        "an idle hook",
        idle,
    );
    sh(&project, "safebox revert --yes");

    let project = place.empty("steps-build");
    let source = (0..30).map(|n| {
        format!("int f{n}(char *s) {{ int t = 0; while (*s) t += *s++ * {n}; return t; }}\n")
    });
    std::fs::write(project.join("part.c"), source.collect::<String>()).unwrap();
    let build = |flags: &'static str| {
        let project = &project;
        Box::new(move || {
            let script = "for n in $(seq 20); do cc -O2 -c part.c -o $n.o; done";
            let took = time(&mut command(
                project,
                &format!("safebox run -q {flags} -- sh -c"),
                &[script],
            ));
            sh(project, "safebox revert --yes");
            took
        })
    };
    compare(
        7,
        ("a C build with steps", build("")),
        ("--no-steps", build("--no-steps")),
    );
}
