//! Ids, names, records and limits: the types that all other layers share.

mod amounts;
pub(crate) mod cbor;
pub(crate) mod change;
mod choices;
mod error;
mod group;
mod histogram;
pub(crate) mod history;
mod ids;
pub mod kv;
pub(crate) mod limits;
mod lineage;
mod max_unavailable;
mod name;
mod node;
pub(crate) mod properties;
pub(crate) mod protocol;
mod range;
mod scope;
mod settings;
mod spelling;
mod version;
pub(crate) mod view;

pub use error::{Error, ErrorKind};
pub use ids::{Kind, Token};
pub use lineage::RangeCheckpoint;
pub use range::{HashRange, hash_of};

pub(crate) use amounts::{Amount, Amounts};
pub(crate) use choices::{Balancer, Checker};
pub(crate) use error::ErrorCode;
pub(crate) use group::Group;
pub(crate) use histogram::KeyHistogram;
pub(crate) use ids::{AssignmentId, Incarnation, ReplicaId, RequestId};
pub(crate) use lineage::{Lineage, Parent};
pub(crate) use max_unavailable::MaxUnavailable;
pub(crate) use name::{CollectionName, Name};
pub(crate) use node::{Labels, NodeSpec, Roles, STREAMING_LABEL, check_label};
pub(crate) use properties::Properties;
pub(crate) use scope::Scope;
pub(crate) use settings::{LoadConfig, Setting, Settings};
pub(crate) use spelling::{is_misspelling, nearest};
pub(crate) use version::ClusterVersion;
