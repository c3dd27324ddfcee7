//! The description that a node registers with: its name, address, labels, roles and capacity.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};

use super::{Amounts, Error, Name, cbor, limits};

/// A query node with this label, of any value, is a streaming node.
pub(crate) const STREAMING_LABEL: &str = "QUERYNODE_STREAMING-EMBEDDED";

pub(crate) type Labels = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Roles {
    /// May own channels.
    #[n(0)]
    pub data: bool,
    /// May hold readers and segments.
    #[n(1)]
    pub query: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct NodeSpec {
    #[n(0)]
    pub name: Name,
    #[n(1)]
    pub address: String,
    #[n(2)]
    pub labels: Labels,
    #[n(3)]
    pub roles: Roles,
    /// The node's size relative to other nodes; at least 1.
    #[n(4)]
    pub capacity: u32,
    #[n(5)]
    pub max_rows: Option<u64>,
    /// Absent for the service `default`.
    #[n(6)]
    pub service: Option<Name>,
    /// How much it has of each resource that it declares.
    #[n(7)]
    pub resources: Amounts,
    /// Its own code understands channels that split and merge.
    #[cbor(n(8), with = "cbor::flag", has_nil)]
    pub ranges: bool,
}

impl NodeSpec {
    /// A node with both roles, capacity 1 and nothing else.
    pub(crate) fn new(name: Name) -> Self {
        Self {
            name,
            address: String::new(),
            labels: Labels::new(),
            roles: Roles {
                data: true,
                query: true,
            },
            capacity: 1,
            max_rows: None,
            resources: Amounts::NONE,
            service: None,
            ranges: false,
        }
    }

    pub(crate) fn service(&self) -> &Name {
        Name::or_default(&self.service)
    }

    /// Parses a value for [`Self::service`]. Empty text means `default`.
    pub(crate) fn parse_service(text: &str) -> Result<Option<Name>, Error> {
        let name = (!text.is_empty()).then(|| Name::parse("service", text));
        Ok(name.transpose()?.filter(|name| !name.is_default()))
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        check_text("the node's address", &self.address, limits::ADDRESS_BYTES)?;
        limits::check("labels", self.labels.len(), limits::LABELS_PER_NODE)?;
        self.labels
            .iter()
            .try_for_each(|(key, value)| check_label(key, value))?;
        if let Some((resource, _)) = self.resources.iter().find(|&(_, amount)| amount == 0) {
            return Err(Error::invalid(format!(
                "the node's amount of {resource} is 0: use at least 0.000001"
            )));
        }
        if !self.roles.data && !self.roles.query {
            return Err(Error::invalid(
                "a node needs a role: give it data, query or both",
            ));
        }
        if !(1..=limits::CAPACITY).contains(&(self.capacity as usize)) {
            return Err(Error::invalid(format!(
                "bad capacity {}: use 1 to {}",
                self.capacity,
                limits::CAPACITY
            )));
        }
        Ok(())
    }
}

pub(crate) fn check_label(key: &str, value: &str) -> Result<(), Error> {
    check_text("a label's key", key, limits::LABEL_KEY_BYTES)?;
    check_text("a label's value", value, limits::LABEL_VALUE_BYTES)?;
    if key.is_empty() || key.contains('=') {
        return Err(Error::invalid(format!(
            "bad label key {key:?}: it is empty, or holds '='"
        )));
    }
    Ok(())
}

/// Free text ends up in tables and logs, where a control character could forge a line.
fn check_text(what: &str, text: &str, limit: usize) -> Result<(), Error> {
    limits::check(&format!("bytes in {what}"), text.len(), limit)?;
    if text.contains(char::is_control) {
        return Err(Error::invalid(format!(
            "{what} holds a control character: {text:?}"
        )));
    }
    Ok(())
}
