//! Pipes and redirections.

use crate::harness::World;

#[test]
fn bytes_pass_exactly() {
    let world = World::new();
    let mut random = fastrand::Rng::with_seed(1);
    world.write(
        "../in",
        (0..1 << 20).map(|_| random.u8(..)).collect::<Vec<_>>(),
    );
    world.sh("cd ~/app; cat ~/in | safebox run -q -- tee /dev/stderr 2> ~/err | cat > ~/out; cmp ~/in ~/out; cmp ~/in ~/err").ok();
}

#[test]
fn a_closed_pipe_ends_the_command_as_it_would_outside() {
    let outcome = World::new().sh("yes | safebox run -q -- cat | head -1; echo ${PIPESTATUS[*]}");
    assert_eq!(outcome.ok().prints("y\n141 141 0\n").stderr, "");
}

#[test]
fn a_reader_sees_the_end_when_the_command_closes_its_output() {
    let script = "mkfifo ~/in; safebox run -q -- sh -c 'echo early; exec >&-; read line' < ~/in | { cat; echo >&3; } 3> ~/in";
    World::new().sh(script).ok().prints("early\n");
}

#[test]
fn unread_input_is_left_for_the_next_command() {
    World::new()
        .sh("printf 'a\\nb\\n' | { safebox run -q -- sh -c 'read line'; cat; }")
        .prints("b\n");
}

#[test]
fn closed_streams_do_no_harm() {
    let world = World::new();
    world.sh("safebox run -- touch x <&- >&- 2>&-").ok();
    world
        .sh("{ yes || true; safebox run --probe true || echo $? >&2; } | true")
        .ok()
        .says("141");
    world.run("ls").prints("x\n");
}
