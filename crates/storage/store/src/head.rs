//! One dataset's revision slots, and the two indexes derived from them.

use std::sync::Arc;

use tenter_core::{
    DataId, ErrorName, Result, Revision,
    codec::{self, AsOfEntry, Latest},
    keys::{DatasetKeys, parse_ordinal},
    ports::{Objects, Persistence, Tag, Written},
};

use crate::documents;

/// A swap is lost only to a writer that moved `latest` forward, and the next writer repairs it.
const MAX_SWAPS: usize = 8;

pub(crate) struct Log<'a> {
    pub(crate) objects: &'a dyn Objects,
    pub(crate) id: DataId,
    pub(crate) keys: DatasetKeys,
}

pub(crate) struct Head {
    pub(crate) revision: Option<Arc<Revision>>,
    pub(crate) latest: Pointer,
}

impl Head {
    pub(crate) fn unindexed(&self) -> u64 {
        self.revision.as_ref().map_or(0, |head| head.revision - self.latest.revision)
    }
}

/// What `latest` held when it was read.
pub(crate) struct Pointer {
    /// Zero when it is absent or unreadable.
    revision: u64,
    tag: Option<Tag>,
}

impl Log<'_> {
    /// Slots ahead of `latest` are accepted history. This writes nothing.
    pub(crate) fn find_head(&self) -> Result<Head> {
        let latest = self.read_latest()?;
        let known = if latest.revision > 0 { latest.revision } else { self.last_listed()? };
        if known == 0 {
            return Ok(Head { revision: None, latest });
        }
        let mut head = self.accepted(known)?;
        while let Some(next) = self.slot(head.revision + 1)? {
            next.check_follows(&head)?;
            head = next;
        }
        Ok(Head { revision: Some(head), latest })
    }

    /// A revision that is known to have been accepted.
    pub(crate) fn accepted(&self, number: u64) -> Result<Arc<Revision>> {
        self.slot(number)?.ok_or_else(|| {
            let key = self.keys.revision(number);
            ErrorName::StoreCorrupt.with(format!("{} has a gap: {key} is missing", self.id))
        })
    }

    pub(crate) fn slot(&self, number: u64) -> Result<Option<Arc<Revision>>> {
        let key = self.keys.revision(number);
        match documents::read::<Revision>(self.objects, &key)? {
            Some(found) if (&found.data_id, found.revision) != (&self.id, number) => {
                Err(ErrorName::StoreCorrupt.with(format!("{key} disagrees with its key")))
            }
            found => Ok(found.map(Arc::new)),
        }
    }

    /// `latest` is not synced, so a power cut can leave it empty. That costs a listing, no more.
    fn read_latest(&self) -> Result<Pointer> {
        let (body, tag) = self.objects.get_tagged(&self.keys.latest())?.unzip();
        let latest = body.and_then(|body| codec::decode::<Latest>(&body).ok());
        Ok(Pointer { revision: latest.map_or(0, |latest| latest.revision), tag })
    }

    /// Probing from the first slot would stop at a gap and take old history for the head.
    fn last_listed(&self) -> Result<u64> {
        let mut last = 0;
        let names = self.objects.list(&self.keys.revisions())?;
        for number in names.iter().filter_map(|name| parse_ordinal(name)) {
            // A listing can miss a slot that was made while it ran, so ask before calling it a gap.
            (last + 1..number).try_for_each(|skipped| self.accepted(skipped).map(drop))?;
            last = number;
        }
        Ok(last)
    }

    /// Brings the indexes up to the head, after a writer that died just past its commit.
    pub(crate) fn repair(&self, head: Head) -> Result<Head> {
        match head.revision {
            Some(newest) if newest.revision > head.latest.revision => {
                for number in head.latest.revision + 1..newest.revision {
                    self.write_as_of(&*self.accepted(number)?)?;
                }
                self.index(&newest, head.latest)?;
                Ok(Head { revision: Some(newest), latest: self.read_latest()? })
            }
            revision => Ok(Head { revision, latest: head.latest }),
        }
    }

    /// The as-of entry comes first: `latest` vouches for every entry up to it.
    pub(crate) fn index(&self, accepted: &Revision, mut latest: Pointer) -> Result<()> {
        self.write_as_of(accepted)?;
        let (key, body) =
            (self.keys.latest(), codec::encode(&Latest { revision: accepted.revision })?);
        for _ in 0..MAX_SWAPS {
            let written = match &latest.tag {
                _ if latest.revision >= accepted.revision => break,
                Some(tag) => self.objects.swap(&key, tag, &body, Persistence::Derived)?,
                None => self.objects.create(&key, &body, Persistence::Derived)?,
            };
            if written == Written::Yes {
                break;
            }
            latest = self.read_latest()?;
        }
        Ok(())
    }

    fn write_as_of(&self, accepted: &Revision) -> Result<()> {
        let body = codec::encode(&AsOfEntry { revision: accepted.revision })?;
        self.objects.create(&self.keys.as_of(accepted.as_of), &body, Persistence::Derived).map(drop)
    }
}
