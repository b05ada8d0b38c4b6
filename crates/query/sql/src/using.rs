//! Rewrites `USING` and `NATURAL` joins with `ON`.
//!
//! DataFusion 55 takes such a join's key from whichever table's name sorts first, so an outer join
//! can give null for a key that one side has. Here the key is the left one, the right one for a
//! right join, and whichever is present for a full join.

use std::ops::ControlFlow;

use datafusion::{
    common::plan_err,
    error::{DataFusionError, Result},
    sql::sqlparser::{
        ast::{
            BinaryOperator, CaseWhen, Expr, Ident, JoinConstraint, JoinOperator, Query, Select,
            SelectItem, SetExpr, TableAlias, TableFactor, TableWithJoins, VisitMut, VisitorMut,
            WildcardAdditionalOptions, With, helpers::attached_token::AttachedToken,
        },
        dialect::GenericDialect,
        parser::Parser,
    },
};
use tenter_layout::landed::is_injected;

use crate::injected::{Landed, excluded, qualify_wildcards};

/// A column that can be named without its table, and what that name means.
#[derive(Clone)]
struct Column {
    name: String,
    value: Expr,
    is_key: bool,
    /// It is injected, so `*` and `NATURAL` pass it over.
    is_hidden: bool,
}

pub(crate) struct Rewriter<F> {
    /// Plans a query, and gives its columns' names.
    columns_of: F,
    /// The common tables in scope, outermost first.
    scopes: Vec<Option<With>>,
    unnamed_tables: usize,
    landed: Landed,
}

fn flow(outcome: Result<()>) -> ControlFlow<DataFusionError> {
    outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl<F: Fn(Query) -> Result<Vec<String>>> VisitorMut for Rewriter<F> {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<DataFusionError> {
        let mut with = query.with.take();
        let tables =
            with.as_mut().map(|with| std::mem::take(&mut with.cte_tables)).unwrap_or_default();
        let is_recursive = with.as_ref().is_some_and(|with| with.recursive);
        self.scopes.push(with);
        for mut table in tables {
            // A recursive table has the columns of its first term while its second is rewritten.
            let mut anchor = table.clone();
            let has_anchor = match &*table.query.body {
                SetExpr::SetOperation { left, .. } if is_recursive => {
                    anchor.query.body = left.clone();
                    true
                }
                _ => false,
            };
            self.in_scope(|tables| tables.extend(has_anchor.then_some(anchor)));
            table.query.visit(self)?;
            self.in_scope(|tables| {
                tables.truncate(tables.len() - usize::from(has_anchor));
                tables.push(table);
            });
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<DataFusionError> {
        let outcome = self.rewrite_body(&mut query.body).map(|keys| {
            let _ = query.order_by.visit(&mut Keys { columns: &keys, depth: 0 });
        });
        query.with = self.scopes.pop().flatten();
        flow(outcome)
    }
}

impl<F: Fn(Query) -> Result<Vec<String>>> Rewriter<F> {
    pub(crate) fn new(columns_of: F, landed: Landed) -> Self {
        Self { columns_of, scopes: Vec::new(), unnamed_tables: 0, landed }
    }

    fn in_scope(&mut self, change: impl FnOnce(&mut Vec<datafusion::sql::sqlparser::ast::Cte>)) {
        if let Some(Some(with)) = self.scopes.last_mut() {
            change(&mut with.cte_tables);
        }
    }

    /// Gives the columns that an `ORDER BY` can name and the result does not have.
    fn rewrite_body(&mut self, body: &mut SetExpr) -> Result<Vec<Column>> {
        match body {
            SetExpr::Select(select) => {
                qualify_wildcards(select);
                let hides_columns = self.landed.narrow_wildcards(select, &self.scopes);
                match hides_columns || select.from.iter().any(shares_keys) {
                    true => self.rewrite_select(select),
                    false => Ok(Vec::new()),
                }
            }
            SetExpr::SetOperation { left, right, .. } => {
                self.rewrite_body(left)?;
                self.rewrite_body(right).map(|_| Vec::new())
            }
            _ => Ok(Vec::new()),
        }
    }

    fn rewrite_select(&mut self, select: &mut Select) -> Result<Vec<Column>> {
        let (mut from, mut columns) = (std::mem::take(&mut select.from), Vec::new());
        for joined in &mut from {
            columns.extend(self.rewrite_joins(joined)?);
        }
        let mut projection = Vec::new();
        for item in std::mem::take(&mut select.projection) {
            match item {
                SelectItem::Wildcard(options) => projection.extend(expand(&columns, options)?),
                SelectItem::UnnamedExpr(Expr::Identifier(name)) => {
                    projection.push(match key_named(&columns, &name) {
                        Some(key) => selected(key),
                        None => SelectItem::UnnamedExpr(Expr::Identifier(name)),
                    })
                }
                other => projection.push(other),
            }
        }
        select.projection = projection;
        let _ = select.visit(&mut Keys { columns: &columns, depth: 0 });
        select.from = from;
        let is_output = |name: &str| {
            select.projection.iter().any(|item| match item {
                SelectItem::ExprWithAlias { alias, .. } => alias.value == name,
                SelectItem::UnnamedExpr(Expr::CompoundIdentifier(path)) => {
                    path.last().is_some_and(|last| last.value == name)
                }
                _ => false,
            })
        };
        columns.retain(|column| !is_output(&column.name));
        Ok(columns)
    }

    fn rewrite_joins(&mut self, joined: &mut TableWithJoins) -> Result<Vec<Column>> {
        use JoinOperator::*;
        let mut left = self.columns(&mut joined.relation)?;
        for join in &mut joined.joins {
            let mut right = self.columns(&mut join.relation)?;
            // DataFusion knows these two only by their longer names.
            let kind = match join.join_operator.clone() {
                Semi(on) => LeftSemi(on),
                Anti(on) => LeftAnti(on),
                other => other,
            };
            join.join_operator = kind.clone();
            if let Some(constraint) = constraint_of(&mut join.join_operator) {
                let mut names: Vec<String> = match constraint {
                    JoinConstraint::Using(names) => names
                        .iter()
                        .flat_map(|name| &name.0)
                        .filter_map(|part| Some(part.as_ident()?.value.clone()))
                        .collect(),
                    JoinConstraint::Natural => left
                        .iter()
                        .filter(|c| {
                            !c.is_hidden
                                && named(&right, &c.name)
                                    .iter()
                                    .any(|&place| !right[place].is_hidden)
                        })
                        .map(|c| c.name.clone())
                        .collect(),
                    _ => Vec::new(),
                };
                let _ = constraint
                    .visit(&mut Keys { columns: &[&left[..], &right].concat(), depth: 0 });
                names.sort();
                names.dedup();
                let mut conditions = Vec::new();
                for name in &names {
                    let (ours, theirs) = (only(&left, name, "left")?, only(&right, name, "right")?);
                    let (a, b) = (left[ours].value.clone(), right[theirs].value.clone());
                    conditions.push(binary(a.clone(), BinaryOperator::Eq, b.clone()));
                    (left[ours].is_key, left[ours].is_hidden) = (true, false);
                    match kind {
                        RightSemi(_) | RightAnti(_) => continue,
                        Right(_) | RightOuter(_) => left[ours].value = b,
                        FullOuter(_) => left[ours].value = either(a, b),
                        _ => {}
                    }
                    right.remove(theirs);
                }
                if let Some(all) =
                    conditions.into_iter().reduce(|a, b| binary(a, BinaryOperator::And, b))
                {
                    *constraint = JoinConstraint::On(all);
                }
            }
            match kind {
                LeftSemi(_) | LeftAnti(_) => {}
                RightSemi(_) | RightAnti(_) => left = right,
                _ => left.extend(right),
            }
        }
        Ok(left)
    }

    fn columns(&mut self, table: &mut TableFactor) -> Result<Vec<Column>> {
        let is_landed = self.landed.name_of(table, &self.scopes).is_some();
        let qualifier = match table {
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                return self.rewrite_joins(table_with_joins);
            }
            TableFactor::Table { name, alias: None, args: None, .. } => {
                name.0.iter().filter_map(|part| part.as_ident().cloned()).collect()
            }
            TableFactor::Table { alias, .. }
            | TableFactor::Derived { alias, .. }
            | TableFactor::UNNEST { alias, .. } => {
                self.unnamed_tables += 1;
                let name = Ident::with_quote('"', format!("table {}", self.unnamed_tables));
                vec![
                    alias
                        .get_or_insert(TableAlias {
                            explicit: true,
                            name,
                            columns: Vec::new(),
                            at: None,
                        })
                        .name
                        .clone(),
                ]
            }
            _ => {
                return plan_err!(
                    "USING and NATURAL are not supported beside this kind of table; join with ON"
                );
            }
        };
        let mut probe =
            *Parser::new(&GenericDialect).try_with_sql("select * from t")?.parse_query()?;
        if let SetExpr::Select(select) = &mut *probe.body {
            select.from = vec![TableWithJoins { relation: table.clone(), joins: Vec::new() }];
        }
        for with in self.scopes.iter().rev().flatten().filter(|with| !with.cte_tables.is_empty()) {
            let inner = Box::new(SetExpr::Query(Box::new(probe.clone())));
            probe = Query { with: Some(with.clone()), body: inner, ..probe };
        }
        let column = |name: String| {
            let path = qualifier.iter().cloned().chain([Ident::with_quote('"', &name)]).collect();
            let is_hidden = is_landed && is_injected(&name);
            Column { name, value: Expr::CompoundIdentifier(path), is_key: false, is_hidden }
        };
        Ok((self.columns_of)(probe)?.into_iter().map(column).collect())
    }
}

fn constraint_of(operator: &mut JoinOperator) -> Option<&mut JoinConstraint> {
    use JoinOperator::*;
    match operator {
        Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on)
        | FullOuter(on) => Some(on),
        Semi(on) | LeftSemi(on) | RightSemi(on) | Anti(on) | LeftAnti(on) | RightAnti(on) => {
            Some(on)
        }
        _ => None,
    }
}

fn shares_keys(joined: &TableWithJoins) -> bool {
    let nested = |table: &TableFactor| matches!(table, TableFactor::NestedJoin { table_with_joins, .. } if shares_keys(table_with_joins));
    nested(&joined.relation)
        || joined.joins.iter().any(|join| {
            nested(&join.relation)
                || matches!(
                    constraint_of(&mut join.join_operator.clone()),
                    Some(JoinConstraint::Using(_) | JoinConstraint::Natural)
                )
        })
}

/// The places of the columns with this name, or failing that with this name in another case.
fn named(columns: &[Column], name: &str) -> Vec<usize> {
    let matching = |is_same: fn(&str, &str) -> bool| {
        Vec::from_iter((0..columns.len()).filter(|&place| is_same(&columns[place].name, name)))
    };
    let exact = matching(|a, b| a == b);
    if exact.is_empty() { matching(|a, b| a.to_lowercase() == b.to_lowercase()) } else { exact }
}

fn only(columns: &[Column], name: &str, side: &str) -> Result<usize> {
    match named(columns, name)[..] {
        [place] => Ok(place),
        [] => plan_err!("the join's {side} side has no column {name:?}"),
        _ => plan_err!("the join's {side} side has more than one column {name:?}"),
    }
}

fn key_named<'c>(columns: &'c [Column], name: &Ident) -> Option<&'c Column> {
    only(columns, &name.value, "").ok().map(|place| &columns[place]).filter(|column| column.is_key)
}

fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}

fn either(first: Expr, second: Expr) -> Expr {
    Expr::Case {
        case_token: AttachedToken::empty(),
        end_token: AttachedToken::empty(),
        operand: None,
        conditions: vec![CaseWhen {
            condition: Expr::IsNotNull(Box::new(first.clone())),
            result: first,
        }],
        else_result: Some(Box::new(second)),
    }
}

fn selected(column: &Column) -> SelectItem {
    match &column.value {
        named @ Expr::CompoundIdentifier(path)
            if path.last().is_some_and(|last| last.value == column.name) =>
        {
            SelectItem::UnnamedExpr(named.clone())
        }
        value => SelectItem::ExprWithAlias {
            expr: value.clone(),
            alias: Ident::with_quote('"', &column.name),
        },
    }
}

fn expand(columns: &[Column], options: WildcardAdditionalOptions) -> Result<Vec<SelectItem>> {
    if options.opt_ilike.is_some() || options.opt_rename.is_some() {
        return plan_err!("* with ILIKE or RENAME is not supported");
    }
    let mut columns: Vec<_> = columns.iter().filter(|column| !column.is_hidden).cloned().collect();
    for name in excluded(&options) {
        columns.remove(only(&columns, &name.value, "joined")?);
    }
    for replacement in options.opt_replace.into_iter().flat_map(|replace| replace.items) {
        let place = only(&columns, &replacement.column_name.value, "joined")?;
        columns[place].value = replacement.expr;
    }
    Ok(columns.iter().map(selected).collect())
}

/// Replaces each bare name of a key, outside subqueries.
struct Keys<'c> {
    columns: &'c [Column],
    depth: usize,
}

impl VisitorMut for Keys<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let (0, Expr::Identifier(name)) = (self.depth, &*expr)
            && let Some(key) = key_named(self.columns, name)
        {
            *expr = key.value.clone();
        }
        ControlFlow::Continue(())
    }
}
