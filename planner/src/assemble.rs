//! Turns a placed plan into the job and the host's plan.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, Projection, TableScan};
use veilql_cryptoboxes::stream::JobKey;
use veilql_cryptoboxes::{ColumnKey, FrameAddress, Keys, random_id};
use veilql_enclave_ops::job::{
    Job, KeyedExtent, KeyedIndex, ROW_REFERENCE, SealedSplit, Settings, Source,
};
use veilql_exec::plan::{encode, provider_of};
use veilql_exec::raise;
use veilql_protocol::host::{HostPlan, TokenChunk, TokenSplit};
use veilql_protocol::layout::stored_column_name;
use veilql_protocol::manifest::Split;
use veilql_protocol::{Fault, Id};

use crate::subtree::{HostInput, TokenTable};
use crate::table::{numbered, ordinal, projection};
use crate::{Assembled, StoredTable, inline};

pub(crate) async fn assemble(
    plan: LogicalPlan,
    state: &SessionState,
    keys: Keys<'_>,
    settings: Settings,
) -> Result<Assembled> {
    let mut parts = Parts {
        sources: Vec::new(),
        inline: Vec::new(),
        opened: Vec::new(),
        host: HostPlan { inputs: Vec::new(), tables: Vec::new(), partitions: settings.partitions },
        host_operators: BTreeSet::new(),
        tables_read: BTreeSet::new(),
        columns_read: BTreeSet::new(),
    };
    let plan = encode(&plan.transform_up_with_subqueries(|node| parts.number(node)).data()?)?;
    for (number, original) in parts.inline {
        parts.sources[number] = Source::Inline(inline::evaluate(original, state).await?.into());
    }

    let mut keys = FrameKeys { keys, unwrapped: HashMap::new() };
    let tables = parts.opened.iter().map(|opened| {
        opened
            .stored
            .table()
            .splits
            .iter()
            .map(|split| keys.sealed_split(opened, split, settings))
            .collect()
    });
    let job = Job {
        id: random_id(),
        key: JobKey::generate(),
        plan: Vec::from(plan).into(),
        sources: parts.sources,
        tables: tables.collect::<Result<_, Fault>>().map_err(raise)?,
        settings,
        assignment: None,
    };
    Ok(Assembled {
        job,
        host: parts.host,
        host_operators: parts.host_operators,
        tables_read: parts.tables_read,
        columns_read: parts.columns_read,
    })
}

struct Parts {
    sources: Vec<Source>,
    /// The sources still to be evaluated.
    inline: Vec<(usize, LogicalPlan)>,
    opened: Vec<Opened>,
    host: HostPlan,
    host_operators: BTreeSet<&'static str>,
    tables_read: BTreeSet<String>,
    columns_read: BTreeSet<String>,
}

/// One of the job's tables, and the columns and indexes that it needs keys for.
struct Opened {
    stored: StoredTable,
    columns: BTreeSet<u32>,
    searched: BTreeSet<u32>,
}

impl Parts {
    fn number(&mut self, node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        let number = self.sources.len();
        let scan = match &node {
            LogicalPlan::TableScan(scan) => Some(scan),
            LogicalPlan::Values(_) => None,
            LogicalPlan::EmptyRelation(empty) if !empty.schema.fields().is_empty() => None,
            _ => return Ok(Transformed::no(node)),
        };
        if let Some(scan) = scan {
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
            let (table, search) = (self.open(stored, &columns)?, stored.search.as_deref().cloned());
            let searched = search.iter().flat_map(|search| search.keywords().into_keys());
            self.opened[table as usize].searched.extend(searched);
            return Ok(Some(Source::Sealed { table, columns, search }));
        }
        let Some(input) = provider_of::<HostInput>(scan) else { return Ok(None) };
        let columns = input.columns(|stored, column| self.open(stored, &[column]))?;
        let plan =
            encode(&input.plan.clone().transform_up(|node| self.number_for_host(node)).data()?)?;
        let number = ordinal(self.host.inputs.len())?;
        self.host.inputs.push(Vec::from(plan).into());
        Ok(Some(Source::Host { input: number, columns, order: input.order.clone() }))
    }

    /// Notes that the job opens these columns, and returns the table's number.
    fn open(&mut self, stored: &StoredTable, columns: &[u32]) -> Result<u32> {
        let known =
            self.opened.iter().position(|it| std::ptr::eq(it.stored.table(), stored.table()));
        let number = known.unwrap_or_else(|| {
            let (columns, searched) = Default::default();
            self.opened.push(Opened { stored: stored.clone(), columns, searched });
            self.opened.len() - 1
        });
        self.opened[number].columns.extend(columns);
        self.note_read(stored, columns);
        ordinal(number)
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
        let splits = tokens.stored.table().splits.iter().map(|split| token_split(split, &columns));
        self.host.tables.push(splits.collect::<Result<_, _>>().map_err(raise)?);
        numbered(scan, self.host.tables.len() - 1).map(Transformed::yes)
    }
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

fn token_split(split: &Split, columns: &[u32]) -> Result<TokenSplit, Fault> {
    let file = split.tokens.as_ref().ok_or_else(|| Fault::internal("a split has no tokens"))?;
    let read = file.columns.iter().filter(|stored| columns.contains(&stored.column));
    Ok(TokenSplit {
        id: split.id,
        rows: split.rows,
        columns: read
            .map(|stored| {
                let chunk = TokenChunk { part: stored.part.clone(), distinct: stored.distinct };
                (stored_column_name(stored.column), chunk)
            })
            .collect(),
        footer: file.footer.clone(),
    })
}

struct FrameKeys<'a> {
    keys: Keys<'a>,
    unwrapped: HashMap<Id, ColumnKey>,
}

impl FrameKeys<'_> {
    fn sealed_split(
        &mut self,
        opened: &Opened,
        split: &Split,
        settings: Settings,
    ) -> Result<SealedSplit, Fault> {
        let may_skip = settings.pruning && split.rows as usize >= settings.small_split_rows;
        let address =
            |column| FrameAddress { table: opened.stored.table().id, column, split: split.id };
        let (extents, footer) = split.extents();
        let key = self.unwrapped(split.footer_key)?.frame_key(address(None));
        let mut sealed = SealedSplit {
            id: split.id,
            rows: split.rows,
            footer: KeyedExtent { extent: footer, key },
            columns: BTreeMap::new(),
            indexes: BTreeMap::new(),
            prunable: opened
                .stored
                .table()
                .cluster_by
                .iter()
                .copied()
                .filter(|_| may_skip)
                .collect(),
            skips_decoding: may_skip,
        };
        for (stored, extent) in split.columns.iter().zip(extents) {
            if opened.columns.contains(&stored.column) {
                let key = self.unwrapped(stored.key)?.frame_key(address(Some(stored.column)));
                let keyed = (KeyedExtent { extent, key }, stored.statistics.clone());
                sealed.columns.insert(stored.column, keyed);
            }
        }
        for (stored, index, place) in split.indexes() {
            if opened.searched.contains(&stored.column) && index.is_usable() {
                let key = self.unwrapped(stored.key)?.index_key(address(Some(stored.column)));
                let keyed = KeyedIndex { index: index.clone(), offset: place.start, key };
                sealed.indexes.insert(stored.column, keyed);
            }
        }
        Ok(sealed)
    }

    fn unwrapped(&mut self, key: Id) -> Result<&ColumnKey, Fault> {
        Ok(match self.unwrapped.entry(key) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(self.keys.column_key(key)?),
        })
    }
}
