//! The encoding of everything that is stored: CBOR, with every field and variant numbered.

use minicbor::{Decode, Encode};

use super::Error;

/// Encodes `value` at the end of `out`.
pub(crate) fn append<T: Encode<()> + ?Sized>(value: &T, out: &mut Vec<u8>) {
    minicbor::encode(value, out).expect("writing to a Vec cannot fail");
}

pub(crate) fn encode<T: Encode<()> + ?Sized>(value: &T) -> Vec<u8> {
    let mut out = Vec::new();
    append(value, &mut out);
    out
}

pub(crate) fn decode<'b, T: Decode<'b, ()>>(bytes: &'b [u8]) -> Result<T, Error> {
    minicbor::decode(bytes).map_err(|cause| Error::internal(format!("unreadable record: {cause}")))
}

/// For `#[cbor(with = "cbor::bytes")]` on a `Bytes` field.
pub(crate) mod bytes {
    use bytes::Bytes;
    use minicbor::decode::{self, Decoder};
    use minicbor::encode::{self, Encoder};

    pub(crate) fn encode<C, W: encode::Write>(
        value: &Bytes,
        e: &mut Encoder<W>,
        _: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        e.bytes(value)?.ok()
    }

    pub(crate) fn decode<C>(d: &mut Decoder<'_>, _: &mut C) -> Result<Bytes, decode::Error> {
        d.bytes().map(Bytes::copy_from_slice)
    }
}

/// For `#[cbor(with = "cbor::flag", has_nil)]` on a `bool` field that is left out while it is false.
pub(crate) mod flag {
    use minicbor::decode::{self, Decoder};
    use minicbor::encode::{self, Encoder};

    pub(crate) fn encode<C, W: encode::Write>(
        value: &bool,
        e: &mut Encoder<W>,
        _: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        e.bool(*value)?.ok()
    }

    pub(crate) fn decode<C>(d: &mut Decoder<'_>, _: &mut C) -> Result<bool, decode::Error> {
        Ok(d.decode::<Option<bool>>()?.unwrap_or(false))
    }

    pub(crate) fn is_nil(value: &bool) -> bool {
        !value
    }

    pub(crate) fn nil() -> Option<bool> {
        Some(false)
    }
}
