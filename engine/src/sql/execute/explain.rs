//! EXPLAIN and EXPLAIN LEAKAGE.

use datafusion::logical_expr::LogicalPlan;
use veilql_exec::error_text::in_sql_terms;
use veilql_planner::{Assembled, Placed};
use veilql_protocol::lock;

use super::query::{Query, reads_of};
use crate::backend::Request;
use crate::error::OrError;
use crate::leakage::{self, Circumstances};
use crate::{Answer, Placement, Result};

pub(super) const EXPLAIN_COLUMNS: [&str; 2] = ["plan_type", "plan"];

impl Query<'_> {
    /// Shows where each operator runs. Without `analyze` the host's plan is made in this process, and
    /// nothing is sent.
    pub async fn explain(&self, plan: &LogicalPlan, analyze: bool) -> Result<Answer> {
        lock(&self.context.granted).refuse_explain()?;
        let placed = self.place(plan, self.settings.host_share())?;
        let trusted =
            if self.engine().placement == Placement::Client { "client" } else { "enclave" };
        let mut rows = vec![("placement", in_sql_terms(&placed.explain(trusted).or_error()?))];
        let request = self.request(self.job_settings());
        let whole = self.authorised(&request, &placed).await?;
        rows.push(self.engine().backend.explain(&request, placed, whole).await?);
        let mut receipt = self.receipt();
        if analyze {
            let verified;
            (verified, receipt) = self.within_memory(plan, true).await?;
            rows.push(("trusted_physical_plan", verified.account.profile.unwrap_or_default()));
        }
        self.text(
            EXPLAIN_COLUMNS,
            rows.iter().map(|(kind, plan)| [*kind, plan.trim_end()]),
            receipt,
        )
    }

    /// Lists what the host would learn from `plan`. Nothing is sent.
    pub async fn explain_leakage(&self, plan: &LogicalPlan) -> Result<Answer> {
        lock(&self.context.granted).refuse_explain()?;
        let placed = self.place(plan, self.settings.host_share())?;
        let request = self.request(self.job_settings());
        let job = self.authorised(&request, &placed).await?;
        let circumstances = Circumstances {
            manifest: &self.manifest,
            role: self.context.role(),
            pruning: self.settings.pruning,
            shuffle: self.engine().backend.shuffles().then_some(request.shuffle),
        };
        let uses = placed.uses().or_error()?;
        let rows = leakage::report(&circumstances, &job, &uses, &self.foreseen(&job));
        self.text(leakage::COLUMNS, rows.into_iter(), self.receipt())
    }

    /// A job that is only to be shown, and so is not logged.
    async fn authorised(&self, request: &Request<'_>, placed: &Placed) -> Result<Assembled> {
        let job = request.assemble(placed).await?;
        self.context.authorise(&reads_of(&job), &self.manifest).map(|()| job)
    }
}
