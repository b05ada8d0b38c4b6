use std::{collections::BTreeMap, sync::Arc};

use arrow::{array::RecordBatch, datatypes::SchemaRef};
use datafusion::{
    catalog::{MemTable, TableProvider},
    error::DataFusionError,
    execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder},
    logical_expr::LogicalPlan,
    physical_plan::{execute_stream, stream::RecordBatchStreamAdapter},
    prelude::SessionConfig,
    sql::planner::{ParserOptions, SqlToRel},
};
use futures::{StreamExt, stream};
use tenter_core::{DataId, Result, Timestamp};
use tenter_layout::{Rows, StoredVersion};

use crate::{
    Query,
    catalog::{Catalog, check_read_only},
    errors, memory,
    query::parse_tokens,
    scan::VersionTable,
    spelling::respell,
};

/// What a name in a statement stands for.
#[derive(Clone, Debug)]
pub enum Table {
    Stored(StoredVersion),
    InMemory(SchemaRef, Vec<RecordBatch>),
}

impl Table {
    fn row_bytes(&self) -> usize {
        match self {
            Self::Stored(version) => {
                (version.contents().memory_bytes / version.contents().rows.max(1)) as usize
            }
            Self::InMemory(..) => 0,
        }
    }

    fn provider(self) -> Result<Arc<dyn TableProvider>, DataFusionError> {
        Ok(match self {
            Self::Stored(version) => Arc::new(VersionTable(version)),
            Self::InMemory(schema, batches) => Arc::new(MemTable::try_new(schema, vec![batches])?),
        })
    }
}

/// Runs statements. Nothing is started until the first one.
#[derive(Clone, Copy, Debug)]
pub struct Engine {
    /// For each statement. Past it, sorts, joins and aggregates spill to the temporary directory.
    pub memory_limit_bytes: u64,
}

impl Engine {
    /// Plans `query` and starts it. `now` is what `now()` gives. Dropping the rows cancels it.
    pub fn run(
        &self,
        query: &Query,
        tables: BTreeMap<DataId, Table>,
        now: Timestamp,
    ) -> Result<Rows> {
        let row_bytes = tables.values().map(Table::row_bytes).max().unwrap_or(0);
        let provider = |(id, table): (DataId, Table)| Ok((id, table.provider()?));
        let tables: Result<BTreeMap<_, _>, _> = tables.into_iter().map(provider).collect();
        let tables = tables.map_err(errors::while_planning)?;
        let respelled = respell(query, tables.values().map(|table| table.schema()));
        let (statement, _) = parse_tokens(respelled.tokens)?;

        let state = self.session(row_bytes, now).map_err(errors::while_planning)?;
        let options = ParserOptions::from(&state.config_options().sql_parser);
        let plan = SqlToRel::new_with_options(&Catalog { state: &state, tables }, options)
            .statement_to_plan(statement)
            .and_then(|plan| check_read_only(&plan).map(|()| plan))
            .map_err(errors::while_planning)?;
        let rows = crate::stream::drive(self.start(state, plan))?;

        // This also makes every column nullable, so that a stored result's schema does not hang on
        // what the optimiser could prove.
        let planned = Arc::clone(rows.schema());
        let names = planned.fields().iter().map(|field| field.name());
        Ok(rows.renamed(names.map(|name| respelled.aliases.get(name).unwrap_or(name).clone())))
    }

    fn session(&self, row_bytes: usize, now: Timestamp) -> Result<SessionState, DataFusionError> {
        let limit = self.memory_limit_bytes as usize;
        let mut config = SessionConfig::new().with_create_default_catalog_and_schema(false);
        let options = config.options_mut();
        options.sql_parser.enable_ident_normalization = false;
        options.sql_parser.map_string_types_to_utf8view = false;
        let runtime = memory::bounded(limit, row_bytes, &mut options.execution);
        let builder =
            SessionStateBuilder::new().with_config(config).with_runtime_env(runtime.build_arc()?);
        let mut state = builder.with_default_features().build();
        state.mark_start_execution();
        state.execution_props_mut().query_execution_start_time =
            chrono::DateTime::from_timestamp_micros(now.micros());
        Ok(state)
    }

    /// A hash join cannot spill and a sort-merge join can. So the slower one takes over when the
    /// hash tables look too large, or prove to be before any row has been given.
    fn start(
        &self,
        mut state: SessionState,
        plan: LogicalPlan,
    ) -> impl Future<Output = Result<SendableRecordBatchStream>> + use<> {
        let hash_budget = self.memory_limit_bytes as usize / 2;
        async move {
            let hashing = state.create_physical_plan(&plan).await.map_err(errors::while_running)?;
            let schema = hashing.schema();
            let hash_bytes = memory::hash_table_bytes(&hashing);
            let rows = async move {
                if hash_bytes.is_none_or(|bytes| bytes <= hash_budget) {
                    let mut rows = execute_stream(hashing, state.task_ctx())?;
                    let first = rows.next().await;
                    let is_exhausted = |e: &DataFusionError| {
                        matches!(e.find_root(), DataFusionError::ResourcesExhausted(_))
                    };
                    if hash_bytes.is_none() || !matches!(&first, Some(Err(e)) if is_exhausted(e)) {
                        return Ok(stream::iter(first).chain(rows).boxed());
                    }
                }
                state.config_mut().options_mut().optimizer.prefer_hash_join = false;
                let merging = state.create_physical_plan(&plan).await?;
                Ok::<_, DataFusionError>(execute_stream(merging, state.task_ctx())?.boxed())
            };
            let rows = futures::TryStreamExt::try_flatten(stream::once(rows));
            Ok(Box::pin(RecordBatchStreamAdapter::new(schema, rows)) as SendableRecordBatchStream)
        }
    }
}
