//! Keeps the filters that joins and top-k make as they run from skipping a split without statistics.
//!
//! Such a filter can become plain `false`, as when a top-k has its rows and they are all NULL.
//! DataFusion would then fetch no more, and the host would see where SEALED values made it stop.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::physical_plan::{FileScanConfigBuilder, FileSource, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, DynamicFilterPhysicalExpr, lit};
use datafusion::physical_expr::utils::collect_columns;
use veilql_dialect::Plan;

type Expr = Arc<dyn PhysicalExpr>;

/// For each node of a plan that is already optimised.
pub(crate) fn need_statistics(node: Plan) -> Result<Transformed<Plan>> {
    let scan = node.downcast_ref::<DataSourceExec>();
    let Some((config, source)) = scan.and_then(|it| it.downcast_to_file_source::<ParquetSource>())
    else {
        return Ok(Transformed::no(node));
    };
    let wrap = |part: Expr| match part.is::<DynamicFilterPhysicalExpr>() {
        true => Ok(Transformed::yes(Arc::new(NeverFalse(part)) as Expr)),
        false => Ok(Transformed::no(part)),
    };
    let wrapped = source.filter().map(|predicate| predicate.transform_up(wrap)).transpose()?;
    let Some(wrapped) = wrapped.filter(|it| it.transformed) else {
        return Ok(Transformed::no(node));
    };
    let source = Arc::new(source.with_predicate(wrapped.data));
    let config = FileScanConfigBuilder::from(config.clone()).with_source(source).build();
    Ok(Transformed::yes(DataSourceExec::from_data_source(config)))
}

/// With `true` for each part of its ANDs and ORs that reads no column, which only passes more rows.
fn weakened(test: Expr) -> Result<Expr> {
    match test.downcast_ref::<BinaryExpr>().map(BinaryExpr::op) {
        Some(Operator::And | Operator::Or) => {
            test.map_children(|part| weakened(part).map(Transformed::yes)).data()
        }
        _ if collect_columns(&test).is_empty() => Ok(lit(true)),
        _ => Ok(test),
    }
}

/// A dynamic filter, [`weakened`] wherever its present value is taken.
#[derive(Debug, Eq)]
struct NeverFalse(Expr);

impl PhysicalExpr for NeverFalse {
    /// The input has been replaced by its present value.
    fn snapshot(&self) -> Result<Option<Expr>> {
        weakened(self.0.clone()).map(Some)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        self.0.evaluate(batch)
    }

    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(true)
    }

    fn children(&self) -> Vec<&Expr> {
        vec![&self.0]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Expr>) -> Result<Expr> {
        Ok(Arc::new(Self(children.swap_remove(0))))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt_sql(f)
    }
}

impl PartialEq for NeverFalse {
    fn eq(&self, other: &Self) -> bool {
        self.0.eq(&other.0)
    }
}

impl std::hash::Hash for NeverFalse {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl fmt::Display for NeverFalse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}
