//! The upward walk that places each node.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{
    Expr, ExprSchemable, Filter, LogicalPlan, RecursiveQuery, Sort, SortExpr, TableScan,
};
use veilql_cryptoboxes::{Keys, Reveals};
use veilql_enclave_ops::job::SortKey;
use veilql_exec::plan::scan_of;
use veilql_exec::raise;
use veilql_protocol::Fault;
use veilql_protocol::host::{REFERENCE_COLUMN, scanned_name};
use veilql_protocol::layout::stored_column_name;
use veilql_protocol::manifest::{Column as StoredColumn, Protection, Table};

use crate::constant::Constants;
use crate::expression::{Translator, can_fail};
use crate::lineage::Exposure;
use crate::ore::{self, OreColumn};
use crate::subtree::{CipherColumn, Slot, Subtree, Token, TokenTable, Tracked, Work};
use crate::{Allowed, HostShare, StoredTable};

/// A full sort sends references in no order of splits. Past this many rows the trusted stage could
/// not keep the splits open, and would open each again and again.
const MAX_SORTED_ROWS: u64 = 4 << 20;

pub(crate) enum Side {
    Host(Subtree),
    Trusted(LogicalPlan),
}

pub(crate) struct Placer<'a> {
    keys: Keys<'a>,
    pub exposure: Exposure,
    /// Whether the host may test rows against anything but a join's keys.
    pub filters: bool,
    keeps_order: bool,
    pub constants: Constants,
    names: usize,
    inputs: usize,
}

impl<'a> Placer<'a> {
    pub fn new(keys: Keys<'a>, exposure: Exposure, allowed: Allowed) -> Self {
        let (filters, keeps_order) =
            (allowed.host == HostShare::Trusted { filters: true }, allowed.host_order);
        Self {
            keys,
            exposure,
            filters,
            keeps_order,
            constants: Constants::new(),
            names: 0,
            inputs: 0,
        }
    }

    /// How many host subtrees there are so far.
    pub fn inputs(&self) -> usize {
        self.inputs
    }

    /// A trusted plan that gives `plan`'s rows.
    pub fn trusted(&mut self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        let placement = self.place(plan)?;
        self.finish(placement, plan)
    }

    fn place(&mut self, plan: &LogicalPlan) -> Result<Side> {
        if let LogicalPlan::RecursiveQuery(query) = plan {
            // The recursive term runs many times, and the host's rows can be read once.
            let static_term = Arc::new(self.trusted(&query.static_term)?);
            return Ok(Side::Trusted(LogicalPlan::RecursiveQuery(RecursiveQuery {
                static_term,
                ..query.clone()
            })));
        }
        let inputs =
            plan.inputs().into_iter().map(|input| self.place(input)).collect::<Result<Vec<_>>>()?;
        let hosted = match (plan, inputs.as_slice()) {
            (LogicalPlan::TableScan(scan), []) => self.scan(scan)?.map(Side::Host),
            (LogicalPlan::SubqueryAlias(_), [Side::Host(input)]) => Some(Side::Host(input.clone())),
            (LogicalPlan::Projection(projection), [Side::Host(input)]) => {
                let mut translator = self.translator(projection.input.schema(), input);
                let columns = projection
                    .expr
                    .iter()
                    .map(|expression| translator.track(expression))
                    .collect::<Option<_>>();
                columns.map(|columns| Side::Host(Subtree { columns, ..input.clone() }))
            }
            (LogicalPlan::Filter(filter), [Side::Host(input)]) => {
                let (hosted, rest) =
                    self.split(&filter.predicate, filter.input.schema(), &input.columns);
                match hosted {
                    Some(predicate) => {
                        let filtered = LogicalPlan::Filter(Filter::try_new(
                            predicate,
                            Arc::new(input.plan.clone()),
                        )?);
                        Some(self.filter_rest(
                            Subtree { plan: filtered, work: Work::Narrows, ..input.clone() },
                            rest,
                            plan,
                        )?)
                    }
                    None => None,
                }
            }
            (LogicalPlan::Join(join), [Side::Host(left), Side::Host(right)]) => {
                self.join(join, left, right)?.map(Side::Host)
            }
            (LogicalPlan::Aggregate(aggregate), [Side::Host(input)]) => {
                self.aggregate(aggregate, input)?.map(Side::Host)
            }
            (LogicalPlan::Sort(sort), [Side::Host(input)]) => {
                self.sort(sort, input)?.map(Side::Trusted)
            }
            _ => None,
        };
        if let Some(placement) = hosted {
            return Ok(placement);
        }

        let mut inputs = inputs.into_iter();
        let rebuilt = plan.clone().map_children(|original| match inputs.next() {
            // A trusted join can skip parts of a sealed scan, and nothing of what the host sends.
            Some(Side::Host(subtree))
                if subtree.work == Work::Pairs && matches!(plan, LogicalPlan::Join(_)) =>
            {
                Ok(Transformed::no(original))
            }
            Some(placement) => self.finish(placement, &original).map(Transformed::yes),
            None => Ok(Transformed::no(original)),
        })?;
        self.place_subqueries(rebuilt.data).map(Side::Trusted)
    }

    /// A scalar subquery ends in the trusted stage, as its consumer does, so its value never goes
    /// to the host. Its lower parts are placed like any others.
    fn place_subqueries(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        plan.map_subqueries(|subquery| {
            subquery.map_children(|inner| self.trusted(&inner).map(Transformed::yes))
        })
        .data()
    }

    fn finish(&mut self, placement: Side, original: &LogicalPlan) -> Result<LogicalPlan> {
        match placement {
            Side::Trusted(plan) => Ok(plan),
            Side::Host(subtree) if subtree.work > Work::Nothing => {
                self.cut(subtree, original.schema(), Vec::new())
            }
            Side::Host(_) => Ok(original.clone()),
        }
    }

    fn cut(
        &mut self,
        subtree: Subtree,
        schema: &DFSchema,
        order: Vec<SortKey>,
    ) -> Result<LogicalPlan> {
        // DataFusion takes scans with equal names and columns for the same scan.
        self.inputs += 1;
        subtree.into_trusted(format!("host#{}", self.inputs), schema, order)
    }

    fn scan(&mut self, scan: &TableScan) -> Result<Option<Subtree>> {
        let Some(stored) = StoredTable::of(scan) else { return Ok(None) };
        let has_tokens = stored.table().columns.iter().any(|it| it.protection.is_in_token_file());
        // The trusted stage reads an index, and alone knows which rows are listed as deleted.
        if !has_tokens || stored.search.is_some() || !stored.table().deleted.is_empty() {
            return Ok(None);
        }
        let name = self.name("s");
        let scanned = |stored: &str| Column::new(Some(name.as_str()), scanned_name(&name, stored));
        let reference = scanned(REFERENCE_COLUMN);
        let (mut fields, mut ids) =
            (vec![Field::new(&reference.name, DataType::Int64, false)], vec![None]);
        let (mut slots, mut columns) = (Vec::new(), Vec::new());
        for column in stored.scanned(scan) {
            let host_column = scanned(&stored_column_name(column.id));
            let token =
                self.token(stored.table(), column, &host_column, &reference).map_err(raise)?;
            if let Some(token) = &token {
                let is_clear = matches!(token, Token::Clear(_));
                let held = if is_clear { column.data_type().clone() } else { DataType::BinaryView };
                fields.push(Field::new(host_column.name, held, column.field.is_nullable()));
                ids.push(Some(column.id));
            }
            let slot =
                self.slot(&column.field, reference.clone(), Some((stored.clone(), column.id)));
            columns.push(Tracked { value: slot.value(), token });
            slots.push(slot);
        }
        let table = TokenTable {
            stored: stored.clone(),
            columns: ids,
            schema: Arc::new(Schema::new(fields)),
        };
        let plan = scan_of(name, table)?;
        Ok(Some(Subtree {
            plan,
            columns,
            slots,
            work: Work::Nothing,
            table_rows: stored.table().rows(),
        }))
    }

    /// What the host may use of a column that it calls `name`.
    fn token(
        &self,
        table: &Table,
        column: &StoredColumn,
        name: &Column,
        references: &Column,
    ) -> Result<Option<Token>, Fault> {
        Ok(match &column.protection {
            Protection::Sealed | Protection::Keywords(_) => None,
            // During a rotation, equal values have different tokens in different splits.
            _ if !table.splits.iter().all(|split| split.has_tokens_of(column)) => None,
            &Protection::Ore(encoding) => Some(Token::Ore(OreColumn {
                ciphertexts: name.clone(),
                references: references.clone(),
                key: column.key,
                encoding,
                splits: ore::boxes(table, column, encoding, self.keys)?,
            })),
            Protection::Det(tokens) | Protection::Ope(tokens) => {
                Some(Token::Cipher(CipherColumn {
                    column: name.clone(),
                    key: tokens.key,
                    encoding: tokens.encoding,
                    cryptobox: self.keys.cryptobox(column)?.into(),
                    of_lower: tokens.lower,
                }))
            }
            Protection::Plain => (self.exposure.allows_plain(table.id, column.id))
                .then(|| Token::Clear(name.clone().into())),
        })
    }

    /// Divides a conjunction into the host's part, translated, and the rest.
    pub fn split(
        &mut self,
        predicate: &Expr,
        schema: &DFSchema,
        columns: &[Tracked],
    ) -> (Option<Expr>, Option<Expr>) {
        if !self.filters {
            return (None, Some(predicate.clone()));
        }
        let mut translator =
            Translator { schema, columns, constants: &mut self.constants, clear_constants: true };
        let (mut hosted, mut rest) = (Vec::new(), Vec::new());
        for conjunct in split_conjunction(predicate) {
            // An earlier conjunct may be there to keep rows from this one.
            match translator.predicate(conjunct).filter(|test| rest.is_empty() || !can_fail(test)) {
                Some(translated) => hosted.push(translated),
                None => rest.push(conjunct.clone()),
            }
        }
        (conjunction(hosted), conjunction(rest))
    }

    fn filter_rest(
        &mut self,
        subtree: Subtree,
        rest: Option<Expr>,
        original: &LogicalPlan,
    ) -> Result<Side> {
        let Some(rest) = rest else { return Ok(Side::Host(subtree)) };
        let input = self.cut(subtree, original.schema(), Vec::new())?;
        self.place_subqueries(LogicalPlan::Filter(Filter::try_new(rest, Arc::new(input))?))
            .map(Side::Trusted)
    }

    /// The sort stays in the trusted plan too. There it costs only a check of the order, or a sort
    /// of the top rows.
    fn sort(&mut self, sort: &Sort, input: &Subtree) -> Result<Option<LogicalPlan>> {
        let mut translator = self.translator(sort.input.schema(), input);
        let (mut keys, mut order) = (Vec::new(), Vec::new());
        for key in &sort.expr {
            // After `x = 0` the host would take `x` for a constant, and mix the two zeros.
            if key.expr.get_type(sort.input.schema())?.is_floating() {
                return Ok(None);
            }
            let token =
                translator.key(&key.expr, Reveals::Order).map(|cipher| cipher.column.into());
            let Some(token) = token.or_else(|| translator.clear(&key.expr)) else {
                return Ok(None);
            };
            keys.push(SortExpr::new(token, key.asc, key.nulls_first));
            let field =
                translator.track(&key.expr).and_then(|tracked| input.slot_index(&tracked.value));
            order.push(field.map(|field| SortKey {
                field,
                descending: !key.asc,
                nulls_first: key.nulls_first,
            }));
        }
        let order = order.into_iter().collect::<Option<Vec<_>>>().filter(|_| self.keeps_order);
        if sort.fetch.is_none() && (order.is_none() || input.table_rows > MAX_SORTED_ROWS) {
            return Ok(None);
        }
        let plan = LogicalPlan::Sort(Sort {
            expr: keys,
            input: Arc::new(input.plan.clone()),
            fetch: sort.fetch,
        });
        let input = self.cut(
            Subtree { plan, ..input.clone() },
            sort.input.schema(),
            order.unwrap_or_default(),
        )?;
        Ok(Some(LogicalPlan::Sort(Sort { input: Arc::new(input), ..sort.clone() })))
    }

    pub fn translator<'t>(
        &'t mut self,
        schema: &'t DFSchema,
        input: &'t Subtree,
    ) -> Translator<'t> {
        Translator {
            schema,
            columns: &input.columns,
            constants: &mut self.constants,
            clear_constants: self.filters,
        }
    }

    /// A name that says nothing, for the host's plan.
    pub fn name(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    pub fn slot(
        &mut self,
        like: &Field,
        carrier: Column,
        stored: Option<(StoredTable, u32)>,
    ) -> Slot {
        let stem = like.name().split('#').next().unwrap_or_default();
        Slot { field: like.clone().with_name(format!("{stem}{}", self.name("#"))), carrier, stored }
    }
}
