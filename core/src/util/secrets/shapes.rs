//! Finds the credentials in a text that are known by their looks.

use std::ops::Range;

/// How the names of credentials end, in lower case and with no punctuation.
const NAMES: [&str; 9] = [
    "accesskey",
    "apikey",
    "authorization",
    "certificatekey",
    "clientsecret",
    "passwd",
    "password",
    "secretkey",
    "token",
];

pub(super) fn find(text: &str) -> impl Iterator<Item = Range<usize>> {
    let logins = text.match_indices("://").filter_map(|(at, _)| login(text, at));
    let values = text.match_indices([':', '=']).filter_map(|(at, _)| assigned(text, at));
    let headers = ["Basic ", "Bearer "].into_iter().flat_map(|scheme| text.match_indices(scheme));
    let headers = headers.filter_map(|(at, scheme)| header(text, at + scheme.len()));
    let tokens = text.match_indices('.').filter_map(|(at, _)| bootstrap_token(text, at));
    logins.chain(values).chain(headers).chain(tokens).filter(|range| !range.is_empty())
}

/// In Kubernetes a `secret` is most often an object's name, so only a variable counts.
pub(crate) fn is_credential(name: &str) -> bool {
    let bare = name.to_ascii_lowercase().replace(['-', '_'], "");
    bare == "auth" || name.ends_with("SECRET") || NAMES.iter().any(|end| bare.ends_with(end))
}

/// From `start` up to the first character that `ends` it.
fn until(text: &str, start: usize, ends: impl Fn(char) -> bool) -> Range<usize> {
    start..text[start..].find(ends).map_or(text.len(), |length| start + length)
}

/// `scheme://LOGIN@host`. A login with no password can be a token, except in ssh.
fn login(text: &str, colon: usize) -> Option<Range<usize>> {
    let authority = until(text, colon + 3, |c| c.is_whitespace() || "/\"<>".contains(c));
    let (login, host) = text[authority.clone()].rsplit_once('@')?;
    let is_user = text[..colon].ends_with("ssh") && !login.contains(':');
    // Runtimes write images as `docker://name@sha256:…`.
    (!is_user && !host.starts_with("sha256:"))
        .then(|| authority.start..authority.start + login.len())
}

/// `name=VALUE`, `name = "VALUE"` and `"name": "VALUE"`, with quotes escaped to any depth.
fn assigned(text: &str, sign: usize) -> Option<Range<usize>> {
    let before = text[..sign].trim_end_matches([' ', '"', '\'', '\\']);
    let name = before.rsplit(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c)).next()?;
    if !is_credential(name) {
        return None;
    }
    let value = text[sign + 1..].trim_start_matches(' ');
    let unescaped = value.trim_start_matches('\\');
    let start = text.len() - unescaped.len();
    match unescaped.chars().next()? {
        quote @ ('"' | '\'') => Some(quoted(text, start + 1, quote, value.len() - unescaped.len())),
        _ if start == sign + 1 && text[sign..].starts_with('=') => {
            Some(until(text, start, |c| c.is_whitespace() || "\"'\\&".contains(c)))
        }
        _ => None,
    }
}

/// Up to the quote that has as many `escapes` as the opening one, or else to the line's end.
fn quoted(text: &str, start: usize, quote: char, escapes: usize) -> Range<usize> {
    let mut backslashes = 0;
    for (at, c) in text[start..].char_indices() {
        match c {
            '\n' => return start..start + at,
            // A backslash of the value's own is doubled at each depth.
            _ if c == quote && backslashes % (2 * escapes + 2) == escapes => {
                return start..start + at - escapes;
            }
            '\\' => backslashes += 1,
            _ => backslashes = 0,
        }
    }
    start..text.len()
}

/// What follows the scheme in an `Authorization` header. Anything shorter is a word.
fn header(text: &str, start: usize) -> Option<Range<usize>> {
    let value = until(text, start, |c| !c.is_ascii_alphanumeric() && !"+-./=_~".contains(c));
    (value.len() >= 16).then_some(value)
}

/// The secret half of `abcdef.0123456789abcdef`. With no digit it is likelier a name.
fn bootstrap_token(text: &str, dot: usize) -> Option<Range<usize>> {
    let ends = |c: char| !c.is_ascii_alphanumeric() && !"-._/".contains(c);
    let word = text.get(dot.checked_sub(6)?..dot + 17)?;
    let is_alone = text[..dot - 6].chars().next_back().is_none_or(ends)
        && text[dot + 17..].chars().next().is_none_or(ends);
    let plain = word.bytes().filter(|it| it.is_ascii_lowercase() || it.is_ascii_digit());
    let secret = dot + 1..dot + 17;
    let is_mixed = [u8::is_ascii_digit, u8::is_ascii_lowercase]
        .iter()
        .all(|class| text[secret.clone()].as_bytes().iter().any(class));
    (is_alone && plain.count() == 22 && is_mixed).then_some(secret)
}
