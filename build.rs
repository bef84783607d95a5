//! Has the linker put the code of a run's start side by side, which halves its page faults.

use std::path::Path;
use std::{env, fs, io};

/// Patterns of symbols, from `scripts/order-start`. One that matches nothing does no harm.
const ORDER: &str = "packaging/start-order.txt";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={ORDER}");
    let variable = |name| env::var(name).unwrap_or_default();
    // Only the default linkers are known to take this kind of script.
    let flags = variable("CARGO_ENCODED_RUSTFLAGS");
    let has_own_linker = flags.contains("link") || !variable("RUSTC_LINKER").is_empty();
    if variable("PROFILE") != "release" || has_own_linker {
        return Ok(());
    }
    let sections: String = (fs::read_to_string(ORDER)?.lines())
        .map(|symbol| format!("*(.text.{symbol} .text.unlikely.{symbol})\n"))
        .collect();
    let script = Path::new(&variable("OUT_DIR")).join("start.ld");
    fs::write(
        &script,
        format!("SECTIONS {{ .text.start : {{\n{sections}}} }} INSERT BEFORE .text;\n"),
    )?;
    println!("cargo::rustc-link-arg-bins=-T{}", script.display());
    Ok(())
}
