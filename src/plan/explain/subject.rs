//! The entry point of `explain`.

use super::blockers::cluster_blockers;
use super::collection::{explain_channel, explain_collection, explain_segment};
use super::node::explain_node;
use crate::model::{CollectionName, Error, Name};
use crate::plan::dirty::DirtySets;
use crate::plan::rules;
use crate::plan::view::ClusterView;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Subject {
    Collection(CollectionName),
    Channel(CollectionName, u32),
    Segment(CollectionName, Name),
    Node(Name),
}

pub(in crate::plan) fn explain(
    view: &ClusterView,
    dirty: &DirtySets,
    subject: &Subject,
) -> Result<Vec<String>, Error> {
    let placement = view.placement();
    let (mut sentences, scope) = match subject {
        Subject::Collection(name) => {
            let collection = placement.collection_named(name)?;
            (
                explain_collection(view, dirty, collection),
                Some(collection),
            )
        }
        Subject::Channel(name, id) => {
            let collection = placement.collection_named(name)?;
            (explain_channel(view, collection, *id)?, Some(collection))
        }
        Subject::Segment(name, id) => {
            let collection = placement.collection_named(name)?;
            (explain_segment(view, collection, id)?, Some(collection))
        }
        Subject::Node(name) => (explain_node(view, dirty, placement.node_named(name)?), None),
    };
    sentences.extend(scope.into_iter().flat_map(|c| rules::notes(view, c)));
    sentences.extend(cluster_blockers(view, dirty, scope));
    if !view.balancing_is_on() {
        let how = match placement.meta.balance_paused.map(|pause| pause.until_ms) {
            Some(Some(_)) => "paused, until the time that `config get` shows",
            Some(None) => "paused, until `balance resume`",
            None => "off, until `checker enable balance`",
        };
        sentences.push(format!("balancing is {how}"));
    }
    Ok(sentences)
}
