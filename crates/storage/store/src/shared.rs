//! A document of the whole store that any process may change. It is read again at every use.

use std::sync::Arc;

use parking_lot::Mutex;
use tenter_core::{
    Result,
    codec::{self, Document},
    ports::{Objects, Persistence, Tag, Written},
};

pub(crate) struct Shared<T> {
    key: String,
    /// What was made of it when it was last seen to change.
    last: Mutex<Option<(Tag, Arc<T>)>>,
}

impl<T> Shared<T> {
    pub(crate) fn new(key: String) -> Self {
        Self { key, last: Mutex::new(None) }
    }

    pub(crate) fn read<D: Document>(
        &self,
        objects: &dyn Objects,
        prepare: impl FnOnce(D) -> T,
    ) -> Result<Option<Arc<T>>> {
        let Some((body, tag)) = objects.get_tagged(&self.key)? else { return Ok(None) };
        let mut last = self.last.lock();
        if last.as_ref().is_none_or(|(seen, _)| *seen != tag) {
            *last = Some((tag, Arc::new(prepare(self.decode(&body)?))));
        }
        Ok(last.as_ref().map(|(_, prepared)| Arc::clone(prepared)))
    }

    /// Starts again if another writer gets in between, so that neither's change is lost.
    pub(crate) fn update<D: Document>(
        &self,
        objects: &dyn Objects,
        mut change: impl FnMut(Option<D>) -> Result<D>,
    ) -> Result<()> {
        loop {
            let (old, tag) = objects.get_tagged(&self.key)?.unzip();
            let body =
                codec::encode(&change(old.as_ref().map(|old| self.decode(old)).transpose()?)?)?;
            let written = match tag {
                _ if old.is_some_and(|old| old == body) => Written::Yes,
                Some(tag) => objects.swap(&self.key, &tag, &body, Persistence::Durable)?,
                None => objects.create(&self.key, &body, Persistence::Durable)?,
            };
            if written == Written::Yes {
                return Ok(());
            }
        }
    }

    fn decode<D: Document>(&self, body: &[u8]) -> Result<D> {
        codec::decode(body).map_err(|error| error.at(&self.key))
    }
}
