//! The settings and physical rules of whichever side runs a plan.

mod each_node;
mod pushdown;

use datafusion::prelude::SessionConfig;

pub use each_node::EachNode;
pub(crate) use pushdown::physical_rules as rules;

/// The settings that a statement's meaning depends on.
pub fn config() -> SessionConfig {
    let mut config = SessionConfig::new();
    let options = config.options_mut();
    options.sql_parser.parse_float_as_decimal = true;
    // For the sake of one MIN or MAX, it skips rows that another aggregate needs.
    options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    config
}
