//! Refuses syntax that DataFusion would accept and then ignore, and marks the constants that are
//! floats by their spelling.
//!
//! The patterns name every field, so that a parser with a new one does not compile. A field that is
//! passed over is read or refused by DataFusion, or by another step here, or is only a spelling.

use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, Result, not_impl_datafusion_err, plan_datafusion_err};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, Cte, DataType, DuplicateTreatment, ExactNumberInfo, Expr, Function,
    FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments, GroupByExpr, Join,
    JoinConstraint, JoinOperator, PipeOperator, Query, Select, SelectItem, SetExpr, Statement,
    TableAlias, TableFactor, TableFunctionArgs, TableWithJoins, UnaryOperator, Value, VisitorMut,
    WildcardAdditionalOptions,
};

use super::function_kinds::is_scalar;
use super::shared_keys::shares_keys;
use super::walk::walk_mut;
use super::{Flow, finished};

pub(super) fn vet(statement: &mut Statement) -> Result<()> {
    finished(walk_mut(statement, &mut Vetting { outer_joins: Vec::new() }))
}

pub fn is_write(body: &SetExpr) -> bool {
    use SetExpr::{Delete, Insert, Merge, Update};
    matches!(body, Insert(_) | Update(_) | Delete(_) | Merge(_))
}

struct Vetting {
    /// For each SELECT being visited, whether it has an outer join.
    outer_joins: Vec<bool>,
}

fn refuse<const N: usize>(uses: [(bool, &str); N]) -> Flow {
    match uses.into_iter().find(|(is_used, _)| *is_used) {
        Some((_, syntax)) => {
            ControlFlow::Break(not_impl_datafusion_err!("{syntax} is not supported"))
        }
        None => ControlFlow::Continue(()),
    }
}

impl VisitorMut for Vetting {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        let Query {
            with,
            body,
            order_by: _,
            limit_clause: _,
            fetch: _,
            locks,
            for_clause,
            settings,
            format_clause,
            pipe_operators,
        } = &*query;
        for cte in with.iter().flat_map(|with| &with.cte_tables) {
            let Cte { alias, query: _, from, materialized: _, closing_paren_token: _ } = cte;
            vet_alias(Some(alias))?;
            refuse([(from.is_some(), "FROM before SELECT, straight after a WITH query,")])?;
        }
        pipe_operators.iter().try_for_each(vet_pipe)?;
        refuse([
            (is_write(body), "a write inside a query"),
            (!locks.is_empty(), "FOR UPDATE or FOR SHARE"),
            (for_clause.is_some(), "FOR XML, JSON or BROWSE"),
            (settings.is_some(), "SETTINGS"),
            (format_clause.is_some(), "FORMAT"),
        ])
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        let Select {
            select_token: _,
            // They are comments.
            optimizer_hints: _,
            distinct: _,
            select_modifiers,
            top: _,
            top_before_distinct: _,
            projection,
            exclude,
            into,
            from,
            lateral_views: _,
            prewhere,
            selection: _,
            connect_by,
            group_by: GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers),
            cluster_by: _,
            distribute_by,
            sort_by: _,
            having: _,
            named_window: _,
            qualify: _,
            window_before_qualify: _,
            value_table_mode,
            flavor: _,
        } = &*select;
        self.outer_joins.push(from.iter().any(has_outer_join));
        projection.iter().try_for_each(vet_item)?;
        from.iter().flat_map(|table| &table.joins).try_for_each(vet_join)?;
        refuse([
            (select_modifiers.is_some(), "a modifier after SELECT, such as STRAIGHT_JOIN,"),
            (into.is_some(), "SELECT INTO"),
            (prewhere.is_some(), "PREWHERE"),
            (!connect_by.is_empty(), "CONNECT BY"),
            (!distribute_by.is_empty(), "DISTRIBUTE BY"),
            (exclude.is_some(), "EXCLUDE after the whole select list"),
            (value_table_mode.is_some(), "SELECT AS STRUCT or VALUE"),
            (!modifiers.is_empty(), "a modifier after GROUP BY, such as WITH ROLLUP,"),
        ])
    }

    fn post_visit_select(&mut self, _: &mut Select) -> Flow {
        self.outer_joins.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> Flow {
        match &*table {
            TableFactor::Table {
                name,
                alias,
                args,
                with_hints,
                version,
                with_ordinality,
                partitions,
                json_path,
                sample: _,
                index_hints,
            } => {
                vet_alias(alias.as_ref())?;
                if let Some(TableFunctionArgs { args, settings }) = args {
                    vet_table_function(name.0.len(), args)?;
                    refuse([(settings.is_some(), "SETTINGS")])?;
                }
                refuse([
                    (version.is_some(), "reading an earlier version of a table"),
                    (*with_ordinality, "WITH ORDINALITY"),
                    (!partitions.is_empty(), "PARTITION"),
                    (json_path.is_some(), "a path after a table"),
                    (!with_hints.is_empty() || !index_hints.is_empty(), "a table hint"),
                ])
            }
            TableFactor::Derived { lateral, subquery: _, alias, sample } => {
                vet_alias(alias.as_ref())?;
                refuse([(*lateral && sample.is_some(), "TABLESAMPLE of a LATERAL subquery")])
            }
            TableFactor::Function { lateral: _, name, args, with_ordinality, alias } => {
                vet_alias(alias.as_ref())?;
                vet_table_function(name.0.len(), args)?;
                refuse([(*with_ordinality, "WITH ORDINALITY")])
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                vet_alias(alias.as_ref())?;
                table_with_joins.joins.iter().try_for_each(vet_join)
            }
            TableFactor::Pivot { alias, .. } | TableFactor::Unpivot { alias, .. } => {
                vet_alias(alias.as_ref())
            }
            TableFactor::UNNEST {
                alias,
                array_exprs: _,
                with_offset: _,
                with_offset_alias: _,
                with_ordinality: _,
            } => vet_alias(alias.as_ref()),
            // DataFusion refuses the other kinds.
            _ => ControlFlow::Continue(()),
        }
    }

    fn post_visit_expr(&mut self, expression: &mut Expr) -> Flow {
        if let Some(float) = float_spelling(expression) {
            let text = Box::new(Expr::value(Value::SingleQuotedString(float)));
            let data_type = DataType::Double(ExactNumberInfo::None);
            *expression = Expr::Cast {
                kind: CastKind::Cast,
                expr: text,
                data_type,
                array: false,
                format: None,
            };
        }
        match expression {
            Expr::Function(call) => vet_call(call, self.outer_joins.last() == Some(&true)),
            Expr::JsonAccess { .. } => refuse([(true, "a colon after a value")]),
            Expr::BinaryOp { op: BinaryOperator::AtAt, .. } => refuse([(true, "@@")]),
            Expr::Trim { expr: _, trim_where: _, trim_what: _, trim_characters: Some(lists) } => {
                refuse([(lists.len() > 1, "TRIM with several lists of characters")])
            }
            _ => ControlFlow::Continue(()),
        }
    }
}

fn vet_pipe(step: &PipeOperator) -> Flow {
    match step {
        PipeOperator::Join(join) => {
            vet_join(join)?;
            refuse([(shares_keys(join) || join.global, "USING, NATURAL or ASOF in a pipe's JOIN")])
        }
        PipeOperator::Select { exprs } | PipeOperator::Extend { exprs } => {
            exprs.iter().try_for_each(vet_item)
        }
        PipeOperator::Aggregate { full_table_exprs, group_by_expr } => {
            let mut items = full_table_exprs.iter().chain(group_by_expr);
            let is_ordered = items.any(|item| item.order_by != Default::default());
            refuse([(is_ordered, "ASC or DESC in a pipe's AGGREGATE")])
        }
        _ => ControlFlow::Continue(()),
    }
}

fn vet_item(item: &SelectItem) -> Flow {
    let (SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options)) = item else {
        return ControlFlow::Continue(());
    };
    let WildcardAdditionalOptions {
        wildcard_token: _,
        opt_ilike,
        opt_exclude: _,
        opt_except: _,
        opt_replace: _,
        opt_rename: _,
        opt_alias: _,
    } = options;
    refuse([(opt_ilike.is_some(), "ILIKE after *")])
}

fn vet_join(Join { relation: _, global: _, join_operator }: &Join) -> Flow {
    use JoinOperator as Kind;
    let has_no_condition = matches!(
        join_operator,
        Kind::Join(on) | Kind::Inner(on) | Kind::FullOuter(on)
        | Kind::Left(on) | Kind::LeftOuter(on) | Kind::LeftSemi(on) | Kind::LeftAnti(on)
        | Kind::Right(on) | Kind::RightOuter(on) | Kind::RightSemi(on) | Kind::RightAnti(on)
            if *on == JoinConstraint::None
    );
    refuse([(has_no_condition, "JOIN with no ON or USING, other than CROSS JOIN,")])
}

fn has_outer_join(TableWithJoins { relation, joins }: &TableWithJoins) -> bool {
    use JoinOperator::{CrossJoin, Inner, Join};
    let mut tables = joins.iter().map(|join| &join.relation).chain([relation]);
    joins.iter().any(|join| !matches!(join.join_operator, CrossJoin(_) | Inner(_) | Join(_)))
        || tables.any(|table| {
            matches!(table, TableFactor::NestedJoin { table_with_joins: inner, .. } if has_outer_join(inner))
        })
}

fn vet_alias(alias: Option<&TableAlias>) -> Flow {
    let Some(TableAlias { explicit: _, name: _, columns, at }) = alias else {
        return ControlFlow::Continue(());
    };
    refuse([
        (columns.iter().any(|it| it.data_type.is_some()), "a type in an alias's list of columns"),
        (at.is_some(), "AT after an alias"),
    ])
}

fn vet_table_function(name_parts: usize, arguments: &[FunctionArg]) -> Flow {
    let are_unnamed = arguments.iter().all(|it| matches!(it, FunctionArg::Unnamed(_)));
    refuse([
        (name_parts > 1, "a table function in a schema"),
        (!are_unnamed, "a named argument of a table function"),
    ])
}

fn vet_call(call: &Function, follows_outer_join: bool) -> Flow {
    let Function {
        name,
        uses_odbc_syntax: _,
        parameters,
        args,
        filter,
        null_treatment,
        over,
        within_group,
    } = call;
    let (repeats, arguments, clauses) = match args {
        FunctionArguments::List(list) => (list.duplicate_treatment, &*list.args, &*list.clauses),
        FunctionArguments::None => (None, &[][..], &[][..]),
        FunctionArguments::Subquery(_) => return refuse([(true, &format!("{name}(SELECT ...)"))]),
    };
    let is_row = |it: &_| matches!(it, FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(_)));
    refuse([
        (*parameters != FunctionArguments::None, "a second list of arguments"),
        // It would count the rows that are missing too.
        (
            follows_outer_join && arguments.iter().any(is_row),
            "table.* as an argument, after an outer join,",
        ),
    ])?;

    let is_order = |it: &_| matches!(it, FunctionArgumentClause::OrderBy(_));
    let minds_nulls = |it: &_| matches!(it, FunctionArgumentClause::IgnoreOrRespectNulls(_));
    let for_aggregates = [
        (repeats == Some(DuplicateTreatment::Distinct), "DISTINCT"),
        (filter.is_some(), "FILTER"),
        (over.is_some(), "OVER"),
        (!within_group.is_empty(), "WITHIN GROUP"),
        (clauses.iter().any(is_order), "ORDER BY"),
        (
            null_treatment.is_some() || clauses.iter().any(minds_nulls),
            "IGNORE NULLS or RESPECT NULLS",
        ),
    ];
    match for_aggregates.into_iter().find(|(is_used, _)| *is_used) {
        Some((_, clause)) if is_scalar(call) => ControlFlow::Break(plan_datafusion_err!(
            "{name} takes no {clause}: it is not an aggregate or a window function"
        )),
        _ => ControlFlow::Continue(()),
    }
}

/// A number with an exponent is approximate in standard SQL, and only a float has a negative zero.
fn float_spelling(expression: &Expr) -> Option<String> {
    let number = |expression: &Expr| match expression {
        Expr::Value(value) => match &value.value {
            Value::Number(digits, _) => Some(digits.clone()),
            _ => None,
        },
        _ => None,
    };
    match expression {
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => number(expr)
            .filter(|digits| digits.contains('.') && digits.chars().all(|c| matches!(c, '0' | '.')))
            .map(|_| "-0.0".to_owned()),
        _ => number(expression).filter(|digits| digits.contains(['e', 'E'])),
    }
}
