//! openraft's own tests of a store.

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use crate::storage::log::Log;
use crate::storage::types::Types;
use crate::storage::{ClusterId, Identity, StateMachine, open};

struct RealStores;

impl StoreBuilder<Types, Log, StateMachine, TempDir> for RealStores {
    async fn build(&self) -> Result<(TempDir, Log, StateMachine), StorageError<Types>> {
        let dir = TempDir::new().unwrap();
        let stores = open(dir.path(), "m1").await.unwrap();
        stores
            .save_identity(Identity {
                cluster: Some(ClusterId::generate()),
                ..stores.identity()
            })
            .await
            .unwrap();
        Ok((dir, stores.log.clone(), stores.machine()))
    }
}

#[tokio::test]
async fn the_stores_pass_openrafts_suite() {
    Suite::test_all(RealStores).await.unwrap();
}
