//! Fields that have only their default value in the frozen files, as the bytes of version 1.

use crate::model::cbor;
use crate::model::kv::{Get, Put};
use crate::storage::identity::Identity;

#[test]
fn a_put_that_keeps_its_value() {
    let put: Put = cbor::decode(b"\x86\x41k\x40\xf6\xf4\xf5\xf4").unwrap();
    let flags = (put.previous, put.keep_value, put.keep_lease);
    assert_eq!(flags, (false, true, false));
}

#[test]
fn a_stale_get_with_bounds_on_its_revisions() {
    let bytes = b"\x8a\x82\x41k\x40\xf6\xf6\x00\xf6\xf4\xf4\xf5\x82\x01\x02\x82\x03\x04";
    let expected = Get {
        stale: true,
        modified: (1, 2),
        created: (3, 4),
        ..Get::new("k")
    };
    assert_eq!(cbor::decode(bytes), Ok(expected));
}

#[test]
fn a_member_that_is_excluded() {
    let identity: Identity = cbor::decode(b"\x84\x62m1\x07\xf6\x63why").unwrap();
    assert_eq!(identity.excluded.as_deref(), Some("why"));
}
