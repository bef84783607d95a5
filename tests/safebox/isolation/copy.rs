//! The work copy: its path, its updates, and what moves between it and the box.

use rustix::process::Signal;

use super::{Contained, LANDLOCK};
use crate::harness::{Finish, World, wait_until};
use crate::sync::comes_to_print;

#[test]
fn a_later_start_brings_only_what_has_changed_to_the_same_path() {
    let user = Contained::new();
    let script = r#"
        echo 1 | tee same edited removed committed reverted >/dev/null
        look='pwd; stat -c %i.%z same'
        before=$(inside "$look; echo 2 | tee committed reverted made >/dev/null")
        safebox commit committed >&2; safebox revert --yes >&2
        echo 3 | tee edited added >/dev/null; rm removed
        test "$(inside "$look")" = "$before"
        inside 'grep . *'; safebox status --json | jq -c .changes"#;
    let copy = "added:3\ncommitted:2\nedited:3\nreverted:1\nsame:1\n[]\n";
    user.sh(script).ok().prints(copy);
}

#[test]
fn a_box_moves_between_the_two_kinds() {
    let world = World::new();
    world.sh("mkdir d e; echo 0 | tee a b d/f e/f").ok();
    world
        .run("echo 1 >> a; rm b; rm -r d; mkdir d; touch d/g")
        .ok();
    (world
        .run_with(
            &[LANDLOCK],
            "echo 2 >> a; rm -r e; mkdir e; touch e/g; find * -type f",
        )
        .ok())
    .prints("a\nd/g\ne/g\n");
    world
        .run("echo 3 >> a; find * -type f")
        .ok()
        .prints("a\nd/g\ne/g\n");
    world
        .run_with(&[LANDLOCK], "cat a")
        .ok()
        .prints("0\n1\n2\n3\n");
    (world.sh("safebox commit >&2; cat a; find * -type f").ok())
        .prints("0\n1\n2\n3\na\nd/g\ne/g\n");
}

#[test]
fn a_virtualenv_works_inside_and_after_a_commit() {
    let user = Contained::new();
    user.write(
        "tool",
        "#!PYTHON\nimport os, sys\nprint(os.path.relpath(sys.prefix))\n",
    );
    let script = r#"
        make='python3 -m venv --without-pip $1; sed s,PYTHON,$PWD/$1/bin/python, tool > $1/bin/tool; chmod +x $1/bin/tool'
        use='for it in hosts runs; do $it/bin/tool; (. $it/bin/activate; test $VIRTUAL_ENV = $PWD/$it); done'
        bash -c "$make" - hosts
        inside "set -- runs; $make; $use"
        safebox commit >&2; safebox gc >&2
        bash -ec "$use"; ls -A $SAFEBOX_COPY_DIR"#;
    user.sh(script).ok().prints("hosts\nruns\nhosts\nruns\n");
}

#[test]
fn a_program_with_the_copys_path_in_it_is_named() {
    let outcome =
        Contained::new().sh(r#"inside 'printf "\0%s/lib" $PWD > program; chmod +x program'"#);
    outcome
        .ok()
        .says("is built into 1 program")
        .says("app/program");
}

#[test]
fn a_project_too_large_for_the_disk_is_refused_before_the_copy() {
    let world = World::new();
    world.write("large", vec![1; 3 << 20]);
    let prepare =
        "mount -t tmpfs -o size=2m none -o mode=700,uid=$(stat -c %u .) $SAFEBOX_COPY_DIR";
    let script = format!("safebox run {LANDLOCK} echo ran || find $SAFEBOX_COPY_DIR -name large");
    let outcome = world
        .command_after_mounting(prepare, "bash")
        .args(["-c", &script])
        .finish();
    outcome.ok().prints("").says("3.0 MiB");
}

#[test]
fn work_that_the_box_cannot_take_is_set_aside_and_outlasts_gc() {
    let user = Contained::new();
    user.write("sub/file", "");
    user.write("beside", "");
    user.write(".gitignore", "out");
    user.git_init();
    let aside = "safebox gc; cat $SAFEBOX_COPY_DIR/*.aside/*/";
    (user.sh(&format!(
        "cd sub; inside 'echo unstaged > ../beside'; {aside}{}/beside",
        user.project.display()
    )))
    .prints("unstaged\n")
    .says("take what you need from");

    user.mkdir("out");
    let mut run = user.start();
    run.sh("echo staged > file").ok();
    wait_until("the run has a step", || {
        run.sh("safebox log").stdout.contains("file")
    });
    run.sh("echo ignored > out/work").ok();
    run.signal(Signal::KILL);
    run.finish();
    let reboot = "echo another-boot | tee ~/.local/state/safebox/copies/*.busy >/dev/null";
    (user.sh(&format!("{reboot}; {aside}out/work")))
        .prints("ignored\n")
        .says("take what you need from");
}

#[test]
fn what_a_run_installs_is_named_and_kept_until_gc() {
    let script = r#"
        inside 'mkdir -p ~/.local/bin; echo echo installed > ~/.local/bin/tool; chmod +x ~/.local/bin/tool'
        inside '~/.local/bin/tool'; safebox status >&2; safebox gc --yes
        inside 'test ! -e ~/.local/bin/tool'; test ! -e ~/.local/bin"#;
    (Contained::new().sh(script).prints("installed\n")).says("kept until `safebox gc`: tool");
}

#[test]
fn what_shuts_its_owner_out_is_committed_with_the_owners_rights() {
    let script = "inside 'mkdir d; echo text > d/f; chmod 0 d/f d'; safebox commit >&2; stat -c %a d d/f; cat d/f";
    Contained::new().sh(script).prints("700\n400\ntext\n");
}

#[test]
fn an_argument_may_name_the_project_through_a_symlink() {
    let world = Contained::new();
    world.write("sub/b", "b\n");
    let script = r#"ln -s ~/app ~/../link; cd ~/../link; top=$PWD; cd sub
        inside "cat $PWD/b $top/sub/b; echo new > $PWD/b; cat b"; cat b"#;
    world.sh(script).prints("b\nb\nnew\nb\n");
}

#[test]
fn what_the_host_does_ahead_of_the_first_scan_reaches_the_copy() {
    let user = Contained::new();
    // The scan goes by name, so `a` keeps it from the rest.
    let setup = "git init -q; echo out > .gitignore; mkdir -p a src/dir out/deep
        seq 3000 | split -l 1 -a 3 - a/
        echo old | tee src/{kept,gone,edited,dir/file} out/deep/{gone,saved}";
    user.sh(setup).ok();
    let mut run = user.start();
    let on_host = "rm -r src/{gone,edited,dir} out/deep/gone; echo new | tee out/deep/{saved,made}";
    run.sh("echo box >> src/edited").ok();
    user.0.sh(on_host).ok();
    let expected =
        "out/deep/made:new\nout/deep/saved:new\nsrc/edited:box\nsrc/edited:old\nsrc/kept:old\n";
    comes_to_print(&mut run, "grep -r . out src | sort", expected);
    run.finish().ok();
    user.safebox(&["commit"]).exits(4).says("src/edited");
    user.0.sh("ls src").prints("kept\n");
}
