//! A write must not show the host more of a stored column than its own protection does, unless the
//! user has asked for that.

use std::collections::BTreeSet;

use datafusion::logical_expr::expr::Alias;
use datafusion::logical_expr::{Cast, Expr, LogicalPlan};
use veilql_planner::Dependencies;
use veilql_protocol::manifest::{Column, Protection, Table};

use super::modify::PlannedStep;
use crate::error::OrError;
use crate::sql::definition::shows_more;
use crate::sql::execute::Query;
use crate::sql::parse::Effect;
use crate::{Error, Result};

/// The last outputs of `source` are to be stored in `targets`, but for those that have none.
pub(super) fn check<'a>(
    query: &Query,
    source: &LogicalPlan,
    may_choose: &BTreeSet<String>,
    targets: impl DoubleEndedIterator<Item = Option<&'a Column>> + Clone,
) -> Result<()> {
    let all_sealed = targets.clone().flatten().all(|it| it.protection == Protection::Sealed);
    if all_sealed || query.settings.allow_weakening {
        return Ok(());
    }
    let Dependencies { values, mut choosers } = veilql_planner::dependencies(source).or_error()?;
    choosers.retain(|label, _| !may_choose.contains(label));
    let pairs = targets.rev().zip(values.iter().rev()).filter_map(|(it, of)| Some((it?, of)));
    let copies = pairs.clone().map(|(target, of)| (target, of, "its new values would depend on"));
    // A keyword index is sealed afresh with its split, and so does not show which rows changed.
    let seen = pairs.filter(|(target, _)| target.protection.is_in_token_file());
    let choices = seen.map(|(target, _)| (target, &choosers, "its rows would be chosen by"));
    for (target, origins, how) in copies.chain(choices) {
        if let Some((name, own)) = origins.iter().find(|it| shows_more(&target.protection, it.1)) {
            return Err(Error::invalid(format!(
                "column {} is {}, and {how} {name}, which is {own}: that would show the host more of it; to allow that, SET veilql.allow_weakening = true",
                target.field.name(),
                target.protection,
            )));
        }
    }
    Ok(())
}

/// If the steps are an upsert of whole rows, the columns of its key, in the table and in the source.
/// They may choose the rows, as in `load --mode upsert`.
pub(super) fn upsert_key(table: &Table, steps: &[PlannedStep]) -> Result<BTreeSet<String>> {
    let step = |effect| steps.iter().find(|step| step.effect == effect);
    let mut key = BTreeSet::new();
    let (2, Some(update), Some(insert)) = (steps.len(), step(Effect::Update), step(Effect::Insert))
    else {
        return Ok(key);
    };
    let choosers = veilql_planner::dependencies(&update.plan).or_error()?.choosers;
    let inserted = veilql_planner::dependencies(&insert.plan).or_error()?.values;
    for position in (0..table.columns.len()).filter(|it| !update.columns.contains(it)) {
        let label = format!("{}.{}", table.name, table.columns[position].field.name());
        match insert.columns.iter().position(|&it| it == position) {
            Some(output) if choosers.contains_key(&label) => {
                key.extend(inserted[output].keys().cloned().chain([label]));
            }
            _ => return Ok(BTreeSet::new()),
        }
    }
    Ok(key)
}

/// The same for the key of an ON CONFLICT clause, whose last step inserts whole rows.
pub(super) fn conflict_key(
    table: &Table,
    names: &[String],
    steps: &[PlannedStep],
) -> Result<BTreeSet<String>> {
    let mut key = BTreeSet::from_iter(names.iter().map(|name| format!("{}.{name}", table.name)));
    if let Some(insert) = steps.last() {
        let inserted = veilql_planner::dependencies(&insert.plan).or_error()?.values;
        let positions = names.iter().filter_map(|name| table.position(name));
        key.extend(positions.flat_map(|position| inserted[position].keys().cloned()));
    }
    Ok(key)
}

/// For each output of an INSERT's `source`, whether it is NULL in every row, and so shows nothing.
pub(super) fn null_outputs(source: &LogicalPlan) -> Vec<bool> {
    fn is_null(output: &Expr) -> bool {
        match output {
            Expr::Alias(Alias { expr, .. }) | Expr::Cast(Cast { expr, .. }) => is_null(expr),
            other => other.as_literal().is_some_and(|constant| constant.is_null()),
        }
    }
    match source {
        LogicalPlan::Projection(projection) => projection.expr.iter().map(is_null).collect(),
        other => vec![false; other.schema().fields().len()],
    }
}
