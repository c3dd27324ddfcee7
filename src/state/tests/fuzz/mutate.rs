//! Damages encoded CBOR, mostly in ways that leave it readable.

use std::ops::Range;

use minicbor::Decoder;
use minicbor::data::{Int, Type};
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use crate::model::cbor;

const EDGES: [i128; 11] = [
    -1,
    64,
    65,
    255,
    65_536,
    i32::MAX as i128,
    u32::MAX as i128,
    i64::MIN as i128,
    i64::MAX as i128,
    u64::MAX as i128 - 1,
    u64::MAX as i128,
];
const WORDS: [&str; 11] = [
    "", "a", "b", "c", "books", "default", "g", "shop", "s0", "s1", "é\n",
];
const KEYS: [&[u8]; 6] = [b"", b"\0", b"a", b"b", b"k", b"\xff"];

pub(super) fn mutate(bytes: &mut Vec<u8>, rng: &mut StdRng) {
    for _ in 0..rng.random_range(1..4) {
        match scalars(bytes).choose(rng) {
            Some((kind, span)) if rng.random_bool(0.85) => {
                bytes.splice(span.clone(), replacement(*kind, rng));
            }
            _ => scramble(bytes, rng),
        }
    }
}

/// Where each value that is neither a list nor a map lies, as far as the bytes can be read.
fn scalars(bytes: &[u8]) -> Vec<(Type, Range<usize>)> {
    let (mut decoder, mut found) = (Decoder::new(bytes), Vec::new());
    while let Ok(kind) = decoder.datatype() {
        let start = decoder.position();
        let read = match kind {
            Type::Array => decoder.array().map(drop),
            Type::Map => decoder.map().map(drop),
            _ => decoder
                .skip()
                .map(|()| found.push((kind, start..decoder.position()))),
        };
        if read.is_err() || decoder.position() == start {
            break;
        }
    }
    found
}

fn replacement(kind: Type, rng: &mut StdRng) -> Vec<u8> {
    match kind {
        _ if rng.random_bool(0.05) => cbor::encode(&None::<u8>),
        Type::String => cbor::encode(WORDS.choose(rng).unwrap()),
        Type::Bytes => cbor::encode(<&minicbor::bytes::ByteSlice>::from(
            *KEYS.choose(rng).unwrap(),
        )),
        Type::Bool => cbor::encode(&rng.random::<bool>()),
        _ if rng.random_bool(0.5) => cbor::encode(&rng.random_range(0..8u8)),
        _ => cbor::encode(&Int::try_from(*EDGES.choose(rng).unwrap()).unwrap()),
    }
}

fn scramble(bytes: &mut Vec<u8>, rng: &mut StdRng) {
    let at = rng.random_range(0..=bytes.len());
    match (rng.random_range(0..4), bytes.get_mut(at)) {
        (0, Some(byte)) => *byte ^= 1 << rng.random_range(0..8),
        (1, _) => bytes.truncate(at),
        // A list that claims more items than any memory holds.
        (2, _) => drop(bytes.splice(at..at, [0x9b, 0x7f, 0, 0, 0, 0, 0, 0, 0])),
        _ => bytes.insert(at, rng.random()),
    }
}
