//! Gives each call of a table function a name of its own.
//!
//! DataFusion compares scans by name, and calls every `range` `range()`, whatever its arguments. Two
//! subqueries that differ only there would be taken for one.

use std::sync::Arc;

use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::datasource::source_as_provider;
use datafusion::functions_table::generate_series::GenerateSeriesTable;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, TableSource};

pub(crate) fn tell_apart(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut calls: Vec<Arc<dyn TableSource>> = Vec::new();
    let renamed = plan.transform_up_with_subqueries(|node| {
        let LogicalPlan::TableScan(scan) = &node else { return Ok(Transformed::no(node)) };
        let is_series = source_as_provider(&scan.source)
            .is_ok_and(|it| it.is::<GenerateSeriesTable>() || it.is::<StreamingTable>());
        if !is_series {
            return Ok(Transformed::no(node));
        }
        let known = calls.iter().position(|call| Arc::ptr_eq(call, &scan.source));
        let number = known.unwrap_or_else(|| {
            calls.push(scan.source.clone());
            calls.len() - 1
        });
        if number == 0 {
            return Ok(Transformed::no(node));
        }
        let name = format!("{}#{number}", scan.table_name.table());
        let call = LogicalPlanBuilder::scan(name, scan.source.clone(), scan.projection.clone())?;
        call.alias(scan.table_name.clone())?.build().map(Transformed::yes)
    });
    renamed.data()
}
