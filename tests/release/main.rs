//! What every release must keep: the layers, the protos and the stored formats.

mod layers;
mod protos;
mod stored;
