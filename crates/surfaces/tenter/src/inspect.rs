//! Looking around: what is in the store, and its history.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use tenter_core::{DataId, Error, ErrorName, Result, Revision, history::History};
use tenter_layout::Versions;
use tenter_sql::Query;
use tenter_token::Admission;

use crate::{Pick, Store};

/// One stored or declared dataset.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DatasetInfo {
    /// Its name.
    pub data_id: DataId,
    /// What `tenter.toml` says of it.
    pub description: Option<String>,
    /// Whether `tenter.toml` derives it.
    pub is_derived: bool,
    /// What its head was made from or, before it is built, what its SQL reads.
    pub inputs: Vec<DataId>,
    /// Its newest revision.
    pub head: Option<Arc<Revision>>,
    /// The content of its newest revision.
    pub size: Option<DatasetSize>,
    /// Why its head or its content could not be read.
    pub error: Option<Error>,
}

/// The shape of one version.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DatasetSize {
    /// Its columns.
    pub schema: SchemaRef,
    /// How many rows it has.
    pub rows: u64,
    /// The size of its parts.
    pub bytes: u64,
    /// The columns of which a reader gets each value's newest row, if it is landed and has any.
    pub key: Vec<String>,
}

impl Store {
    /// Every stored or declared dataset, sorted by id. A damaged one does not hide the rest.
    pub fn datasets(&self, admission: &Admission) -> Result<Vec<DatasetInfo>> {
        self.versions.check(admission)?;
        let mut datasets = Vec::new();
        for id in self.known_ids()? {
            let (declared, sql) = (self.declared.datasets.get(&id), self.declared.sql_of(&id));
            let mut info = DatasetInfo {
                description: declared.and_then(|declared| declared.description.clone()),
                is_derived: sql.is_some(),
                inputs: sql
                    .and_then(|sql| Query::parse(sql).ok())
                    .map_or(Vec::new(), |query| query.tables().to_vec()),
                data_id: id,
                head: None,
                size: None,
                error: None,
            };
            match self.describe_head(admission, &mut info) {
                Err(error)
                    if matches!(
                        error.name(),
                        ErrorName::StoreCorrupt | ErrorName::FormatNewer | ErrorName::InvalidDataId
                    ) =>
                {
                    info.error = Some(error);
                }
                described => described?,
            }
            if declared.is_some() || info.head.is_some() || info.error.is_some() {
                datasets.push(info);
            }
        }
        Ok(datasets)
    }

    fn describe_head(&self, admission: &Admission, info: &mut DatasetInfo) -> Result<()> {
        info.head = self.versions.head(&info.data_id)?;
        let Some(head) = &info.head else { return Ok(()) };
        info.inputs = head.dependencies.iter().map(|input| input.data_id.clone()).collect();
        let version = self.versions.open(admission, head)?;
        info.size = Some(DatasetSize {
            schema: Arc::clone(version.schema()),
            rows: version.row_count()?,
            bytes: version.size().bytes,
            key: version.key().to_vec(),
        });
        Ok(())
    }

    /// A dataset's revisions, oldest first: all of them, or only the newest `limit`.
    pub fn log(
        &self,
        admission: &Admission,
        id: impl AsRef<str>,
        limit: Option<u64>,
    ) -> Result<Vec<Arc<Revision>>> {
        let head = self.revision(admission, id, Pick::Latest)?;
        let first = limit.map_or(0, |limit| head.revision.saturating_sub(limit)) + 1;
        let log: Vec<_> = (first..=head.revision)
            .map(|n| self.versions.revision(&head.data_id, n))
            .collect::<Result<_>>()?;
        log.windows(2).try_for_each(|pair| pair[1].check_follows(&pair[0]))?;
        Ok(log)
    }
}
