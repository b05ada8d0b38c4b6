//! All that a statement can name while it is planned.

use std::{collections::BTreeMap, sync::Arc};

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::{
    catalog::{TableFunctionArgs, TableProvider},
    common::{DFSchema, TableReference, plan_datafusion_err},
    config::ConfigOptions,
    datasource::{cte_worktable::CteWorkTable, provider_as_source},
    error::Result,
    execution::{SessionState, memory_pool::MemoryLimit},
    logical_expr::{
        AggregateUDF, Expr, HigherOrderUDF, ScalarUDF, TableSource, WindowUDF,
        planner::{ContextProvider, ExprPlanner},
        simplify::SimplifyContext,
    },
    optimizer::simplify_expressions::ExprSimplifier,
};
use tenter_core::DataId;

use crate::{bounded::bounded, query::dataset_name};

/// Table functions that make rows from their arguments alone.
const TABLE_FUNCTIONS: [&str; 2] = ["generate_series", "range"];

pub(crate) struct Catalog<'a> {
    pub(crate) state: &'a SessionState,
    pub(crate) tables: BTreeMap<DataId, Arc<dyn TableProvider>>,
}

impl ContextProvider for Catalog<'_> {
    fn get_table_source(&self, reference: TableReference) -> Result<Arc<dyn TableSource>> {
        let name = dataset_name(&reference);
        let table = self
            .tables
            .get(&*name)
            .ok_or_else(|| plan_datafusion_err!("no table is named {name}"))?;
        Ok(provider_as_source(Arc::clone(table)))
    }

    fn get_table_function_source(
        &self,
        name: &str,
        args: Vec<Expr>,
    ) -> Result<Arc<dyn TableSource>> {
        let name = name.to_lowercase();
        let function = (self.state.table_functions().get(&name))
            .filter(|_| TABLE_FUNCTIONS.contains(&&*name))
            .ok_or_else(|| {
                plan_datafusion_err!("there is no table function {name}; SQL reads only datasets")
            })?;
        let context = SimplifyContext::builder().with_query_execution_start_time(
            self.state.execution_props().query_execution_start_time,
        );
        let simplifier = ExprSimplifier::new(context.build());
        let constant = |arg| simplifier.simplify(simplifier.coerce(arg, &DFSchema::empty())?);
        let args = args.into_iter().map(constant).collect::<Result<Vec<_>>>()?;
        function
            .create_table_provider_with_args(TableFunctionArgs::new(&args, self.state))
            .map(provider_as_source)
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> Result<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(name, schema))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        self.state.expr_planners()
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        let function = self.state.scalar_functions().get(name).cloned()?;
        Some(match self.state.runtime_env().memory_pool.memory_limit() {
            MemoryLimit::Finite(bytes) => bounded(function, bytes as u64 / 4),
            _ => function,
        })
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.state.higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.state.aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.state.window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.state.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        self.state.scalar_functions().keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.state.higher_order_functions().keys().cloned().collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.state.aggregate_functions().keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.state.window_functions().keys().cloned().collect()
    }
}
