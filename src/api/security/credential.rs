//! What a token or a certificate says about its holder, and how its name and limits are written.

use std::sync::Arc;

use super::Role;
use crate::model::history::Actor;
use crate::model::{Error, Name, Scope, kv};

const KEYS: [&str; 3] = ["name", "service", "prefix"];

/// Clones are cheap. It is a request extension of each call whose caller is read-only or limited.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Credential {
    pub role: Role,
    /// For logs and the history.
    pub name: Option<Arc<str>>,
    /// `None` if it has no limit.
    pub scope: Option<Arc<Scope>>,
}

impl Credential {
    pub(crate) fn of(role: Role) -> Self {
        let (name, scope) = (None, None);
        Self { role, name, scope }
    }

    /// Parses a role and its `KEY=VALUE` options. Errors never quote a word, which might be a misplaced token.
    pub(super) fn parse(role: &str, options: &[&str]) -> Result<Self, Error> {
        let role = Role::named(role).ok_or_else(|| {
            Error::invalid("the first word must be admin, worker, read-only or peer")
        })?;
        let mut values = [None; KEYS.len()];
        for option in options {
            let (key, value) = split_option(option).ok_or_else(|| {
                Error::invalid(
                    "after the role and the token, write only name=NAME, service=NAME or prefix=KEY, \
                     with no space around `=`",
                )
            })?;
            if values[key].replace(value).is_some() {
                return Err(Error::invalid(format!(
                    "{}= is given twice: keep one",
                    KEYS[key]
                )));
            }
        }
        let [name, service, prefix] = values;
        let scope = Scope {
            service: service
                .map(|text| parse_name("service", text))
                .transpose()?,
            prefix: prefix.map(parse_prefix).transpose()?,
        };
        let scope = (scope != Scope::default()).then(|| Arc::new(scope));
        if role == Role::Peer && scope.is_some() {
            return Err(Error::invalid(
                "a peer writes the log, so it cannot be limited: use the role admin",
            ));
        }
        let name = name.map(|text| parse_name("name", text)).transpose()?;
        let name = name.map(|name| name.as_str().into());
        Ok(Self { role, name, scope })
    }
}

/// Whether `text` seems meant to give a name or a limit, however it is misspelt.
pub(super) fn mentions_option(text: &str) -> bool {
    let text = text.to_ascii_lowercase().replace(' ', "");
    KEYS.iter().any(|key| text.contains(&format!("{key}=")))
}

/// The key's position in [`KEYS`], and the value.
fn split_option(word: &str) -> Option<(usize, &str)> {
    let (key, value) = word.split_once('=')?;
    Some((KEYS.iter().position(|&known| known == key)?, value))
}

fn parse_name(key: &str, text: &str) -> Result<Name, Error> {
    Name::parse(key, text).map_err(|_| {
        Error::invalid(format!(
            "after {key}= write one name, of ASCII letters, digits, '_', '-' and '.', with no quotes"
        ))
    })
}

/// Refuses the characters that more likely mean quoting, a pattern, a list or a comment than part of a key.
fn parse_prefix(text: &str) -> Result<String, Error> {
    let plain = |c: char| c.is_ascii_graphic() && !"\"'`*,;#".contains(c);
    if !(1..=kv::limits::KEY_BYTES).contains(&text.len()) || !text.chars().all(plain) {
        return Err(Error::invalid(
            "after prefix= write the start of the keys, such as prefix=/search/, in printable ASCII \
             without quotes, '*', ',', ';' or '#'",
        ));
    }
    Ok(text.into())
}

/// The limits of a call's credential, if it has any.
pub(crate) fn scope_of<T>(request: &tonic::Request<T>) -> Option<Arc<Scope>> {
    request.extensions().get::<Credential>()?.scope.clone()
}

/// Who makes a call that needs the role admin, if that is known.
pub(crate) fn actor_of<T>(request: &tonic::Request<T>) -> Option<Actor> {
    request.extensions().get::<Actor>().cloned()
}

/// Refuses a read-only caller. For transactions, whose path does not show whether they write.
pub(crate) fn may_write<T>(request: &tonic::Request<T>) -> Result<(), Error> {
    match request.extensions().get::<Credential>() {
        Some(caller) if caller.role == Role::ReadOnly => {
            Err(Error::denied("the caller may only read"))
        }
        _ => Ok(()),
    }
}
