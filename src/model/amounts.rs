//! Amounts of named resources: what a node has, or what an item uses.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use minicbor::data::Type;
use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};

use super::{Error, Name, limits};

/// In millionths of the user's unit. One amount is below 2^80, so sums can't overflow.
pub(crate) type Amount = u128;

const UNIT: Amount = 1_000_000;

/// At most one amount for each resource, in the order of their names. A clone is cheap, and an
/// empty list is left out of a stored record.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Amounts(Option<Arc<Vec<(Name, Amount)>>>);

impl Amounts {
    pub(crate) const NONE: Self = Self(None);

    /// Checks names and numbers that come from outside.
    pub(crate) fn parse<N: AsRef<str>>(
        entries: impl IntoIterator<Item = (N, f64)>,
    ) -> Result<Self, Error> {
        let mut parsed = BTreeMap::new();
        for (name, value) in entries {
            let name = Name::parse("resource", name.as_ref())?;
            let amount = Self::from_number(value)
                .map_err(|error| error.about(format_args!("resource {name}")))?;
            if parsed.insert(name.clone(), amount).is_some() {
                return Err(Error::invalid(format!(
                    "resource {name} is given twice: give it once"
                )));
            }
            limits::check("resources", parsed.len(), limits::RESOURCES)?;
        }
        Ok(parsed.into_iter().collect())
    }

    /// Rounds to the nearest millionth.
    pub(crate) fn from_number(value: f64) -> Result<Amount, Error> {
        if !(0.0..=limits::AMOUNT as f64).contains(&value) {
            return Err(Error::invalid(format!(
                "bad amount {value:?}: use a number from 0 to {:e}",
                limits::AMOUNT
            )));
        }
        Ok(value.trunc() as Amount * UNIT + (value.fract() * UNIT as f64).round() as Amount)
    }

    /// In the user's unit.
    pub(crate) fn to_number(amount: Amount) -> f64 {
        if amount.is_multiple_of(UNIT) {
            return (amount / UNIT) as f64;
        }
        amount as f64 / UNIT as f64
    }

    /// For a message: all of the whole part, and at least three significant digits.
    pub(crate) fn text(amount: Amount) -> String {
        let step = Amount::pow(10, amount.max(100).ilog10() - 2).min(UNIT);
        Self::to_number((amount + step / 2) / step * step).to_string()
    }

    pub(crate) fn to_numbers<C: FromIterator<(String, f64)>>(&self) -> C {
        let number = |(name, amount): (&Name, _)| (name.to_string(), Self::to_number(amount));
        self.iter().map(number).collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Name, Amount)> {
        self.entries().iter().map(|(name, amount)| (name, *amount))
    }

    pub(crate) fn get(&self, name: &Name) -> Option<Amount> {
        let entries = self.entries();
        let found = entries.binary_search_by(|(other, _)| other.cmp(name));
        found.ok().map(|index| entries[index].1)
    }

    /// These amounts, and those of `defaults` for the other resources.
    pub(crate) fn or(&self, defaults: &Self) -> Self {
        if self.is_empty() {
            return defaults.clone();
        }
        if defaults.iter().all(|(name, _)| self.get(name).is_some()) {
            return self.clone();
        }
        let both = defaults.entries().iter().chain(self.entries());
        both.cloned().collect()
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.combine(other, Amount::saturating_add);
    }

    pub(crate) fn subtract(&mut self, other: &Self) {
        self.combine(other, Amount::saturating_sub);
    }

    /// A sum leaves out the resources whose total is zero.
    fn combine(&mut self, other: &Self, op: fn(Amount, Amount) -> Amount) {
        let entries = Arc::make_mut(self.0.get_or_insert_default());
        for (name, amount) in other.iter() {
            match entries.binary_search_by(|(other, _)| other.cmp(name)) {
                Ok(index) => entries[index].1 = op(entries[index].1, amount),
                Err(index) => entries.insert(index, (name.clone(), op(0, amount))),
            }
        }
        entries.retain(|&(_, amount)| amount > 0);
        if entries.is_empty() {
            self.0 = None;
        }
    }

    fn entries(&self) -> &[(Name, Amount)] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }
}

/// Of two amounts of one resource, the later is kept.
impl FromIterator<(Name, Amount)> for Amounts {
    fn from_iter<I: IntoIterator<Item = (Name, Amount)>>(entries: I) -> Self {
        let mut sorted = BTreeMap::new();
        sorted.extend(entries);
        Self((!sorted.is_empty()).then(|| Arc::new(sorted.into_iter().collect())))
    }
}

/// As users type it: `cpu=0.5 memory=1024`.
impl fmt::Display for Amounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entry = |(name, amount)| format!("{name}={}", Self::text(amount));
        f.pad(&self.iter().map(entry).collect::<Vec<_>>().join(" "))
    }
}

/// A list of names, each with its whole units and its millionths.
impl<C> Encode<C> for Amounts {
    fn encode<W: encode::Write>(
        &self,
        e: &mut Encoder<W>,
        ctx: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        e.array(self.entries().len() as u64)?;
        for (name, amount) in self.iter() {
            e.encode_with((name, (amount / UNIT) as u64, (amount % UNIT) as u32), ctx)?;
        }
        Ok(())
    }

    fn is_nil(&self) -> bool {
        self.is_empty()
    }
}

impl<'b, C> Decode<'b, C> for Amounts {
    fn decode(d: &mut Decoder<'b>, ctx: &mut C) -> Result<Self, decode::Error> {
        if d.datatype()? == Type::Null {
            return d.null().map(|()| Self::NONE);
        }
        let entry = |(name, units, millionths): (Name, u64, u32)| {
            (name, Amount::from(units) * UNIT + Amount::from(millionths))
        };
        let entries = d.array_iter_with::<C, (Name, u64, u32)>(ctx)?;
        entries.map(|decoded| decoded.map(entry)).collect()
    }

    fn nil() -> Option<Self> {
        Some(Self::NONE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fractions_and_large_byte_counts_are_kept_exactly() {
        let given = [
            ("cpu", 0.000_25),
            ("disk", 1e18),
            ("memory", 68_719_476_737.0),
        ];
        let amounts = Amounts::parse(given).unwrap();
        let stored: Amounts = minicbor::decode(&minicbor::to_vec(&amounts).unwrap()).unwrap();
        let numbers: Vec<_> = stored.to_numbers();
        assert_eq!(numbers, given.map(|(name, value)| (name.to_owned(), value)));
        assert_eq!(
            stored.to_string(),
            "cpu=0.00025 disk=1000000000000000000 memory=68719476737"
        );
    }

    #[test]
    fn bad_amounts_are_refused_with_the_name_of_their_resource() {
        for bad in [-1.0, f64::NAN, f64::INFINITY, 1.1e18] {
            let error = Amounts::parse([("cpu", bad)]).unwrap_err();
            assert!(error.message().starts_with("resource cpu: bad amount"));
        }
        assert!(Amounts::parse([("cpu", 1.0), ("cpu", 2.0)]).is_err());
        assert!(Amounts::parse((0..17).map(|n| (format!("r{n}"), 1.0))).is_err());
    }

    #[test]
    fn subtracting_undoes_adding() {
        let first = Amounts::parse([("cpu", 0.1)]).unwrap();
        let second = Amounts::parse([("cpu", 0.2), ("memory", 5.0)]).unwrap();
        let mut sum = first.clone();
        sum.add(&second);
        assert_eq!(sum.to_string(), "cpu=0.3 memory=5");
        sum.subtract(&second);
        assert_eq!(sum, first);
        assert_eq!(first.or(&second).to_string(), "cpu=0.1 memory=5");
    }
}
