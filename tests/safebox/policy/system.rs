//! Devices, and the system's files that need another form inside.

use crate::harness::{Finish, Outcome, World};

/// Runs a script as the user, once `prepare` has changed the machine's mounts.
fn on_machine(world: &World, prepare: &str, command: &str) -> Outcome {
    world
        .command_after_mounting(prepare, "bash")
        .args(["-ec", command])
        .finish()
}

/// A /dev with the usual devices, and /dev/zero under each of `extra`'s names.
fn devices(extra: &str) -> String {
    format!(
        "mount -t tmpfs -o mode=755 none /mnt; mkdir /mnt/{{shm,pts}}; mount --rbind /dev/shm /mnt/shm
         for name in null zero full random urandom tty; do touch /mnt/$name; mount --bind /dev/$name /mnt/$name; done
         for name in {extra}; do mkdir -p $(dirname /mnt/$name); touch /mnt/$name; mount --bind /dev/zero /mnt/$name; done
         mount --rbind /mnt /dev"
    )
}

#[test]
fn a_device_is_there_once_granted() {
    let world = World::new();
    let read = |flags| {
        on_machine(
            &world,
            &devices("kvm"),
            &format!("safebox run {flags} -- head -c 1 /dev/kvm"),
        )
    };
    read("").exits(1);
    read("--allow-device /dev/kvm").ok().prints("\0");
}

#[test]
fn gpu_grants_the_graphics_devices_alone() {
    let world = World::new();
    let command = "safebox run --gpu -- sh -ec 'head -qc 1 /dev/nvidia0 /dev/dri/renderD128; test -d /sys/class; test ! -e /dev/kvm'";
    on_machine(&world, &devices("nvidia0 dri/renderD128 kvm"), command)
        .ok()
        .prints("\0\0");
    on_machine(&world, &devices("kvm"), "safebox run --gpu -- true")
        .ok()
        .says("no GPU device");
}

#[test]
fn a_user_who_is_not_in_passwd_has_a_name() {
    let prepare = "grep ^root: /etc/passwd > ../passwd; mount --bind ../passwd /etc/passwd";
    on_machine(&World::new(), prepare, "USER=remote safebox run -- id -un")
        .ok()
        .prints("remote\n");
}

#[test]
fn a_credential_in_the_systems_git_settings_is_kept_out() {
    let world = World::new();
    world.write_home(
        "etc/gitconfig",
        "[core]\nabbrev = 9\n[http]\nextraHeader = Authorization: secret\n",
    );
    let prepare = "mount -t overlay -o lowerdir=$HOME/etc:/etc none /etc";
    let script = "git config core.abbrev; grep -c secret /etc/gitconfig ~/.gitconfig -h || true";
    on_machine(
        &world,
        prepare,
        &format!("safebox run -- bash -ec '{script}'"),
    )
    .ok()
    .prints("9\n0\n0\n");
}

#[test]
fn ssh_reads_drop_ins_that_root_owns() {
    let prepare = "mount -t tmpfs -o mode=755 none /etc/ssh; cd /etc/ssh; mkdir ssh_config.d
                   echo 'Include /etc/ssh/ssh_config.d/*.conf' > ssh_config
                   echo 'Include /etc/ssh/policy' > ssh_config.d/a.conf; echo 'Port 2222' > policy; cd -";
    let command = "USER=me safebox run -- ssh -G name | grep '^port '";
    let outcome = on_machine(&World::new(), prepare, command).ok();
    assert!(outcome.stdout.ends_with("port 2222\n"));
}
