//! A request's filters and page numbers, which the page copies from its own address.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde_json::{Value, json};

use crate::model::{Error, limits};

/// Room for a collection's full name, and a channel.
const VALUE_BYTES: usize = 300;

/// An empty value counts as absent.
pub(super) struct Params(BTreeMap<String, String>);

/// The words of a filter, in lower case.
pub(super) struct Words(Vec<String>);

impl Words {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `text` contains every word, in any case.
    pub(super) fn are_in(&self, text: &str) -> bool {
        self.is_empty() || {
            let text = text.to_lowercase();
            self.0.iter().all(|word| text.contains(word.as_str()))
        }
    }
}

impl Params {
    pub(super) fn new(all: BTreeMap<String, String>) -> Result<Self, Error> {
        for value in all.values() {
            limits::check("bytes in a filter", value.len(), VALUE_BYTES)?;
        }
        Ok(Self(all))
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        let value = self.0.get(key)?.trim();
        (!value.is_empty()).then_some(value)
    }

    pub(super) fn text(&self, key: &str) -> &str {
        self.get(key).unwrap_or_default()
    }

    /// Whether the filter `key` is absent, or is `value`.
    pub(super) fn allows(&self, key: &str, value: &str) -> bool {
        self.get(key).is_none_or(|wanted| wanted == value)
    }

    pub(super) fn parse<T: FromStr>(&self, key: &str) -> Result<Option<T>, Error> {
        let bad = |text| Error::invalid(format!("bad {key} {text:?} in the address"));
        let parse = |text| T::from_str(text).map_err(|_| bad(text));
        self.get(key).map(parse).transpose()
    }

    pub(super) fn words(&self, key: &str) -> Words {
        let words = self.text(key).split_whitespace();
        Words(words.map(str::to_lowercase).collect())
    }

    /// The page of `items` that the parameter `LIST-page` asks for, counting from 1. A number past the end gives the
    /// last page, since a list may shrink while it is being read.
    pub(super) fn page<T>(
        &self,
        list: &str,
        size: usize,
        items: impl IntoIterator<Item = T>,
        show: impl FnMut(T) -> Value,
    ) -> Value {
        let items = Vec::from_iter(items);
        let (total, asked) = (items.len(), self.text(&format!("{list}-page")).parse());
        let page = asked
            .unwrap_or(1usize)
            .clamp(1, total.div_ceil(size).max(1));
        let shown = items.into_iter().skip((page - 1) * size).take(size);
        let shown = Vec::from_iter(shown.map(show));
        json!({ "list": list, "items": shown, "total": total, "page": page, "size": size })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn params(key: &str, value: &str) -> Result<Params, Error> {
        Params::new([(key.to_owned(), value.to_owned())].into())
    }

    #[test]
    fn any_page_number_gives_a_page_that_exists() {
        for (asked, page, first) in [
            ("", 1, 0),
            ("0", 1, 0),
            ("x", 1, 0),
            ("-1", 1, 0),
            (" 2 ", 2, 10),
            ("18446744073709551615", 3, 20),
        ] {
            let params = params("nodes-page", asked).unwrap();
            let found = params.page("nodes", 10, 0..25, Value::from);
            assert_eq!(found["page"], page, "{asked}");
            assert_eq!(found["items"][0], first, "{asked}");
        }
    }

    #[test]
    fn a_filter_needs_all_of_its_words_in_any_case_and_has_a_limit() {
        let words = params("q", " Zone=A  w1").unwrap().words("q");
        assert!(words.are_in("W12 up zone=a") && !words.are_in("w12 up zone=b"));
        assert!(params("q", &"x".repeat(VALUE_BYTES + 1)).is_err());
    }
}
