use super::*;
use crate::wire::testing::{cases, damage};

const TYPED: [(&str, &str); 13] = [
    ("API.Example.COM.", "api.example.com"),
    (" *.example.org:8443 ", "*.example.org:8443"),
    ("https://example.com/a@b?c#d", "example.com"),
    ("http://example.com:3000/", "example.com:3000"),
    ("git+ssh://example.com/repo", "example.com:22"),
    ("Bücher。example", "xn--bcher-kva.example"),
    ("[::1]:80", "[::1]:80"),
    ("2001:DB8::1", "[2001:db8::1]"),
    ("::ffff:192.0.2.1", "192.0.2.1"),
    ("10.0.0.0/8:5432", "10.0.0.0/8:5432"),
    ("192.0.2.1/32", "192.0.2.1"),
    ("[fd00::/8]:22", "[fd00::/8]:22"),
    ("my_service", "my_service"),
];

#[test]
fn typed_hosts_have_one_spelling() {
    for (typed, spelling) in TYPED {
        assert_eq!(typed.parse::<HostRule>().unwrap().to_string(), spelling);
    }
}

#[test]
fn ambiguous_hosts_are_refused() {
    let ambiguous = "* *. *example.com a.*.com .example.com a..b 127.1 0x7f.0.0.1 2130706433 \
        010.0.0.1 1.2.3.256 0.0.0.0 10.0.0.5/8 10.0.0.0/33 a.com/path a.com: a.com:0 a.com:65536 \
        a.com:+80 a.com:80:80 [a.com] [::1 fe80::1%eth0 ftp://a.com https://a.com@b.com \
        https://a.com\\.b.com a%2ecom -a.com :80";
    for text in ambiguous.split(' ').chain(["", "a b"]) {
        assert!(text.parse::<HostRule>().is_err(), "{text}");
    }
}

#[test]
fn an_error_does_not_repeat_a_password_or_a_key() {
    let errors = [
        "https://ada:hunter2@a.com".parse::<HostRule>().unwrap_err(),
        "ada:hunter2@a.com".parse::<HostRule>().unwrap_err(),
        "sk-hunter2@a.com".parse::<Secret>().unwrap_err(),
    ];
    assert!(errors.iter().all(|it| !it.message.contains("hunter2")));
}

#[test]
fn whatever_parses_is_printed_so_that_it_parses_the_same() {
    for mut rng in cases() {
        for (typed, _) in TYPED {
            let text = damage(&mut rng, typed.into());
            if let Ok(rule) = String::from_utf8_lossy(&text).parse::<HostRule>() {
                assert!(rule.to_string().bytes().all(|it| it.is_ascii_graphic()));
                assert_eq!(rule.to_string().parse().ok(), Some(rule));
            }
        }
    }
}

#[test]
fn a_wildcard_is_for_subdomains_only() {
    let rule: HostRule = "*.example.com".parse().unwrap();
    let names = |name| rule.names(&Host::parse(name).unwrap().0);
    assert!(names("a.example.com") && names("a.b.example.com"));
    assert!(!names("example.com") && !names("badexample.com") && !names("a.example.com.org"));
}

#[test]
fn path_patterns_match_whole_segments() {
    for (pattern, path, expected) in [
        ("/a/**", "/a", true),
        ("/a/**", "/a/b/c/", true),
        ("/a/**", "/ab", false),
        ("/a/*", "/a/b/c", false),
        ("/a/*", "/a/b%2Fc", false),
        ("/a/**", "/a%2Fb", false),
        ("/a/**", "/a/@scope%2fname", true),
        ("/**/*.json", "/a/b.json.json", true),
        ("/a/b", "/%61/./b", true),
        ("/a/*", "/a/b%252Fc", false),
        ("/*.json", "/admin;.json", false),
        ("/a/*/b", "/a/;x/b", false),
        ("/a/*/b", "/a/%252e/b", false),
        ("/a/*", "/a/b;v=1", true),
        ("/", "/", true),
    ] {
        let rule: HttpRule = format!("get a.test{pattern}").parse().unwrap();
        let normal = RequestPath::normalize(path).unwrap();
        assert_eq!(rule.allows("GET", &normal), expected, "{pattern} {path}");
        assert!(!rule.allows("POST", &normal));
    }
}

#[test]
fn a_normal_path_stays_as_it_is_and_cannot_climb() {
    let parts = [
        "/", "/", "a", ".", "..", "%2e", "%2F", "%25", "2e", ";", "\\",
    ];
    for mut rng in cases() {
        let path: String = (0..8).map(|_| parts[rng.usize(..parts.len())]).collect();
        if let Some(normal) = RequestPath::normalize(&format!("/{path}")) {
            let text = normal.to_string();
            assert_eq!(RequestPath::normalize(&text).unwrap().to_string(), text);
            let decoded = percent_encoding::percent_decode_str(&text).decode_utf8_lossy();
            assert!(decoded.split(['/', '\\', ';']).all(|part| part != ".."));
        }
    }
}
