//! The environment is an allow-list.

use crate::harness::World;

fn seen(world: &World, flags: &str) -> String {
    let script = format!(
        "TOKEN=t APP_A=a EDITOR=vi PIP_INDEX_URL=https://me:pw@pkg.example/ safebox run -q {flags} \
         -- sh -c 'echo $TOKEN,$APP_A,$EDITOR,$PIP_INDEX_URL'"
    );
    world.sh(&script).ok().stdout
}

#[test]
fn only_harmless_variables_pass_unasked() {
    let world = World::new();
    assert_eq!(seen(&world, ""), ",,vi,https://pkg.example/\n");
    assert_eq!(
        seen(&world, "--env TOKEN --env APP_A=b=c --env UNSET"),
        "t,b=c,vi,https://pkg.example/\n"
    );
    assert_eq!(
        seen(&world, "--env 'APP_*'"),
        ",a,vi,https://pkg.example/\n"
    );
    assert_eq!(
        seen(&world, "--keep-env"),
        "t,a,vi,https://me:pw@pkg.example/\n"
    );
}

#[test]
fn a_denial_beats_every_way_of_passing() {
    let world = World::new();
    world.write(".safebox.toml", "[env]\ndeny = ['TOKEN', 'PIP_*']");
    assert_eq!(seen(&world, "--keep-env --env TOKEN"), ",a,vi,\n");
}
