//! Work that runs leave outside the project is never lost, and belongs to one box.

use crate::harness::World;

const KINDS: [&str; 2] = ["--isolation=namespaces", "--isolation=landlock"];

fn repository() -> World {
    let world = World::with("seq 9 > a; printf '[user]\\nname=T\\nemail=t@t\\n' > ~/.gitconfig");
    world.git_init();
    world
}

/// The contents of every saved file of this name, sorted.
fn saved(world: &World, name: &str) -> String {
    let find = format!("find ~/.local/state/safebox -path '*/work/*' -type f -name {name}");
    world
        .sh(&format!("{find} -exec cat {{}} + | sort"))
        .ok()
        .stdout
}

#[test]
fn a_later_run_replaces_no_saved_file() {
    for kind in KINDS {
        let world = repository();
        let write = |day: &str| {
            let script = format!("mkdir ~/.tool; echo {day} | tee -a ~/report ~/.tool/notes");
            world
                .safebox(&["run", kind, "--", "sh", "-c", &script])
                .ok()
        };
        write("monday").never_says("earlier");
        world.commit(&[]).ok();
        write("tuesday").says("earlier versions of ~/report");
        write("tuesday");
        world
            .safebox(&["status"])
            .says("earlier versions of ~/report");
        world.safebox(&["revert", "--yes"]).ok();
        for name in ["report", "notes"] {
            assert_eq!(saved(&world, name), "monday\ntuesday\n");
        }
    }
}
