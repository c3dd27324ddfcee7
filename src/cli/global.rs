//! The flags that every command takes, before or after its name.

use std::fmt::Display;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use serde::Serialize;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::{logs, output, security};
use crate::client::{Client, ClientOptions, DEFAULT_ENDPOINT};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const WAIT_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Global {
    /// Members to connect to; one reachable member is enough
    #[arg(
        long,
        global = true,
        env = "SHARDWRIGHT_ENDPOINTS",
        value_name = "HOST:PORT,...",
        value_delimiter = ',',
        value_parser = trimmed,
        default_value = DEFAULT_ENDPOINT
    )]
    pub endpoints: Vec<String>,
    /// Print one JSON document, or one a line for a stream
    #[arg(long, global = true)]
    pub json: bool,
    /// Give up after this long [default: 10s; 5m for waits]
    #[arg(long, global = true, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    pub(super) logs: logs::Args,
    #[command(flatten)]
    pub(super) credentials: security::CredentialArgs,
}

impl Global {
    /// A client of the cluster that the flags name.
    pub(crate) fn client(&self) -> Result<Client> {
        let options = ClientOptions::new(&self.endpoints)
            .timeout(self.timeout())
            .actor(user_name())
            .credentials(self.credentials.credentials()?);
        Ok(Client::with_options(options)?)
    }

    /// How long one call may take. A wait of zero checks once, which takes a call too.
    pub(crate) fn timeout(&self) -> Duration {
        let given = self.timeout.filter(|timeout| !timeout.is_zero());
        given.unwrap_or(CALL_TIMEOUT)
    }

    /// How long to wait for a change to take effect.
    pub(crate) fn wait_timeout(&self) -> Duration {
        self.wait_timeout_beyond(Duration::ZERO)
    }

    /// The same, for a wait that cannot take less than `least`. Only the default grows by that.
    pub(crate) fn wait_timeout_beyond(&self, least: Duration) -> Duration {
        self.timeout.unwrap_or(WAIT_TIMEOUT + least)
    }

    /// Prints `value` with `--json`, and otherwise `text`.
    pub(crate) fn show<T: Display>(
        &self,
        value: &impl Serialize,
        text: impl FnOnce() -> T,
    ) -> Result<()> {
        if self.json {
            output::json(value)
        } else {
            output::line(text())
        }
    }
}

/// Who runs this command, for the history of a cluster that does not authenticate.
fn user_name() -> String {
    let variable = |name: &str| {
        std::env::var(name)
            .ok()
            .filter(|value| !value.trim().is_empty())
    };
    let named = ["SHARDWRIGHT_ACTOR", "USER", "LOGNAME"]
        .into_iter()
        .find_map(variable);
    named.unwrap_or_else(|| {
        // Containers and service managers often set neither variable.
        let id = rustix::process::getuid().as_raw().to_string();
        let users = std::fs::read_to_string("/etc/passwd").unwrap_or_default();
        let user = users
            .lines()
            .find(|line| line.split(':').nth(2) == Some(id.as_str()));
        user.and_then(|line| line.split(':').next())
            .map_or(format!("uid-{id}"), str::to_owned)
    })
}

/// Parses an RFC 3339 time, or a duration that stands for that long ago.
pub(crate) fn moment(text: &str) -> Result<SystemTime, &'static str> {
    let ago = |ago| SystemTime::now().checked_sub(ago).unwrap_or(UNIX_EPOCH);
    let time = OffsetDateTime::parse(text.trim(), &Rfc3339).map(SystemTime::from);
    time.or_else(|_| humantime::parse_duration(text.trim()).map(ago))
        .map_err(|_| "use a duration such as 8h, or an RFC 3339 time with its zone, such as 2026-05-01T14:30:00Z")
}

/// Parses an entry of a comma-separated list, ignoring spaces around it.
pub(crate) fn trimmed(text: &str) -> Result<String, String> {
    match text.trim() {
        "" => Err("an entry is empty: remove the extra comma".into()),
        entry => Ok(entry.into()),
    }
}

/// Reads `KEY=VALUE`.
pub(crate) fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("it needs an '='")?;
    Ok((key.trim().into(), value.trim().into()))
}

/// Parses a duration. It is at most a year, so that adding it to an `Instant` cannot overflow.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_secs(366 * 24 * 3600);
    humantime::parse_duration(text)
        .ok()
        .filter(|duration| *duration <= YEAR)
        .ok_or_else(|| "use a duration of up to a year, such as 250ms, 5s or 2m".into())
}
