//! Amounts of resources, as people type and read them.

use std::collections::BTreeMap;

use super::output::list;
use crate::client::{Quantity, ResourceUse};
use crate::model::{Amounts, Error};

/// Reads `NAME=AMOUNT`. Whether the number is in range is checked where it is used.
pub(super) fn name_and_amount(text: &str) -> Result<(String, f64), String> {
    let (name, value) = text
        .split_once('=')
        .ok_or("write NAME=AMOUNT, such as cpu=0.5")?;
    Ok((name.trim().into(), amount(value)?))
}

/// A number, with an optional suffix as in Kubernetes: `500m`, `2k`, `16Gi`.
pub(super) fn amount(text: &str) -> Result<f64, String> {
    let text = text.trim();
    let scaled = || {
        let (number, suffix) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
        let number: f64 = number.trim_end().parse().ok()?;
        if suffix == "m" {
            return Some(number / 1000.0);
        }
        let suffix = suffix.strip_suffix('B').unwrap_or(suffix);
        let (prefix, base) = suffix
            .strip_suffix('i')
            .map_or((suffix, 1000.0), |prefix| (prefix, 1024.0));
        let power = ["K", "M", "G", "T", "P"]
            .iter()
            .position(|&known| known == prefix || prefix == "k")?;
        Some(number * f64::powi(base, power as i32 + 1))
    };
    let parsed = text.parse().ok().or_else(scaled);
    parsed.ok_or_else(|| {
        format!("{text:?} is not an amount: write a number, such as 0.5, 500m, 2e9 or 16Gi")
    })
}

/// Refuses bad names and numbers, and a resource that is given twice.
pub(super) fn checked(
    entries: impl IntoIterator<Item = (String, f64)>,
) -> Result<BTreeMap<String, Quantity>, Error> {
    Ok(crate::wire::quantities(
        Amounts::parse(entries)?.to_numbers(),
    ))
}

pub(super) fn uses_text(uses: &BTreeMap<String, Quantity>) -> String {
    list(uses.iter().map(|(name, amount)| format!("{name}={amount}")))
}

/// Such as `cpu=1.5/4,memory=300/1024`.
pub(super) fn resources_text(resources: &BTreeMap<String, ResourceUse>) -> String {
    let entries = resources
        .iter()
        .map(|(name, resource)| match resource.amount {
            Some(amount) => format!("{name}={}/{amount}", resource.used),
            None => format!("{name}={}", resource.used),
        });
    let old = resources.values().any(|resource| resource.old);
    list(entries.chain(old.then(|| "old".to_owned())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_amount_may_have_a_fraction_an_exponent_or_a_suffix() {
        for (text, expected) in [
            (".5", 0.5),
            ("2e9", 2e9),
            ("250m", 0.25),
            ("2k", 2000.0),
            ("1.5GB", 1.5e9),
            ("16Gi", 17_179_869_184.0),
            ("1 MiB", 1_048_576.0),
        ] {
            assert_eq!(amount(text), Ok(expected), "{text}");
        }
        for bad in ["", "Gi", "1,5", "3 cores", "1mi", "4i"] {
            assert!(amount(bad).is_err(), "{bad}");
        }
    }
}
