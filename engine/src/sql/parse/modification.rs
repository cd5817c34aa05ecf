//! UPDATE, DELETE and MERGE, each as queries for the rows that it affects. DataFusion's own plans
//! for these statements can lose their WHERE clause.

use datafusion::sql::sqlparser::ast::{
    Assignment, AssignmentTarget, BinaryOperator, Delete, Expr, FromTable, Ident, Join,
    JoinConstraint, JoinOperator, Merge, MergeAction, MergeClause, MergeClauseKind,
    MergeInsertKind, ObjectName, OutputClause, SelectItem, SelectItemQualifiedWildcardKind,
    SetExpr, Statement, TableFactor, TableWithJoins, Update, UpdateTableFromKind, With,
};
use veilql_dialect::syntax::{ALL_COLUMNS, identifier};
use veilql_protocol::manifest::{Column, Constraint, Table};

use super::constraints::{expression, visit_columns, write_out_default};
use super::declaration::table_name;
use super::{SCHEMA, query_of, with_parser};
use crate::access::Action;
use crate::error::OrError;
use crate::{Error, Result};

/// Two tables of [`SCHEMA`].
pub(crate) const TARGET: &str = "target";
pub(crate) const SOURCE: &str = "source";
/// Each clause's query repeats the conditions of those before it.
const MAX_CLAUSES: usize = 64;

#[derive(Clone)]
pub(crate) struct Modification {
    pub action: Action,
    pub table: String,
    pub steps: Vec<Step>,
    pub returning: Option<Returning>,
    /// What the statement calls the table.
    alias: Ident,
    with: Option<With>,
    others: Others,
}

#[derive(Clone)]
pub(crate) struct Returning {
    /// What it calls the table.
    pub table: String,
    /// A SELECT list, in SQL.
    pub items: String,
}

impl Returning {
    pub(super) fn new(alias: &Ident, items: &[SelectItem]) -> Self {
        let items = Vec::from_iter(items.iter().map(ToString::to_string)).join(", ");
        Self { table: identifier(alias.clone()), items }
    }
}

#[derive(Clone)]
enum Others {
    /// After FROM or USING.
    Listed(Vec<TableWithJoins>),
    Merged {
        source: Box<TableFactor>,
        on: Box<Expr>,
    },
}

/// Each sees the table as it was before the statement.
#[derive(Clone)]
pub(crate) struct Step {
    pub effect: Effect,
    /// The columns that get `values`. None stands for all, and no value for all of a MERGE's source.
    pub columns: Vec<String>,
    values: Vec<Expr>,
    rows: Pairing,
    filter: Option<Expr>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Effect {
    Insert,
    Update,
    Delete,
}

#[derive(Clone, Copy, PartialEq)]
enum Pairing {
    Matched,
    OnlyInSource,
    OnlyInTarget,
}

impl Modification {
    pub fn update(update: Update, with: Option<With>) -> Result<Self> {
        let Update {
            table,
            assignments,
            from,
            selection,
            returning,
            output: None,
            or: None,
            order_by,
            limit: None,
            ..
        } = update
        else {
            return Err(unsupported("UPDATE"));
        };
        if !order_by.is_empty() || !table.joins.is_empty() {
            return Err(unsupported("UPDATE"));
        }
        let others = Others::Listed(from.map_or_else(Vec::new, |from| {
            let (UpdateTableFromKind::BeforeSet(all) | UpdateTableFromKind::AfterSet(all)) = from;
            all
        }));
        let mut this = Self::of(Action::Update, &table.relation, with, others)?;
        this.steps.push(Step { filter: selection, ..this.assigning(assignments)? });
        Ok(this.returning(returning))
    }

    pub fn delete(delete: Delete, with: Option<With>) -> Result<Self> {
        let Delete {
            tables,
            from,
            using,
            selection,
            returning,
            output: None,
            order_by,
            limit: None,
            ..
        } = delete
        else {
            return Err(unsupported("DELETE"));
        };
        let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = from;
        match from.as_slice() {
            [only] if only.joins.is_empty() && tables.is_empty() && order_by.is_empty() => {
                let others = Others::Listed(using.unwrap_or_default());
                let steps = vec![Step { filter: selection, ..Step::new(Effect::Delete) }];
                Ok(Self { steps, ..Self::of(Action::Delete, &only.relation, with, others)? }
                    .returning(returning))
            }
            _ => Err(unsupported("DELETE")),
        }
    }

    pub fn merge(merge: Merge, with: Option<With>) -> Result<Self> {
        let Merge { table, source, on, clauses, output, .. } = merge;
        let returning = match output {
            Some(OutputClause::Returning { select_items, .. }) => Some(select_items),
            Some(_) => return Err(unsupported("MERGE")),
            None => None,
        };
        if !(1..=MAX_CLAUSES).contains(&clauses.len()) {
            return Err(Error::invalid(format!("MERGE takes 1 to {MAX_CLAUSES} WHEN clauses")));
        }
        let mut this =
            Self::of(Action::Merge, &table, with, Others::Merged { source: source.into(), on })?;
        let mut earlier = Vec::<(Pairing, Option<Expr>)>::new();
        for MergeClause { clause_kind, predicate, action, .. } in clauses {
            let rows = match clause_kind {
                MergeClauseKind::Matched => Pairing::Matched,
                MergeClauseKind::NotMatchedBySource => Pairing::OnlyInTarget,
                _ => Pairing::OnlyInSource,
            };
            // A row goes to the first clause that takes it.
            let mut tests = Vec::new();
            for (_, condition) in earlier.iter().filter(|(other, _)| *other == rows) {
                let unreachable = || Error::invalid("a WHEN clause follows one with no condition");
                tests.push(Expr::IsNotTrue(nested(condition.clone().ok_or_else(unreachable)?)));
            }
            tests.extend(predicate.clone().map(|own| *nested(own)));
            let filter = tests.into_iter().reduce(|left, right| Expr::BinaryOp {
                left: left.into(),
                op: BinaryOperator::And,
                right: right.into(),
            });
            let mut step = Step { rows, filter, ..this.merging(action)? };
            if step.columns == [ALL_COLUMNS] {
                (step.columns, step.values) = (Vec::new(), Vec::new());
            }
            this.steps.push(step);
            earlier.push((rows, predicate));
        }
        Ok(this.returning(returning))
    }

    /// The MERGE of [`SOURCE`] that an INSERT's `ON CONFLICT (key) DO UPDATE` stands for.
    pub(super) fn on_conflict(
        table: &Table,
        alias: &Ident,
        key: &Constraint,
        assignments: Vec<Assignment>,
        filter: Option<Expr>,
    ) -> Result<Self> {
        let equal = |name: &String| format!("{alias}.{0} = excluded.{0}", quoted(name));
        let on =
            expression(&Vec::from_iter(table.names(&key.columns).iter().map(equal)).join(" AND "))?;
        let others = Others::Merged {
            source: own_table(SOURCE, &Ident::new("excluded"))?.into(),
            on: on.into(),
        };
        let (table_name, alias) = (table.name.clone(), alias.clone());
        let mut this = Self {
            action: Action::Merge,
            table: table_name,
            steps: Vec::new(),
            returning: None,
            alias,
            with: None,
            others,
        };
        let mut update = Step { filter, ..this.assigning(assignments)? };
        // Both sides have every column, and a bare name is the stored row's.
        for value in update.values.iter_mut().chain(&mut update.filter) {
            visit_columns(value, |parts| {
                if parts.len() == 1 && table.position(&identifier(parts[0].clone())).is_some() {
                    parts.insert(0, this.alias.clone());
                }
            });
        }
        this.steps =
            vec![update, Step { rows: Pairing::OnlyInSource, ..Step::new(Effect::Insert) }];
        Ok(this)
    }

    fn returning(self, items: Option<Vec<SelectItem>>) -> Self {
        Self { returning: items.map(|items| Returning::new(&self.alias, &items)), ..self }
    }

    pub fn deletes_everything(&self) -> bool {
        self.returning.is_none()
            && matches!(&self.others, Others::Listed(others) if others.is_empty())
            && self.steps.iter().all(|step| step.effect == Effect::Delete && step.filter.is_none())
    }

    /// Gives the table's `own` columns, and then the step's values, which are for those `assigned`.
    pub fn query(
        &self,
        step: &Step,
        own: &[&String],
        assigned: &[&Column],
    ) -> Result<Box<Statement>> {
        let target = own_table(TARGET, &self.alias)?;
        let from = match self.others.clone() {
            Others::Listed(others) => [vec![alone(target)], others].concat(),
            Others::Merged { source, on } => {
                let on = JoinConstraint::On(*on);
                let (relation, joined, join_operator) = match step.rows {
                    Pairing::Matched => (target, *source, JoinOperator::Inner(on)),
                    Pairing::OnlyInTarget => (target, *source, JoinOperator::LeftAnti(on)),
                    Pairing::OnlyInSource => (*source, target, JoinOperator::LeftAnti(on)),
                };
                let join = Join { relation: joined, global: false, join_operator };
                vec![TableWithJoins { relation, joins: vec![join] }]
            }
        };
        let own =
            own.iter().map(|name| Expr::CompoundIdentifier(vec![self.alias.clone(), quoted(name)]));
        let mut values = step.values.clone();
        values
            .iter_mut()
            .zip(assigned)
            .try_for_each(|(value, column)| write_out_default(value, column))?;
        let items = own.chain(values).enumerate().map(|(position, expr)| {
            SelectItem::ExprWithAlias { expr, alias: quoted(&format!("#{position}")) }
        });
        let mut items = Vec::from_iter(items);
        if let (Others::Merged { source, .. }, []) = (&self.others, &step.values[..])
            && step.effect != Effect::Delete
        {
            let all = SelectItemQualifiedWildcardKind::ObjectName(
                alias_of(source).ok_or_else(no_alias)?.into(),
            );
            items.push(SelectItem::QualifiedWildcard(all, Default::default()));
        }
        self.select(Some(items), from, step.filter.clone())
    }

    /// For a MERGE whose source several steps read, and which `is_stable` does not know by name: a
    /// query for all of the source, and this statement with the table [`SOURCE`] in its place.
    pub fn with_source_apart(
        &self,
        is_stable: impl Fn(&str) -> bool,
    ) -> Result<Option<(Box<Statement>, Self)>> {
        let (Others::Merged { source, on }, [_, _, ..]) = (&self.others, &self.steps[..]) else {
            return Ok(None);
        };
        let alias = match source.as_ref() {
            TableFactor::Table { name, args: None, .. }
                if self.with.is_none() && table_name(name).is_ok_and(|it| is_stable(&it)) =>
            {
                return Ok(None);
            }
            TableFactor::Derived { alias: None, .. } => Ident::new(SOURCE),
            other => alias_of(other).ok_or_else(no_alias)?,
        };
        let whole = self.select(None, vec![alone(TableFactor::clone(source))], None)?;
        let others = Others::Merged { source: own_table(SOURCE, &alias)?.into(), on: on.clone() };
        Ok(Some((whole, Self { others, ..self.clone() })))
    }

    fn of(action: Action, table: &TableFactor, with: Option<With>, others: Others) -> Result<Self> {
        let not_a_table =
            || Error::invalid(format!("cannot {} {table}: give a table's name", action.name()));
        let TableFactor::Table { name, alias, .. } = table else { return Err(not_a_table()) };
        // Anything more, such as a sample or a partition, would be ignored.
        let plain = alias.as_ref().map_or(name.to_string(), |it| format!("{name} {it}"));
        if plain != table.to_string() || alias.as_ref().is_some_and(|it| !it.columns.is_empty()) {
            return Err(not_a_table());
        }
        let alias = alias.as_ref().map(|it| it.name.clone()).or_else(|| last_part(name));
        let (table, alias) = (table_name(name)?, alias.ok_or_else(not_a_table)?);
        Ok(Self { action, table, steps: Vec::new(), returning: None, alias, with, others })
    }

    fn merging(&self, action: MergeAction) -> Result<Step> {
        match action {
            MergeAction::Delete { .. } => Ok(Step::new(Effect::Delete)),
            MergeAction::Update(update)
                if update.update_predicate.is_none() && update.delete_predicate.is_none() =>
            {
                self.assigning(update.assignments)
            }
            MergeAction::Insert(insert) if insert.insert_predicate.is_none() => match insert.kind {
                MergeInsertKind::Values(mut values) if values.rows.len() == 1 => Ok(Step {
                    columns: insert
                        .columns
                        .iter()
                        .map(|it| self.column(it))
                        .collect::<Result<_>>()?,
                    values: values.rows.remove(0).content,
                    ..Step::new(Effect::Insert)
                }),
                _ => Err(Error::invalid("the INSERT of a MERGE takes one row of VALUES")),
            },
            _ => Err(Error::invalid("put a MERGE clause's condition before its THEN")),
        }
    }

    fn assigning(&self, assignments: Vec<Assignment>) -> Result<Step> {
        let mut step = Step::new(Effect::Update);
        for Assignment { target, value } in assignments {
            let (columns, values) = match (target, value) {
                (AssignmentTarget::ColumnName(name), value) => (vec![name], vec![value]),
                (AssignmentTarget::Tuple(names), Expr::Tuple(all)) if names.len() == all.len() => {
                    (names, all)
                }
                _ => return Err(Error::invalid("SET (a, b) takes a list of as many values")),
            };
            for name in &columns {
                step.columns.push(self.column(name)?);
            }
            step.values.extend(values);
        }
        Ok(step)
    }

    fn column(&self, name: &ObjectName) -> Result<String> {
        let parts: Vec<_> =
            name.0.iter().map(|it| it.as_ident().cloned().map(identifier)).collect();
        match parts.as_slice() {
            [Some(column)] => Ok(column.clone()),
            [Some(table), Some(column)] if *table == identifier(self.alias.clone()) => {
                Ok(column.clone())
            }
            _ => Err(Error::invalid(format!("{name} is not a column of {}", self.table))),
        }
    }

    /// Without `items`, it selects every column.
    fn select(
        &self,
        items: Option<Vec<SelectItem>>,
        from: Vec<TableWithJoins>,
        filter: Option<Expr>,
    ) -> Result<Box<Statement>> {
        let mut statement = query_of("SELECT *")?;
        if let Statement::Query(query) = statement.as_mut()
            && let SetExpr::Select(select) = query.body.as_mut()
        {
            items.into_iter().for_each(|items| select.projection = items);
            (select.from, select.selection) = (from, filter);
            query.with.clone_from(&self.with);
        }
        Ok(statement)
    }
}

impl Step {
    fn new(effect: Effect) -> Self {
        let (columns, values) = (Vec::new(), Vec::new());
        Self { effect, columns, values, rows: Pairing::Matched, filter: None }
    }
}

fn alias_of(source: &TableFactor) -> Option<Ident> {
    match source {
        TableFactor::Table { name, alias: None, .. } => last_part(name),
        TableFactor::Table { alias, .. }
        | TableFactor::Derived { alias, .. }
        | TableFactor::UNNEST { alias, .. }
        | TableFactor::NestedJoin { alias, .. } => alias.as_ref().map(|it| it.name.clone()),
        _ => None,
    }
}

fn no_alias() -> Error {
    Error::invalid("give the source of the MERGE an alias")
}

fn own_table(name: &str, alias: &Ident) -> Result<TableFactor> {
    let mut table =
        with_parser(&format!("{SCHEMA}.{name} AS it"), |it, _| it.parse_table_factor().or_error())?;
    if let TableFactor::Table { alias: Some(own), .. } = &mut table {
        own.name = alias.clone();
    }
    Ok(table)
}

fn alone(relation: TableFactor) -> TableWithJoins {
    TableWithJoins { relation, joins: Vec::new() }
}

fn nested(expression: Expr) -> Box<Expr> {
    Box::new(Expr::Nested(Box::new(expression)))
}

fn quoted(name: &str) -> Ident {
    Ident::with_quote('"', name)
}

pub(super) fn last_part(name: &ObjectName) -> Option<Ident> {
    name.0.last()?.as_ident().cloned()
}

fn unsupported(statement: &str) -> Error {
    Error::invalid(format!(
        "{statement} changes one table, and takes no JOIN on it, OUTPUT, ORDER BY or LIMIT"
    ))
}
