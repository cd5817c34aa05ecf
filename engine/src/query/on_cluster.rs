//! A query as a cluster's jobs: one for each scalar subquery, and one for the rest.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use datafusion::common::ScalarValue;
use futures::{StreamExt, TryStreamExt, stream};
use veilql_enclave_ops::job::Settings;
use veilql_planner::{Assembled, Placed, ScalarSubquery};

use super::Query;
use crate::cluster::ClusterHandle;
use crate::error::OrError;
use crate::verifier::Verified;
use crate::{Error, Receipt, Result};

const SUBQUERIES_AT_ONCE: usize = 4;

impl Query<'_> {
    /// `whole` is the job that one node would run.
    pub(super) async fn on_cluster(
        &self,
        cluster: &ClusterHandle,
        mut placed: Placed,
        whole: Assembled,
    ) -> Result<(Verified, Receipt)> {
        let (foreseen, settings) = (self.foreseen(&whole), whole.job.settings);
        let (mut last, mut earlier) = (Some(whole), self.receipt());
        loop {
            let subqueries = placed.innermost_subqueries().or_error()?;
            if subqueries.is_empty() {
                break;
            }
            let runs = Vec::from_iter(
                subqueries.into_iter().map(|it| self.value_of(cluster, it, settings)),
            );
            let (mut runs, mut values) =
                (stream::iter(runs).buffered(SUBQUERIES_AT_ONCE), HashMap::new());
            while let Some((subquery, value, receipt)) = runs.try_next().await? {
                values.insert(subquery, value);
                earlier = receipt.after(&earlier);
            }
            (placed, last) = (placed.with_values(&values).or_error()?, None);
        }
        let last = match last {
            Some(whole) => whole,
            None => self.assemble(&placed, settings).await?,
        };
        let (verified, receipt) =
            cluster.run(last, self.owner_key(), self.settings.shuffle(), foreseen).await?;
        Ok((verified, receipt.after(&earlier)))
    }

    async fn value_of(
        &self,
        cluster: &ClusterHandle,
        subquery: ScalarSubquery,
        settings: Settings,
    ) -> Result<(ScalarSubquery, ScalarValue, Receipt)> {
        let job = self.assemble(&subquery.placed().or_error()?, settings).await?;
        let (Verified { batches, .. }, receipt) =
            cluster.run(job, self.owner_key(), self.settings.shuffle(), self.receipt()).await?;
        let value = match batches.iter().map(RecordBatch::num_rows).sum() {
            0_usize => subquery.null(),
            1 => ScalarValue::try_from_array(batches[0].column(0), 0),
            _ => return Err(Error::invalid("Scalar subquery returned more than one row")),
        };
        Ok((subquery, value.or_error()?, receipt))
    }

    /// The stages of each job, with NULL for the value of each subquery.
    pub(super) async fn stages(
        &self,
        cluster: &ClusterHandle,
        mut placed: Placed,
    ) -> Result<String> {
        let mut text = String::new();
        loop {
            let mut nulls = HashMap::new();
            for subquery in placed.innermost_subqueries().or_error()? {
                let stages = self.stages_of_job(cluster, &subquery.placed().or_error()?).await?;
                text +=
                    &format!("{stages}Its value is a constant of a later job, shown as NULL.\n\n");
                nulls.insert(subquery.clone(), subquery.null().or_error()?);
            }
            if nulls.is_empty() {
                return Ok(text + &self.stages_of_job(cluster, &placed).await?);
            }
            placed = placed.with_values(&nulls).or_error()?;
        }
    }

    async fn stages_of_job(&self, cluster: &ClusterHandle, placed: &Placed) -> Result<String> {
        let job = self.assemble(placed, self.job_settings()).await?;
        Ok(cluster.layout(job, self.settings.shuffle()).await?.texts.concat())
    }
}
