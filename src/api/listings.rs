//! Streams listings in pages, each listing from one consistent clone of placement.

use futures::FutureExt;

use super::streams::Items;
use super::{Api, views};
use crate::model::{CollectionName, Error, Name};
use crate::state::Placement;
use crate::wire::{Pages, v1 as pb};

impl Api {
    /// Pages through what `list` finds in the current placement.
    pub(super) async fn listing<I, P>(
        &self,
        list: impl for<'a> FnOnce(&'a Placement) -> Result<Items<'a, I>, Error> + Send + 'static,
        page: fn(Vec<I>) -> P,
    ) -> Result<Pages<P>, Error>
    where
        I: prost::Message + 'static,
        P: prost::Message + 'static,
    {
        let (placement, _) = self.current().await?;
        Ok(self.stream(move |_, out| {
            async move { out.pages(list(&placement)?, |items, _| page(items)).await }.boxed()
        }))
    }

    pub(super) async fn assignments(
        &self,
        request: pb::ListAssignmentsRequest,
    ) -> Result<Pages<pb::AssignmentPage>, Error> {
        let collection = request.collection.as_deref().map(str::parse);
        let collection: Option<CollectionName> = collection.transpose()?;
        let node = request.node.map(|name| Name::parse("node", &name));
        let node = node.transpose()?;
        let page = |assignments| pb::AssignmentPage { assignments };
        self.listing(
            move |placement| {
                views::assignments(
                    placement,
                    collection.as_ref(),
                    node.as_ref(),
                    request.standbys,
                )
            },
            page,
        )
        .await
    }
}
