//! A query as a cluster's jobs: one for each scalar subquery, and one for the rest.

use std::collections::HashMap;

use async_trait::async_trait;
use datafusion::common::ScalarValue;
use futures::{StreamExt, TryStreamExt, stream};
use veilql_planner::{Assembled, Placed, ScalarSubquery};

use super::{Backend, OnCluster, Request, Verified};
use crate::error::OrError;
use crate::{Error, Receipt, Result};

const SUBQUERIES_AT_ONCE: usize = 4;

#[async_trait]
impl Backend for OnCluster {
    fn shuffles(&self) -> bool {
        true
    }

    async fn run(
        &self,
        request: &Request<'_>,
        mut placed: Placed,
        whole: Assembled,
        foreseen: Receipt,
    ) -> Result<(Verified, Receipt)> {
        let (mut whole, mut earlier) = (Some(whole), foreseen.clone());
        loop {
            let subqueries = placed.innermost_subqueries().or_error()?;
            if subqueries.is_empty() {
                break;
            }
            let run = |subquery| self.value_of(request, subquery, foreseen.clone());
            let runs = stream::iter(Vec::from_iter(subqueries.into_iter().map(run)));
            let (mut runs, mut values) = (runs.buffered(SUBQUERIES_AT_ONCE), HashMap::new());
            while let Some((subquery, value, receipt)) = runs.try_next().await? {
                values.insert(subquery, value);
                earlier = receipt.after(&earlier);
            }
            (placed, whole) = (placed.with_values(&values).or_error()?, None);
        }
        let last = match whole {
            Some(whole) => whole,
            None => request.assemble(&placed).await?,
        };
        let (verified, receipt) = self.run_job(request, last, foreseen).await?;
        Ok((verified, receipt.after(&earlier)))
    }

    /// The stages of each job, with NULL for the value of each subquery.
    async fn explain(
        &self,
        request: &Request<'_>,
        mut placed: Placed,
        _: Assembled,
    ) -> Result<(&'static str, String)> {
        let mut text = String::new();
        loop {
            let mut nulls = HashMap::new();
            for subquery in placed.innermost_subqueries().or_error()? {
                text += &self.stages(request, &subquery.placed().or_error()?).await?;
                text += "Its value is a constant of a later job, shown as NULL.\n\n";
                nulls.insert(subquery.clone(), subquery.null().or_error()?);
            }
            if nulls.is_empty() {
                return Ok(("cluster_stages", text + &self.stages(request, &placed).await?));
            }
            placed = placed.with_values(&nulls).or_error()?;
        }
    }
}

impl OnCluster {
    async fn value_of(
        &self,
        request: &Request<'_>,
        subquery: ScalarSubquery,
        receipt: Receipt,
    ) -> Result<(ScalarSubquery, ScalarValue, Receipt)> {
        let job = request.assemble(&subquery.placed().or_error()?).await?;
        let (Verified { batches, .. }, receipt) = self.run_job(request, job, receipt).await?;
        let value = match batches.num_rows() {
            0 => subquery.null(),
            1 => ScalarValue::try_from_array(batches.to_vec()?[0].column(0), 0),
            _ => return Err(Error::invalid("Scalar subquery returned more than one row")),
        };
        Ok((subquery, value.or_error()?, receipt))
    }
}
