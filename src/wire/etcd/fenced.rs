//! A transaction together with its fences, as the store's own service carries it.

use std::mem;

use super::store;
use crate::model::Token;
use crate::model::kv::{Fence, Refusal, Txn};

impl From<Txn> for store::Txn {
    fn from(mut txn: Txn) -> Self {
        let fences = mem::take(&mut txn.fences).into_iter();
        let fences = fences.map(|fence| store::Fence {
            collection: fence.collection,
            channel: fence.channel,
            token: fence.token.0,
        });
        Self {
            txn: Some(txn.into()),
            fences: fences.collect(),
        }
    }
}

impl TryFrom<store::Txn> for Txn {
    type Error = Refusal;

    fn try_from(request: store::Txn) -> Result<Self, Refusal> {
        let fences = request.fences.into_iter();
        let fences = fences.map(|fence| Fence {
            collection: fence.collection,
            channel: fence.channel,
            token: Token(fence.token),
        });
        Ok(Self {
            fences: fences.collect(),
            ..request.txn.unwrap_or_default().try_into()?
        })
    }
}
