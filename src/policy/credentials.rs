//! Recognising credentials among other settings.

use std::borrow::Cow;

/// The text with the user and password cut from every URL. An ssh URL keeps its user.
pub fn without_passwords(text: &str) -> Cow<'_, str> {
    if !text.contains('@') {
        return text.into();
    }
    let mut clean = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("://") {
        clean.extend([before, "://"]);
        let ends = |c: char| c.is_whitespace() || "/\"".contains(c);
        let authority = after.split(ends).next().unwrap_or_default();
        rest = match authority.rsplit_once('@') {
            Some((user, _)) if user.contains(':') || !before.ends_with("ssh") => {
                &after[user.len() + 1..]
            }
            _ => after,
        };
    }
    clean.push_str(rest);
    clean.into()
}

/// Whether a variable or a key, by its name, holds a credential.
pub fn is_credential_name(name: &str) -> bool {
    const PARTS: [&str; 9] = [
        "token",
        "secret",
        "passw",
        "passphrase",
        "credential",
        "cookie",
        "apikey",
        "authoriz",
        "bearer",
    ];
    const WORDS: [&str; 6] = ["key", "keys", "auth", "pass", "pat", "pwd"];
    // `npmAuthIdent` has three words.
    let mut spaced = String::with_capacity(name.len());
    for c in name.chars() {
        if c.is_ascii_uppercase() && spaced.ends_with(|last: char| last.is_ascii_lowercase()) {
            spaced.push(' ');
        }
        spaced.push(c);
    }
    let (name, spaced) = (name.to_ascii_lowercase(), spaced.to_ascii_lowercase());
    let mut words = spaced.split(|c: char| !c.is_ascii_alphanumeric());
    name != "pwd"
        && (PARTS.iter().any(|part| name.contains(part)) || words.any(|word| WORDS.contains(&word)))
}

/// Whether some text holds a password in a URL, or what looks like a token.
pub fn holds_credential(text: &str) -> bool {
    let lower = text.to_ascii_lowercase();
    without_passwords(text) != text
        || ["authorization:", "password=", "token="]
            .iter()
            .any(|marker| lower.contains(marker))
        || tokens_in(text).next().is_some()
}

/// The words that begin as well-known kinds of token do.
pub fn tokens_in(text: &str) -> impl Iterator<Item = &str> {
    const PREFIXES: [&str; 10] = [
        "ghp_",
        "gho_",
        "ghs_",
        "ghu_",
        "github_pat_",
        "glpat-",
        "sk-",
        "xox",
        "AIza",
        "eyJ",
    ];
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"_-.".contains(c));
    words.filter(|word| word.len() >= 24 && PREFIXES.iter().any(|prefix| word.starts_with(prefix)))
}

/// The values in a command that stand where credentials do: `--token X`, `API_KEY=X`, `Bearer X`.
pub fn credentials_in(command: &[String]) -> impl Iterator<Item = &str> {
    let words = || {
        command
            .iter()
            .flat_map(|argument| argument.split([' ', '\'', '"']))
            .filter(|word| !word.is_empty())
    };
    let announces = |word: &str| {
        word == "Bearer"
            || (word.starts_with("--") || word.ends_with(':'))
                && !word.contains('=')
                && is_credential_name(word)
    };
    let announced = words()
        .zip(words().skip(1))
        .filter(move |(word, next)| announces(word) && *next != "Bearer" && !next.starts_with('-'));
    let assigned = words()
        .filter_map(|word| word.split_once('='))
        .filter(|(name, _)| is_credential_name(name));
    let tokens = command.iter().flat_map(|argument| tokens_in(argument));
    announced
        .chain(assigned)
        .map(|(_, value)| value)
        .chain(tokens)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_lose_their_passwords() {
        let both = "https://me:p@ss@a.example/x@1,https://token@b.example";
        assert_eq!(
            without_passwords(both),
            "https://a.example/x@1,https://b.example"
        );
        for harmless in [
            "ssh://git@example.com/a",
            "me@example.com",
            "https://a.example/@b",
        ] {
            assert_eq!(without_passwords(harmless), harmless);
        }
    }

    #[test]
    fn names_of_credentials() {
        for name in [
            "OPENAI_API_KEY",
            "_authToken",
            "smtpPass-word.pass",
            "DB_PASSWORD",
        ] {
            assert!(is_credential_name(name), "{name}");
        }
        for name in ["GIT_AUTHOR_NAME", "PWD", "keyboard", "PATH"] {
            assert!(!is_credential_name(name), "{name}");
        }
    }
}
