//! Generated protobuf, and its conversions to `model` types.
