//! `--containers`, with the real Docker client, Compose and Podman, and a registry of the test's.

use super::machine::{ASK_SERVER, BUILD_IMAGE, Machine, USE_MIRROR};
use super::packages::CLIENT;
use super::walls::{ATTEMPTS, assert_all_fail, prepare};
use crate::harness::{Finish, World, binary, processes_named};

const IMAGE: &str = "api.test:5000/redis";

#[test]
#[ignore = "needs root; scripts/test runs it where it can"]
fn with_root_one_run_installs_a_library_and_tests_against_a_database_in_a_container() {
    let machine = Machine::with_registry();
    let flags = machine.with_containers();
    machine
        .run_with(&flags, &format!("{BUILD_IMAGE}; docker push {IMAGE}"))
        .ok();
    machine.sh("safebox gc --yes").ok().says("container");
    (machine.run_with(
        &["--containers"],
        &format!("docker images -q; ! docker pull -q {IMAGE}"),
    ))
    .prints("")
    .says("allow with --allow-host api.test:5000");

    machine.write("client.c", CLIENT);
    let on_host = "sha1sum /var/lib/dpkg/status; ls -A ~ ~/.local";
    let before = machine.sh(on_host).ok().stdout;
    let script = format!(
        "{USE_MIRROR}; sudo apt-get install -y libhiredis-dev >&2; gcc -o client client.c -lhiredis
        docker run -d -p 6379:6379 -u 999 {IMAGE} redis-server --protected-mode no --set-proc-title no --dbfilename {} >&2
        {ASK_SERVER}",
        machine.root.file_name().unwrap().display()
    );
    machine
        .run_with(&flags, &script)
        .prints("hello\n")
        .says("gives up Landlock");
    assert_eq!(machine.sh(on_host).ok().stdout, before);
    assert_eq!(
        processes_named(&format!(
            "--dbfilename\0{}",
            machine.root.file_name().unwrap().display()
        )),
        0
    );

    let recipes =
        ["Install a system package", "Test against a database"].map(crate::manual::recipe);
    let said = machine.sh(&recipes.concat()).ok().stdout;
    assert!(said.ends_with("\nhello\n"), "{said}");

    // The image is still there, with no way to the registry.
    (machine.run_with(&["--containers"], &format!("docker run --rm {IMAGE} id -u"))).prints("0\n");
    let audit = machine.sh("safebox audit --json").ok().stdout;
    assert!(audit.contains("containers: no Landlock"), "{audit}");
}

#[test]
#[ignore = "needs root; scripts/test runs it where it can"]
fn with_root_compose_builds_and_connects_services_and_a_library_finds_their_ports() {
    let machine = Machine::new();
    machine.write(
        "Dockerfile",
        format!("FROM {IMAGE}\nRUN echo built > /page\n"),
    );
    let services = format!(
        "services:
  web: {{build: ., command: httpd -f -p 80 -h /, stop_signal: SIGKILL}}
  job:
    image: {IMAGE}
    depends_on: [web]
    volumes: ['.:/app']
    command: sh -c 'for try in 1 2 3 4 5 6 7 8 9; do wget -qO /app/fetched web/page && break; busybox sleep 2; done'
"
    );
    machine.write("docker-compose.yml", services);
    // As Testcontainers does it: the API at the usual socket, and a port of the engine's choice.
    let test = format!(
        "import docker, socket
client = docker.DockerClient('unix:///var/run/docker.sock')
database = client.containers.run('{IMAGE}', 'redis-server --protected-mode no', ports={{'6379/tcp': None}}, detach=True)
any(b'Ready to accept' in line for line in database.logs(stream=True))
database.reload()
with socket.create_connection(('localhost', database.ports['6379/tcp'][0]['HostPort'])) as server:
    server.sendall(b'PING\\r\\n')
    print(server.recv(99).decode().strip())
database.remove(force=True)
"
    );
    machine.write("test.py", test);
    let script = format!(
        "{BUILD_IMAGE}; docker-compose run -T job >&2; cat fetched; docker-compose down >&2; python3 test.py"
    );
    machine
        .run_with(&machine.with_containers(), &script)
        .prints("built\n+PONG\n");
    assert!(!machine.exists("fetched"));
    machine
        .sh("safebox commit >&2; cat fetched")
        .prints("built\n");
}

#[test]
#[ignore = "needs root; scripts/test runs it where it can"]
fn with_root_a_privileged_container_gets_no_more_than_the_run_has() {
    let machine = Machine::new();
    let (walls, _servers) = prepare(&machine);
    // This machine's loopback is the small internet's.
    machine.write("port", "7000");
    machine.sh(": < /dev/tcp/127.0.0.1/7000").ok();
    let flags = [machine.with_containers(), walls].concat();
    let privileged = format!(
        "docker run --rm --privileged --network host -v /:/host {IMAGE} chroot /host /usr/bin/env -C $PWD"
    );
    let redirected = "safebox run -q --containers -- readlink /proc/self/fd/0 < file";
    assert!(machine.sh(redirected).ok().stdout.starts_with("pipe:"));
    let mut live = machine.start(&flags);
    live.sh(BUILD_IMAGE).ok();
    assert_all_fail(&machine, live.sh(ATTEMPTS));
    assert_all_fail(&machine, live.sh(&format!("{privileged} {ATTEMPTS}")));
    live.sh("cat file").prints("changed\n");

    machine.write("../later/file", "old\n");
    machine.sh("safebox allow --read ~/later").ok();
    let more = "cat ../later/file; mount -o remount,bind,rw ../later; echo new > ../later/file
        ip route del default && echo rerouted; unshare -C true && echo cgroups; ls /dev/fuse /dev/[sv]d*
        mkdir /tmp/sys; unshare -n mount -t sysfs none /tmp/sys && echo sysfs; true";
    live.sh(&format!("{privileged} sh -c '{more}' 2>/dev/null"))
        .prints("old\n");
    assert_eq!(machine.read("../later/file"), "old\n");

    let fetch =
        "wget -qO- api.test; wget -qO- other.test || wget -qO- 203.0.113.20 || wget -qO- 10.9.0.5";
    (live
        .sh(&format!(
            "docker run --rm {IMAGE} sh -c '{fetch}' 2>/dev/null"
        ))
        .exits(1))
    .prints("hello from 203.0.113.10\n");
    live.sh("sudo docker images -q | wc -l").prints("1\n");
    for client in ["docker", "podman"] {
        let failing = format!("echo in | {client} run --rm -i {IMAGE} sh -c 'cat; exit 3'");
        live.sh(&failing).exits(3).prints("in\n");
    }
    live.finish().says("other.test:80");
}

#[test]
#[ignore = "needs root; scripts/test runs it where it can"]
fn with_root_without_subordinate_ids_only_root_runs_and_that_is_said() {
    let machine = Machine::new();
    machine.administer(": > subids");
    let script = format!(
        "{BUILD_IMAGE}; docker run --rm {IMAGE} id -u; ! docker run --rm -u 999 {IMAGE} id -u"
    );
    (machine
        .run_with(&machine.with_containers(), &script)
        .prints("0\n"))
    .says("no subordinate ids")
    .says("usermod");
}

#[test]
fn a_missing_program_is_an_error_before_the_command_starts() {
    let world = World::new();
    let mut safebox = world.command_after_mounting("mount -t tmpfs none /usr/lib/podman", binary());
    (safebox
        .args(["run", "--containers", "--", "echo", "started"])
        .finish()
        .exits(125))
    .prints("")
    .says("lacks netavark, aardvark-dns");
}

#[test]
#[ignore = "needs root; scripts/test runs it where it can"]
fn with_root_doctor_tries_each_feature_and_says_what_is_lost() {
    let machine = Machine::new();
    let statuses = || {
        let report = machine.sh("safebox doctor --json").ok().json();
        ["sudo", "nested", "containers", "subordinate-ids"].map(|name| {
            let mut checks = report["checks"].as_array().unwrap().iter();
            let check = checks.find(|check| check["name"] == name).unwrap();
            match check["status"] == "ok" {
                true => "ok".to_owned(),
                false => check.to_string(),
            }
        })
    };
    assert_eq!(statuses(), ["ok"; 4]);
    machine.administer(": > subids");
    let [.., containers, ids] = statuses();
    assert_eq!(containers, "ok");
    assert!(ids.contains("usermod"), "{ids}");
}
