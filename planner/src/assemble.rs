//! Turns a placed plan into the job and the host's plan.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, Projection, TableScan};
use serde_bytes::ByteBuf;
use veilql_cryptoboxes::stream::JobKey;
use veilql_cryptoboxes::{Keys, random_id};
use veilql_enclave_ops::job::{Condition, Job, ROW_REFERENCE, SemiJoin, Settings, Source};
use veilql_exec::plan::{NumberedTable, encode, provider_of};
use veilql_exec::raise;
use veilql_protocol::host::HostPlan;
use veilql_protocol::layout::Format;

use crate::opened::Opened;
use crate::subtree::{HostInput, TokenTable};
use crate::table::{numbered, ordinal, projection};
use crate::{Assembled, Due, StoredTable, inline, shared};

pub(crate) async fn assemble(
    plan: LogicalPlan,
    state: &SessionState,
    keys: Keys<'_>,
    settings: Settings,
) -> Result<Assembled> {
    let mut parts = Parts {
        settings,
        due: Due::default(),
        sources: Vec::new(),
        inline: Vec::new(),
        opened: Vec::new(),
        host: HostPlan { inputs: Vec::new(), tables: Vec::new(), partitions: settings.partitions },
        host_operators: BTreeSet::new(),
        tables_read: BTreeSet::new(),
        columns_read: BTreeSet::new(),
    };
    let (mut plan, mut shared) = (plan, Vec::new());
    // Shared rows cannot spill.
    if settings.shares_subplans && !settings.frugal {
        (plan, shared) = shared::take_out(plan)?;
        // Their scans have the first numbers.
        parts.sources.extend((0..ordinal(shared.len())?).map(Source::Shared));
    }
    let shared = shared.into_iter().map(|plan| parts.encode(plan)).collect::<Result<_>>()?;
    let plan = parts.encode(plan)?;
    for (number, original) in parts.inline {
        parts.sources[number] = Source::Inline(inline::evaluate(original, state).await?.into());
    }

    let (mut tables, mut parted) = (Vec::new(), BTreeMap::new());
    for (number, opened) in (0..).zip(&parts.opened) {
        if opened.is_parted(settings) {
            parted.insert(number, opened.parted(keys).map_err(raise)?);
            tables.push(Vec::new());
        } else {
            tables.push(opened.listed(keys, settings).map_err(raise)?);
        }
    }
    let splits = parts.opened.iter().flat_map(|opened| &opened.stored.table().splits);
    let job = Job {
        id: random_id(),
        key: JobKey::generate(),
        plan,
        shared,
        sources: parts.sources,
        tables,
        parted,
        settings,
        assignment: None,
        parameters: Vec::new(),
    };
    Ok(Assembled {
        job,
        host: parts.host,
        due: parts.due,
        format_1_splits: splits.filter(|split| split.format() == Format::One).count() as u64,
        host_operators: parts.host_operators,
        tables_opened: parts.opened.iter().map(|it| it.stored.table().name.clone()).collect(),
        tables_read: parts.tables_read,
        columns_read: parts.columns_read,
    })
}

struct Parts {
    settings: Settings,
    due: Due,
    sources: Vec<Source>,
    /// The sources still to be evaluated.
    inline: Vec<(usize, LogicalPlan)>,
    opened: Vec<Opened>,
    host: HostPlan,
    host_operators: BTreeSet<&'static str>,
    tables_read: BTreeSet<String>,
    columns_read: BTreeSet<String>,
}

impl Parts {
    /// With a source's number for each table.
    fn encode(&mut self, plan: LogicalPlan) -> Result<ByteBuf> {
        let plan = plan.transform_up_with_subqueries(|node| self.number(node)).data()?;
        let repeated = repeated_scans(&plan)?;
        self.due.splits.iter_mut().for_each(|((scan, _), due)| *due &= !repeated.contains(scan));
        Ok(Vec::from(encode(&plan)?).into())
    }

    fn number(&mut self, node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        let number = self.sources.len();
        self.due.may_stop |= matches!(
            node,
            LogicalPlan::Limit(_)
                | LogicalPlan::Join(_)
                | LogicalPlan::TableScan(TableScan { fetch: Some(_), .. })
        );
        let scan = match &node {
            LogicalPlan::TableScan(scan) => Some(scan),
            LogicalPlan::Values(_) => None,
            LogicalPlan::EmptyRelation(empty) if !empty.schema.fields().is_empty() => None,
            _ => return Ok(Transformed::no(node)),
        };
        if let Some(scan) = scan {
            if provider_of::<NumberedTable>(scan).is_some() {
                return Ok(Transformed::no(node));
            }
            if provider_of::<CteWorkTable>(scan).is_some() {
                return whole_work_table(scan).map(Transformed::yes);
            }
            if let Some(source) = self.source(scan)? {
                self.sources.push(source);
                return numbered(scan, number).map(Transformed::yes);
            }
        }
        let stand_in = inline::stand_in(&node, number)?;
        self.sources.push(Source::Inline(Default::default()));
        self.inline.push((number, node));
        Ok(Transformed::yes(stand_in))
    }

    fn source(&mut self, scan: &TableScan) -> Result<Option<Source>> {
        if let Some(stored) = StoredTable::of(scan) {
            let columns: Vec<_> = stored.scanned(scan).map(|column| column.id).collect();
            self.note_due(stored, &columns)?;
            let (table, search) = (self.open(stored, &columns)?, stored.search.as_deref().cloned());
            let searched = search.iter().flat_map(|search| search.keywords().into_keys());
            self.opened[table as usize].searched.extend(searched);
            let condition = self.condition(table, stored)?;
            return Ok(Some(Source::Sealed { table, columns, search, condition }));
        }
        let Some(input) = provider_of::<HostInput>(scan) else { return Ok(None) };
        let columns = input.columns(|stored, column| self.open_whole(stored, &[column]))?;
        let plan =
            encode(&input.plan.clone().transform_up(|node| self.number_for_host(node)).data()?)?;
        let number = ordinal(self.host.inputs.len())?;
        self.host.inputs.push(Vec::from(plan).into());
        Ok(Some(Source::Host { input: number, columns, order: input.order.clone() }))
    }

    /// Of the scan that is to be the next source.
    fn note_due(&mut self, stored: &StoredTable, columns: &[u32]) -> Result<()> {
        let (scan, table) = (ordinal(self.sources.len())?, stored.table());
        let is_narrowed = stored.search.is_some() || !stored.conditions.is_empty();
        let is_clustered = table.cluster_by.iter().any(|column| columns.contains(column));
        for split in &table.splits {
            let may_skip = is_narrowed || is_clustered && self.settings.uses_statistics(split);
            let is_wanted = split.columns.iter().any(|stored| columns.contains(&stored.column));
            self.due.splits.insert((scan, split.id), is_wanted && !may_skip);
        }
        Ok(())
    }

    /// Opens all that the scan of `stored`, which is the job's `table`, selects by.
    fn condition(&mut self, table: u32, stored: &StoredTable) -> Result<Option<Condition>> {
        if stored.conditions.is_empty() {
            return Ok(None);
        }
        let condition = Condition::All(stored.conditions.clone());
        self.opened[table as usize].selected.extend(condition.leaves().iter().map(|leaf| leaf.0));
        let mut open_small = |join: &SemiJoin<StoredTable>| {
            let tested = join.filter.leaves().into_iter().map(|(column, _)| column);
            let small = self.open_whole(&join.table, &Vec::from_iter(tested.chain([join.key])))?;
            self.opened[small as usize].selected.insert(join.key);
            Ok(small)
        };
        condition.numbered(&mut open_small).map(Some)
    }

    /// Notes that the job opens these columns, and returns the table's number.
    fn open(&mut self, stored: &StoredTable, columns: &[u32]) -> Result<u32> {
        let known =
            self.opened.iter().position(|it| std::ptr::eq(it.stored.table(), stored.table()));
        let number = known.unwrap_or_else(|| {
            let (columns, searched, selected, is_needed_whole) = Default::default();
            self.opened.push(Opened {
                stored: stored.clone(),
                columns,
                searched,
                selected,
                is_needed_whole,
            });
            self.opened.len() - 1
        });
        self.opened[number].columns.extend(columns);
        self.note_read(stored, columns);
        ordinal(number)
    }

    fn open_whole(&mut self, stored: &StoredTable, columns: &[u32]) -> Result<u32> {
        let number = self.open(stored, columns)?;
        self.opened[number as usize].is_needed_whole = true;
        Ok(number)
    }

    fn note_read(&mut self, stored: &StoredTable, columns: &[u32]) {
        self.tables_read.insert(stored.table().name.clone());
        let real = columns.iter().filter(|&&column| column != ROW_REFERENCE);
        self.columns_read.extend(real.map(|&column| stored.column_label(column)));
    }

    fn number_for_host(&mut self, node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        self.host_operators.extend(match &node {
            LogicalPlan::Filter(_) => Some("filter"),
            LogicalPlan::Join(_) => Some("join"),
            LogicalPlan::Aggregate(_) => Some("aggregate"),
            LogicalPlan::Sort(sort) => Some(if sort.fetch.is_some() { "top-k" } else { "sort" }),
            LogicalPlan::TableScan(_) => Some("scan"),
            _ => None,
        });
        let LogicalPlan::TableScan(scan) = &node else { return Ok(Transformed::no(node)) };
        let Some(tokens) = provider_of::<TokenTable>(scan) else {
            return Ok(Transformed::no(node));
        };
        let columns: Vec<_> =
            projection(scan).into_iter().filter_map(|index| tokens.columns[index]).collect();
        self.note_read(&tokens.stored, &columns);
        let splits = tokens.stored.table().splits.iter().map(|split| split.token_split(&columns));
        self.host.tables.push(splits.collect::<Result<_, _>>().map_err(raise)?);
        numbered(scan, self.host.tables.len() - 1).map(Transformed::yes)
    }
}

/// The numbers of the scans in subqueries that are written more than once. DataFusion runs just one.
fn repeated_scans(plan: &LogicalPlan) -> Result<BTreeSet<u32>> {
    let (mut alike, mut repeated) = (HashMap::<_, Vec<_>>::new(), BTreeSet::new());
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::Subquery(_) = node {
            alike.entry(node.clone()).or_default().push(node.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    for subquery in alike.values().filter(|copies| copies.len() > 1).flatten() {
        subquery.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node {
                repeated.extend(provider_of::<NumberedTable>(scan).map(|table| table.number));
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    Ok(repeated)
}

/// Serialisation drops a work table's projection, so it is made a node of its own.
fn whole_work_table(scan: &TableScan) -> Result<LogicalPlan> {
    let whole =
        LogicalPlanBuilder::scan(scan.table_name.clone(), scan.source.clone(), None)?.build()?;
    Ok(LogicalPlan::Projection(Projection::new_from_schema(
        Arc::new(whole),
        scan.projected_schema.clone(),
    )))
}
