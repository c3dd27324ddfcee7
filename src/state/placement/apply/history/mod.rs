//! Records the history's events while an entry is applied, each with its cause.
//!
//! Every change of a slot passes through `slots`, so no path can move an item and leave no event. The other files only
//! say why: they set the cause that is in effect, or remember one for the steps that follow in later entries.

mod changes;
mod nodes;
mod recorder;
mod resizes;
mod slots;
mod steps;

pub(crate) use recorder::Recording;
pub(super) use slots::SlotEdit;
