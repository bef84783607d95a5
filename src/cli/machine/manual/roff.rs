//! Plain text as the `man` macros want it.

/// Hyphens and quotes stay the characters that a shell needs, and no line becomes a request.
pub fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        let starts_line = escaped.is_empty() || escaped.ends_with('\n');
        match c {
            '\\' => escaped += r"\e",
            '-' => escaped += r"\-",
            '\'' => escaped += r"\(aq",
            '~' => escaped += r"\(ti",
            '^' => escaped += r"\(ha",
            '.' if starts_line => escaped += r"\&.",
            _ if c.is_ascii() => escaped.push(c),
            _ => escaped += &format!(r"\[u{:04X}]", u32::from(c)),
        }
    }
    escaped
}

pub fn bold(text: &str) -> String {
    format!(r"\fB{}\fR", escape(text))
}

pub fn italic(text: &str) -> String {
    format!(r"\fI{}\fR", escape(text))
}

/// Words between backquotes become bold.
pub fn prose(text: &str) -> String {
    let parts = text.split('`').zip([escape, bold].iter().cycle());
    let text: String = parts.map(|(part, style)| style(part)).collect();
    text.replace("\n\n", "\n.sp\n") + "\n"
}

pub fn preformatted(lines: &str) -> String {
    format!(".EX\n{}\n.EE\n", escape(lines))
}

/// `term` is roff already.
pub fn item(term: &str, meaning: &str) -> String {
    format!(".TP\n{term}\n{}", prose(meaning))
}
