//! `completions`, tried in each shell, and `version`.

use crate::harness::{Finish, World};

#[test]
fn bash_completes_commands_and_options() {
    let script = r#"source <(safebox completions bash)
        try() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _safebox safebox "${@: -1}" "${@: -2:1}"; }
        try safebox doc; echo "${COMPREPLY[@]}"
        try safebox run --mem; echo "${COMPREPLY[@]}""#;
    let world = World::new();
    world
        .command("bash")
        .args(["-c", script])
        .finish()
        .prints("doctor\n--memory\n");
}

#[test]
fn fish_completes_commands_and_options() {
    let script = "safebox completions fish | source
        complete -C 'safebox doc' | cut -f1; complete -C 'safebox run --mem' | cut -f1";
    let world = World::new();
    world
        .command("fish")
        .args(["-Nc", script])
        .finish()
        .prints("doctor\n--memory\n");
}

#[test]
fn zsh_completes_commands_and_options() {
    let world = World::new();
    let set_up =
        "autoload -U compinit; compinit -u; source <(safebox completions zsh); PS1='ready> '";
    world.write("../.zshrc", set_up);
    let mut terminal = world.terminal("exec zsh -di");
    terminal.wait_for("ready>");
    terminal.press("safebox doc\t");
    terminal.wait_for("safebox doctor");
    terminal.press("--js\t");
    terminal.wait_for("safebox doctor --json");
}

#[test]
fn version_is_the_crates() {
    let expected = format!("safebox {}\n", env!("CARGO_PKG_VERSION"));
    World::new().safebox(&["version"]).ok().prints(&expected);
}
