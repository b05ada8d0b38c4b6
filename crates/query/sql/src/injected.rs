//! Keeps a landed table's injected columns out of `*`, and reads only the runs that a filter allows.

use std::{collections::BTreeSet, ops::RangeInclusive};

use datafusion::{
    common::ScalarValue,
    logical_expr::{BinaryExpr, Expr, Operator},
    sql::sqlparser::ast::{
        ExcludeSelectItem, Ident, ObjectName, Select, SelectItem, SelectItemQualifiedWildcardKind,
        TableFactor, TableWithJoins, WildcardAdditionalOptions, With,
    },
};
use tenter_core::DataId;
use tenter_layout::{
    Scan,
    landed::{COMMIT_SEQ, INJECTED, is_injected},
};

/// The tables of a statement that have their injected columns.
pub(crate) struct Landed(pub(crate) BTreeSet<DataId>);

fn words(name: &ObjectName) -> Vec<&str> {
    name.0.iter().filter_map(|part| Some(&*part.as_ident()?.value)).collect()
}

fn tables_in(joined: &TableWithJoins) -> Vec<&TableFactor> {
    let tables =
        std::iter::once(&joined.relation).chain(joined.joins.iter().map(|join| &join.relation));
    let opened = tables.flat_map(|table| match table {
        TableFactor::NestedJoin { table_with_joins, alias: None } => tables_in(table_with_joins),
        table => vec![table],
    });
    opened.collect()
}

impl Landed {
    /// The words by which `table` can be named, if it is one of these and no common table hides it.
    pub(crate) fn name_of<'t>(
        &self,
        table: &'t TableFactor,
        scopes: &[Option<With>],
    ) -> Option<Vec<&'t str>> {
        let TableFactor::Table { name, alias, args: None, .. } = table else { return None };
        let (words, mut common) =
            (words(name), scopes.iter().flatten().flat_map(|with| &with.cte_tables));
        let is_landed = self.0.contains(&*words.join("/"))
            && !common.any(|table| [&*table.alias.name.value] == *words);
        is_landed.then(|| alias.as_ref().map_or(words, |alias| vec![&alias.name.value]))
    }

    /// Narrows each `t.*`, and a `*` over one table. `true` if a `*` over several is left to expand.
    pub(crate) fn narrow_wildcards(&self, select: &mut Select, scopes: &[Option<With>]) -> bool {
        let tables: Vec<_> = select.from.iter().flat_map(tables_in).collect();
        let landed: Vec<_> =
            tables.iter().filter_map(|table| self.name_of(table, scopes)).collect();
        let mut is_left = false;
        for item in select.projection.iter_mut().filter(|_| !landed.is_empty()) {
            match item {
                SelectItem::Wildcard(options) if tables.len() == 1 => exclude_injected(options),
                SelectItem::Wildcard(_) => is_left = true,
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(name),
                    options,
                ) if landed.iter().any(|table| table.ends_with(&words(name))) => {
                    exclude_injected(options);
                }
                _ => {}
            }
        }
        is_left
    }
}

/// DataFusion takes `raw.price` for a column of `prices.raw`, and yet does not know `raw.*`.
pub(crate) fn qualify_wildcards(select: &mut Select) {
    let tables: Vec<_> = select.from.iter().flat_map(tables_in).collect();
    for item in &mut select.projection {
        let SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(short), _) =
            item
        else {
            continue;
        };
        let meant: Vec<_> = tables
            .iter()
            .filter_map(|table| match table {
                TableFactor::Table { name, alias: None, .. } => {
                    words(name).ends_with(&words(short)).then(|| name.clone())
                }
                TableFactor::Table { alias: Some(alias), .. }
                | TableFactor::Derived { alias: Some(alias), .. } => {
                    ([&*alias.name.value] == *words(short)).then(|| short.clone())
                }
                _ => None,
            })
            .collect();
        if let [only] = &meant[..] {
            short.clone_from(only);
        }
    }
}

pub(crate) fn excluded(options: &WildcardAdditionalOptions) -> Vec<Ident> {
    let named = match &options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
        Some(ExcludeSelectItem::Multiple(names)) => names,
        None => &[],
    };
    let excepted = options.opt_except.iter().flat_map(|except| {
        std::iter::once(&except.first_element).chain(&except.additional_elements)
    });
    named.iter().filter_map(|name| name.0.last()?.as_ident()).chain(excepted).cloned().collect()
}

fn exclude_injected(options: &mut WildcardAdditionalOptions) {
    let own = excluded(options).into_iter().filter(|name| !is_injected(&name.value));
    let all = own.chain(INJECTED.map(Ident::new)).map(|name| ObjectName::from(vec![name]));
    (options.opt_exclude, options.opt_except) =
        (Some(ExcludeSelectItem::Multiple(all.collect())), None);
}

/// The values of `_commit_seq` that `filter` can hold for, if it is a comparison of that with a number.
pub(crate) fn bounds(filter: &Expr) -> Option<RangeInclusive<u64>> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter else { return None };
    let (column, op, value) = match (&**left, &**right) {
        (Expr::Column(column), Expr::Literal(value, _)) => (column, *op, value),
        (Expr::Literal(value, _), Expr::Column(column)) => (column, op.swap()?, value),
        _ => return None,
    };
    let (COMMIT_SEQ, ScalarValue::Int64(Some(value))) = (&*column.name, value) else { return None };
    let (value, last) = (u64::try_from(*value).ok()?, *Scan::EVERY_RUN.end());
    match op {
        Operator::Eq => Some(value..=value),
        Operator::Gt => Some(value + 1..=last),
        Operator::GtEq => Some(value..=last),
        Operator::Lt | Operator::LtEq => Some(0..=value),
        _ => None,
    }
}
