//! What the adviser found, as data and as commented SQL.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use veilql_planner::Use;

use super::payoff::{Costs, Payoff, StoredBytes};
use super::{Choices, Clustering, Trial, label};
use crate::leakage::{Recovery, percent};
use crate::sql::create_table;
use crate::storage::policy::Scheme;

#[derive(Serialize)]
#[doc(hidden)]
pub struct Advice {
    /// The CREATE TABLE statements, with the reasons as comments.
    pub sql: String,
    /// Those that are not SEALED, and those that are only because of the attacks or the timing.
    pub columns: Vec<AdvisedColumn>,
    /// For each statement, what the host runs; `None` if it is no query.
    pub host_operators: Vec<Option<BTreeSet<&'static str>>>,
    pub stored_bytes: StoredBytes,
    /// Suggested, and not in the statements.
    pub clusterings: Vec<Clustering>,
    #[serde(skip)]
    pub notices: Vec<String>,
}

#[derive(Serialize)]
#[doc(hidden)]
pub struct AdvisedColumn {
    pub table: String,
    pub column: String,
    pub protection: String,
    /// The numbers of the queries in which the host or an index serves it, by operator.
    pub used_in: BTreeMap<&'static str, BTreeSet<usize>>,
    /// Under `protection`, if that is DET or OPE.
    pub attacks: Option<Recovery>,
    pub gives_away: bool,
    /// A column of its domain that is given away, and with it the values that the two share.
    pub given_away_by: Option<String>,
    /// The scheme that the queries could have used, and what would be recovered under it.
    pub withheld: Option<(&'static str, Recovery)>,
    /// A scheme that was tried, and did not make the queries faster.
    pub unpaid: Option<&'static str>,
    /// What `protection`, or else that scheme, adds to the store.
    pub added_bytes: u64,
    pub payoff: Option<Payoff>,
}

/// Each map is by `table.column`.
pub(super) struct Findings {
    pub recoveries: BTreeMap<String, [Recovery; 2]>,
    pub withheld: BTreeMap<String, (&'static str, Recovery)>,
    pub costs: Costs,
    pub clusterings: Vec<Clustering>,
}

pub(super) fn written(trial: &Trial, choices: &Choices, findings: Findings) -> Advice {
    let Findings { recoveries, mut withheld, costs, clusterings } = findings;
    let on_host = |it: &&Use| it.is_hosted();
    let under_choice = |label: &String| {
        let attacked = [Scheme::Ope, Scheme::Det].map(Some);
        let scheme = choices.get(label).map(|choice| choice.scheme);
        recoveries.get(label)?.get(attacked.iter().position(|it| *it == scheme)?)
    };
    let mut columns = Vec::new();
    for table in &trial.manifest.tables {
        for column in &table.columns {
            let (label, mut used_in) =
                (label(&table.name, &column.field), BTreeMap::<_, BTreeSet<_>>::new());
            for (operator, query) in trial.served(&label) {
                used_in.entry(operator).or_default().insert(query + 1);
            }
            let attacks = under_choice(&label).cloned();
            let domain = choices.get(&label).and_then(|choice| choice.domain.as_ref());
            let gives_away = |label: &String| under_choice(label).is_some_and(Recovery::gives_away);
            let mut members =
                choices.iter().filter(|it| domain.is_some() && it.1.domain.as_ref() == domain);
            let given_away_by = members.find(|it| !gives_away(&label) && gives_away(it.0));
            let (withheld, unpaid) = (withheld.remove(&label), costs.unpaid.get(&label).copied());
            let was_tried = choices.contains_key(&label) || unpaid.is_some();
            columns.extend((was_tried || withheld.is_some()).then(|| AdvisedColumn {
                table: table.name.clone(),
                column: column.field.name().clone(),
                protection: column.protection.to_string(),
                used_in,
                gives_away: gives_away(&label) || given_away_by.is_some(),
                given_away_by: given_away_by.map(|member| member.0.clone()),
                attacks,
                withheld,
                unpaid,
                added_bytes:
                    costs.added_bytes.get(&label).copied().filter(|_| was_tried).unwrap_or(0),
                payoff: costs.payoffs.get(&label).copied().filter(|_| was_tried),
            }));
        }
    }
    let operators = |uses: &Vec<Use>| uses.iter().filter(on_host).map(|it| it.operator).collect();
    let host_operators: Vec<Option<BTreeSet<_>>> =
        trial.plans.iter().map(|plan| plan.as_ref().map(|(_, uses)| operators(uses))).collect();

    let StoredBytes { proposed, sealed } = costs.stored;
    let mut sql =
        format!("-- Stored: {proposed} bytes, against {sealed} with every column SEALED\n");
    for (number, operators) in (1..).zip(&host_operators) {
        let outcome =
            match operators.as_ref().map(|it| Vec::from_iter(it.iter().copied()).join(", ")) {
                None => "it is no query, and needs no tokens".to_owned(),
                Some(none) if none.is_empty() => "the trusted stage runs it all".to_owned(),
                Some(operators) => format!("the host runs: {operators}"),
            };
        sql += &format!("-- Query {number}: {outcome}\n");
    }
    for table in &trial.manifest.tables {
        let create = create_table(table, |column| {
            let is_it =
                |it: &&AdvisedColumn| it.table == table.name && it.column == *column.field.name();
            columns.iter().find(is_it).map(AdvisedColumn::comment).unwrap_or_default()
        });
        sql += &format!("\n{create}\n");
        sql.extend(clusterings.iter().filter(|it| it.table == table.name).map(Clustering::comment));
    }
    Advice {
        sql,
        columns,
        host_operators,
        stored_bytes: costs.stored,
        clusterings,
        notices: Vec::new(),
    }
}

impl AdvisedColumn {
    fn comment(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if let Some((scheme, recovery)) = &self.withheld {
            let share = percent(recovery.recovered());
            lines
                .push(format!("Not {scheme}, under which {share} of its rows would be recovered."));
        }
        let times = self.payoff.map(|Payoff { protected, sealed }| {
            let [protected, sealed] = [protected, sealed].map(|work| work.seconds * 1000.0);
            format!(", and its queries take {protected:.1} ms, against {sealed:.1} ms SEALED")
        });
        let cost = format!("adds {} bytes{}.", self.added_bytes, times.unwrap_or_default());
        lines.extend(
            self.unpaid.map(|scheme| format!("Not {scheme}, which does not pay: it {cost}")),
        );
        if self.used_in.is_empty() {
            return lines;
        }
        let uses = self.used_in.iter().map(|(operator, queries)| {
            let numbers: Vec<_> = queries.iter().map(usize::to_string).collect();
            format!("{operator} in query {}", numbers.join(", "))
        });
        lines.push(format!("For: {}.", uses.collect::<Vec<_>>().join("; ")));
        lines.push(format!("It {cost}"));
        let Some(recovery) = &self.attacks else {
            lines.push(
                "Stored bytes show only sizes. Each query shows more: see EXPLAIN LEAKAGE.".into(),
            );
            return lines;
        };
        lines.extend(self.given_away_by.iter().map(|other| {
            format!("GIVES THE COLUMN AWAY wherever it has a value of {other}. Attacked alone:")
        }));
        lines.push(format!(
            "{}{} of {}{} rows recovered, where guessing gets {}:",
            if recovery.gives_away() { "GIVES THE COLUMN AWAY. " } else { "" },
            percent(recovery.recovered()),
            if recovery.is_partial { "the first " } else { "" },
            recovery.rows,
            percent(recovery.guessing)
        ));
        let attacks = recovery.attacks().map(|(name, share)| format!("{name} {}", percent(share)));
        lines.push(format!("{}.", attacks.collect::<Vec<_>>().join(", ")));
        lines
    }
}
