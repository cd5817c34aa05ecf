//! A part of the query that can run on the host, and its boundary with the trusted stage.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, TableScan};
use veilql_cryptoboxes::Cryptobox;
use veilql_enclave_ops::job::{InputColumn, SortKey};
use veilql_exec::plan::{provider_of, scan_of};
use veilql_protocol::Id;
use veilql_protocol::manifest::{Column as StoredColumn, Encoding};

use crate::StoredTable;
use crate::ore::OreColumn;
use crate::table::{planning_table, projection};

/// The host's version of one node of the query.
///
/// The host carries tokens and row references and never builds a value. So a projection costs
/// nothing here: its expressions wait in [`Tracked::value`] for the trusted stage.
#[derive(Clone)]
pub(crate) struct Subtree {
    pub plan: LogicalPlan,
    /// One for each field of the original node.
    pub columns: Vec<Tracked>,
    pub slots: Vec<Slot>,
    pub work: Work,
    /// The rows of the tables that the references point into.
    pub table_rows: u64,
}

/// What the host achieves in a subtree.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Work {
    /// A sealed scan is better, and is `verified`.
    Nothing,
    /// It joins whole tables, and so sends about as many rows as they have.
    Pairs,
    Narrows,
}

#[derive(Clone)]
pub(crate) struct Tracked {
    /// How the trusted stage computes it from slots.
    pub value: Expr,
    pub token: Option<Token>,
}

/// What the host has for a value.
#[derive(Clone)]
pub(crate) enum Token {
    Cipher(CipherColumn),
    Ore(OreColumn),
    /// The value itself, from PLAIN columns or counts.
    Clear(Expr),
    /// A truth value that comes from comparing tokens.
    Predicate(Expr),
}

#[derive(Clone)]
pub(crate) struct CipherColumn {
    pub column: Column,
    pub key: Id,
    pub encoding: Encoding,
    pub cryptobox: Arc<dyn Cryptobox>,
    /// The tokens are of `lower(value)`, and say nothing exact about the value but whether it is NULL.
    pub of_lower: bool,
}

/// A column that crosses into the trusted stage.
#[derive(Clone, Debug)]
pub(crate) struct Slot {
    /// Its name is unique in the query, and only the trusted stage sees it.
    pub field: Field,
    /// The host's column: the value itself, or a reference to the row of `stored`.
    pub carrier: Column,
    pub stored: Option<(StoredTable, u32)>,
}

impl Slot {
    pub fn value(&self) -> Expr {
        Expr::Column(Column::new_unqualified(self.field.name()))
    }
}

/// The table of a scan in the host's plan: a table's tokens, and row references.
#[derive(Debug)]
pub(crate) struct TokenTable {
    pub stored: StoredTable,
    /// The id of each field's column; `None` for the reference.
    pub columns: Vec<Option<u32>>,
    pub schema: SchemaRef,
}

planning_table!(TokenTable);

impl TokenTable {
    /// Each output of `scan`, with its stored column; `None` for the reference.
    pub fn outputs<'a>(
        &'a self,
        scan: &TableScan,
    ) -> impl Iterator<Item = (Column, Option<&'a StoredColumn>)> {
        let stored = |index: usize| {
            self.stored.table().columns.iter().find(|column| Some(column.id) == self.columns[index])
        };
        scan.projected_schema.columns().into_iter().zip(projection(scan).into_iter().map(stored))
    }
}

/// The table of a scan in the trusted plan: what a host subtree sends.
#[derive(Debug)]
pub(crate) struct HostInput {
    pub plan: LogicalPlan,
    pub slots: Vec<Slot>,
    pub order: Vec<SortKey>,
    pub schema: SchemaRef,
}

planning_table!(HostInput);

impl HostInput {
    fn new(plan: LogicalPlan, slots: Vec<Slot>, order: Vec<SortKey>) -> Self {
        let fields: Vec<_> = slots.iter().map(|slot| slot.field.clone()).collect();
        Self { plan, slots, order, schema: Arc::new(Schema::new(fields)) }
    }

    /// How each slot comes out of the host's batches. `table` numbers a table within the job.
    pub fn columns(
        &self,
        mut table: impl FnMut(&StoredTable, u32) -> Result<u32>,
    ) -> Result<Vec<InputColumn>> {
        let column = |slot: &Slot| {
            let position = self.plan.schema().index_of_column(&slot.carrier)?;
            Ok(match &slot.stored {
                Some((stored, column)) => InputColumn::Referenced {
                    position,
                    nullable: self.plan.schema().field(position).is_nullable(),
                    table: table(stored, *column)?,
                    column: *column,
                },
                None => InputColumn::Computed { position },
            })
        };
        self.slots.iter().map(column).collect()
    }
}

impl Subtree {
    /// The trusted plan that gives the original node's rows, in its `schema`.
    pub fn into_trusted(
        self,
        name: String,
        schema: &DFSchema,
        order: Vec<SortKey>,
    ) -> Result<LogicalPlan> {
        let scan = scan_of(name.as_str(), HostInput::new(self.plan, self.slots, order))?;
        let values = self.columns.into_iter().map(|column| {
            datafusion::logical_expr::expr_rewriter::normalize_col(column.value, &scan)
        });
        renamed(values.collect::<Result<_>>()?, scan, schema)
    }

    pub fn slot_index(&self, value: &Expr) -> Option<usize> {
        let name = &value.try_as_col()?.name;
        self.slots.iter().position(|slot| slot.field.name() == name)
    }
}

/// Projects `values` under the names and qualifiers of `schema`.
pub(crate) fn renamed(
    values: Vec<Expr>,
    input: LogicalPlan,
    schema: &DFSchema,
) -> Result<LogicalPlan> {
    let named = values.into_iter().zip(schema.iter());
    let named = named
        .map(|(value, (qualifier, field))| value.alias_qualified(qualifier.cloned(), field.name()));
    Projection::try_new(named.collect(), Arc::new(input)).map(LogicalPlan::Projection)
}

/// Cuts each host subtree down to what the trusted plan still reads of it.
pub(crate) fn narrow_inputs(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_up_with_subqueries(|node| {
        let LogicalPlan::TableScan(scan) = &node else { return Ok(Transformed::no(node)) };
        let Some(input) = provider_of::<HostInput>(scan) else { return Ok(Transformed::no(node)) };

        let kept = projection(scan);
        let slots: Vec<_> = kept.iter().map(|&index| input.slots[index].clone()).collect();
        let moved: HashMap<_, _> = kept.into_iter().zip(0..).collect();
        let order = input
            .order
            .iter()
            .map_while(|key| Some(SortKey { field: *moved.get(&key.field)?, ..*key }));

        let mut carriers = Vec::new();
        for slot in &slots {
            let carrier = Expr::Column(slot.carrier.clone());
            if !carriers.contains(&carrier) {
                carriers.push(carrier);
            }
        }
        let host = veilql_dialect::prune_columns(LogicalPlan::Projection(Projection::try_new(
            carriers,
            Arc::new(input.plan.clone()),
        )?))?;
        scan_of(scan.table_name.clone(), HostInput::new(host, slots, order.collect()))
            .map(Transformed::yes)
    })
    .data()
}
