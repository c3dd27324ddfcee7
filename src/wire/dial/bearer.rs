//! The access token that goes with each call.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::HeaderValue;
use parking_lot::Mutex;

use super::credentials::TokenSource;
use super::pem;
use crate::model::Error;
use crate::wire::LogThrottle;

const REREAD_AFTER: Duration = Duration::from_secs(1);

/// The current `authorization` header, if there is one.
#[derive(Debug, Default)]
pub(crate) struct Bearer {
    header: Mutex<Option<HeaderValue>>,
    /// The file that the token comes from, and when it was last read.
    file: Option<(PathBuf, Mutex<Instant>)>,
    warning: LogThrottle,
}

impl Bearer {
    pub(super) fn new(source: &TokenSource) -> Result<Self, Error> {
        let (header, file) = match source {
            TokenSource::Given(token) => (header(token.0.as_bytes())?, None),
            TokenSource::File(path) => {
                let read_at = Mutex::new(Instant::now());
                (read(path)?, Some((path.clone(), read_at)))
            }
        };
        Ok(Self {
            header: Mutex::new(Some(header)),
            file,
            warning: LogThrottle::default(),
        })
    }

    #[cfg(feature = "server")]
    pub(crate) fn set(&self, token: Option<&super::Secret>) -> Result<(), Error> {
        *self.header.lock() = token.map(|token| header(token.0.as_bytes())).transpose()?;
        Ok(())
    }

    pub(super) fn is_set(&self) -> bool {
        self.header.lock().is_some()
    }

    /// Never blocks on the disk: the file is read again in the background, for later calls.
    pub(super) fn header(self: &Arc<Self>) -> Option<HeaderValue> {
        if let Some((path, read_at)) = &self.file {
            let mut read_at = read_at.lock();
            if read_at.elapsed() >= REREAD_AFTER {
                *read_at = Instant::now();
                let (bearer, path) = (self.clone(), path.clone());
                tokio::task::spawn_blocking(move || match read(&path) {
                    Ok(header) => *bearer.header.lock() = Some(header),
                    Err(error) if bearer.warning.is_due() => {
                        tracing::warn!("keeping the previous access token: {error}")
                    }
                    Err(_) => {}
                });
            }
        }
        self.header.lock().clone()
    }
}

fn read(path: &Path) -> Result<HeaderValue, Error> {
    let token = pem::read("token file", path)?;
    header(&token).map_err(|error| error.about(path.display()))
}

fn header(token: &[u8]) -> Result<HeaderValue, Error> {
    let token = token.trim_ascii();
    let bad =
        || Error::invalid("an access token must be one word of printable ASCII, without its role");
    if token.is_empty() || !token.iter().all(u8::is_ascii_graphic) {
        return Err(bad());
    }
    let mut header = HeaderValue::try_from([b"Bearer ", token].concat()).map_err(|_| bad())?;
    // Keeps it out of `Debug`, and so out of the HTTP libraries' own logs.
    header.set_sensitive(true);
    Ok(header)
}
