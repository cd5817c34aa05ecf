//! How both the host and the trusted stage drive stock DataFusion. Nothing here holds a key.

#![forbid(unsafe_code)]

pub mod broadcast;
pub mod error_text;
mod matches;
mod ore_comparison;
mod pacing;
pub mod plan;
pub mod scan;
pub mod split_file;
mod subjects;

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::prelude::SessionConfig;
use veilql_protocol::{Fault, FaultKind};

pub use matches::{MATCHES, matches};
pub use ore_comparison::OreComparison;
pub use subjects::count_subjects;
pub use veilql_dialect::{ForgetExec, physical_rules};

/// The settings that the client plans with and both sides run with.
pub fn session_config(partitions: u32) -> SessionConfig {
    let mut config = veilql_dialect::config().with_target_partitions(partitions.max(1) as usize);
    // A split is one row group, so a part of its byte range is all of it or nothing.
    config.options_mut().optimizer.repartition_file_scans = false;
    config
}

/// What each side's sessions are copied from, since DataFusion's functions are slow to register.
pub fn session_template() -> SessionState {
    let mut state = veilql_dialect::running_session(session_config(1));
    register_own_functions(&mut state).expect("a session takes any function");
    state
}

/// Adds to a stock session the functions that a plan may name.
pub fn register_functions(state: &mut SessionState) -> Result<()> {
    veilql_dialect::register_functions(state)?;
    register_own_functions(state)
}

fn register_own_functions(state: &mut SessionState) -> Result<()> {
    state.register_udaf(count_subjects())?;
    [matches(), ore_comparison::function()]
        .into_iter()
        .try_for_each(|it| state.register_udf(it).map(drop))
}

/// Carries a fault through DataFusion's operators.
pub fn raise(fault: Fault) -> DataFusionError {
    DataFusionError::External(Box::new(fault))
}

/// Recovers a fault that was [`raise`]d, or classifies DataFusion's own error.
pub fn fault_of(error: &DataFusionError) -> Fault {
    if let Some(fault) = Fault::find(error) {
        return fault.clone();
    }
    // Other errors may quote a user's value, which can say anything.
    if let DataFusionError::ArrowError(cause, _) = error.find_root()
        && let arrow::error::ArrowError::OffsetOverflowError(_) = **cause
        && let Some(fault) = error_text::of_oversized_batch(&cause.to_string())
    {
        return fault;
    }
    match error.find_root() {
        root @ DataFusionError::ResourcesExhausted(_) => {
            Fault::new(FaultKind::Memory, root.message())
        }
        root @ (DataFusionError::Internal(_) | DataFusionError::ExecutionJoin(_)) => {
            Fault::internal(root.strip_backtrace())
        }
        // The others' texts need their prefix to be understood.
        DataFusionError::Plan(message) | DataFusionError::Execution(message) => {
            Fault::new(FaultKind::Query, error_text::in_sql_terms(message))
        }
        root => Fault::new(FaultKind::Query, error_text::in_sql_terms(&root.strip_backtrace())),
    }
}
