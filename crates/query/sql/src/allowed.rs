//! What a plan may hold: only steps that read, and only those that DataFusion answers rightly.

use datafusion::{
    common::tree_node::{TreeNode, TreeNodeRecursion},
    error::{DataFusionError, Result},
    logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, Volatility},
};
use tenter_core::{Error, ErrorName};

fn refuse<T>(refusal: Error) -> Result<T> {
    Err(DataFusionError::External(Box::new(refusal)))
}

/// An allowlist, so that a kind of node added to DataFusion is refused until someone has looked.
pub(crate) fn check(plan: &LogicalPlan) -> Result<()> {
    use LogicalPlan::*;
    plan.apply_with_subqueries(|node| match node {
        Filter(filter) => {
            check_condition(&filter.predicate, true).map(|()| TreeNodeRecursion::Continue)
        }
        Projection(_) | Window(_) | Aggregate(_) | Sort(_) | Join(_) | Union(_) | TableScan(_)
        | EmptyRelation(_) | Subquery(_) | SubqueryAlias(_) | Limit(_) | Values(_)
        | Distinct(_) | Unnest(_) | RecursiveQuery(_) | DescribeTable(_) | Explain(_)
        | Analyze(_) => node.apply_expressions(|expr| {
            check_no_membership(expr).map(|()| TreeNodeRecursion::Continue)
        }),
        other => refuse(
            ErrorName::QueryNotReadOnly.with(format!("the plan would write: {}", other.display())),
        ),
    })
    .map(drop)
}

/// `IN (subquery)` is null for some rows, and DataFusion 55 mostly takes that for false. That is
/// harmless under `AND` and `OR` in a filter. Its `NOT IN` is right only alone and uncorrelated.
fn check_condition(condition: &Expr, stands_alone: bool) -> Result<()> {
    let (membership, is_negated) = match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
            let stands_alone = stands_alone && *op == Operator::And;
            return check_condition(left, stands_alone)
                .and_then(|()| check_condition(right, stands_alone));
        }
        Expr::InSubquery(membership) => (membership, membership.negated),
        Expr::Not(inner) if let Expr::InSubquery(membership) = &**inner => (membership, true),
        other => return check_no_membership(other),
    };
    if is_negated && !(stands_alone && membership.subquery.outer_ref_columns.is_empty()) {
        return check_no_membership(condition);
    }
    Ok(())
}

fn check_no_membership(expr: &Expr) -> Result<()> {
    if !expr.exists(|inner| Ok(matches!(inner, Expr::InSubquery(_))))? {
        return Ok(());
    }
    let message = "IN (subquery) is supported only as a condition of WHERE or HAVING, and NOT IN only outside OR and with no outer column";
    refuse(ErrorName::QueryInvalid.with(message).with_hint("use EXISTS, NOT EXISTS or a join"))
}

/// Whether an expression has the same value whenever it is asked for.
pub(crate) fn is_steady(expr: &Expr) -> Result<bool> {
    let varies = |inner: &Expr| {
        Ok(inner.is_volatile_node()
            || matches!(inner, Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable))
    };
    expr.exists(varies).map(|varies| !varies)
}

/// Whether a plan gives the same answer whenever it reads the same rows.
pub(crate) fn is_repeatable(plan: &LogicalPlan) -> Result<bool> {
    let mut is_repeatable = true;
    plan.apply_with_subqueries(|node| {
        is_repeatable &= !matches!(node, LogicalPlan::Analyze(_));
        node.apply_expressions(|expr| {
            is_repeatable &= is_steady(expr)?;
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(is_repeatable)
}
