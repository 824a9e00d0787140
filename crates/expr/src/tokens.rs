use crate::{Fault, Value, fail};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Token<'a> {
    Literal(Value),
    Variable(&'a str),
    /// A keyword, a name or a sign.
    Word(&'a str),
    End,
}

/// Longer ones first.
const SIGNS: [&str; 16] = ["==", "!=", "<=", ">=", "<", ">", "+", "-", "*", "/", "%", "(", ")", ",", "?", ":"];

/// Each token with the byte at which it starts. The last is the end.
pub(crate) fn tokens(text: &str) -> Result<Vec<(usize, Token<'_>)>, (usize, Fault)> {
    let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
    while !rest.is_empty() {
        let at = text.len() - rest.len();
        let (token, after) = token(rest).map_err(|fault| (at, fault))?;
        tokens.push((at, token));
        rest = after.trim_start();
    }
    tokens.push((text.len(), Token::End));
    Ok(tokens)
}

fn word(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len()))
}

fn token(text: &str) -> Result<(Token<'_>, &str), Fault> {
    if let Some(sign) = SIGNS.iter().find(|sign| text.starts_with(**sign)) {
        return Ok((Token::Word(sign), &text[sign.len()..]));
    }
    match text.chars().next().unwrap_or_default() {
        '\'' => quoted(&text[1..]),
        '0'..='9' | '.' => number(text),
        '$' => {
            let braced =
                text.strip_prefix("${").map(word).and_then(|(name, rest)| Some((name, rest.strip_prefix('}')?)));
            match braced.unwrap_or(word(&text[1..])) {
                ("", _) => fail("a variable's name must follow the $"),
                (name, rest) => Ok((Token::Variable(name), rest)),
            }
        }
        'a'..='z' | 'A'..='Z' | '_' => Ok((Token::Word(word(text).0), word(text).1)),
        '=' => fail("write == to compare"),
        '"' | '‘' | '’' | '“' | '”' => fail("text goes in plain single quotes"),
        other => fail(format!("{other:?} means nothing here")),
    }
}

fn number(text: &str) -> Result<(Token<'_>, &str), Fault> {
    let is_part = |(at, c): &(usize, char)| {
        c.is_ascii_alphanumeric() || *c == '.' || matches!(c, '+' | '-') && text[..*at].ends_with(['e', 'E'])
    };
    let (digits, rest) = text.split_at(text.char_indices().take_while(is_part).count());
    let whole = digits.trim_suffix(['l', 'L']);
    let value = match whole.bytes().all(|byte| byte.is_ascii_digit()) {
        true => whole.parse().ok().map(Value::Integer),
        false => digits
            .strip_suffix(['f', 'F'])
            .unwrap_or(digits)
            .parse()
            .ok()
            .filter(|it: &f64| it.is_finite())
            .map(Value::Double),
    };
    value
        .map_or_else(|| fail(format!("{digits} isn't a number that fits 64 bits")), |it| Ok((Token::Literal(it), rest)))
}

fn quoted(text: &str) -> Result<(Token<'_>, &str), Fault> {
    let (mut value, mut characters) = (String::new(), text.chars());
    while let Some(character) = characters.next() {
        value.push(match character {
            '\'' => return Ok((Token::Literal(Value::Text(value)), characters.as_str())),
            '\\' => match characters.next() {
                Some('n') => '\n',
                Some('r') => '\r',
                Some('t') => '\t',
                Some(plain @ ('\\' | '\'')) => plain,
                _ => return fail(r"a backslash takes one of n, r, t, ' and \; write \\ for a backslash"),
            },
            plain => plain,
        });
    }
    fail("this text has no closing quote")
}
