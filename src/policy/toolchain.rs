//! What one file of `toolchains/` says. docs/toolchains.md describes each key.

type List = &'static [&'static str];
type Table = &'static [(&'static str, &'static str)];

/// The built-in ones are compiled from their files by `build.rs`, so that no start parses them.
#[derive(Clone, Copy, Debug)]
pub struct Toolchain {
    pub when: List,
    pub pass: List,
    pub options: List,
    pub search: List,
    pub read: List,
    pub programs: List,
    pub cache: List,
    pub keep: List,
    pub settings: List,
    pub path: List,
    pub temporary: List,
    pub incidental: List,
    pub set: Table,
    pub default: Table,
    pub append: &'static [(&'static str, Table)],
}

impl Toolchain {
    pub const EMPTY: Self = Self {
        when: &[],
        pass: &[],
        options: &[],
        search: &[],
        read: &[],
        programs: &[],
        cache: &[],
        keep: &[],
        settings: &[],
        path: &[],
        temporary: &[],
        incidental: &[],
        set: &[],
        default: &[],
        append: &[],
    };

    pub const BUILT_IN: &[Self] = &include!(concat!(env!("OUT_DIR"), "/toolchains.rs"));
}
