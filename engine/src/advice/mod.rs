//! Proposes a schema for some files and queries, with no database. Every column starts with all the
//! tokens that it could have. The real planner then places the queries, and whatever the host did not
//! use is taken away, until nothing more can be. KEYWORDS and ORE then take over where they can.
//! Last, the queries are timed on the real rows, and whatever does not pay is taken away too.

mod clustering;
mod payoff;
mod proposal;
mod scratch;
mod searchable;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::logical_expr::LogicalPlan;
use veilql_cryptoboxes::{MasterKey, random_id};
use veilql_dialect::syntax::parse_name;
use veilql_files::read::{ReadOptions, Surveyed, stem};
use veilql_planner::{Act, Allowed, HostShare, Placed, Use, origins_of_calls};
use veilql_protocol::canonical::{narrowest, widened};
use veilql_protocol::manifest::{Encoding, Manifest};

pub use clustering::Clustering;
pub use proposal::{Advice, AdvisedColumn};

use crate::access::Role;
use crate::error::OrError;
use crate::runtime::{self, Pending};
use crate::spool::local_files;
use crate::sql::definition::{ColumnDefinition, Declared, TableDefinition};
use crate::sql::{SessionSettings, SqlPlanner, plan_alone};
use crate::storage::policy::Scheme;
use crate::storage::policy::{self, Policy};
use crate::{Error, Options, Result, statements};
use proposal::{Findings, written};
use scratch::Scratch;

#[doc(hidden)]
pub struct AdviceRequest {
    /// Each with its table's name, if that is not the file's. Files of one table may be patterns.
    pub files: Vec<(Option<String>, PathBuf)>,
    pub reading: Vec<(String, String)>,
    pub queries: String,
    pub policy: Option<String>,
    /// A column gets no protection under which a greater share of its rows is recovered.
    pub most_recovered: f64,
    /// Whether a protection must make its queries faster on this machine.
    pub is_timed: bool,
    /// Whether the queries will run under `trust-host`, where joins, groups and sorts use tokens too.
    pub trusts_host: bool,
}

/// By `table.column`.
type Choices = BTreeMap<String, Declared>;

struct Adviser {
    tables: Vec<(String, Vec<Field>)>,
    queries: Vec<String>,
    policy: Policy,
    settings: SessionSettings,
    planner: SqlPlanner,
    master: MasterKey,
    /// The `table.column` of each that is being tried in `CLUSTER BY`.
    clustered: BTreeSet<String>,
}

/// A schema, and what the host does under it in each statement that is a query.
struct Trial {
    manifest: Arc<Manifest>,
    plans: Vec<Option<(LogicalPlan, Vec<Use>)>>,
}

#[doc(hidden)]
pub fn advise(request: AdviceRequest) -> Pending<Advice> {
    runtime::run(async move {
        let policy = request.policy.as_deref().map(policy::parse).transpose()?.unwrap_or_default();
        let queries: Vec<_> = statements(&request.queries).into_iter().map(str::to_owned).collect();
        if queries.is_empty() {
            return Err(Error::invalid("there are no queries to advise on"));
        }
        let (files, reading) = (request.files, ReadOptions::parse(&request.reading)?);
        let inputs = runtime::blocking(move || survey(files, &reading)).await?;
        let notices = inputs.iter().flat_map(|(_, input)| input.notices()).collect();
        let tables = inputs.iter().map(|(name, input)| (name.clone(), input.fields())).collect();
        let (planner, master) = (SqlPlanner::new(1), MasterKey::generate(random_id()));
        let mut settings = SessionSettings::within(None, Options::new().usual_memory())
            .trusting_host(request.trusts_host)
            .under(&policy);
        // Protections are there to spare reads.
        settings.cache = false;
        let clustered = BTreeSet::new();
        let mut adviser = Adviser { tables, queries, policy, settings, planner, master, clustered };

        let mut choices = adviser.everything().await?;
        let manifest = adviser.reduce(&mut choices).await?.manifest;
        let sealed = Scratch::of_inputs(&adviser, inputs).await?;
        let recoveries = sealed.attack(manifest).await?;
        let mut withheld = BTreeMap::new();
        for (label, [as_ope, as_det]) in &recoveries {
            for (scheme, name, recovery, lesser) in [
                (Scheme::Ope, "OPE", as_ope, Scheme::Det),
                (Scheme::Det, "DET", as_det, Scheme::Sealed),
            ] {
                let choice = choices.entry(label.clone()).or_default();
                let is_too_much =
                    recovery.recovered() > request.most_recovered && recovery.beats_guessing();
                if choice.scheme == scheme && is_too_much {
                    choice.scheme = lesser;
                    withheld.entry(label.clone()).or_insert((name, recovery.clone()));
                }
            }
        }
        level(&mut choices, Scheme::min);
        let with_tokens = adviser.reduce(&mut choices).await?;
        let before = choices.clone();
        adviser.prefer_searchable(&mut choices, &with_tokens).await?;
        adviser.reduce(&mut choices).await?;
        for (label, was) in
            before.iter().filter(|it| choices.get(it.0).is_some_and(|now| now != it.1))
        {
            let Some([as_ope, as_det]) = recoveries.get(label) else { continue };
            let spared = if was.scheme == Scheme::Ope { ("OPE", as_ope) } else { ("DET", as_det) };
            if choices[label].scheme < Scheme::Det && spared.1.gives_away() {
                withheld.entry(label.clone()).or_insert((spared.0, spared.1.clone()));
            }
        }
        let (trial, costs) =
            adviser.keep_what_pays(&mut choices, &sealed, request.is_timed).await?;
        let clusterings =
            if request.is_timed { adviser.clusterings(&sealed).await? } else { Vec::new() };
        let findings = Findings { recoveries, withheld, costs, clusterings };
        Ok(Advice { notices, ..written(&trial, &choices, findings) })
    })
}

type Inputs = Vec<(String, Box<dyn Surveyed>)>;

fn survey(files: Vec<(Option<String>, PathBuf)>, reading: &ReadOptions) -> Result<Inputs> {
    let mut tables = BTreeMap::<_, Vec<_>>::new();
    for (table, path) in files {
        tables
            .entry(table.map_or_else(|| stem(&path), |it| parse_name(&it)))
            .or_default()
            .push(path);
    }
    let survey = |(name, paths)| Ok((name, local_files(paths).survey(reading, None)?));
    tables.into_iter().map(survey).collect()
}

fn label(table: &str, field: &Field) -> String {
    format!("{table}.{}", field.name())
}

impl Adviser {
    /// All columns of a kind share a domain, so that any join can go to the host.
    async fn everything(&self) -> Result<Choices> {
        let allowed = |scheme: &Scheme| policy::rule_against(*scheme, &self.policy).is_none();
        let Some(scheme) = [Scheme::Ope, Scheme::Det].into_iter().find(allowed) else {
            return Ok(Choices::new());
        };
        let mut choices = Choices::new();
        for (table, fields) in &self.tables {
            for field in fields {
                let Some(encoding) = narrowest(field.data_type()) else { continue };
                let domain = Some(format!("{:?}", widened(encoding)));
                choices.insert(label(table, field), Declared { scheme, domain, lower: false });
            }
        }
        // A column gets LOWER if the host then has more to do with it.
        let exact = self.try_out(&choices).await?;
        let mut lowered = BTreeSet::new();
        for (plan, _) in exact.plans.iter().flatten() {
            lowered.extend(origins_of_calls(plan, "lower").or_error()?);
        }
        let text = Some(format!("{:?}", Encoding::Text));
        choices
            .iter_mut()
            .for_each(|(label, it)| it.lower = it.domain == text && lowered.contains(label));
        let folded = self.try_out(&choices).await?;
        let uses =
            |trial: &Trial, label| trial.useful().filter(|it| it.0.columns.contains(label)).count();
        choices
            .iter_mut()
            .for_each(|(label, it)| it.lower &= uses(&folded, label) > uses(&exact, label));
        Ok(choices)
    }

    async fn reduce(&self, choices: &mut Choices) -> Result<Trial> {
        loop {
            let trial = self.try_out(choices).await?;
            let mut needed = needs(&trial);
            needed.iter_mut().for_each(|(label, need)| need.lower = choices[label].lower);
            level(&mut needed, Scheme::max);
            if needed == *choices {
                return Ok(trial);
            }
            *choices = needed;
        }
    }

    fn definitions<'a>(
        &'a self,
        choices: &'a Choices,
    ) -> impl Iterator<Item = TableDefinition> + 'a {
        self.tables.iter().map(|(name, fields)| {
            let column = |field: &Field| ColumnDefinition {
                protection: choices.get(&label(name, field)).cloned().unwrap_or_default(),
                ..ColumnDefinition::sealed(field.clone())
            };
            let columns = fields.iter().map(column).collect();
            let clustered = fields.iter().filter(|it| self.clustered.contains(&label(name, it)));
            TableDefinition {
                cluster_by: clustered.map(|field| field.name().clone()).collect(),
                ..TableDefinition::new(name.clone(), columns)
            }
        })
    }

    async fn try_out(&self, choices: &Choices) -> Result<Trial> {
        let (mut manifest, role) = (Manifest::default(), Arc::new(Role::owner()));
        self.definitions(choices)
            .try_for_each(|it| it.add_to(&mut manifest, &self.master, &role))?;
        let (manifest, mut plans) = (Arc::new(manifest), Vec::new());
        let settings = self.settings;
        // These tables have no rows. What pays is measured later.
        let host = match settings.host_share() {
            HostShare::Checked { .. } => HostShare::Checked { always: true },
            other => other,
        };
        for (number, text) in (1..).zip(&self.queries) {
            let state = self.planner.state(&manifest, &role)?;
            let keys = self.master.keys(&manifest);
            let with_uses = |plan: LogicalPlan| {
                let placed = Placed::new(
                    &plan,
                    &state,
                    keys,
                    Allowed { host, indexes: settings.pruning, host_order: true },
                );
                Ok((plan, placed.and_then(|placed| placed.uses()).or_error()?))
            };
            let planned = plan_alone(text, &state, &manifest).await;
            let planned = planned.and_then(|plan| plan.map(with_uses).transpose());
            plans.push(planned.map_err(|error| error.within(format!("query {number}")))?);
        }
        Ok(Trial { manifest, plans })
    }
}

impl Trial {
    /// By operator, the positions of the queries in which the host or an index serves a column.
    fn served(&self, label: &String) -> impl Iterator<Item = (&'static str, usize)> {
        self.plans.iter().enumerate().flat_map(move |(query, plan)| {
            let uses = plan.iter().flat_map(|(_, uses)| uses);
            uses.filter(|it| it.is_hosted() || matches!(it.act, Act::Searches(_)))
                .filter(move |it| it.columns.contains(label))
                .map(move |it| (it.operator, query))
        })
    }

    /// The uses that are worth a scheme, each with the one that it takes.
    fn useful(&self) -> impl Iterator<Item = (&Use, Scheme)> {
        let all = self.plans.iter().flatten().flat_map(|(_, uses)| uses);
        all.filter_map(|it| Some((it, scheme_for(&it.act)?)))
    }
}

/// The scheme that a use takes, if it spares the trusted stage any rows. Sorting spares none, unless
/// it finds the top rows of a table.
fn scheme_for(act: &Act) -> Option<Scheme> {
    match act {
        Act::Bounds
        | Act::Compares { by_order: true }
        | Act::FindsExtreme
        | Act::Sorts { fetch: Some(_), of_groups: false } => Some(Scheme::Ope),
        Act::Matches(_)
        | Act::TestsNull
        | Act::Compares { .. }
        | Act::Groups
        | Act::Counts { .. } => Some(Scheme::Det),
        Act::Orders { is_range: true, .. } => Some(Scheme::Ore),
        Act::Searches(_) => Some(Scheme::Keywords),
        _ => None,
    }
}

/// Columns share a domain only if the host compares them. It is named after the first.
fn needs(trial: &Trial) -> Choices {
    let mut needs = Choices::new();
    for (Use { columns, act, .. }, scheme) in trial.useful() {
        for column in columns {
            let need = needs.entry(column.clone()).or_default();
            need.scheme = need.scheme.max(scheme);
        }
        if let (Act::Compares { .. }, [one, other]) = (act, &columns[..]) {
            let domains = [one, other].map(|it| needs[it].domain.clone().unwrap_or(it.clone()));
            for (label, need) in &mut needs {
                if domains.contains(need.domain.as_ref().unwrap_or(label)) {
                    need.domain = domains.iter().min().cloned();
                }
            }
        }
    }
    // `a.b_c` and `a_b.c` keep their dots.
    let firsts: BTreeSet<_> = needs.values().filter_map(|need| need.domain.clone()).collect();
    for domain in needs.values_mut().flat_map(|need| &mut need.domain) {
        let name = domain.replace('.', "_");
        if firsts.iter().filter(|first| first.replace('.', "_") == name).count() == 1 {
            *domain = name;
        }
    }
    needs
}

/// Gives the members of each domain one scheme, and forgets the columns that are SEALED.
fn level(choices: &mut Choices, choose: fn(Scheme, Scheme) -> Scheme) {
    choices.retain(|_, choice| choice.scheme != Scheme::Sealed);
    let all: Vec<_> = choices.values().cloned().collect();
    for choice in choices.values_mut().filter(|choice| choice.domain.is_some()) {
        let members = all.iter().filter(|other| other.domain == choice.domain);
        choice.scheme = members.map(|member| member.scheme).fold(choice.scheme, choose);
    }
}
