//! Makes a physical rule of a function that rewrites one node.

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_optimizer::PhysicalOptimizerRule;

use crate::Plan;

/// A named physical rule that rewrites one node at a time, from the leaves up.
#[derive(Debug)]
pub struct EachNode(pub &'static str, pub fn(Plan) -> Result<Transformed<Plan>>);

impl PhysicalOptimizerRule for EachNode {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        plan.transform_up(self.1).data()
    }

    fn name(&self) -> &str {
        self.0
    }

    fn schema_check(&self) -> bool {
        true
    }
}
