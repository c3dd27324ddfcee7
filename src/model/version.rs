//! The cluster version: which commands exist, and what applying them does.

use std::fmt;

use minicbor::{Decode, Encode};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub(crate) struct ClusterVersion(#[n(0)] pub u32);

impl ClusterVersion {
    /// Release 1. While it is in force, `apply` must reach the same records as that release, and
    /// nothing may be stored or logged that it cannot read.
    pub(crate) const V1: Self = Self(1);
    pub(crate) const V2: Self = Self(2);
    /// The highest that this build supports.
    pub(crate) const LATEST: Self = Self::V2;
}

impl Default for ClusterVersion {
    /// The version of data and messages that do not state one.
    fn default() -> Self {
        Self::V1
    }
}

impl fmt::Display for ClusterVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
