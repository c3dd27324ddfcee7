//! A set of nodes as a bitmap: 1,000 nodes take 128 bytes, and 128 nodes need no allocation.

use std::fmt;

use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};
use smallvec::SmallVec;

use super::NodeId;

/// The last word is never zero, so that equal sets compare and encode alike.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NodeSet(SmallVec<[u64; 2]>);

impl Clone for NodeSet {
    /// `SmallVec` would copy word by word.
    fn clone(&self) -> Self {
        Self(SmallVec::from_slice(&self.0))
    }
}

fn locate(node: NodeId) -> (usize, u64) {
    (node.0 as usize / 64, 1 << (node.0 % 64))
}

impl NodeSet {
    pub(crate) fn contains(&self, node: NodeId) -> bool {
        let (word, bit) = locate(node);
        self.word(word) & bit != 0
    }

    pub(crate) fn insert(&mut self, node: NodeId) {
        let (word, bit) = locate(node);
        if self.0.len() <= word {
            self.0.resize(word + 1, 0);
        }
        self.0[word] |= bit;
    }

    pub(crate) fn remove(&mut self, node: NodeId) {
        let (word, bit) = locate(node);
        if let Some(word) = self.0.get_mut(word) {
            *word &= !bit;
        }
        self.trim();
    }

    pub(crate) fn len(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// In rising order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = NodeId> + '_ {
        (0u32..).zip(&self.0).flat_map(|(index, &word)| {
            let mut rest = word;
            std::iter::from_fn(move || {
                let bit = (rest != 0).then(|| rest.trailing_zeros())?;
                rest &= rest - 1;
                Some(NodeId(index * 64 + bit))
            })
        })
    }

    pub(crate) fn union(&self, other: &Self) -> Self {
        let (longer, shorter) = match self.0.len() < other.0.len() {
            true => (other, self),
            false => (self, other),
        };
        Self::combine(&longer.0, shorter, |a, b| a | b)
    }

    pub(crate) fn intersection(&self, other: &Self) -> Self {
        let common = self.0.len().min(other.0.len());
        Self::combine(&self.0[..common], other, |a, b| a & b)
    }

    /// How many nodes are in both sets.
    pub(crate) fn intersection_len(&self, other: &Self) -> usize {
        let words = self.0.iter().zip(&other.0);
        words.map(|(a, b)| (a & b).count_ones() as usize).sum()
    }

    pub(crate) fn difference(&self, other: &Self) -> Self {
        Self::combine(&self.0, other, |a, b| a & !b)
    }

    /// Those of `words` that `other` lacks stay as they are.
    fn combine(words: &[u64], other: &Self, op: impl Fn(u64, u64) -> u64) -> Self {
        let mut set = Self(SmallVec::from_slice(words));
        for (word, &other) in set.0.iter_mut().zip(&other.0) {
            *word = op(*word, other);
        }
        set.trim();
        set
    }

    fn word(&self, index: usize) -> u64 {
        self.0.get(index).copied().unwrap_or(0)
    }

    fn trim(&mut self) {
        while self.0.last() == Some(&0) {
            self.0.pop();
        }
    }
}

impl FromIterator<NodeId> for NodeSet {
    fn from_iter<I: IntoIterator<Item = NodeId>>(nodes: I) -> Self {
        let mut set = Self::default();
        nodes.into_iter().for_each(|node| set.insert(node));
        set
    }
}

impl<C> Encode<C> for NodeSet {
    fn encode<W: encode::Write>(
        &self,
        e: &mut Encoder<W>,
        context: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        e.encode_with(self.0.as_slice(), context)?.ok()
    }
}

impl<'b, C> Decode<'b, C> for NodeSet {
    fn decode(d: &mut Decoder<'b>, context: &mut C) -> Result<Self, decode::Error> {
        let words = d.array_iter_with::<C, u64>(context)?;
        words.collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Debug for NodeSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set()
            .entries(self.iter().map(|node| node.0))
            .finish()
    }
}
