//! Seeded random messages of each request type, sent to a real member. The harness fails the test
//! if any thread of the member panics. `SHARDWRIGHT_FUZZ_SEEDS` makes it run longer.

use std::collections::BTreeMap;
use std::time::Duration;

use prost::encoding::{WireType, encode_key, encode_varint};
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, FieldDescriptorProto};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tonic::Code;

use crate::harness::*;

const EDGES: [u64; 8] = [
    64,
    65,
    1 << 16,
    (1 << 31) - 1,
    (1 << 32) - 1,
    (1 << 63) - 1,
    1 << 63,
    !0,
];
const WORDS: [&str; 16] = [
    "",
    "\0",
    "a",
    "b",
    "default",
    "books",
    "default/books",
    "w1",
    "s1",
    "lease",
    "replicas",
    "2",
    "1s",
    "balance",
    "query",
    "<b>é\n",
];

struct Schema(BTreeMap<String, DescriptorProto>);

impl Schema {
    fn new() -> Self {
        let mut schema = Self(BTreeMap::new());
        for file in descriptors() {
            schema.add(&format!(".{}", file.package()), &file.message_type);
        }
        schema
    }

    fn add(&mut self, scope: &str, messages: &[DescriptorProto]) {
        for message in messages {
            let name = format!("{scope}.{}", message.name());
            self.add(&name, &message.nested_type);
            self.0.insert(name, message.clone());
        }
    }

    fn message(&self, name: &str, depth: u32, rng: &mut StdRng) -> Vec<u8> {
        let mut out = Vec::new();
        for field in &self.0[name].field {
            let times = match field.label() {
                _ if depth > 5 => 0,
                Label::Repeated => rng.random_range(0..3),
                _ if field.oneof_index.is_some() => usize::from(rng.random_bool(0.5)),
                _ => usize::from(rng.random_bool(0.8)),
            };
            (0..times).for_each(|_| self.field(field, depth, rng, &mut out));
        }
        out
    }

    fn field(&self, field: &FieldDescriptorProto, depth: u32, rng: &mut StdRng, out: &mut Vec<u8>) {
        let tag = field.number().unsigned_abs();
        let bytes = match field.r#type() {
            Type::Message => self.message(field.type_name(), depth + 1, rng),
            Type::String | Type::Bytes => word(field.name(), rng).into(),
            _ => {
                let edge = *EDGES.choose(rng).unwrap();
                encode_key(tag, WireType::Varint, out);
                let value = match rng.random_bool(0.2) {
                    true => edge,
                    false => rng.random_range(0..3),
                };
                return encode_varint(value, out);
            }
        };
        encode_key(tag, WireType::LengthDelimited, out);
        encode_varint(bytes.len() as u64, out);
        out.extend(bytes);
    }
}

/// Mostly names of things that exist, so that requests get past the first look-up.
fn word(field: &str, rng: &mut StdRng) -> &'static str {
    let likely: &[_] = match field {
        "collection" => &["books"],
        "name" => &["books", "default", "a"],
        "node" | "from" | "to" => &["w1", "default", "a"],
        _ => &WORDS,
    };
    if rng.random_bool(0.8) { likely } else { &WORDS }
        .choose(rng)
        .unwrap()
}

#[test]
fn no_request_panics_a_member_or_keeps_it_from_restarting() {
    let cluster = Cluster::start(1);
    cluster.worker("w1", "");
    let (schema, mut rpcs) = (Schema::new(), rpcs());
    // Members trust each other, and a member would dial the addresses in these messages.
    rpcs.retain(|path, _| !path.starts_with("/shardwright.peer."));
    // Watches and waits need not end.
    let caller = cluster.http("m1").timeout(Duration::from_millis(100));
    let (mut accepted, mut refused) = (0, 0);
    for seed in 0..std::env::var("SHARDWRIGHT_FUZZ_SEEDS").map_or(15, |n| n.parse().unwrap()) {
        let rng = &mut StdRng::seed_from_u64(seed);
        // These fail harmlessly if the last round left the collection in place.
        cluster.attempt("collection create books --channels 2");
        cluster.attempt("collection load books");
        for _ in 0..2 * rpcs.len() {
            let (path, method) = rpcs.iter().nth(rng.random_range(0..rpcs.len())).unwrap();
            let mut message = schema.message(method.input_type(), 0, rng);
            if !message.is_empty() && rng.random_bool(0.1) {
                let at = rng.random_range(0..message.len());
                message[at] = rng.random();
            }
            let response = if method.server_streaming() {
                caller.open(path, &message)
            } else {
                caller.call(path, &message)
            };
            match response.map(|response| response.code()) {
                Some(Code::Ok) => accepted += 1,
                Some(_) => refused += 1,
                None => {}
            }
        }
        assert!(!cluster.log("m1").contains(" panicked at "), "seed {seed}");
    }
    assert!(
        accepted > 100 && refused > 100,
        "{accepted} accepted, {refused} refused"
    );
    cluster.restart("m1");
    cluster.wait_for_members(1);
    cluster.run("group set after --requests 0 --limits 0");
}
