//! Compiles the files in `toolchains/`, so that no run has to parse them when it starts.

use std::path::Path;
use std::{env, fs, io};

use toml_edit::{Document, Item};

/// Each file becomes a `Toolchain`, whose fields are its keys. So a wrong key fails the build.
fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=toolchains");
    let entries = fs::read_dir("toolchains")?.map(|entry| Ok(entry?.path()));
    let mut files = entries.collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|it| it == "toml"));
    files.sort();
    let mut code = String::new();
    for file in files {
        let parsed = Document::parse(fs::read_to_string(&file)?);
        let document = parsed.map_err(|why| io::Error::other(format!("{file:?}: {why}")))?;
        let field = |(key, item)| format!("{key}: {}, ", literal(item));
        let fields: String = document.iter().map(field).collect();
        code += &format!("Toolchain {{ {fields}..Toolchain::EMPTY }},\n");
    }
    let out = env::var_os("OUT_DIR").unwrap_or_default();
    fs::write(Path::new(&out).join("toolchains.rs"), format!("[{code}]"))
}

fn literal(item: &Item) -> String {
    let parts: Vec<_> = match (item.as_str(), item.as_array(), item.as_table_like()) {
        (Some(text), ..) => return format!("{text:?}"),
        (_, Some(list), _) => (list.iter())
            .map(|value| literal(&Item::Value(value.clone())))
            .collect(),
        (.., Some(table)) => (table.iter())
            .map(|(key, item)| format!("({key:?}, {})", literal(item)))
            .collect(),
        _ => return "compile_error!(\"a toolchain's values are strings\")".into(),
    };
    format!("&[{}]", parts.join(", "))
}
