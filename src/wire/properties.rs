//! Converts and validates a collection's properties. The client checks them too, before it sends them.

use super::v1 as pb;
use crate::model::{Amounts, Error, Name, Properties};

impl Properties {
    pub(crate) fn from_request(wire: Option<pb::CollectionProperties>) -> Result<Self, Error> {
        let wire = wire.unwrap_or_default();
        let service = wire.service.map(|name| Name::parse("service", &name));
        Ok(Self {
            service: service.transpose()?,
            owners: wire.owners,
            standbys: wire.standbys,
            elastic: wire.elastic,
            auto_split: wire.auto_split,
            max_channels: wire.max_channels,
            uses: wire
                .uses
                .map(|uses| Amounts::parse(uses.amounts))
                .transpose()?,
            waits_on_restart: wire.on_restart.map(waits_on_restart).transpose()?,
        })
    }
}

fn waits_on_restart(wire: i32) -> Result<bool, Error> {
    match pb::OnRestart::try_from(wire) {
        Ok(pb::OnRestart::Move) => Ok(false),
        Ok(pb::OnRestart::Wait) => Ok(true),
        Ok(pb::OnRestart::Unspecified) | Err(_) => {
            Err(Error::invalid("bad on-restart: use move or wait"))
        }
    }
}
