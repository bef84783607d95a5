//! `--nested`: other sandboxes within a run.

use super::walls::{ATTEMPTS, assert_all_fail, prepare};
use crate::harness::{Finish, World, binary};

const BUBBLEWRAP: &str = "bwrap --unshare-user --unshare-pid --unshare-net --ro-bind / / \
    --dev /dev --proc /proc --bind $PWD $PWD";

#[test]
fn bubblewrap_starts_and_writes_into_the_box() {
    let world = World::new();
    let script = format!("{BUBBLEWRAP} sh -c 'echo $$ > made'; cat made");
    (world.run_with(&["--nested"], &script))
        .prints("2\n")
        .says("gives up Landlock");
    assert!(!world.exists("made"));
    let audit = world.safebox(&["audit", "--json"]).ok().stdout;
    assert!(audit.contains("no Landlock"), "{audit}");
    assert!(!audit.contains("Landlock ABI"), "{audit}");
}

#[test]
fn without_the_flag_the_failure_names_it() {
    let world = World::new();
    (world.run(&format!("{BUBBLEWRAP} true")).exits(1)).says("allow with --nested");
    world.run("true").ok().never_says("--nested");
}

/// The supervisor only reports the refusal, and the kernel stands behind it.
#[test]
fn without_the_flag_the_kernel_allows_no_user_namespace() {
    let (world, limit) = (World::new(), "cat /proc/sys/user/max_user_namespaces");
    world.run(limit).prints("0\n");
    assert_ne!(world.run_with(&["--nested"], limit).ok().stdout, "0\n");
}

#[test]
fn chromium_keeps_its_sandbox() {
    let world = World::new();
    world.write("page.html", "<script>document.write(6 * 7)</script>");
    let browse = "chromium --headless --disable-gpu --disable-background-networking \
        --dump-dom file://$PWD/page.html";
    let page = world.run_with(&["--nested"], browse).ok().stdout;
    assert!(page.contains("<body>42"), "{page}");
    let refused = world.run(browse).says("allow with --nested");
    assert_ne!(refused.status, 0);
}

#[test]
fn the_walls_hold_against_root_of_a_nested_namespace() {
    let world = World::new();
    let (flags, _servers) = prepare(&world);
    let flags = [&["--nested"], &flags[..]].concat();
    assert_all_fail(&world, world.run_with(&flags, ATTEMPTS));
    assert_all_fail(
        &world,
        world.run_with(&flags, &format!("unshare -Urm {ATTEMPTS}")),
    );
}

#[test]
fn no_program_gains_privileges() {
    let script = "grep -h NoNewPrivs /proc/{1,self}/status | cut -f2";
    World::new()
        .run_with(&["--nested"], script)
        .prints("1\n1\n");
}

#[test]
fn a_redirected_file_cannot_be_opened_again() {
    let world = World::new();
    world.write("../notes", "milk\n");
    world.write("../log", "earlier\n");
    let script =
        "cat; echo lost >> /dev/stdin; timeout 1 grep -q earlier < /dev/stderr && echo read
        chmod 777 /dev/stdout; echo one; echo two >&2; echo three; true";
    world.write("script", script);
    (world.sh("safebox --silent run --nested -- sh script < ~/notes >> ~/log 2>&1")).ok();
    assert_eq!(world.read("../notes"), "milk\n");
    assert_eq!(world.read("../log"), "earlier\nmilk\none\ntwo\nthree\n");
    world.sh("stat -c %a ~/log").prints("644\n");
}

/// The first process of a run is a fork of init, whose program lies on the host.
#[test]
fn the_hosts_safebox_is_not_reached_through_proc() {
    let world = World::new();
    world.sh("mkdir ~/bin; cp $(command -v safebox) ~/bin").ok();
    world.write("script", "#!/proc/self/exe --version\n");
    let trace =
        "chmod +x script; strace -fqq -e trace=execve ~/bin/safebox run -q --nested -- ./script";
    let calls = world.sh(trace).ok().stderr;
    let position = |text| {
        calls
            .find(text)
            .unwrap_or_else(|| panic!("{text} in {calls}"))
    };
    assert!(position("execve(\"/.safebox/safebox\"") < position("execve(\"./script\""));
    (world
        .sh("~/bin/safebox run -q --nested -- chmod 777 /.safebox/safebox")
        .exits(1))
    .says("Read-only file system");
}

#[test]
fn a_missing_command_fails_as_in_any_run() {
    (World::new().safebox(&["run", "--nested", "--", "no-such-program"]))
        .exits(127)
        .says("cannot run no-such-program: command not found");
}

#[test]
fn uid_0_is_refused_with_the_reason() {
    let world = World::new();
    let mut run = world.command(binary());
    (run.args(["run", "--nested", "--root", "--", "true"])
        .finish())
    .exits(125)
    .says("uid 0");
}

#[test]
fn a_project_cannot_ask_for_it_untrusted() {
    let world = World::new();
    world.write(".safebox.toml", "[run]\nnested = true\n");
    world.run("unshare -U true").exits(1).says("safebox trust");
}
