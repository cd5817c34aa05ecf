//! Gives any aggregate DISTINCT, ORDER BY and moving frames.
//!
//! DataFusion leaves these to each function, and many ignore or miscompute them. Here a function
//! need only take rows as they come, and merge its states.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, ReversedUDAF, Signature,
};
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr};

use super::gathered::Gathered;
use super::sliding::{Replay, StateQueue};

/// What a function keeps of its rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Keeps {
    /// A few numbers. If it offers to take a row back, that is exact.
    Retractable,
    /// A few numbers. Its own way of taking a row back is not used.
    Summary,
    /// Many values, whose order does not matter.
    Values,
    /// Values in the order that they came in.
    Sequence,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct WithClauses {
    function: Arc<AggregateUDF>,
    keeps: Keeps,
}

impl WithClauses {
    pub(super) fn of(function: impl Into<Arc<AggregateUDF>>, keeps: Keeps) -> Arc<AggregateUDF> {
        Arc::new(Self { function: function.into(), keeps }.into())
    }

    fn gathers(&self, is_distinct: bool, is_ordered: bool) -> bool {
        is_distinct || is_ordered && self.keeps == Keeps::Sequence
    }

    fn plain_call(&self, arguments: &AccumulatorArgs) -> PlainCall {
        PlainCall {
            function: self.function.clone(),
            result: arguments.return_field.clone(),
            schema: arguments.schema.clone(),
            ignores_nulls: arguments.ignore_nulls,
            within_group: match self.function.supports_within_group_clause() {
                true => arguments.order_bys.to_vec(),
                false => Vec::new(),
            },
            operands: arguments.exprs.to_vec(),
            fields: arguments.expr_fields.to_vec(),
        }
    }
}

impl AggregateUDFImpl for WithClauses {
    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if !self.gathers(arguments.is_distinct, !arguments.order_bys.is_empty()) {
            return self.function.accumulator(arguments);
        }
        let keys = if self.keeps == Keeps::Sequence { arguments.order_bys } else { &[] };
        Ok(Box::new(Gathered::new(self.plain_call(&arguments), keys, arguments.is_distinct)?))
    }

    fn create_sliding_accumulator(
        &self,
        arguments: AccumulatorArgs,
    ) -> Result<Box<dyn Accumulator>> {
        if arguments.is_distinct {
            return self.accumulator(arguments);
        }
        let call = self.plain_call(&arguments);
        Ok(match self.keeps {
            Keeps::Retractable => match self.function.create_sliding_accumulator(arguments)? {
                own if own.supports_retract_batch() => own,
                _ => Box::new(StateQueue::new(call)?),
            },
            Keeps::Summary => Box::new(StateQueue::new(call)?),
            Keeps::Values | Keeps::Sequence => Box::new(Replay::new(call)),
        })
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        match self.gathers(arguments.is_distinct, !arguments.ordering_fields.is_empty()) {
            true => Ok(vec![Gathered::state_field(arguments.name)]),
            false => {
                self.function.state_fields(StateFieldsArgs { ordering_fields: &[], ..arguments })
            }
        }
    }

    fn groups_accumulator_supported(&self, arguments: AccumulatorArgs) -> bool {
        !self.gathers(arguments.is_distinct, !arguments.order_bys.is_empty())
            && self.function.groups_accumulator_supported(arguments)
    }

    fn create_groups_accumulator(
        &self,
        arguments: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        self.function.create_groups_accumulator(arguments)
    }

    /// A sequence is given its keys, and asks for no sort.
    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        match self.keeps {
            Keeps::Sequence => AggregateOrderSensitivity::Beneficial,
            _ => AggregateOrderSensitivity::Insensitive,
        }
    }

    fn with_beneficial_ordering(
        self: Arc<Self>,
        _: bool,
    ) -> Result<Option<Arc<dyn AggregateUDFImpl>>> {
        Ok(Some(self))
    }

    /// To save a sort, DataFusion would run a window backwards, and so reverse a sequence.
    fn reverse_expr(&self) -> ReversedUDAF {
        match self.keeps {
            Keeps::Sequence => ReversedUDAF::NotSupported,
            _ => ReversedUDAF::Identical,
        }
    }

    fn name(&self) -> &str {
        self.function.name()
    }

    fn aliases(&self) -> &[String] {
        self.function.aliases()
    }

    fn signature(&self) -> &Signature {
        self.function.signature()
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        self.function.coerce_types(arguments)
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.function.return_type(arguments)
    }

    fn return_field(&self, arguments: &[FieldRef]) -> Result<FieldRef> {
        self.function.return_field(arguments)
    }

    fn is_nullable(&self) -> bool {
        self.function.is_nullable()
    }

    fn default_value(&self, result: &DataType) -> Result<ScalarValue> {
        self.function.default_value(result)
    }

    fn supports_null_handling_clause(&self) -> bool {
        self.function.supports_null_handling_clause()
    }

    fn supports_within_group_clause(&self) -> bool {
        self.function.supports_within_group_clause()
    }
}

/// A call without its DISTINCT and ORDER BY.
#[derive(Debug)]
pub(super) struct PlainCall {
    function: Arc<AggregateUDF>,
    result: FieldRef,
    ignores_nulls: bool,
    within_group: Vec<PhysicalSortExpr>,
    operands: Vec<Arc<dyn PhysicalExpr>>,
    pub(super) fields: Vec<FieldRef>,
    pub(super) schema: Schema,
}

impl PlainCall {
    pub(super) fn start(&self) -> Result<Box<dyn Accumulator>> {
        self.function.accumulator(AccumulatorArgs {
            return_field: self.result.clone(),
            schema: &self.schema,
            ignore_nulls: self.ignores_nulls,
            order_bys: &self.within_group,
            is_reversed: false,
            name: self.function.name(),
            is_distinct: false,
            exprs: &self.operands,
            expr_fields: &self.fields,
        })
    }
}
