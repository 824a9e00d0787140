//! Masks credentials in text that people will see.

use std::borrow::Cow;
use std::ops::Range;

/// What stands in for a credential.
pub const MASK: &str = "********";

/// Masks the passwords of all URLs in `text`, whether before the host or in a parameter.
pub fn urls(text: &str) -> Cow<'_, str> {
    let mut masked = String::new();
    let mut copied = 0;
    for password in url_passwords(text) {
        masked.extend([&text[copied..password.start], MASK]);
        copied = password.end;
    }
    if copied == 0 { text.into() } else { (masked + &text[copied..]).into() }
}

/// Where the passwords are, in order. A password may hold an unescaped `@`, `/` or quote, so this errs on the wide side.
pub fn url_passwords(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    let mut searched = 0;
    while let Some(scheme) = text[searched..].find("://") {
        let start = searched + scheme + 3;
        let url = text[start..].split(char::is_whitespace).next().unwrap_or_default();
        let host = url.rfind('@').filter(|at| !url[..*at].contains("password=")).unwrap_or(0);
        if let Some(colon) = url[..host].find(':').filter(|colon| !url[..*colon].contains('/')) {
            found.push(start + colon + 1..start + host);
        }
        let mut parameter = start + host;
        for pair in url[host..].split_inclusive(['?', '&']) {
            if let Some((name, value)) = pair.split_once('=').filter(|(name, _)| is_sensitive(name)) {
                let value_start = parameter + name.len() + 1;
                found.push(value_start..value_start + value.trim_end_matches(['&', '"', '\'']).len());
            }
            parameter += pair.len();
        }
        searched = start + url.len();
    }
    found.retain(|range| !range.is_empty());
    found
}

/// Whether a field, parameter or environment variable of this name is likely to hold a credential.
pub fn is_sensitive(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["password", "passwd", "secret", "token", "apikey", "_key", "_pwd", "_pass"].iter().any(|end| name.ends_with(end))
}

#[cfg(test)]
mod tests {
    #[test]
    fn passwords_are_masked_and_nothing_else() {
        let cases = [
            ("postgres://app:pw@db/shop", "postgres://app:********@db/shop"),
            ("at \"postgres://app:p@/s'x@db:5432/a\" now", "at \"postgres://app:********@db:5432/a\" now"),
            ("postgres://db:1/a?password=p@w&sslmode=require", "postgres://db:1/a?password=********&sslmode=require"),
            ("a://u:1@h b://u:2@h", "a://u:********@h b://u:********@h"),
            ("postgres://app@db:5432/shop", "postgres://app@db:5432/shop"),
            ("file:///data/a:b@c.csv", "file:///data/a:b@c.csv"),
        ];
        for (text, expected) in cases {
            assert_eq!(super::urls(text), expected);
        }
    }
}
