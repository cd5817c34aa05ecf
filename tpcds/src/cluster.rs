//! A run on a cluster, whose baseline is plain Ballista on the same nodes.

use std::path::PathBuf;

use clap::Args;
use datafusion::prelude::SessionContext;
use veilql::Options;

use crate::error::Result;

#[derive(Args, Debug)]
pub(crate) struct OnCluster {
    /// Run one setup on the scheduler at HOST:PORT, against plain Ballista there. Its nodes need
    /// emulated enclaves, --allow-files, and this machine's --data folder
    #[arg(long = "cluster", value_name = "ADDR", requires = "store", hide = !cfg!(feature = "cluster"))]
    pub scheduler: Option<String>,
    /// The empty folder that the cluster's executors serve
    #[arg(long, value_name = "DIR", requires = "scheduler", hide = !cfg!(feature = "cluster"))]
    pub store: Option<PathBuf>,
}

/// Options that run queries on the cluster, and a plain Ballista session with as many partitions.
#[cfg(feature = "cluster")]
pub(crate) async fn connect(
    scheduler: &str,
    options: Options,
) -> Result<(Options, SessionContext)> {
    let plain = veilql_cluster::plaintext_session(scheduler, options.credentials()?)
        .await
        .map_err(crate::Error::other)?;
    Ok((options.cluster(scheduler).danger_trust_emulated(), plain))
}

#[cfg(not(feature = "cluster"))]
pub(crate) async fn connect(_: &str, _: Options) -> Result<(Options, SessionContext)> {
    Err(crate::Error::other("this program was built without the feature `cluster`"))
}
