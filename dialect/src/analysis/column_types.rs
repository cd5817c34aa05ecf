//! `typing` for values that meet in a column: of a UNION, of VALUES, or as the keys of a join.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::{DFSchema, DFSchemaRef, Result, plan_err};
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Union, Values, cast,
};

use super::comparisons::{Comparison, Operand};
use super::typing::{kept_type, unify};
use crate::operation::as_written;
use crate::types::{Family, INTERVAL};

pub(super) fn settle(plan: LogicalPlan) -> Result<LogicalPlan> {
    Ok(match plan {
        LogicalPlan::Join(mut join) => {
            for (left, right) in &mut join.on {
                let left_key = Operand::new(std::mem::take(left), join.left.schema())?;
                let right_key = Operand::new(std::mem::take(right), join.right.schema())?;
                [*left, *right] = Comparison::Equality.pair(left_key, right_key)?;
            }
            LogicalPlan::Join(join)
        }
        LogicalPlan::Union(union) => LogicalPlan::Union(unite(union)?),
        LogicalPlan::Values(values) => LogicalPlan::Values(retype_values(values)?),
        // The only kind of interval that Parquet stores.
        LogicalPlan::TableScan(_) if plan.schema().fields().iter().any(|it| is_duration(it)) => {
            let wanted = |field: &Arc<Field>| is_duration(field).then_some(INTERVAL);
            let types: Vec<_> = plan.schema().fields().iter().map(wanted).collect();
            cast_columns(plan, &types)?
        }
        other => other,
    })
}

fn is_duration(field: &Field) -> bool {
    matches!(field.data_type(), DataType::Duration(_))
}

fn unite(Union { inputs, schema }: Union) -> Result<Union> {
    let column_type = |position: usize| {
        let column = |input: &Arc<LogicalPlan>| {
            let data_type = input.schema().field(position).data_type().clone();
            let value = match input.as_ref() {
                LogicalPlan::Projection(projection) => projection.expr[position].clone().unalias(),
                _ => input.schema().qualified_field(position).into(),
            };
            Operand { value, data_type }
        };
        let columns: Vec<_> = inputs.iter().map(column).collect();
        let is = |family| move |it: &Operand| Family::of(&it.data_type) == family;
        // As in DuckDB, a column with text in it is text. Only a date may be written as a constant.
        let has_text =
            columns.iter().any(is(Family::Text)) && !columns.iter().any(is(Family::Other));
        match (kept_type(&columns), Operand::clash(&columns)) {
            (Some(kind), _) if !has_text || Family::of(&kind) != Family::Number => Ok(Some(kind)),
            _ if has_text => Ok(Some(DataType::Utf8View)),
            (_, Some((one, other))) => {
                plan_err!("UNION cannot mix {one} and {other}: cast one of them")
            }
            _ => Ok(None),
        }
    };
    let types = (0..schema.fields().len()).map(column_type).collect::<Result<Vec<_>>>()?;
    let retyped =
        |input| named_as(cast_columns(Arc::unwrap_or_clone(input), &types)?, &schema).map(Arc::new);
    let inputs = inputs.into_iter().map(retyped).collect::<Result<Vec<_>>>()?;
    let field = |(position, field): (usize, &Arc<Field>)| {
        let is_nullable = inputs.iter().any(|it| it.schema().field(position).is_nullable());
        let data_type = inputs[0].schema().field(position).data_type().clone();
        Field::clone(field).with_data_type(data_type).with_nullable(is_nullable)
    };
    let fields = schema.fields().iter().enumerate().map(field).collect();
    Ok(Union { schema: with_fields(&schema, fields)?, inputs })
}

/// Where a union's other branches are empty, DataFusion finds the last one's columns by their names.
fn named_as(branch: LogicalPlan, union: &DFSchema) -> Result<LogicalPlan> {
    let pairs = || branch.schema().iter().zip(union.iter());
    if pairs().all(|((_, own), (_, wanted))| own.name() == wanted.name()) {
        return Ok(branch);
    }
    let outputs = pairs().map(|(own, (table, wanted))| {
        Expr::from(own).alias_qualified(table.cloned(), wanted.name())
    });
    let outputs: Vec<_> = outputs.collect();
    LogicalPlanBuilder::from(branch).project(outputs)?.build()
}

/// Leaves alone the columns for which no type is given.
fn cast_columns(rows: LogicalPlan, types: &[Option<DataType>]) -> Result<LogicalPlan> {
    let fields = || rows.schema().iter().zip(types);
    if fields().all(|((_, field), to)| to.as_ref().is_none_or(|to| field.data_type() == to)) {
        return Ok(rows);
    }
    let outputs = fields().map(|((table, field), to)| match to {
        Some(to) if field.data_type() != to => {
            cast((table, field).into(), to.clone()).alias_qualified(table.cloned(), field.name())
        }
        _ => (table, field).into(),
    });
    let outputs: Vec<Expr> = outputs.collect();
    LogicalPlanBuilder::from(rows).project(outputs)?.build()
}

/// Undoes the casts that the SQL planner put around values that `syntax::values` marked.
fn retype_values(Values { schema, mut values }: Values) -> Result<Values> {
    let mut fields: Vec<_> = schema.fields().iter().map(|it| Field::clone(it)).collect();
    for (position, field) in fields.iter_mut().enumerate() {
        let Some(column) = values
            .iter()
            .map(|row| as_written(&row[position]).cloned())
            .collect::<Option<Vec<_>>>()
        else {
            continue;
        };
        let column = column
            .into_iter()
            .map(|it| Operand::new(it, &DFSchema::empty()))
            .collect::<Result<Vec<_>>>()?;
        let (column, kind) = unify(column, "VALUES")?;
        field.set_data_type(kind.unwrap_or(field.data_type().clone()));
        for (row, value) in values.iter_mut().zip(column) {
            field.set_nullable(field.is_nullable() || value.nullable(&DFSchema::empty())?);
            row[position] = value.cast_to(field.data_type(), &DFSchema::empty())?;
        }
    }
    Ok(Values { schema: with_fields(&schema, fields)?, values })
}

fn with_fields(schema: &DFSchema, fields: Vec<Field>) -> Result<DFSchemaRef> {
    let qualified =
        schema.iter().zip(fields).map(|((table, _), field)| (table.cloned(), Arc::new(field)));
    DFSchema::new_with_metadata(qualified.collect(), schema.metadata().clone()).map(Arc::new)
}
