//! Host files that change, or may, in ways that their times do not show.

use super::units::{CLOSE, database, rows, sqlite};
use crate::harness::{Finish, World};

#[test]
fn a_file_that_is_open_for_writing_is_held_naming_the_process() {
    let world = World::with("echo 1 | tee f read > gone");
    world.run("echo 2 | tee f > read; rm gone").ok();
    let mut terminal = world.terminal("exec 3>>f 4<read 5<>gone; echo ready; read; echo x >&3");
    terminal.wait_for("ready");
    world.commit(&["--dry-run"]).exits(4);
    world
        .commit(&[])
        .exits(4)
        .says("f: bash (pid ")
        .says("gone: bash (pid ")
        .says("--even-if-open");
    world.commit(&["gone", "--even-if-open"]).ok();
    terminal.press("\n");
    assert_eq!(terminal.finish(), 0);
    world.sh("cat f read; ls").prints("1\nx\n2\nf\nread\n");
}

#[test]
fn a_database_that_a_server_has_open_is_held_and_so_is_its_undo() {
    let world = database("d.db");
    let serve = sqlite(
        "d.db",
        "insert into t values (2)",
        "print(\"serving\"); input(); db.execute(\"insert into t values (3)\")",
    );
    let mut server = world.terminal(&serve);
    server.wait_for("serving");
    world.run(&sqlite("d.db", "select * from t", CLOSE)).ok();
    world
        .commit(&["--take", "box"])
        .exits(4)
        .says("python3 (pid ");
    server.press("\n");
    assert_eq!(server.finish(), 0);
    world.sh(&rows("d.db")).prints("ok 0 2 3\n");

    world.safebox(&["revert", "--yes"]).ok();
    world.run("echo 1 > log").ok();
    world
        .sh("safebox commit; exec 3>>log; safebox undo 3>&-; true")
        .exits(1)
        .says("log: bash (pid ");
    world.sh("exec 3>>log; safebox undo --even-if-open").ok();
}

#[test]
fn a_mapping_counts_as_open_even_with_no_descriptor() {
    let world = World::with("echo 1 > f");
    world.run("echo 2 > f").ok();
    let map = "import ctypes, os; fd = os.open('f', os.O_RDWR)
ctypes.CDLL(None).mmap(None, ctypes.c_size_t(2), 3, 1, fd, ctypes.c_long(0)); os.close(fd); print('mapped'); input()";
    let terminal = world.terminal(&format!("exec python3 -c \"{map}\""));
    terminal.wait_for("mapped");
    world.commit(&[]).exits(4).says("has it open for writing");
}

#[test]
fn an_edit_that_keeps_size_and_mtime_is_noticed_while_commit_waits() {
    // A large file's contents are not read, so its ctime must tell.
    for size in ["2", "9M"] {
        let world = World::with(&format!(
            "echo 1 > f; echo 3 > ../same; truncate -s {size} f ../same; touch -r f ../same"
        ));
        world.run("echo 2 > f").ok();
        let mut terminal = world.terminal("safebox commit -p");
        terminal.wait_for("Commit ");
        world.sh("cp -p ../same f").ok();
        terminal.press("y\n");
        assert_eq!((terminal.finish(), &world.read("f")[..2]), (4, "3\n"));
    }
}

#[test]
fn so_is_a_write_through_a_mapping_which_changes_no_time() {
    let world = World::with("echo 1 > f");
    world.run("echo 2 > f").ok();
    let map = "import mmap, os; m = mmap.mmap(os.open('f', os.O_RDWR), 2); m[0] = 49; print('mapped'); input(); m[0] = 51";
    let mut writer = world.terminal(&format!("exec python3 -c \"{map}\""));
    writer.wait_for("mapped");
    let mut terminal = world.terminal("safebox commit -p");
    terminal.wait_for("Commit ");
    writer.press("\n");
    assert_eq!(writer.finish(), 0);
    terminal.press("y\n");
    assert_eq!((terminal.finish(), &*world.read("f")), (4, "3\n"));
}

#[test]
fn a_mode_changes_under_one_name_alone() {
    let world = World::with("echo 1 | tee f > a; chmod 644 f; ln f ../outside; ln a b");
    world.run("chmod 777 f; echo 2 > a; echo 3 > b").ok();
    world.commit(&[]).ok();
    world
        .sh("stat -c %a f ../outside; cat a b")
        .prints("777\n644\n2\n3\n");
    world
        .sh("safebox undo; stat -c %a f ../outside; cat a b")
        .ok()
        .prints("644\n644\n1\n1\n");
}

#[test]
fn a_file_that_a_briefly_full_store_cut_short_is_held() {
    let world = World::new();
    world.write("f", "precious\n");
    let store = world.memory.parent().unwrap().display().to_string();
    let script =
        "safebox run -q -- sh -c 'head -c 9M /dev/zero > big; seq 2000 > f; rm big' 2>/dev/null
                  safebox commit; echo $?; cat f";
    world
        .command_after_mounting(
            &format!("mount -t tmpfs -o size=8m,mode=777 none {store}"),
            "bash",
        )
        .args(["-c", script])
        .finish()
        .says("cut short")
        .prints("4\nprecious\n");
}

#[test]
fn no_hint_tells_the_user_to_take_over_a_system_directory() {
    let said = World::new().run_with(&["--allow", "/usr/share"], "true");
    said.never_says("chown").never_says("sudo");
}
