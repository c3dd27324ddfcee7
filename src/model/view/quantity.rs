//! Amounts of resources, as callers give and get them.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::model::Amounts;

/// An amount of a resource, in the unit that its users have chosen. Unlike `f64`, it is `Eq`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity(f64);

impl Quantity {
    /// The number.
    pub fn get(self) -> f64 {
        self.0
    }
}

impl From<f64> for Quantity {
    fn from(value: f64) -> Self {
        Self(value)
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.0.total_cmp(&other.0).is_eq()
    }
}

impl Eq for Quantity {}

/// Rounded for reading: all of the whole part, and at least three significant digits.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Amounts::from_number(self.0) {
            Ok(amount) => f.pad(&Amounts::text(amount)),
            Err(_) => fmt::Display::fmt(&self.0, f),
        }
    }
}

/// A whole number is written without a fraction or an exponent.
impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.fract() == 0.0 && (0.0..u64::MAX as f64).contains(&self.0) {
            return serializer.serialize_u64(self.0 as u64);
        }
        serializer.serialize_f64(self.0)
    }
}

/// A node's use of one resource.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ResourceUse {
    /// The sum of its assignments' average use. A move in flight counts as done.
    pub used: Quantity,
    /// What the node has declared. Without that, it has no limit.
    pub amount: Option<Quantity>,
    /// Whether the node has stopped reporting, so that `used` is its last figure.
    pub old: bool,
}
