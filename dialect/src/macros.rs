//! The methods that DataFusion's traits require, and that are alike in all of VeilQL's types.

/// In an `impl ExecutionPlan`: the name, properties and children. Unless `with_expressions` follows,
/// it also says that the operator has no expressions.
#[macro_export]
macro_rules! operator {
    (|$this:ident| $properties:expr, $children:expr) => {
        $crate::operator!(|$this| $properties, $children, with_expressions);

        fn apply_expressions(
            &self,
            _: &mut dyn FnMut(
                &Arc<dyn datafusion::physical_expr::PhysicalExpr>,
            ) -> Result<datafusion::common::tree_node::TreeNodeRecursion>,
        ) -> Result<datafusion::common::tree_node::TreeNodeRecursion> {
            Ok(datafusion::common::tree_node::TreeNodeRecursion::Continue)
        }
    };
    (|$this:ident| $properties:expr, $children:expr, with_expressions) => {
        fn name(&self) -> &str {
            Self::static_name()
        }

        fn properties(&$this) -> &Arc<datafusion::physical_plan::PlanProperties> {
            $properties
        }

        fn children(&$this) -> Vec<&$crate::Plan> {
            $children
        }
    };
}

/// An operator's line in EXPLAIN.
#[macro_export]
macro_rules! shown_as {
    ($operator:ty, |$this:ident| $($format:tt)*) => {
        impl datafusion::physical_plan::DisplayAs for $operator {
            fn fmt_as(&$this, _: datafusion::physical_plan::DisplayFormatType, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                write!(f, $($format)*)
            }
        }
    };
}

/// In an `impl TableProvider`: the schema, and that it is a table and not a view.
#[macro_export]
macro_rules! table {
    (|$this:ident| $schema:expr) => {
        fn schema(&$this) -> arrow::datatypes::SchemaRef {
            $schema.clone()
        }

        fn table_type(&self) -> datafusion::logical_expr::TableType {
            datafusion::logical_expr::TableType::Base
        }
    };
}

/// DataFusion compares and hashes functions. Ours hold code, so they go by their names.
macro_rules! known_by_name {
    ($function:ty, $($name:tt)+) => {
        impl PartialEq for $function {
            fn eq(&self, other: &Self) -> bool {
                self.$($name)+ == other.$($name)+
            }
        }

        impl Eq for $function {}

        impl std::hash::Hash for $function {
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                self.$($name)+.hash(state);
            }
        }
    };
}
