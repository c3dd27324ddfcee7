//! Typed values, which are stored as JSON so that any tool can read them.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::handle::Store;
use crate::model::Error;
use crate::model::kv::{Condition, Entry, Put, Revision, Txn};

impl Store {
    /// Reads a key's value as JSON.
    pub async fn get_json<T: DeserializeOwned>(
        &self,
        key: impl AsRef<[u8]>,
    ) -> Result<Option<T>, Error> {
        self.get(key).await?.as_ref().map(Entry::json).transpose()
    }

    /// Sets a key to `value` as JSON, and returns the revision of the write.
    pub async fn put_json<T: Serialize + ?Sized>(
        &self,
        key: impl AsRef<[u8]>,
        value: &T,
    ) -> Result<Revision, Error> {
        Ok(self.put_with(Put::json(key, value)?).await?.revision)
    }

    /// Replaces a key's JSON value with `change` of it, and returns the new value. If someone else
    /// writes the key in between, `change` is called again with what they wrote. The key keeps its lease.
    pub async fn update_json<T>(
        &self,
        key: impl AsRef<[u8]>,
        mut change: impl FnMut(Option<T>) -> T,
    ) -> Result<T, Error>
    where
        T: Serialize + DeserializeOwned,
    {
        let (key, began) = (key.as_ref(), tokio::time::Instant::now());
        loop {
            let entry = self.get(key).await?;
            let value = change(entry.as_ref().map(Entry::json).transpose()?);
            let put = Put::json(key, &value)?;
            let txn = match &entry {
                Some(entry) => Txn::new()
                    .when(Condition::unchanged(entry))
                    .then(put.keep_lease()),
                None => Txn::new().when(Condition::absent(key)).then(put),
            };
            if self.txn(txn).await?.succeeded {
                return Ok(value);
            }
            if began.elapsed() >= self.client.timeout() {
                return Err(Error::conflict(
                    "others kept writing the key first: try again, or spread the writes over more keys",
                ));
            }
        }
    }
}

impl Put {
    /// Sets `key` to `value` as JSON.
    pub fn json<T: Serialize + ?Sized>(key: impl AsRef<[u8]>, value: &T) -> Result<Self, Error> {
        let json = serde_json::to_vec(value)
            .map_err(|cause| Error::invalid(format!("the value has no JSON form: {cause}")))?;
        Ok(Self::new(key, json))
    }
}

impl Entry {
    /// Reads the value as JSON.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_slice(&self.value).map_err(|cause| {
            let key = self.key.escape_ascii();
            Error::invalid(format!(
                "the value of \"{key}\" is not JSON of the type asked for: {cause}"
            ))
        })
    }
}
