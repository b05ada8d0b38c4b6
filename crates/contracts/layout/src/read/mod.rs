//! The one read path. Every byte of a part passes its checksum before anything decodes it.

mod decode;
mod part;
mod restore;

use std::sync::Arc;

use arrow::{array::RecordBatch, datatypes::SchemaRef};
pub use part::Part;
use restore::Restorer;
use tenter_core::{
    DataId, ErrorName, Result, declaration::PartFormat, keys::DatasetKeys, ports::Objects,
};
use tenter_token::Admission;

use crate::{Contents, Rows, ipc_text, schema::plain_schema};

/// The content of one version, opened for an admitted reader.
#[derive(Clone, Debug)]
pub struct StoredVersion(Arc<Opened>);

#[derive(Debug)]
struct Opened {
    data_id: DataId,
    contents: Contents,
    declared: SchemaRef,
    plain: SchemaRef,
    parts: Vec<Arc<Part>>,
}

impl StoredVersion {
    /// The store that calls this has checked that the admission is one of its own.
    pub fn open(
        _: &Admission,
        objects: &Arc<dyn Objects>,
        keys: &DatasetKeys,
        data_id: DataId,
        contents: Contents,
    ) -> Result<Self> {
        let malformed = |cause| format!("{data_id}: a manifest's schema is malformed: {cause}");
        let declared = ipc_text::decode(&contents.schema)
            .map_err(|cause| ErrorName::StoreCorrupt.with(malformed(cause)))?
            .schema();
        let parts = (contents.parts.iter())
            .map(|entry| Part::new(Arc::clone(objects), keys.data(&entry.name), entry.clone()))
            .map(Arc::new)
            .collect();
        let plain = plain_schema(&declared)?;
        Ok(Self(Arc::new(Opened { data_id, contents, declared, plain, parts })))
    }

    pub fn data_id(&self) -> &DataId {
        &self.0.data_id
    }

    pub fn contents(&self) -> &Contents {
        &self.0.contents
    }

    /// The schema that the version was written with.
    pub fn schema(&self) -> &SchemaRef {
        &self.0.declared
    }

    /// The schema of its parts.
    pub fn plain_schema(&self) -> &SchemaRef {
        &self.0.plain
    }

    pub fn parts(&self) -> &[Arc<Part>] {
        &self.0.parts
    }

    /// Every row, in the order and the schema in which it was written.
    pub fn rows(&self) -> Result<Rows> {
        let plain = self.plain_rows();
        if self.schema() == self.plain_schema() {
            return Ok(plain);
        }
        let restorer = Restorer::new(self.schema(), &self.contents().categories)?;
        // A table with no rows still has categories, and only a batch can carry them.
        let is_empty = self.contents().rows == 0 && !self.contents().categories.is_empty();
        let carrier = is_empty.then(|| Ok(RecordBatch::new_empty(Arc::clone(self.plain_schema()))));
        let restored = plain
            .chain(carrier)
            .flat_map(move |batch| flatten(batch.and_then(|b| restorer.restore(b))));
        Ok(Rows::new(Arc::clone(self.schema()), restored))
    }

    /// Every row, in the schema of the parts.
    pub fn plain_rows(&self) -> Rows {
        let (format, schema) = (self.contents().format, Arc::clone(self.plain_schema()));
        let batches = self.parts().to_vec().into_iter().flat_map(move |part| {
            let rows = match format {
                PartFormat::Parquet => decode::parquet(part, &schema),
                PartFormat::Arrow => decode::arrow(part, &schema),
            };
            rows.unwrap_or_else(|error| Rows::new(Arc::clone(&schema), std::iter::once(Err(error))))
        });
        Rows::new(Arc::clone(self.plain_schema()), batches)
    }
}

fn flatten<T>(many: Result<Vec<T>>) -> Vec<Result<T>> {
    match many {
        Ok(items) => items.into_iter().map(Ok).collect(),
        Err(error) => vec![Err(error)],
    }
}
