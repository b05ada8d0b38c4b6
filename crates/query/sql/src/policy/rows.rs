//! A policy's condition. Claims enter its syntax tree as values, and are never part of its text.

use std::{
    collections::BTreeMap,
    ops::ControlFlow,
    sync::{Arc, LazyLock},
};

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::{
    common::{DFSchema, plan_datafusion_err, plan_err},
    error::Result,
    execution::{SessionState, SessionStateBuilder},
    logical_expr::{ExprSchemable, simplify::SimplifyContext},
    optimizer::simplify_expressions::ExprSimplifier,
    sql::{
        planner::{ParserOptions, PlannerContext, SqlToRel},
        sqlparser::{
            ast::{
                self, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Value,
                visit_expressions_mut,
            },
            dialect::GenericDialect,
            parser::Parser,
            tokenizer::Token,
        },
    },
};
use tenter_layout::{ScreenRequest, Sieve};

use super::broken;
use crate::{allowed, catalog::Catalog, errors, sieve::Condition};

/// Only its functions and its options are used.
static SESSION: LazyLock<SessionState> = LazyLock::new(|| {
    SessionStateBuilder::new().with_config(crate::engine::config()).with_default_features().build()
});

/// Also says whether the condition is the same at any time.
pub(super) fn compile(
    text: &str,
    columns: &SchemaRef,
    request: &ScreenRequest<'_>,
) -> tenter_core::Result<(Arc<dyn Sieve>, bool)> {
    plan(text, columns, request)
        .map_err(|cause| broken(format!("`rows`: {}", errors::while_planning(cause).message())))
}

fn plan(
    text: &str,
    columns: &SchemaRef,
    request: &ScreenRequest<'_>,
) -> Result<(Arc<dyn Sieve>, bool)> {
    let mut parser = Parser::new(&GenericDialect).try_with_sql(text)?;
    let mut condition = parser.parse_expr()?;
    parser.expect_token(&Token::EOF)?;
    let bind = |expr: &mut Expr| {
        bind(expr, columns, request).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    };
    if let ControlFlow::Break(cause) = visit_expressions_mut(&mut condition, bind) {
        return Err(cause);
    }
    let (catalog, schema) = (
        Catalog { state: &SESSION, tables: BTreeMap::new() },
        Arc::new(DFSchema::try_from(Arc::clone(columns))?),
    );
    let planner = SqlToRel::new_with_options(
        &catalog,
        ParserOptions::from(&SESSION.config_options().sql_parser),
    );
    let condition = planner.sql_to_expr(condition, &schema, &mut PlannerContext::new())?;
    if condition.is_volatile() {
        return plan_err!("a row would be shown to one query and not to the next");
    }
    let (is_steady, now) = (
        allowed::is_steady(&condition)?,
        chrono::DateTime::from_timestamp_micros(request.now.micros()),
    );
    let simplifier = ExprSimplifier::new(
        SimplifyContext::builder()
            .with_schema(Arc::clone(&schema))
            .with_query_execution_start_time(now)
            .build(),
    );
    let condition = simplifier.coerce(condition, &schema)?;
    if !matches!(condition.get_type(&*schema)?, DataType::Boolean | DataType::Null) {
        return plan_err!("it is not a condition");
    }
    let condition = simplifier.simplify(condition.cast_to(&DataType::Boolean, &*schema)?)?;
    Ok((
        Arc::new(Condition::new(condition, columns, |condition, schema| {
            SESSION.create_physical_expr(condition, schema)
        })?),
        is_steady,
    ))
}

/// A claim that the token lacks is null, which equals nothing.
fn bind(expr: &mut Expr, columns: &SchemaRef, request: &ScreenRequest<'_>) -> Result<()> {
    let value = |text: Option<&String>| {
        Expr::value(text.cloned().map_or(Value::Null, Value::SingleQuotedString))
    };
    let token = request.caller.map(|caller| caller.token());
    match expr {
        Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. } => {
            return plan_err!("it cannot have a subquery");
        }
        Expr::Identifier(name)
            if name.quote_style.is_none() && columns.column_with_name(&name.value).is_none() =>
        {
            let alike: Vec<_> = columns
                .fields()
                .iter()
                .filter(|field| field.name().to_lowercase() == name.value.to_lowercase())
                .collect();
            if let [only] = alike[..] {
                name.value.clone_from(only.name());
            }
        }
        Expr::Function(call) => match &*call.name.to_string().to_lowercase() {
            "subject" => *expr = value(token.map(|token| &token.subject)),
            "claim" => {
                let name = only_argument(call)
                    .ok_or_else(|| plan_datafusion_err!("write claim('name')"))?;
                *expr = value(token.and_then(|token| token.claims.get(name)));
            }
            _ => {}
        },
        _ => {}
    }
    Ok(())
}

fn only_argument(call: &ast::Function) -> Option<&String> {
    let FunctionArguments::List(list) = &call.args else { return None };
    let [FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(argument)))] = &list.args[..]
    else {
        return None;
    };
    if let Value::SingleQuotedString(name) = &argument.value { Some(name) } else { None }
}
