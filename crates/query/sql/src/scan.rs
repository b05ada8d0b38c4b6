//! A stored version as a table. DataFusion's Parquet scan prunes and projects, and gets its bytes
//! from the checksummed read path.

use std::{collections::HashMap, ops::Range, sync::Arc};

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use bytes::Bytes;
use datafusion::{
    catalog::{Session, TableProvider},
    common::{Statistics, exec_datafusion_err, stats::Precision},
    datasource::{
        TableType,
        listing::PartitionedFile,
        physical_plan::{
            FileGroup, FileScanConfigBuilder, ParquetFileReaderFactory, ParquetSource,
        },
        source::DataSourceExec,
    },
    error::{DataFusionError, Result},
    execution::{SendableRecordBatchStream, TaskContext, object_store::ObjectStoreUrl},
    logical_expr::Expr,
    physical_plan::{
        ExecutionPlan,
        metrics::ExecutionPlanMetricsSet,
        stream::RecordBatchReceiverStream,
        streaming::{PartitionStream, StreamingTableExec},
    },
};
use futures::{FutureExt, future::BoxFuture};
use parquet::{
    arrow::{arrow_reader::ArrowReaderOptions, async_reader::AsyncFileReader},
    errors::ParquetError,
    file::metadata::ParquetMetaData,
};
use tenter_core::declaration::PartFormat;
use tenter_layout::{Part, StoredVersion};

#[derive(Debug)]
pub(crate) struct VersionTable(pub(crate) StoredVersion);

#[async_trait]
impl TableProvider for VersionTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(self.0.plain_schema())
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// Filters stay above the scan in the plan, and the physical optimiser copies them down.
    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (schema, contents) = (TableProvider::schema(self), self.0.contents());
        if contents.format == PartFormat::Arrow {
            let whole: Vec<Arc<dyn PartitionStream>> = vec![Arc::new(Self(self.0.clone()))];
            return Ok(Arc::new(StreamingTableExec::try_new(
                schema,
                whole,
                projection,
                [],
                false,
                limit,
            )?));
        }
        let named = |part: &Arc<Part>| (part.entry().name.clone(), Arc::clone(part));
        let source = ParquetSource::new(Arc::clone(&schema))
            .with_table_parquet_options(session.default_table_options().parquet)
            .with_parquet_file_reader_factory(Arc::new(Parts(
                self.0.parts().iter().map(named).collect(),
            )));
        let files =
            contents.parts.iter().map(|part| PartitionedFile::new(part.name.clone(), part.bytes));
        // Inexact, so that even a count is answered from the parts and notices their damage.
        let statistics = Statistics {
            num_rows: Precision::Inexact(contents.rows as usize),
            total_byte_size: Precision::Inexact(contents.memory_bytes as usize),
            ..Statistics::new_unknown(&schema)
        };
        // The URL is a formality: every read goes through `Parts`.
        let scan = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
            .with_file_group(FileGroup::new(files.collect()))
            .with_statistics(statistics)
            .with_projection_indices(projection.cloned())?
            .with_limit(limit);
        Ok(DataSourceExec::from_data_source(scan.build()))
    }
}

impl PartitionStream for VersionTable {
    fn schema(&self) -> &SchemaRef {
        self.0.plain_schema()
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut builder = RecordBatchReceiverStream::builder(Arc::clone(self.0.plain_schema()), 1);
        let (sender, rows) = (builder.tx(), self.0.plain_rows());
        builder.spawn_blocking(move || {
            let mut batches =
                rows.map(|batch| batch.map_err(|e| DataFusionError::External(Box::new(e))));
            // A closed channel means that the query has all that it wants.
            let _ = batches.try_for_each(|batch| sender.blocking_send(batch).map_err(drop));
            Ok(())
        });
        builder.build()
    }
}

#[derive(Debug)]
struct Parts(HashMap<String, Arc<Part>>);

impl ParquetFileReaderFactory for Parts {
    fn create_reader(
        &self,
        _: usize,
        file: PartitionedFile,
        _: Option<usize>,
        _: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        let name = file.object_meta.location.as_ref();
        let part =
            self.0.get(name).ok_or_else(|| exec_datafusion_err!("no part is named {name}"))?;
        Ok(Box::new(PartReader(Arc::clone(part))))
    }
}

struct PartReader(Arc<Part>);

impl PartReader {
    fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Part) -> tenter_core::Result<T> + Send + 'static,
    ) -> BoxFuture<'static, Result<T, ParquetError>> {
        let part = Arc::clone(&self.0);
        let reading = tokio::task::spawn_blocking(move || read(&part));
        async move {
            let read = reading.await.map_err(|cause| ParquetError::External(Box::new(cause)))?;
            read.map_err(|error| ParquetError::External(Box::new(error)))
        }
        .boxed()
    }
}

impl AsyncFileReader for PartReader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes, ParquetError>> {
        self.read(|part| part.read(range))
    }

    fn get_byte_ranges(
        &mut self,
        ranges: Vec<Range<u64>>,
    ) -> BoxFuture<'_, Result<Vec<Bytes>, ParquetError>> {
        self.read(move |part| part.read_many(&ranges))
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>, ParquetError>> {
        self.read(Part::parquet_metadata)
    }
}
