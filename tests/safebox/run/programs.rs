//! Ordinary programs that break other sandboxes.

use crate::harness::World;

#[test]
fn compilers_and_debuggers_work() {
    let world = World::new();
    world.write("main.c", "int main(void) { return 7; }\n");
    world.write("Makefile", "main: main.c\n\t$(CC) -g -o $@ $<\n");
    let script = "make -sj2; strace -qq -e trace=exit_group ./main 2>&1 | cut -d' ' -f1
        gdb -q -batch -ex 'break main' -ex run -ex continue ./main 2>&1 | grep -o 'exited with code 07'";
    world
        .run(script)
        .ok()
        .prints("exit_group(7)\nexited with code 07\n");
}

#[test]
fn process_pools_threads_and_sockets_work() {
    let world = World::new();
    world.write("work.py", r#"
import asyncio, multiprocessing, os, pty, socket, tempfile
if __name__ == "__main__":
    for method in ["fork", "forkserver", "spawn"]:
        with multiprocessing.get_context(method).Pool(2) as pool:
            print(pool.map(abs, [-1, -2]))
    print(asyncio.run(asyncio.to_thread(abs, -3)))
    for family, address in [(socket.AF_UNIX, tempfile.mktemp()), (socket.AF_UNIX, "s"), (socket.AF_UNIX, "\0s"), (socket.AF_INET, ("127.0.0.1", 8000))]:
        server = socket.socket(family)
        server.bind(address)
        server.listen()
        socket.socket(family).connect(address)
    print(os.path.dirname(os.ttyname(pty.openpty()[1])))
"#);
    world
        .run("python3 work.py")
        .ok()
        .prints("[1, 2]\n[1, 2]\n[1, 2]\n3\n/dev/pts\n");
}

#[test]
fn links_pipes_and_temporary_programs_work() {
    let world = World::new();
    world.write("a", "text\n");
    world.mkdir("d");
    let script = "ln a d/b; cat d/b; mkfifo pipe; cat <(echo substituted); t=$(mktemp -u); cp /bin/true $t; $t; mv $t d/; head -c1 /dev/urandom >/dev/null";
    world.run(script).ok().prints("text\nsubstituted\n");
}

#[test]
fn git_clones_the_project_within_itself() {
    let world = World::new();
    world.write("file", "text\n");
    world.git_init();
    world
        .run("git clone -q . copy; git -C copy fsck; cat copy/file; cp -al .git linked")
        .ok()
        .prints("text\n");
}

#[test]
fn a_project_may_have_any_name() {
    let script = r#"dir=$'../a,b:c d\\e\n\xff'$(printf 'x%.0s' {1..200}); mkdir "$dir"; cd "$dir"; echo old > f
        safebox run -q -- sh -c 'echo new >> f'; safebox run -q -- cat f; cat f"#;
    World::new().sh(script).ok().prints("old\nnew\nold\n");
}

#[test]
fn a_run_from_a_subdirectory_finds_its_box() {
    let world = World::new();
    world.write("sub/old", "");
    world.run("touch top").ok();
    world
        .sh("cd sub; safebox run -q -- sh -c 'touch new; ls . ..'")
        .ok()
        .prints(".:\nnew\nold\n\n..:\nsub\ntop\n");
    world.run("rm -r sub").ok();
    world
        .sh("cd sub; safebox run -q -- true")
        .exits(125)
        .says("an earlier run removed it");
}

#[test]
fn several_roots_keep_their_changes_however_they_are_granted_later() {
    let world = World::new();
    world.write("../work/lib/sub/file", "host\n");
    world
        .run_with(
            &["--allow", "../work/lib"],
            "echo inner > ~/work/lib/sub/file",
        )
        .ok();
    world
        .run_with(
            &["--allow", "../work/lib/sub"],
            "cat ~/work/lib/sub/file; echo part >> ~/work/lib/sub/file",
        )
        .prints("inner\n");
    world
        .run_with(
            &["--allow", "../work"],
            "cat ~/work/lib/sub/file; touch ~/work/outer",
        )
        .prints("inner\npart\n");
    world.run("cat ~/work/lib/sub/file").prints("inner\npart\n");
    assert_eq!(world.read("../work/lib/sub/file"), "host\n");
}

#[test]
fn many_and_odd_host_mounts_do_not_matter() {
    let world = World::new();
    let prepare = "mkdir ~/mounts; mount -t tmpfs none ~/mounts; cd ~/mounts
        for number in $(seq 40); do mkdir \"a b $number\"; mount -t tmpfs none \"a b $number\"; done
        touch ns; mount --bind /proc/self/ns/uts ns; cd ~/app";
    let mut command = world.command_after_mounting(prepare, "safebox");
    command.args([
        "run",
        "-q",
        "--allow-read",
        "../mounts",
        "--",
        "sh",
        "-c",
        "ls ~/mounts | wc -l; ! touch ~/mounts/'a b 1'/x",
    ]);
    crate::harness::Finish::finish(&mut command)
        .ok()
        .prints("41\n");
}
