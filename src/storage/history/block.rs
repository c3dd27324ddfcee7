//! A block: a few events in CBOR, which share their names and causes. One can be decoded without the others.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use minicbor::bytes::ByteSlice;
use minicbor::{Decode, Encode};

use crate::model::history::{Cause, Event, HistoryKind, Stage, Transition};
use crate::model::{CollectionName, Kind, Name, cbor};
use crate::storage::frame::{damaged, decode};

/// A query reads a whole block for one event, so blocks are small.
pub(super) const EVENTS: usize = 64;

#[derive(Encode, Decode)]
struct Block<'a> {
    /// Rows give their index and their time relative to these.
    #[n(0)]
    index: u64,
    #[n(1)]
    at_ms: u64,
    #[b(2)]
    texts: Vec<&'a str>,
    #[b(3)]
    causes: Vec<&'a ByteSlice>,
    #[b(4)]
    rows: Vec<&'a ByteSlice>,
}

/// An [`Event`], with positions in the block's tables for its names and its cause.
#[derive(Encode, Decode)]
struct Row {
    #[n(0)]
    index: u64,
    #[n(1)]
    seq: u32,
    #[n(2)]
    at_ms: i64,
    #[n(3)]
    kind: HistoryKind,
    #[n(4)]
    cause: u32,
    #[n(5)]
    service: Option<u32>,
    #[n(6)]
    collection: Option<(u32, u32)>,
    #[n(7)]
    channel: Option<u32>,
    #[n(8)]
    node: Option<u32>,
    #[n(9)]
    assignment: Option<TransitionRow>,
    #[n(10)]
    from: Option<u32>,
    #[n(11)]
    detail: Option<u32>,
}

/// An owner has no replica, and only a segment has a name.
#[derive(Encode, Decode)]
struct TransitionRow {
    #[n(0)]
    id: u64,
    #[n(1)]
    before: Option<Stage>,
    #[n(2)]
    after: Option<Stage>,
    #[n(3)]
    token: Option<u64>,
    #[n(4)]
    replica: Option<u32>,
    #[n(5)]
    segment: Option<u32>,
}

#[derive(Default)]
struct Texts<'a> {
    list: Vec<&'a str>,
    positions: HashMap<&'a str, u32>,
    /// For each field, its text in the row before, which most rows repeat.
    last: [Option<(&'a str, u32)>; 7],
}

impl<'a> Texts<'a> {
    fn position(&mut self, field: usize, text: &'a str) -> u32 {
        if let Some((_, position)) = self.last[field].filter(|&(last, _)| last == text) {
            return position;
        }
        let next = self.list.len() as u32;
        let position = *self.positions.entry(text).or_insert(next);
        if position == next {
            self.list.push(text);
        }
        self.last[field] = Some((text, position));
        position
    }

    fn name(&mut self, field: usize, name: &'a Option<Name>) -> Option<u32> {
        Some(self.position(field, name.as_ref()?.as_str()))
    }
}

/// Appends the block of `events` to `out`.
pub(super) fn append(events: &[&Event], out: &mut Vec<u8>) {
    let (index, at_ms) = events
        .first()
        .map_or((0, 0), |first| (first.index, first.at_ms));
    let mut texts = Texts {
        positions: HashMap::with_capacity(2 * events.len()),
        ..Texts::default()
    };
    let mut causes: Vec<&Arc<Cause>> = Vec::new();
    let (mut rows, mut ends) = (Vec::with_capacity(48 * events.len()), vec![0]);
    for &event in events {
        let cause = causes
            .iter()
            .rposition(|&known| *known == event.cause)
            .unwrap_or_else(|| {
                causes.push(&event.cause);
                causes.len() - 1
            });
        let row = Row {
            index: event.index.wrapping_sub(index),
            seq: event.seq,
            at_ms: event.at_ms.wrapping_sub(at_ms) as i64,
            kind: event.kind,
            cause: cause as u32,
            service: texts.name(0, &event.service),
            collection: event.collection.as_ref().map(|full| {
                (
                    texts.position(1, full.database.as_str()),
                    texts.position(2, full.name.as_str()),
                )
            }),
            channel: event.channel,
            node: texts.name(3, &event.node),
            assignment: event.assignment.as_ref().map(|step| TransitionRow {
                id: step.id,
                before: step.before,
                after: step.after,
                token: step.token,
                replica: step.replica,
                segment: texts.name(4, &step.segment),
            }),
            from: texts.name(5, &event.from),
            detail: event
                .detail
                .as_deref()
                .map(|detail| texts.position(6, detail)),
        };
        cbor::append(&row, &mut rows);
        ends.push(rows.len());
    }
    let causes = Vec::from_iter(causes.into_iter().map(|cause| cbor::encode::<Cause>(cause)));
    let block = Block {
        index,
        at_ms,
        texts: texts.list,
        causes: causes.iter().map(|cause| cause.as_slice().into()).collect(),
        rows: ends
            .windows(2)
            .map(|row| (&rows[row[0]..row[1]]).into())
            .collect(),
    };
    cbor::append(&block, out);
}

/// All of `events`, as blocks.
pub(super) fn encode_all(events: &[&Event]) -> Vec<Vec<u8>> {
    let encode = |events| {
        let mut block = Vec::new();
        append(events, &mut block);
        block
    };
    events.chunks(EVENTS).map(encode).collect()
}

/// Appends a block's events to `out`: those at the positions in `only`, or else all.
pub(super) fn read(bytes: &[u8], only: Option<&[u32]>, out: &mut Vec<Event>) -> io::Result<()> {
    let block: Block<'_> = decode(bytes)?;
    let mut reader = Reader {
        names: vec![None; block.texts.len()],
        causes: vec![None; block.causes.len()],
        block: &block,
    };
    let mut add = |position: usize| -> io::Result<()> {
        out.push(reader.event(position)?);
        Ok(())
    };
    match only {
        Some(rows) => rows.iter().try_for_each(|&row| add(row as usize % EVENTS)),
        None => (0..block.rows.len()).try_for_each(add),
    }
}

/// Decodes each name and each cause once, when it is first needed.
struct Reader<'a> {
    block: &'a Block<'a>,
    names: Vec<Option<Name>>,
    causes: Vec<Option<Arc<Cause>>>,
}

impl Reader<'_> {
    fn event(&mut self, position: usize) -> io::Result<Event> {
        let row: Row = decode(at(&self.block.rows, position)?)?;
        let at_ms = self.block.at_ms.wrapping_add(row.at_ms as u64);
        let assignment = match row.assignment {
            Some(step) => Some(Transition {
                id: step.id,
                kind: match (step.replica, step.segment) {
                    (None, _) => Kind::Owner,
                    (_, None) => Kind::Reader,
                    _ => Kind::Segment,
                },
                replica: step.replica,
                segment: self.optional(step.segment)?,
                before: step.before,
                after: step.after,
                token: step.token,
            }),
            None => None,
        };
        let collection = match row.collection {
            Some((database, name)) => Some(CollectionName {
                database: self.name(database)?,
                name: self.name(name)?,
            }),
            None => None,
        };
        let detail = row
            .detail
            .map(|detail| at(&self.block.texts, detail as usize));
        Ok(Event {
            index: self.block.index.wrapping_add(row.index),
            seq: row.seq,
            at_ms,
            kind: row.kind,
            collection,
            channel: row.channel,
            assignment,
            detail: detail.transpose()?.map(Into::into),
            service: self.optional(row.service)?,
            node: self.optional(row.node)?,
            from: self.optional(row.from)?,
            cause: self.cause(row.cause as usize)?,
        })
    }

    fn name(&mut self, position: u32) -> io::Result<Name> {
        let text = at(&self.block.texts, position as usize)?;
        let name = self.names[position as usize].get_or_insert_with(|| Name::stored(text));
        Ok(name.clone())
    }

    fn optional(&mut self, position: Option<u32>) -> io::Result<Option<Name>> {
        position.map(|position| self.name(position)).transpose()
    }

    fn cause(&mut self, position: usize) -> io::Result<Arc<Cause>> {
        let bytes = at(&self.block.causes, position)?;
        Ok(match &mut self.causes[position] {
            Some(cause) => cause.clone(),
            vacant => vacant.insert(Arc::new(decode(bytes)?)).clone(),
        })
    }
}

fn at<'a, T: ?Sized>(table: &[&'a T], position: usize) -> io::Result<&'a T> {
    table
        .get(position)
        .copied()
        .ok_or_else(|| damaged("a block refers past its own tables"))
}
